"""Paired tests, and the options that select their pairs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import ttest_rel

import paraph
from paraph.orchestrator.evaluation.statistics import PairedTest, compute_holm_factors, run_paired_test
from paraph.orchestrator.report.content import ReportContent
from paraph.orchestrator.report.tables import format_signed
from paraph.orchestrator.report.terminal_tables import describe_report_content
from paraph.shared.records.measures import Measure
from tests.commands import Shell
from tests.report.conftest import ONE_CELL, PROTOCOL
from tests.report.readers import read_rows
from tests.report.test_intervals import CORPUS_COUNT, simulate_rates


def list_pairs(*runs, **pairing):
    groups = ReportContent.from_runs(runs, **pairing).comparisons.groups
    return [
        (difference.baseline, difference.candidate) for group in groups for difference in group.differences
    ]


def apply_holm_correction(p_values, family_size):
    return np.minimum(np.multiply(p_values, compute_holm_factors(p_values, family_size)), 1).tolist()


def test_mean_over_writers_equals_scipys_paired_t_test(grid):
    first, second, measure = grid.cells[1], grid.cells[4], Measure.WRITER_EER
    effects = second.get_influence(measure) - first.get_influence(measure)
    test = run_paired_test(second.rates[measure] - first.rates[measure], effects)
    expected = ttest_rel(*(100 * cell.by_writer[measure].writer_rates for cell in (second, first)))
    assert test.p == pytest.approx(expected.pvalue)
    for factor in (1, 4):
        interval = test.compute_interval(factor)
        assert (interval.low, interval.high) == pytest.approx(expected.confidence_interval(1 - 0.05 / factor))


@pytest.mark.slow
@pytest.mark.parametrize("writer_count", [12, 55])
def test_true_difference_in_eer_is_rejected_about_5_times_in_100(writer_count):
    rate = simulate_rates(np.random.default_rng(writer_count), CORPUS_COUNT, writer_count)[Measure.EER]
    differences = rate.value[CORPUS_COUNT:] - rate.value[:CORPUS_COUNT]
    effects = rate.by_writer.influence[CORPUS_COUNT:] - rate.by_writer.influence[:CORPUS_COUNT]
    tests = map(run_paired_test, differences - differences.mean(), effects)
    rejection_rate = np.mean([test.p < 0.05 for test in tests])
    print(writer_count, 100 * rejection_rate)
    assert 0.015 < rejection_rate < 0.085


def test_equal_systems_and_too_few_writers_give_no_significant_difference():
    assert run_paired_test(0, np.zeros(20)).p == 1
    assert run_paired_test(30, np.array([1, -1, 0.5, -0.5])) is None


def test_holm_correction_has_known_values():
    assert apply_holm_correction([0.01, 0.04, 0.03, 0.005], 4) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert apply_holm_correction([0.2, 0.01], 10) == pytest.approx([1, 0.1])
    assert compute_holm_factors([0.0, 0.5], 2) == [2, 1]
    assert compute_holm_factors([], 0) == []


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-8, 8), min_size=1, max_size=12), st.integers(0, 50), st.integers(4, 100))
def test_corrected_interval_excludes_zero_exactly_when_the_corrected_p_is_significant(
    differences, other_test_count, degrees_of_freedom
):
    tests = [PairedTest(difference, 1, degrees_of_freedom) for difference in differences]
    factors = compute_holm_factors([test.p for test in tests], len(tests) + other_test_count)
    for test, factor in zip(tests, factors, strict=True):
        interval = test.compute_interval(factor)
        assert factor >= 1
        assert (interval.low > 0 or interval.high < 0) == (test.p * factor < 0.05)


def test_table_shows_the_corrected_interval_beside_the_corrected_p(grid):
    content = ReportContent.from_runs([grid])
    table_rows = [cells for table in content.paired_tables for _, cells in table.rows]
    for cells, row in zip(table_rows, content.comparisons.rows, strict=True):
        assert (
            cells[2].detail
            == f"{format_signed(row['holm_low_pct'])} to {format_signed(row['holm_high_pct'])}"
        )
        assert (
            row["holm_low_pct"]
            < row["difference_low_pct"]
            < row["difference_high_pct"]
            < row["holm_high_pct"]
        )
        assert (row["holm_low_pct"] > 0) == (row["p_holm"] < 0.05) == cells[3].bold


def test_along_classifier_pairs_ldf_with_qdf_at_each_t_and_k(lab, grid, tmp_path):
    lab.report(grid, out=tmp_path, html=False, along="classifier")
    rows = read_rows(tmp_path / "paired.csv")
    eers = {(row["classifier"], row["angles"], row["references"]): row["eer_pct"] for row in grid.summary}
    assert [
        (row["baseline"], row["system"], row["references"], float(row["difference_pct"])) for row in rows
    ] == [
        (
            f"radon-dtw, LDF, T = {angles}",
            f"radon-dtw, QDF, T = {angles}",
            str(references),
            pytest.approx(eers["qdf", angles, references] - eers["ldf", angles, references], abs=1e-6),
        )
        for references in (1, 3, 5)
        for angles in (2, 30)
    ]
    expected = apply_holm_correction([float(row["p_value"]) for row in rows], 6)
    assert [float(row["p_holm"]) for row in rows] == pytest.approx(expected)


@pytest.mark.parametrize("baseline", ["radon-dtw, QDF, T = 2", "qdf,angles=2", " classifier = QDF , T=2.0"])
def test_named_baseline_is_paired_with_every_other_system_at_each_k(grid, baseline):
    pairs = list_pairs(grid, baseline=baseline)
    assert {cell.system for cell, _ in pairs} == {"radon-dtw, QDF, T = 2"}
    assert len(pairs) == 9
    assert all(cell.condition == candidate.condition for cell, candidate in pairs)


def test_along_k_pairs_each_system_with_itself_at_the_baselines_k(grid):
    pairs = list_pairs(grid, along="K", baseline="K = 3")
    assert (
        sorted((cell.condition, candidate.condition) for cell, candidate in pairs)
        == [(3, 1)] * 4 + [(3, 5)] * 4
    )
    assert all(cell.system == candidate.system for cell, candidate in pairs)


def test_baseline_chosen_on_test_scores_is_corrected_for_every_possible_pair(grid):
    comparisons = ReportContent.from_runs([grid]).comparisons
    assert (len(comparisons.rows), comparisons.family_size) == (3 * 3, 3 * 6)
    assert all(row["difference_pct"] >= 0 for row in comparisons.rows)


def test_terminal_shows_each_verdict(grid):
    content = ReportContent.from_runs([grid], along="T")
    lines = [line for table in describe_report_content(content) for line in table.splitlines()]
    verdicts = [line.rpartition("  ")[2] for line in lines if line.startswith("radon-dtw")]
    assert verdicts == [row["verdict"] for row in content.comparisons.rows]
    assert "corrected by Holm's method for all 6 tests" in lines[-1]


@pytest.mark.parametrize(
    ("pairing", "message"),
    [
        ({"baseline": "radon"}, 'matches several systems. Name one: "radon-dtw, LDF, T = 2"'),
        ({"baseline": "signet"}, "names no system. Choose from"),
        ({"along": "clasifier"}, "is not a key of any system.*classifier"),
        ({"along": "matcher"}, "has the same value in every system"),
        ({"along": "T", "baseline": "ldf"}, 'for example, --baseline "angles=2"'),
    ],
)
def test_invalid_baseline_or_axis_is_refused_with_the_choices(grid, pairing, message):
    with pytest.raises(paraph.InputError, match=message):
        ReportContent.from_runs([grid], **pairing)


@pytest.mark.parametrize(
    ("options", "message"), [(["--baseline", "signet"], "names no system"), (["--scores"], "Give --out")]
)
def test_run_refuses_an_invalid_report_option_before_it_computes(workspace, tmp_path, options, message):
    result = Shell(tmp_path).invoke("run", "radon-dtw", "--corpus", workspace / "corpus", *options, status=2)
    assert message in result.stderr
    assert not (tmp_path / ".paraph").exists()


@pytest.mark.slow
def test_only_runs_on_the_same_splits_are_paired(lab, workspace, grid):
    def run_variant(name, overrides, **options):
        overrides = ONE_CELL | {"system.classifier": "ldf"} | overrides
        return lab.run("radon-dtw", workspace / "corpus", overrides=overrides, name=name, **options)

    unpaired_runs = [
        run_variant("seed", {"seed": 1}),
        run_variant("folds", {"protocol.folds": 2}),
        run_variant("repetitions", {"protocol.repetitions": 1}),
        run_variant("files", {}, exclude="synthetic-002/forged/1.png"),
    ]
    pairs = list_pairs(grid, run_variant("twin", {}), *unpaired_runs)
    assert {cell.results.name for pair in pairs for cell in pair} == {"grid", "twin"}
    with pytest.raises(paraph.InputError, match="No system is paired with the baseline on the same splits"):
        list_pairs(*unpaired_runs, baseline="seed")


def test_vectors_and_scans_in_two_runs_get_the_same_claims_and_are_paired(lab, workspace, grid, tmp_path):
    corpus, rng = workspace / "corpus", np.random.default_rng(0)
    vectors = {path.relative_to(corpus).as_posix(): rng.random(3) for path in corpus.glob("*/*/*.png")}
    paraph.save_vectors(tmp_path / "noise.npz", vectors, corpus=corpus)
    system = {
        "name": "noise",
        "features": "precomputed",
        "vectors": tmp_path / "noise.npz",
        "classifier": "ldf",
    }
    noise = lab.run({"protocol": PROTOCOL, "system": system}, corpus)

    def list_claims(results, **filters):
        scores = results.frames.scores(**filters).query("label != 'random'")
        return scores[["repetition", "fold", "file", "reference_files"]].to_numpy().tolist()

    assert list_claims(noise) == list_claims(grid, references=3, angles=30, classifier="ldf")
    assert [candidate.results for _, candidate in list_pairs(grid, noise, baseline="noise")] == [grid] * 4
