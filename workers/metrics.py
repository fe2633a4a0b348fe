"""Error rates of genuine and forged scores.

A higher score means more genuine, and a signature is accepted when score >= threshold.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from paraph.shared.records.base import Array


@dataclass(frozen=True)
class EqualError:
    """Equal error rates in [0, 1] and their thresholds, with the leading shape of the scores."""

    rate: Array
    threshold: Array


@dataclass(frozen=True)
class OperatingPoint:
    """One threshold for each row of scores, given as the numbers (R,) of scores that it rejects in each class."""

    genuine: Array
    forged: Array


class Roc:
    """The ROC curves of R rows of genuine scores (R, G) and forged scores (R, F), which are sorted once.

    G and F must be positive. A result has the shape (R,) unless its docstring gives another.
    """

    def __init__(self, genuine: Array, forged: Array) -> None:
        self.genuine_count, self.forged_count = genuine.shape[1], forged.shape[1]
        self._row_indices = np.arange(len(genuine))
        # Column n holds the n-th lowest score, between a column of -inf and a column of +inf.
        self._padded_genuine, self._padded_forged = _sort_and_pad(genuine), _sort_and_pad(forged)
        self.genuine, self.forged = self._padded_genuine[:, 1:-1], self._padded_forged[:, 1:-1]

    @cached_property
    def equal_error_point(self) -> OperatingPoint:
        """The operating point with the smallest |FAR − FRR|, which is bob.measure's convention."""
        frr, far, required_rejections = _compute_rate_steps(self.genuine_count, self.forged_count)
        # Rejecting this score raises FRR to FAR, so the best threshold lies just below it or just above it.
        crossing_score = np.maximum(
            self._padded_genuine[:, :-1], self._padded_forged.take(required_rejections, axis=1)
        ).min(axis=1)
        below, above = self.find_point_below(crossing_score), self.find_point_above(crossing_score)

        def compute_gap(point: OperatingPoint) -> Array:
            is_extreme = (point.genuine == self.genuine_count) | (point.forged == self.forged_count)
            return np.abs(far[point.forged] - frr[point.genuine]) * (1 + is_extreme * 2.0**-52)

        use_above = compute_gap(above) <= compute_gap(below)
        return OperatingPoint(
            np.where(use_above, above.genuine, below.genuine), np.where(use_above, above.forged, below.forged)
        )

    @property
    def eer(self) -> Array:
        """The equal error rate, (FAR + FRR) / 2 at `equal_error_point`."""
        point = self.equal_error_point
        return (point.genuine / self.genuine_count + 1 - point.forged / self.forged_count) / 2

    @cached_property
    def eer_threshold(self) -> Array:
        """The midpoint of the two scores nearest to `equal_error_point`, or the finite one of them."""
        below, above = self.find_neighbours(self.equal_error_point)
        min_threshold, is_unbounded = np.nextafter(below, np.inf), np.isinf(below)
        midpoint = np.where(is_unbounded, above, (np.where(is_unbounded, 0, below) + above) / 2)
        return np.where(np.isinf(midpoint), min_threshold, np.maximum(midpoint, min_threshold))

    @property
    def accuracy(self) -> Array:
        """The fraction of all claims that are decided correctly at `eer_threshold`."""
        point = self.equal_error_point
        return (self.genuine_count - point.genuine + point.forged) / (self.genuine_count + self.forged_count)

    @property
    def auc(self) -> Array:
        """The probability that a genuine signature scores above a forgery. A tie counts half."""
        return self.genuine_wins.sum(axis=1) / (self.genuine_count * self.forged_count)

    def find_point_at_far(self, far_pct: int) -> OperatingPoint:
        """Return the lowest operating point that accepts at most `far_pct` percent of the forgeries."""
        return self.find_point_above(self.forged[:, -1 - self.forged_count * far_pct // 100])

    def find_point_below(self, score: Array) -> OperatingPoint:
        """Return the highest operating point that accepts `score` (R,)."""
        limit = score[:, None]
        return OperatingPoint(_count_true(self.genuine < limit), _count_true(self.forged < limit))

    def find_point_above(self, score: Array) -> OperatingPoint:
        """Return the lowest operating point that rejects `score` (R,)."""
        limit = score[:, None]
        return OperatingPoint(_count_true(self.genuine <= limit), _count_true(self.forged <= limit))

    def find_neighbours(self, point: OperatingPoint, rank: int = 1) -> tuple[Array, Array]:
        """Return the nearest scores below and above `point` that are the `rank`-th from it in their class."""
        classes = (self._padded_genuine, point.genuine), (self._padded_forged, point.forged)
        below, above = [], []
        for scores, rejected_count in classes:
            below.append(scores[self._row_indices, np.maximum(rejected_count + 1 - rank, 0)])
            above.append(scores[self._row_indices, np.minimum(rejected_count + rank, scores.shape[1] - 1)])
        return np.maximum(*below), np.minimum(*above)

    @cached_property
    def genuine_wins(self) -> Array:
        """(R, G): the number of forgeries below each of the sorted genuine scores. A tie counts half."""
        if not self._has_ties:
            return self._lower_forgery_counts
        return (self._lower_forgery_counts + _search_rows(self.forged, self.genuine, "right")) / 2

    @property
    def forged_losses(self) -> Array:
        """(R, F): the number of genuine scores above each of the sorted forged scores. A tie counts half."""
        lower_counts = _search_rows(self.genuine, self.forged, "left")
        if self._has_ties:
            lower_counts = (lower_counts + _search_rows(self.genuine, self.forged, "right")) / 2
        return self.genuine_count - lower_counts

    def compute_calibrated_costs(self) -> tuple[Array, Array]:
        """Return the cost in bits, (R, G) and (R, F), of each sorted score after the best monotonic calibration.

        The calibration is the isotonic regression (pool adjacent violators) of the labels on the scores.
        """
        from scipy.optimize import isotonic_regression

        row_count = len(self._row_indices)
        # Among equal scores the genuine ones come first, so the regression pools them with the forgeries.
        genuine_ranks = self._lower_forgery_counts + np.arange(self.genuine_count)
        is_genuine = np.zeros((row_count, self.genuine_count + self.forged_count), bool)
        np.put_along_axis(is_genuine, genuine_ranks, True, axis=1)
        posterior = np.array([isotonic_regression(labels).x for labels in is_genuine])
        genuine_posterior = posterior[is_genuine].reshape(row_count, -1)
        forged_posterior = posterior[~is_genuine].reshape(row_count, -1)
        prior_odds = self.genuine_count / self.forged_count
        return (
            np.log2(1 + prior_odds * (1 - genuine_posterior) / genuine_posterior),
            np.log2(1 + forged_posterior / (1 - forged_posterior) / prior_odds),
        )

    @cached_property
    def _lower_forgery_counts(self) -> Array:
        return _search_rows(self.forged, self.genuine, "left")

    @cached_property
    def _has_ties(self) -> bool:
        row_offsets = self._row_indices[:, None] * self._padded_forged.shape[1] + 1
        next_forged = self._padded_forged.take(row_offsets + self._lower_forgery_counts)
        return bool((next_forged == self.genuine).any())


def compute_equal_error(scores: Array, genuine: Array, forged: Array) -> EqualError:
    """Return (FAR + FRR) / 2 at the threshold with the smallest |FAR − FRR|, and that threshold.

    Both are NaN if a class is empty.

    Parameters
    ----------
    scores : (..., N). Each row along the last axis gets its own threshold.
    genuine, forged : (N,) boolean masks. A score that is in neither is ignored.
    """
    shape = scores.shape[:-1]
    if not (genuine.any() and forged.any()):
        return EqualError(np.full(shape, np.nan), np.full(shape, np.nan))
    rows = scores.reshape(-1, scores.shape[-1])
    roc = Roc(rows.compress(genuine, axis=1), rows.compress(forged, axis=1))
    return EqualError(roc.eer.reshape(shape), roc.eer_threshold.reshape(shape))


def compute_eer(genuine: Array, forged: Array) -> float:
    """Return the equal error rate, in [0, 1], of genuine scores (G,) and forged scores (F,)."""
    is_genuine = np.arange(len(genuine) + len(forged)) < len(genuine)
    return float(compute_equal_error(np.concatenate([genuine, forged]), is_genuine, ~is_genuine).rate)


def compute_log_loss(log_odds: Array) -> Array:
    """Return the cost in bits of each claim, from the natural log odds that were given to its true class."""
    # This equals logaddexp(0, -log_odds), and takes a fifth of the time.
    nats = np.log(1 + np.exp(-np.minimum(np.abs(log_odds), 40))) + np.maximum(-log_odds, 0)
    return nats / math.log(2)


def compute_cllr(genuine: Array, forged: Array) -> float | None:
    """Return Cllr in bits, from the natural log likelihood ratios (G,) and (F,) of the two classes.

    The result is None if a class is empty, or if an infinite ratio favours the wrong class.
    """
    if not len(genuine) or not len(forged):
        return None
    cost = (
        compute_log_loss(genuine.astype(float)).mean() + compute_log_loss(-forged.astype(float)).mean()
    ) / 2
    return float(cost) if np.isfinite(cost) else None


def compute_min_cllr(genuine: Array, forged: Array) -> float | None:
    """Return Cllr in bits after the best monotonic calibration of scores (G,) and (F,); None if a class is empty."""
    if not len(genuine) or not len(forged):
        return None
    genuine_costs, forged_costs = Roc(genuine[None], forged[None]).compute_calibrated_costs()
    return float(genuine_costs.mean() + forged_costs.mean()) / 2


def to_confidence(log_odds: float) -> float:
    """Convert natural log odds to a confidence in [0, 1]."""
    return float(np.exp(-np.logaddexp(0, -log_odds)))


def to_log_odds(confidence: float) -> float:
    """Invert `to_confidence`. A confidence of 0 or 1 gives an infinite value."""
    with np.errstate(divide="ignore"):
        return float(np.log(confidence) - np.log1p(-confidence))


@lru_cache(64)
def _compute_rate_steps(genuine_count: int, forged_count: int) -> tuple[Array, Array, Array]:
    """Return FRR and FAR by the number of rejections, and the rejected forgeries that lower FAR to each FRR.

    When two thresholds are equally good, rounding selects one. The rates are accumulated score by score, as in
    bob.measure, so that both programs select the same threshold.
    """
    frr_steps = np.full(genuine_count + 1, 1 / genuine_count)
    far_steps = np.full(forged_count + 1, -1 / forged_count)
    frr_steps[0], far_steps[0] = 0, 1
    required_rejections = forged_count - np.arange(genuine_count + 1) * forged_count // genuine_count
    return frr_steps.cumsum(), far_steps.cumsum(), required_rejections


def _sort_and_pad(scores: Array) -> Array:
    padded = np.empty((len(scores), scores.shape[1] + 2))
    padded[:, 0], padded[:, 1:-1], padded[:, -1] = -np.inf, scores, np.inf
    padded[:, 1:-1].sort(axis=1)
    return padded


def _count_true(mask: Array) -> Array:
    return mask.sum(axis=1, dtype=np.int32)


def _search_rows(sorted_rows: Array, queries: Array, side: Literal["left", "right"]) -> Array:
    return np.array([row.searchsorted(query, side) for row, query in zip(sorted_rows, queries, strict=True)])
