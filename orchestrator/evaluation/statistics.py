"""Confidence intervals and paired tests, with writers as the sampling unit.

Intervals come from a studentised bootstrap, which allows for the few writers who cause most errors.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from threadpoolctl import ThreadpoolController

from paraph.shared.records.base import Array
from paraph.workers.evaluation.rates import WriterErrors
from paraph.workers.protocols.sampling import derive_seed

SIGNIFICANCE_LEVEL = 0.05
RESAMPLE_COUNT = 2000
MIN_WRITERS = 5
_TAIL_COUNT = round(RESAMPLE_COUNT * SIGNIFICANCE_LEVEL / 2)
_MIN_SPREAD_RATIO = 0.25
"""A resample that misses the only writer with errors has no spread. A floor of a quarter of the sample's spread
ends the interval at five times the rate, near the Poisson limit for one event."""

_get_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class Interval:
    low: float
    high: float

    def clip(self, low: float, high: float) -> "Interval":
        """Return the part of the interval that lies between `low` and `high`."""
        return Interval(max(self.low, low), min(self.high, high))


@dataclass(frozen=True)
class PairedTest:
    """Student's t-test of the difference between two systems."""

    difference: float
    standard_error: float
    degrees_of_freedom: int

    @property
    def p(self) -> float:
        """The two-sided p-value, not corrected for other tests."""
        from scipy.special import stdtr

        return 2 * float(stdtr(self.degrees_of_freedom, -abs(self.difference) / self.standard_error))

    def compute_interval(self, correction_factor: float = 1) -> Interval:
        """Return the interval that excludes 0 exactly when p × `correction_factor` < SIGNIFICANCE_LEVEL."""
        from scipy.special import stdtrit

        quantile = 1 - SIGNIFICANCE_LEVEL / correction_factor / 2
        margin = self.standard_error * float(stdtrit(self.degrees_of_freedom, quantile))
        return Interval(self.difference - margin, self.difference + margin)


def compute_intervals(estimates: Sequence[float], influences: Sequence[Array]) -> list[Interval | None]:
    """Return the 95% interval of each estimate, from each writer's influence on it (NaN if not tested).

    An interval is None if it has fewer than MIN_WRITERS writers, or if no writer differs from another.
    """
    effects_by_writer_count: dict[int, dict[int, Array]] = defaultdict(dict)
    for index, influence in enumerate(influences):
        effects = influence[~np.isnan(influence)]
        if len(effects) >= MIN_WRITERS and np.abs(effects).max() > 1e-9:
            effects_by_writer_count[len(effects)][index] = effects
    intervals: list[Interval | None] = [None] * len(estimates)
    for batch in effects_by_writer_count.values():
        quantiles = _bootstrap_error_quantiles(np.array(list(batch.values())))
        for index, (low_error, high_error) in zip(batch, quantiles.tolist(), strict=True):
            intervals[index] = Interval(estimates[index] - high_error, estimates[index] - low_error)
    return intervals


def compute_frr_interval(by_writer: WriterErrors, far: float) -> Interval | None:
    """Return the 95% interval, in [0, 1], of FRR at `far`, with a new threshold in each percentile resample.

    `by_writer` is (2, levels, writers): FRR and FAR at descending thresholds, of which the first accepts no forgery.
    """
    is_tested = by_writer.weights.any(axis=(0, 1))
    writer_count = int(is_tested.sum())
    if writer_count < MIN_WRITERS:
        return None
    with _get_thread_pools().limit(limits=1):
        errors = by_writer.errors.compress(is_tested, axis=-1) @ _draw_resamples(writer_count)
        weights = by_writer.weights.compress(is_tested, axis=-1) @ _draw_resamples(writer_count)
    frrs, fars = errors / np.maximum(weights, 1e-300)
    levels, resamples = (fars[1:-1] <= far).sum(axis=0), np.arange(RESAMPLE_COUNT)
    lower, upper = (levels, resamples), (levels + 1, resamples)
    fraction = ((far - fars[lower]) / np.maximum(fars[upper] - fars[lower], 1e-12)).clip(0, 1)
    # Next to the highest forged score the curve is one large step, so it is not interpolated.
    fraction *= levels > 0
    resampled_frrs = np.sort(frrs[lower] + fraction * (frrs[upper] - frrs[lower]))
    low, high = resampled_frrs[[_TAIL_COUNT, -1 - _TAIL_COUNT]].tolist()
    return Interval(low, high) if high - low > 1e-9 else None


def run_paired_test(difference: float, effects: Array) -> PairedTest | None:
    """Test a difference from each writer's effect (W,) on it. Return None for fewer than MIN_WRITERS writers.

    This is a t-test, because the smallest p-value of a bootstrap would not survive the correction for a grid's tests.
    """
    writer_count = len(effects)
    if writer_count < MIN_WRITERS:
        return None
    variance = float(np.sum(effects**2)) * writer_count / (writer_count - 1)
    return PairedTest(difference, max(math.sqrt(variance), 1e-6), writer_count - 1)


def compute_holm_factors(p_values: Sequence[float], family_size: int) -> list[float]:
    """Return the factor by which Holm's method multiplies each p-value.

    `family_size` may exceed the number of p-values. The other tests then count as not significant.
    """
    order = np.argsort(p_values)
    sorted_p = np.maximum(np.take(p_values, order), 1e-300)
    factors = np.empty(len(order))
    factors[order] = np.maximum.accumulate(sorted_p * (family_size - np.arange(len(order)))) / sorted_p
    return factors.tolist()


def _bootstrap_error_quantiles(effects: Array) -> Array:
    """Return the 2.5% and 97.5% quantiles (E, 2) of the errors of E estimates, from the writers' effects (E, W)."""
    writer_count, spread = effects.shape[1], np.linalg.norm(effects, axis=1, keepdims=True)
    # Waking the BLAS threads takes longer than these products.
    with _get_thread_pools().limit(limits=1):
        errors = effects @ _draw_resamples(writer_count)
        squares = effects**2 @ _draw_resamples(writer_count)
    errors /= np.sqrt(np.maximum(squares - errors**2 / writer_count, (_MIN_SPREAD_RATIO * spread) ** 2))
    errors.sort(axis=1)
    return spread * errors[:, [_TAIL_COUNT, -1 - _TAIL_COUNT]]


@lru_cache(2)
def _draw_resamples(writer_count: int) -> Array:
    """Return how often each writer is drawn in each resample, as (writers, resamples). The seed is fixed."""
    rng = np.random.default_rng(derive_seed("resamples"))
    writers = rng.integers(writer_count, size=(RESAMPLE_COUNT, writer_count))
    bins = writers * RESAMPLE_COUNT + np.arange(RESAMPLE_COUNT)[:, None]
    return np.bincount(bins.ravel(), minlength=bins.size).reshape(writer_count, RESAMPLE_COUNT).astype(float)
