"""Thresholds, error rates and likelihood ratios for a model, from the scores of held-out writers."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy.special import expit, logit

from paraph.orchestrator.evaluation.statistics import compute_intervals
from paraph.shared.records.base import Array
from paraph.shared.records.corpus import Label
from paraph.shared.records.model import Calibration, Condition, RateInterval, RatioCurve, bound_rate
from paraph.shared.records.scores import Scores
from paraph.workers.metrics import compute_cllr, compute_equal_error, to_confidence
from paraph.workers.verification.altered_scans import ScoreRow

MAX_EXTRA_ERROR = 0.015
"""Each error rate on adjusted scans may exceed that on plain scans by this fraction. The rest is inconclusive."""
OUTLIER_REFERENCE_RATE = 0.002
"""The largest fraction of genuine references that may be taken for another writer's."""

Repetitions = Sequence[Sequence[Scores]]
"""The held-out scores of each fold of each repetition, in log odds."""
ThresholdRule = Callable[[Scores], tuple[float, float]]
"""Chooses, from held-out scores, the log odds below which to reject and those from which to accept."""


def calibrate(
    reference_count: int, condition: Condition, rule: ThresholdRule, repetitions: Repetitions
) -> Calibration:
    """Choose thresholds with `rule`, and estimate their error rates by cross-validation over the folds.

    A threshold looks too good on the scores that chose it, so each fold is decided by the thresholds of the others.
    """
    columns = []
    for folds in repetitions:
        for fold in folds:
            other_folds = Scores.concatenate([other for other in folds if other is not fold])
            low, high = rule(other_folds)
            scores = _get_row(fold)
            log_ratios = _fit_curve(other_folds).compute_log_ratios(scores)
            columns.append([fold.writer, fold.label, scores < low, scores >= high, log_ratios])
    writers, labels, is_rejected, is_accepted, log_ratios = map(np.concatenate, zip(*columns, strict=True))
    is_genuine, is_forged, is_random = (
        labels == label for label in (Label.GENUINE, Label.FORGERY, Label.RANDOM)
    )

    pooled = _pool_scores(repetitions)
    low, high = rule(pooled)
    rates = {"frr": (is_rejected, is_genuine), "farg": (is_accepted, is_forged)}
    if is_random.any():
        rates["farr"] = is_accepted, is_random
    if low < high:
        rates["inconclusive"] = ~is_rejected & ~is_accepted, is_genuine | is_forged
    fields: dict[str, object] = {}
    for name, (events, is_counted) in rates.items():
        fields[f"{name}_pct"], fields[f"{name}_interval_pct"] = estimate_rate(
            events[is_counted], writers[is_counted]
        )
    return Calibration(
        references=reference_count,
        condition=condition,
        threshold=to_confidence(high),
        reject_below=to_confidence(low) if low < high else None,
        cllr=compute_cllr(log_ratios[is_genuine], log_ratios[is_forged]),
        curve=_fit_curve(pooled),
        **fields,
    )


def calibrate_plain(reference_count: int, repetitions: Repetitions) -> Calibration:
    """Calibrate plain scans, with the threshold at the equal error rate."""
    return calibrate(reference_count, Condition.PLAIN, _choose_equal_error, repetitions)


def calibrate_adjusted(
    plain: Calibration, condition: Condition, folds: Sequence[Scores]
) -> Calibration | None:
    """Calibrate one condition from scores with the rows of `ScoreRow`. It needs two folds with both classes."""
    usable_folds = [fold for fold in folds if all(map(len, _split_classes(fold)))]
    if len(usable_folds) < 2:
        return None
    return calibrate(plain.references, condition, partial(_choose_matching_errors, plain), [usable_folds])


def rebalance(plain: Calibration, adjusted: Sequence[Calibration], folds: Sequence[Scores]) -> Calibration:
    """Raise the plain threshold until `verify` accepts no more clean scans than the run did.

    Forgers vary in tilt and size more than writers do, so on clean scans an adjustment helps them most. Acceptances
    are counted with a logistic step, so that a few scores near the threshold do not decide the result.

    `folds` hold the scores of unaltered scans, with the rows of `ScoreRow`.
    """
    curve, old_threshold = plain.curve, logit(plain.threshold)
    if not (adjusted and curve and curve.slope > 0 and np.isfinite(old_threshold)):
        return plain
    scores = Scores.concatenate(folds)
    conditions = np.array(Condition)[_get_row(scores, ScoreRow.CONDITION).astype(int)]
    thresholds = np.full(len(conditions), old_threshold)
    for calibration in adjusted:
        thresholds[conditions == calibration.condition] = logit(calibration.threshold)

    step_width = curve.scale / curve.slope / 2
    increases = np.linspace(0, 3 * step_width, 61)
    new_thresholds = thresholds + np.outer(increases, conditions == Condition.PLAIN)
    accepted_by_verify = expit((_get_row(scores) - new_thresholds) / step_width)
    accepted_by_run = expit((_get_row(scores, ScoreRow.UNADJUSTED) - old_threshold) / step_width)
    gains_pct = 100 * (accepted_by_verify - accepted_by_run)
    genuine_gains = gains_pct[:, scores.has_label(Label.GENUINE)].mean(axis=1)
    forged_gains = gains_pct[:, scores.has_label(Label.FORGERY)].mean(axis=1)
    best = np.abs(genuine_gains + forged_gains).argmin()

    frr_pct, frr_interval = _shift_rate(plain.frr_pct, plain.frr_interval_pct, -genuine_gains[best])
    farg_pct, farg_interval = _shift_rate(plain.farg_pct, plain.farg_interval_pct, forged_gains[best])
    changes = {
        "threshold": to_confidence(old_threshold + increases[best]),
        "frr_pct": frr_pct,
        "frr_interval_pct": frr_interval,
        "farg_pct": farg_pct,
        "farg_interval_pct": farg_interval,
        "curve": curve.model_copy(update={"centre": curve.centre + float(increases[best])}),
    }
    return plain.model_copy(update=changes)


