"""Confidence intervals, on simulated corpora whose true rates are known."""

from collections import defaultdict
from functools import reduce
from operator import add

import numpy as np
import pytest

from paraph.orchestrator.evaluation.statistics import compute_frr_interval, compute_intervals
from paraph.shared.records.measures import Measure
from paraph.shared.records.scores import Scores
from paraph.workers.evaluation.rates import RateCalculator
from paraph.workers.metrics import compute_eer

GENUINE_COUNT, QUESTIONED_COUNT, FORGERY_COUNT, FOLD_COUNT = 24, 12, 24, 3
CORPUS_COUNT = 400


def simulate_rates(rng, corpus_count, writer_count, repetition_count=3):
    """Return the rates of two systems on many corpora, whose writers differ in offset and in difficulty.

    As in a run, each repetition partitions the same writers into new folds, and questions mostly the same signatures.
    """
    labels = np.repeat([0, 1], [GENUINE_COUNT, FORGERY_COUNT])
    offset = rng.normal(0, 0.5, (corpus_count, writer_count, 1))
    gap = rng.normal(3.2, 1.3, (corpus_count, writer_count, 1))
    noise = rng.normal(size=(corpus_count, writer_count, len(labels))) * (0.6 + 0.6 * labels)
    first_system = offset + 1.6 - gap * labels + noise
    second_system = first_system + rng.normal(0, 0.5, noise.shape) + labels * rng.normal(0.2, 0.4, gap.shape)
    table, all_rates = np.concatenate([first_system, second_system]), defaultdict(list)
    for _ in range(repetition_count):
        samples, folds = (
            np.r_[rng.permutation(GENUINE_COUNT)[:QUESTIONED_COUNT], GENUINE_COUNT : len(labels)],
            [],
        )
        for fold in np.array_split(rng.permutation(writer_count), FOLD_COUNT):
            writers, scores = fold.repeat(len(samples)), table[:, fold][..., samples].reshape(len(table), -1)
            folds.append(
                Scores(
                    writers, writers, np.tile(samples, len(fold)), np.tile(labels[samples], len(fold)), scores
                )
            )
            calculator = RateCalculator(folds[-1], writer_count)
            rates = calculator.compute_fixed_threshold_rates(np.full(len(table), 0.6))
            for measure, rate in (
                rates | calculator.compute_writer_eer() | calculator.compute_fold_eer()
            ).items():
                all_rates[measure].append(rate)
        for measure, rate in (
            RateCalculator(Scores.concatenate(folds), writer_count).compute_pooled_rates().items()
        ):
            all_rates[measure].append(rate)
    means = {measure: reduce(add, rates) * (1 / len(rates)) for measure, rates in all_rates.items()}
    means[Measure.DER] = (means[Measure.FRR] + means[Measure.FARG]) * 0.5
    return means


def compute_coverage_pct(measure, rate):
    """The true value is the mean of the estimates over all corpora."""
    estimates = rate.value[:CORPUS_COUNT]
    if measure is Measure.FRR_AT_FAR:
        intervals = [compute_frr_interval(rate.by_writer[index], 0.01) for index in range(CORPUS_COUNT)]
    else:
        intervals = compute_intervals(estimates, rate.by_writer.influence[:CORPUS_COUNT])
    return float(
        100 * np.mean([bounds.low <= estimates.mean() <= bounds.high for bounds in intervals if bounds])
    )


@pytest.mark.slow
@pytest.mark.parametrize("writer_count", [24, 55])
def test_intervals_cover_the_true_value_about_95_times_in_100(writer_count):
    rates = simulate_rates(np.random.default_rng(writer_count), CORPUS_COUNT, writer_count)
    coverage = {measure.label: compute_coverage_pct(measure, rate) for measure, rate in rates.items()}
    print(writer_count, coverage)
    assert coverage.pop(Measure.FRR_AT_FAR.label) >= 80
    assert all(91 <= coverage_pct <= 98.5 for coverage_pct in coverage.values()), coverage


def test_more_repetitions_of_the_same_writers_hardly_narrow_an_interval():
    def compute_mean_width(repetition_count):
        rate = simulate_rates(np.random.default_rng(0), 10, 30, repetition_count)[Measure.EER]
        return np.mean(
            [bounds.high - bounds.low for bounds in compute_intervals(rate.value, rate.by_writer.influence)]
        )

    assert compute_mean_width(16) > 0.8 * compute_mean_width(2)


def test_few_writers_or_no_errors_give_no_interval():
    assert compute_intervals([10, 0], [np.array([1, -1, 2, -2, np.nan, np.nan]), np.zeros(50)]) == [
        None,
        None,
    ]


def test_one_writer_with_errors_gives_a_finite_interval_that_reaches_zero():
    (interval,) = compute_intervals([0.1], [np.r_[0.1, np.zeros(99)] - 0.001])
    assert interval.low <= 0
    assert 0.4 < interval.high < 0.6


@pytest.mark.parametrize("run", ["grid", "settings"])
def test_writer_errors_add_up_to_the_rates_in_the_summary(run, request):
    for cell in request.getfixturevalue(run).cells:
        for measure in (Measure.WRITER_EER, Measure.FRR, Measure.FARG, Measure.DER):
            by_writer = cell.by_writer[measure]
            assert 100 * by_writer.errors.sum() / by_writer.weights.sum() == pytest.approx(
                cell.rates[measure]
            )


def test_influence_is_the_change_in_eer_without_the_writer():
    """Forged scores have four times the spread of genuine ones, so FRR and FAR must not be weighted equally."""
    rng, writer_count = np.random.default_rng(0), 40
    writers, labels = np.arange(writer_count).repeat(4000), np.tile([0, 1], writer_count * 2000)
    offsets = rng.normal(0, 0.6, (writer_count, 2))[writers, labels]
    scores = offsets - 4 * labels + rng.normal(size=len(labels)) * (1 + 3 * labels)
    calculator = RateCalculator(Scores(writers, writers, writers, labels, scores[None]), writer_count)
    rate = calculator.compute_pooled_rates()[Measure.EER]
    leave_one_out_eers = [
        compute_eer(*(scores[(writers != writer) & (labels == label)] for label in (0, 1)))
        for writer in range(writer_count)
    ]
    changes = rate.value[0] - np.array(leave_one_out_eers)
    assert np.linalg.norm(rate.by_writer[0].influence - changes) < 0.15 * np.linalg.norm(changes)
    assert rate.by_writer[0].errors.sum() == pytest.approx(rate.value[0], abs=1e-4)


def test_eer_pools_the_folds_of_a_repetition_and_fold_eer_averages_them(grid):
    def compute_mean_eer(parts):
        return 100 * np.mean(
            [compute_eer(part.score[part.label == 0], part.score[part.label == 1]) for part in parts]
        )

    for cell, row in zip(grid.cells, grid.summary, strict=True):
        folds = list(grid.iter_cell_scores(cell))
        repetitions = [Scores.concatenate(folds[:3]), Scores.concatenate(folds[3:])]
        assert row["eer_pct"] == pytest.approx(compute_mean_eer(repetitions))
        assert row["eer_fold_pct"] == pytest.approx(compute_mean_eer(folds))
        assert row["eer_low_pct"] < row["eer_pct"] < row["eer_high_pct"]
