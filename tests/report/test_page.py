"""The text and the figures of report.html."""

import shutil
from statistics import mean

import numpy as np
import pytest

import paraph
from paraph.orchestrator.report.pivot import build_pivot
from paraph.orchestrator.report.plots.curves import compute_det_points, to_normal_deviates
from paraph.orchestrator.report.separation import compute_separation
from paraph.orchestrator.report.terminal_tables import describe_results
from paraph.shared.records.scores import Scores
from tests.commands import Shell
from tests.report.conftest import omit_pdf_figures
from tests.report.readers import delete_splits, list_files, read_page_text, read_rows


@pytest.mark.slow
def test_page_starts_with_the_best_cell_and_its_caveats(grid, grid_report):
    text, best_eer = read_page_text(grid_report), min(row["eer_pct"] for row in grid.summary)
    top = text[: text.index("EER by number of references")]
    assert all(
        part in top for part in (f"{best_eer:.2f}", "optimistic", "Synthetic corpus", "chosen on the test")
    )
    assert all(f"{row['eer_pct']:.2f}" in text for row in grid.summary)


@pytest.mark.slow
@pytest.mark.parametrize("run", ["grid", "settings", "tuned"])
def test_every_cell_shows_both_its_thresholds(run, request):
    results, text = request.getfixturevalue(run), read_page_text(request.getfixturevalue(f"{run}_report"))
    for cell, row in zip(results.cells, results.summary, strict=True):
        fixed_threshold = mean(trial.threshold for trial in cell.trials)
        assert f"{fixed_threshold:z.4g} {row['eer_threshold']:z.4g}".replace("-", "−") in text


@pytest.mark.slow
def test_paper_figures_appear_only_beside_the_papers_method(grid_report, settings_report):
    assert "on another corpus" in read_page_text(grid_report)
    assert "30 29.29 14.95 12.44" in read_page_text(grid_report)
    assert "on another corpus" not in read_page_text(settings_report)


@pytest.mark.slow
def test_page_lists_omissions_and_provenance(grid, grid_report, settings_report):
    text = read_page_text(grid_report)
    assert "K = 5: synthetic-012" in text
    assert "synthetic-001/forged/9.png repeats synthetic-001/forged/1.png" in text
    provenance = (grid.plan.corpus.fingerprint, *grid.hosts, "numpy", "--set protocol.repetitions=2")
    assert all(part in text for part in provenance)
    assert "Setting IV is skipped" in read_page_text(settings_report)
    assert "trains on 3 genuine" in read_page_text(settings_report)


@pytest.mark.slow
def test_names_do_not_make_a_corpus_synthetic_or_a_file_name_unsafe(unusual_report):
    assert "Synthetic corpus" not in read_page_text(unusual_report)
    assert set("".join(list_files(unusual_report))) <= set("abcdefghijklmnopqrstuvwxyz0123456789-./")


@pytest.mark.slow
@omit_pdf_figures()
def test_partial_cell_is_marked_everywhere_and_is_never_the_best(copied_store, grid, tmp_path):
    for pattern in ("r1-k5-f1", "r?-k1-*"):
        delete_splits(copied_store, grid.run, pattern)
    shutil.rmtree(copied_store / "dissimilarities")
    (results,) = paraph.Lab(copied_store).report("grid", out=tmp_path)
    assert build_pivot([results]).best_cells[0].condition == 3
    marked_rate, text = f"{results.summary[2]['eer_pct']:.2f}*", read_page_text(tmp_path)
    assert marked_rate in describe_results(results)
    assert f"{marked_rate} 5/6 trials" in text
    assert "28 not run yet" in text
    assert "Partial:" in (tmp_path / "tables/eer-1-radon-dtw-ldf.tex").read_text()
    assert [row["complete"] for row in read_rows(tmp_path / "summary.csv")[:3]] == ["false", "true", "false"]
    assert "omitted: the store no longer holds the dissimilarities" in text


@pytest.mark.slow
def test_run_without_results_has_a_page_that_names_the_failure(second_corpus, fault, tmp_path):
    fault.inject("extract raises")
    run = ["run", fault.write_experiment(alone=True), "--corpus", second_corpus, "--out", "out"]
    Shell(tmp_path, fault.env).invoke(*run, status=1)
    text = read_page_text(tmp_path / "out")
    assert all(part in text for part in ("No trial has a result", "3 blocked", "told to fail"))
    assert "eer_pct" in (tmp_path / "out/trials.csv").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("label", "column"), [("genuine", "frr_pct"), ("forgery", "farg_pct")])
@omit_pdf_figures()
def test_claims_of_one_class_give_a_page_with_their_only_rate(
    lab, second_corpus, second_claims, tmp_path, label, column
):
    header, *lines = second_claims.read_text().splitlines()
    lines = [line for line in lines if ",train," in line or f".png,{label}," in line]
    (tmp_path / "claims.csv").write_text("\n".join([header, *lines]))
    results = lab.run(
        "radon-dtw", second_corpus, protocol=tmp_path / "claims.csv", overrides={"system.angles": 30}
    )
    lab.report(results, out=tmp_path / "out", images=True, scores=True, along="classifier")
    text = read_page_text(tmp_path / "out")
    assert all(row["eer_pct"] is None and f"{row[column]:.2f}" in text for row in results.summary)
    assert {row["measure"] for row in read_rows(tmp_path / "out/paired.csv")} == {column}


@pytest.mark.slow
@omit_pdf_figures()
def test_runs_under_two_protocols_share_a_page_and_an_overview(lab, grid, settings, tmp_path):
    lab.report(grid, settings, out=tmp_path)
    titles = ("radon-dtw, LDF, writer-independent", "mdf, writer-dependent", "DER by setting")
    assert all(title in read_page_text(tmp_path) for title in titles)
    for table in ("summary.csv", "trials.csv"):
        assert {row["run"] for row in read_rows(tmp_path / table)} == {"grid", "settings"}
    overview = (tmp_path / "tables/overview.tex").read_text()
    assert f"{min(row['eer_pct'] for row in grid.summary):.2f}" in overview
    assert f"{min(row['der_pct'] for row in settings.summary):.2f}" in overview


def test_normal_scores_give_a_straight_det_curve():
    labels = np.repeat([0, 1], 50_000)
    scores = np.random.default_rng(0).normal(size=len(labels)) - 2 * labels
    far, frr = to_normal_deviates(compute_det_points(Scores(labels, labels, labels, labels, scores)))
    is_central = (abs(far) < 2.3) & (abs(frr) < 2.3)
    assert far[is_central] + frr[is_central] == pytest.approx(-2, abs=0.08)


def test_scatter_plots_show_the_same_pairs_under_each_normalisation(grid):
    raw, by_corpus, by_writer = compute_separation(build_pivot([grid]).shown_cells).scatters
    assert raw.genuine.shape == by_corpus.genuine.shape == by_writer.genuine.shape
    assert np.all(np.diff(by_corpus.genuine[raw.genuine[:, 0].argsort(), 0]) >= 0)
    assert not np.allclose(by_corpus.genuine, by_writer.genuine)
    assert np.all(by_writer.forged.mean(axis=0) > by_writer.genuine.mean(axis=0))