def find_outlier_threshold(repetitions: Repetitions) -> float:
    """Return log odds that hardly any genuine signature falls below, and that a tenth of skilled forgeries exceed.

    A small corpus has no genuine score so far out, so the threshold is also three lower deviations below the median.
    """
    genuine, forged = _split_classes(_pool_scores(repetitions))
    rare, one_deviation_below, median = np.quantile(genuine, [OUTLIER_REFERENCE_RATE, 0.16, 0.5])
    return float(min(rare, median - 3 * (median - one_deviation_below), np.quantile(forged, 0.9)))


def estimate_rate(events: Array, writers: Array) -> tuple[float, RateInterval]:
    """Return the percentage of true `events` (N,), and its 95% confidence interval over their `writers` (N,).

    The interval is the reports' bootstrap. That needs several writers whose rates differ, so `bound_rate` serves
    for a small corpus and for a rate of zero.
    """
    rate = float(events.mean())
    _, writer_indices = np.unique(writers, return_inverse=True)
    influences = np.bincount(writer_indices, events - rate) / len(events)
    (interval,) = compute_intervals([rate], [influences])
    if interval is None:
        return 100 * rate, bound_rate(100 * rate, len(influences))
    return 100 * rate, (100 * max(interval.low, 0), 100 * min(interval.high, 1))


def fit_ratio_curve(genuine: Array, forged: Array, writer_count: int) -> RatioCurve:
    """Fit likelihood ratios to the log odds of genuine signatures and of skilled forgeries.

    A ratio of R claims that such evidence misleads at most once in R times. One writer's scores are not
    independent, so `writer_count` writers support no ratio beyond `writer_count`.
    """
    from sklearn.linear_model import LogisticRegression

    genuine_median, forged_median = np.median(genuine), np.median(forged)
    centre = (genuine_median + forged_median) / 2
    scale = abs(genuine_median - forged_median) / 2 or 1
    inputs = np.arcsinh((np.concatenate([genuine, forged]) - centre) / scale)
    is_genuine = np.arange(len(inputs)) < len(genuine)
    regression = LogisticRegression(C=10, class_weight="balanced").fit(inputs[:, None], is_genuine)
    slope, offset = regression.coef_.item(), regression.intercept_.item()
    return RatioCurve(centre=centre, scale=scale, slope=slope, offset=offset, bound=np.log(writer_count))


def _choose_equal_error(scores: Scores) -> tuple[float, float]:
    is_genuine, is_forged = scores.has_label(Label.GENUINE), scores.has_label(Label.FORGERY)
    threshold = float(compute_equal_error(scores.score, is_genuine, is_forged).threshold)
    return threshold, threshold


def _choose_matching_errors(plain: Calibration, scores: Scores) -> tuple[float, float]:
    """Allow the error rates of the same signatures unaltered, so that an easy or a hard sample moves no threshold."""
    genuine, forged = _split_classes(scores)
    unaltered_genuine, unaltered_forged = _split_classes(scores, ScoreRow.UNADJUSTED)
    frr = np.mean([to_confidence(score) < plain.threshold for score in unaltered_genuine])
    far = np.mean([to_confidence(score) >= plain.threshold for score in unaltered_forged])
    low = np.quantile(genuine, min(frr + MAX_EXTRA_ERROR, 1))
    high = np.quantile(forged, max(1 - far - MAX_EXTRA_ERROR, 0))
    if low < high:
        return low, high
    return (low + high) / 2, (low + high) / 2


def _shift_rate(rate_pct: float, interval: RateInterval, shift_pct: float) -> tuple[float, RateInterval]:
    shifted_pct, low, high = np.clip(np.array([rate_pct, *interval]) + shift_pct, 0, 100).tolist()
    return shifted_pct, (low, high)


def _fit_curve(scores: Scores) -> RatioCurve:
    return fit_ratio_curve(*_split_classes(scores), writer_count=len(np.unique(scores.writer)))


def _pool_scores(repetitions: Repetitions) -> Scores:
    return Scores.concatenate([fold for folds in repetitions for fold in folds])


def _get_row(scores: Scores, row: ScoreRow = ScoreRow.ADJUSTED) -> Array:
    """A run's scores have only the first row."""
    return np.atleast_2d(scores.score)[row]


def _split_classes(scores: Scores, row: ScoreRow = ScoreRow.ADJUSTED) -> tuple[Array, Array]:
    """Return the scores of the genuine signatures and of the skilled forgeries."""
    values = _get_row(scores, row)
    return values[scores.has_label(Label.GENUINE)], values[scores.has_label(Label.FORGERY)]
