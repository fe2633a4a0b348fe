import numpy as np
import pytest
from scipy.special import logit
from scipy.stats import binomtest, norm

from paraph.orchestrator.training.calibration import (
    MAX_EXTRA_ERROR,
    calibrate_adjusted,
    calibrate_plain,
    estimate_rate,
    fit_ratio_curve,
    rebalance,
)
from paraph.shared.records.corpus import Label
from paraph.shared.records.model import Condition, bound_rate
from paraph.shared.records.scores import Scores
from paraph.workers.metrics import compute_min_cllr


def draw_folds(*separations, count=4000):
    """Return three folds of 20 writers. In each row, the classes have unit variance and are `separation` apart."""
    random, folds = np.random.default_rng(0), []
    labels = np.repeat([Label.GENUINE, Label.FORGERY], count)
    for fold in range(3):
        writers = 20 * fold + random.integers(20, size=2 * count)
        rows = random.normal(size=2 * count) + np.outer(
            separations, np.where(labels == Label.GENUINE, 0.5, -0.5)
        )
        folds.append(Scores(writers, writers, np.arange(2 * count), labels, rows.squeeze()))
    return folds


@pytest.fixture(scope="module")
def plain():
    return calibrate_plain(1, [draw_folds(3)])


def test_ratios_of_normal_scores_are_the_true_ones_within_the_writers_bound(plain):
    scores = np.array([-0.7, 0, 0.7])
    np.testing.assert_allclose(plain.curve.compute_log_ratios(scores), 3 * scores, atol=0.3)
    np.testing.assert_allclose(np.exp(plain.curve.compute_log_ratios(np.array([-np.inf, 1e3]))), [1 / 60, 60])
    pooled = Scores.concatenate(draw_folds(3))
    min_cllr = compute_min_cllr(
        *(pooled.score[pooled.has_label(label)] for label in (Label.GENUINE, Label.FORGERY))
    )
    assert min_cllr < plain.cllr < min_cllr + 0.03


def test_rates_of_normal_scores_are_the_true_ones_within_their_intervals(plain):
    true_pct = 100 * norm.cdf(-1.5)
    assert (plain.frr_pct, plain.farg_pct) == pytest.approx((true_pct, true_pct), abs=0.6)
    for low, high in (plain.frr_interval_pct, plain.farg_interval_pct):
        assert true_pct - 1 < low < true_pct < high < true_pct + 1


def test_uninformative_scores_give_a_ratio_of_one():
    curve = fit_ratio_curve(np.zeros(5), np.zeros(9), writer_count=3)
    assert curve.compute_log_ratios(0.0) == pytest.approx(0, abs=1e-3)


def test_intervals_cover_the_true_rate_when_a_few_of_19_writers_cause_most_errors():
    random, writers, covered = np.random.default_rng(0), np.arange(19).repeat(24), []
    for _ in range(200):
        writer_rates = random.beta(0.3, 2.7, size=19)
        _, (low, high) = estimate_rate(random.random(len(writers)) < writer_rates[writers], writers)
        covered.append(low <= 10 <= high)
    assert 0.9 <= np.mean(covered) < 1


def test_a_rate_of_zero_and_a_rate_of_three_writers_have_intervals():
    assert estimate_rate(np.zeros(190, bool), np.arange(190) % 19) == (0, (0, pytest.approx(17.65, abs=0.01)))
    rate_pct, (low, high) = estimate_rate(np.arange(30) < 4, np.arange(30) % 3)
    assert low < 1 < rate_pct < 70 < high


@pytest.mark.parametrize("error_count", [0, 3, 20])
def test_the_conservative_interval_is_that_of_clopper_and_pearson(error_count):
    expected = binomtest(error_count, 20).proportion_ci(method="exact")
    assert bound_rate(5 * error_count, 20) == pytest.approx((100 * expected.low, 100 * expected.high))


@pytest.mark.parametrize(("separation", "inconclusive_pct"), [(3, 0), (1.5, 39), (0, 84)])
def test_a_weaker_score_keeps_the_error_rates_and_is_inconclusive_instead(
    plain, separation, inconclusive_pct
):
    adjusted = calibrate_adjusted(plain, Condition.PEN, draw_folds(separation, 3))
    assert max(adjusted.frr_pct, adjusted.farg_pct) < plain.frr_pct + 100 * MAX_EXTRA_ERROR + 0.6
    assert adjusted.inconclusive_pct == pytest.approx(inconclusive_pct, abs=3)
    if inconclusive_pct:
        scores = adjusted.reject_below - 1e-9, adjusted.reject_below, adjusted.threshold
        assert list(map(adjusted.decide, scores)) == ["rejected", "inconclusive", "accepted"]
        assert (
            adjusted.inconclusive_interval_pct[0]
            < adjusted.inconclusive_pct
            < adjusted.inconclusive_interval_pct[1]
        )


def rebalance_with_tilt_gain(plain, gain):
    """Rebalance clean scans of which every fifth is rotated, and gains so many log odds by that."""
    (fold, *_) = draw_folds(3)
    is_rotated = np.arange(len(fold.label)) % 5 == 0
    rows = np.array(
        [fold.score + gain * is_rotated, fold.score, is_rotated * list(Condition).index(Condition.TILT)]
    )
    scores = Scores(fold.writer, fold.owner, fold.sample, fold.label, rows)
    rebalanced = rebalance(plain, [plain.model_copy(update={"condition": Condition.TILT})], [scores])
    is_accepted = rows[0] >= np.where(is_rotated, logit(plain.threshold), logit(rebalanced.threshold))
    return rebalanced, scores, is_accepted


def test_rebalancing_changes_nothing_if_adjustments_gain_nothing(plain):
    rebalanced, _, _ = rebalance_with_tilt_gain(plain, 0)
    assert (rebalanced.threshold, rebalanced.farg_pct) == pytest.approx((plain.threshold, plain.farg_pct))
    assert rebalance(plain, [], []) is plain


def test_rebalancing_raises_the_threshold_until_the_acceptance_rate_is_the_runs(plain):
    rebalanced, scores, is_accepted = rebalance_with_tilt_gain(plain, 1)
    increase = logit(rebalanced.threshold) - logit(plain.threshold)
    assert 0.2 < increase < 0.35
    assert is_accepted.mean() == pytest.approx(np.mean(scores.score[1] >= logit(plain.threshold)), abs=0.005)
    assert rebalanced.curve.centre == pytest.approx(plain.curve.centre + increase)
    farg_pct = 100 * is_accepted[scores.has_label(Label.FORGERY)].mean()
    frr_pct = 100 * (~is_accepted)[scores.has_label(Label.GENUINE)].mean()
    assert (rebalanced.frr_pct, rebalanced.farg_pct) == pytest.approx((frr_pct, farg_pct), abs=0.8)
    assert rebalanced.farg_pct > plain.farg_pct + 1
    assert rebalanced.farg_interval_pct[0] < rebalanced.farg_pct < rebalanced.farg_interval_pct[1]
