"""The figures of summary.csv and kinds.csv, against other libraries and against the scores."""

from dataclasses import replace
from statistics import mean, stdev

import bob.measure
import numpy as np
import pytest
from lir import metrics as lir
from lir.data.models import LLRData
from scipy.special import expit
from sklearn.metrics import accuracy_score, roc_auc_score

from paraph.orchestrator.evaluation.aggregation import CellBuilder
from paraph.shared.records.measures import Measure
from paraph.shared.records.scores import Scores, SplitScores
from paraph.workers.evaluation.kinds import list_forgery_kinds
from paraph.workers.evaluation.rates import RateCalculator
from paraph.workers.evaluation.reduction import reduce_repetition
from paraph.workers.metrics import compute_eer, compute_equal_error
from tests.report.readers import read_rows


def build_scores(writers, labels, scores):
    return Scores(*map(np.array, (writers, writers, writers, labels)), np.array([scores], float))


def aggregate_splits(plan, splits):
    """Return the cell of one system with a threshold of 0, from the scores of each split of one repetition."""
    parts = [SplitScores(index, (0,), scores, np.zeros(1), (None,)) for index, scores in enumerate(splits)]
    return CellBuilder(plan, {"references": 1}, len(splits), reduce_repetition(plan, parts)).build_cell(0)


def test_each_figure_is_the_mean_over_repetitions_of_other_libraries_values(grid):
    cell, row = grid.cells[4], grid.summary[4]
    folds, expected = list(grid.iter_cell_scores(cell)), []
    for scores in (Scores.concatenate(folds[:3]), Scores.concatenate(folds[3:])):
        is_genuine = scores.label == 0
        ratios = LLRData(features=scores.score / np.log(10), labels=is_genuine * 1)
        threshold = float(compute_equal_error(scores.score, is_genuine, ~is_genuine).threshold)
        expected.append(
            {
                "auc_pct": 100 * roc_auc_score(is_genuine, scores.score),
                "accuracy_pct": 100 * accuracy_score(is_genuine, scores.score >= threshold),
                "cllr": lir.cllr(ratios),
                "min_cllr": lir.cllr_min(ratios),
                "eer_threshold": threshold,
            }
        )
    for column in expected[0]:
        assert row[column] == pytest.approx(mean(repetition[column] for repetition in expected))
    assert row["auc_sd_pct"] == pytest.approx(stdev(repetition["auc_pct"] for repetition in expected))
    assert row["eer_fold_sd_pct"] == pytest.approx(stdev(trial.rates[Measure.EER] for trial in cell.trials))
    ders = [trial.rates[Measure.DER] for trial in cell.trials]
    assert row["der_sd_pct"] == pytest.approx(stdev([mean(ders[:3]), mean(ders[3:])]))
    for measure in cell.rates:
        low, high = map(row.get, measure.interval_columns)
        assert low <= row[measure.column] <= high


def test_one_repetition_has_no_standard_deviation(settings):
    assert {row[measure.deviation_column] for row in settings.summary for measure in Measure} == {None}


def test_confidences_have_the_same_cllr_as_their_log_odds():
    log_odds = build_scores([0] * 4, [0, 0, 1, 1], [3, -1, 0.5, -20])
    confidences = replace(log_odds, score=expit(log_odds.score))
    expected = RateCalculator(log_odds, 1).compute_pooled_rates()[Measure.CLLR].value
    rates = RateCalculator(confidences, 1).compute_pooled_rates(as_log_odds=False)
    assert rates[Measure.CLLR].value == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("genuine", "forged", "expected"),
    [
        ([0, np.inf], [-np.inf, 0], {"cllr": 0.5, "min_cllr": 0.5, "eer_pct": 25, "auc_pct": 87.5}),
        ([np.inf] * 2, [-np.inf] * 2, {"cllr": 0, "min_cllr": 0, "eer_pct": 0, "frr_at_far1_pct": 0}),
        ([-np.inf, 1], [-1, -2], {"cllr": None, "eer_pct": 50}),
        ([3e-10, 4e-10], [1e-10, 2e-10], {"cllr": 1, "min_cllr": 0, "eer_pct": 0, "accuracy_pct": 100}),
        ([7, 7], [7, 7], {"min_cllr": 1, "eer_pct": 50, "auc_pct": 50, "frr_at_far1_pct": 100}),
        ([-2000, 1], [-1, 2000], {"cllr": 1000 / np.log(2) + np.log2(1 + np.exp(-1)) / 2}),
    ],
)
def test_extreme_scores_give_correct_or_empty_values(grid, genuine, forged, expected):
    cell = aggregate_splits(grid.plan, [build_scores([0] * 4, [0, 0, 1, 1], genuine + forged)])
    rates = {measure.column: rate for measure, rate in cell.rates.items()}
    assert {column: rates.get(column) for column in expected} == pytest.approx(expected)


def test_eer_on_random_forgeries_equals_bob_measure(settings):
    for cell, row in zip(settings.cells, settings.summary, strict=True):
        scores = Scores.concatenate(list(settings.iter_cell_scores(cell)))
        random, genuine = (scores.score[scores.label == label].astype(float) for label in (2, 0))
        assert row["eer_random_pct"] == pytest.approx(100 * bob.measure.eer(random, genuine))


def test_writer_eer_ignores_other_labels_and_writers_with_one_class():
    rng = np.random.default_rng(1)
    writers, labels = rng.choice([3, 9, 4], 300, p=[0.2, 0.3, 0.5]), rng.integers(0, 4, 300)
    labels[(writers == 9) & (labels == 1)] = 0
    table = rng.normal(size=(2, 300))
    expected = [
        [
            compute_eer(*(row[(writers == writer) & (labels == label)] for label in (0, 1)))
            for writer in (3, 4)
        ]
        for row in table
    ]
    rate = RateCalculator(Scores(writers, writers, writers, labels, table), 10).compute_writer_eer()[
        Measure.WRITER_EER
    ]
    np.testing.assert_allclose(rate.by_writer.writer_rates[:, [3, 4]], expected)
    np.testing.assert_allclose(rate.value, np.mean(expected, axis=1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("splits", "expected"),
    [
        ([([0, 1], [0, 0], [1, -1])], {"frr_pct": 50}),
        ([([0, 1], [1, 3], [1, -1])], {"farg_pct": 100}),
        ([([0, 1], [3, 3], [1, -1])], {}),
        ([([0, 0], [0, 2], [1, -1])], {"frr_pct": 0, "farr_pct": 0, "eer_random_pct": 0}),
        (
            [([0, 0], [0, 0], [np.inf, -np.inf]), ([1, 1], [1, 1], [-1, -2])],
            {"frr_pct": 50, "farg_pct": 0, "der_pct": 25, "eer_pct": 50, "auc_pct": 50}
            | {"accuracy_pct": 50, "frr_at_far1_pct": 50, "min_cllr": 0.688722},
        ),
    ],
)
def test_splits_with_one_class_give_correct_or_empty_values(grid, splits, expected):
    cell = aggregate_splits(grid.plan, [build_scores(*split) for split in splits])
    assert {measure.column: rate for measure, rate in cell.rates.items()} == pytest.approx(expected)
    assert cell.intervals == {}


def test_each_kind_has_its_own_rates_and_counts(tuned_tables, grid_tables):
    kinds = {
        row["sample_kind"]: row for row in read_rows(tuned_tables / "kinds.csv") if row["system"] == "plain"
    }
    score_rows = [row for row in read_rows(tuned_tables / "scores.csv") if row["system"] == "plain"]
    assert {
        name: (row["signatures"], row["claims"], row["counts_as_skilled"]) for name, row in kinds.items()
    } == {
        "skilled": ("42", "84", "true"),
        "disguised": ("6", "12", "false"),
        "simple": ("6", "12", "false"),
    }
    assert kinds["skilled"]["eer_pct"] == read_rows(tuned_tables / "summary.csv")[0]["eer_pct"]

    def select_scores(label, repetition):
        rows = (row for row in score_rows if (row["label"], row["repetition"]) == (label, repetition))
        return np.array([float(row["score"]) for row in rows])

    for kind in ("disguised", "simple"):
        eers = [compute_eer(select_scores("genuine", number), select_scores(kind, number)) for number in "12"]
        assert float(kinds[kind]["eer_pct"]) == pytest.approx(100 * mean(eers), abs=1e-6)
    assert not (grid_tables / "kinds.csv").exists()


def test_kind_made_by_the_true_writer_can_count_as_skilled(lab, tuned, workspace):
    system = {"features": "radon", "angles": 30, "classifier": "ldf"}
    experiment = {"protocol": {"kind": "pairs", "repetitions": 1}, "system": [system]}
    kinds = list_forgery_kinds(
        lab.run(experiment, workspace / "kinds.csv", skilled=["skilled", "disguised"]).plan
    )
    assert {kind.name: kind.skilled for kind in kinds} == {
        "skilled": True,
        "disguised": True,
        "simple": False,
    }
