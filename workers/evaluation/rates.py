"""Computes every measure from raw scores, together with each writer's contribution to it.

Writers are the independent units of the statistics, because folds and repetitions reuse them. S systems have scored
the same claims, so the value of a measure is an array (S,).
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from paraph.shared.records.base import Array
from paraph.shared.records.corpus import Label
from paraph.shared.records.measures import FAR_PCT, Measure
from paraph.shared.records.scores import Scores
from paraph.workers.metrics import Roc, compute_log_loss

_FAR_FACTORS = np.array([0, 0.4, 1, 2, 4, 10, 30])
"""The multiples of FAR_PCT at which each writer's errors are kept, so that a bootstrap can move the threshold."""


@dataclass(frozen=True)
class WriterErrors:
    """A rate as errors.sum() / weights.sum() along the last axis, which runs over all writers of the corpus.

    The weights of one set of scores sum to 1, so the sum of several instances holds the mean of their rates.
    """

    errors: Array
    weights: Array

    def __add__(self, other: "WriterErrors") -> "WriterErrors":
        return WriterErrors(self.errors + other.errors, self.weights + other.weights)

    def __mul__(self, factor: Array | float) -> "WriterErrors":
        return WriterErrors(self.errors * factor, self.weights * factor)

    def __getitem__(self, system: int) -> "WriterErrors":
        return WriterErrors(self.errors[system], self.weights[system if len(self.weights) > 1 else 0])

    @property
    def complement(self) -> "WriterErrors":
        """The contributions to 1 − rate."""
        return WriterErrors(self.weights - self.errors, self.weights)

    @property
    def writer_rates(self) -> Array:
        """The rate of each writer, or NaN for a writer who was not tested."""
        return self.errors / np.where(self.weights > 0, self.weights, np.nan)

    @property
    def first_order_effects(self) -> Array:
        """The first-order change in the rate when a writer is counted once more."""
        total_weight = self.weights.sum(axis=-1, keepdims=True)
        total_errors = self.errors.sum(axis=-1, keepdims=True)
        return (self.errors - self.weights * total_errors / total_weight) / total_weight

    @property
    def influence(self) -> Array:
        """`first_order_effects`, with NaN for a writer who was not tested."""
        return np.where(self.weights > 0, self.first_order_effects, np.nan)


@dataclass(frozen=True)
class Rate:
    """One measure of S systems that have scored the same claims."""

    value: Array
    """(S,), in [0, 1] or in bits."""
    by_writer: WriterErrors

    def __add__(self, other: "Rate") -> "Rate":
        return Rate(self.value + other.value, self.by_writer + other.by_writer)

    def __mul__(self, factor: float) -> "Rate":
        return Rate(self.value * factor, self.by_writer * factor)

    def average_with(self, other: "Rate") -> "Rate":
        """Return the mean of the two rates."""
        return Rate.from_linear_combination((self.value + other.value) / 2, (0.5, self), (0.5, other))

    @classmethod
    def from_linear_combination(cls, value: Array, *terms: tuple[float, "Rate"]) -> "Rate":
        """Return a rate whose first-order effects are a weighted sum of those of other rates."""
        weights = np.add.reduce([rate.by_writer.weights for _, rate in terms]) / len(terms)
        effects = sum(factor * rate.by_writer.first_order_effects for factor, rate in terms)
        return cls(value, WriterErrors(weights * value[:, None] + effects, weights))


Rates = dict[Measure, Rate]


class LabelScores:
    """The scores (S, N) of the claims that have one label, grouped by writer."""

    def __init__(self, scores: Scores, label: Label, writer_count: int) -> None:
        claim_indices = scores.has_label(label).nonzero()[0]
        writers = scores.writer[claim_indices]
        self.score = scores.score.take(claim_indices[writers.argsort(kind="stable")], axis=1)
        self.counts = np.bincount(writers, minlength=writer_count)
        self.starts = self.counts.cumsum() - self.counts

    def __len__(self) -> int:
        return self.score.shape[1]

    def average_claims(self, values: Array) -> Rate:
        """Return the mean of `values` (S, N), which are in the order of `score`."""
        sums, tested_writers = np.zeros((len(values), len(self.counts))), self.counts.nonzero()[0]
        sums[:, tested_writers] = np.add.reduceat(values, self.starts[tested_writers], axis=1, dtype=float)
        by_writer = WriterErrors(sums / len(self), self.counts[None] / len(self))
        return Rate(sums.sum(axis=1) / len(self), by_writer)

    def average_sorted_claims(self, values: Array) -> Rate:
        """Return the mean of `values` (S, N), which are in the order of each system's sorted scores."""
        sums = np.bincount(self._sorted_bins, values.ravel(), len(values) * len(self.counts))
        by_writer = WriterErrors(sums.reshape(len(values), -1) / len(self), self.counts[None] / len(self))
        return Rate(values.mean(axis=1), by_writer)

    def compute_cumulative_fractions(self, sorted_scores: Array, limits: Array) -> WriterErrors:
        """Return the fractions (S, L, writers) of `sorted_scores` (S, N) at or below descending `limits` (S, L)."""
        (system_count, limit_count), writer_count = limits.shape, len(self.counts)
        ends = [
            row.searchsorted(row_limits[::-1], "right")
            for row, row_limits in zip(sorted_scores, limits, strict=True)
        ]
        band_sizes = np.diff(ends, prepend=0, append=len(self))
        bin_count = system_count * writer_count
        band_offsets = np.tile(np.arange(limit_count + 1) * bin_count, system_count).repeat(
            band_sizes.ravel()
        )
        counts = np.bincount(band_offsets + self._sorted_bins, minlength=(limit_count + 1) * bin_count)
        cumulative = counts.reshape(-1, system_count, writer_count)[:-1].cumsum(axis=0)[::-1].swapaxes(0, 1)
        return WriterErrors(cumulative / len(self), self.counts[None, None] / len(self))

    def select_writers(self, writers: Array) -> Array:
        """Return the scores (S × W, n) of W writers who all have n claims."""
        count = self.counts[writers[0]]
        return self.score.take(self.starts[writers, None] + np.arange(count), axis=1).reshape(-1, count)

    @cached_property
    def _sorted_bins(self) -> Array:
        """(S × N,): system × writer_count + writer, for each system's scores in ascending order."""
        writer_count = len(self.counts)
        writers = np.arange(writer_count).repeat(self.counts)
        system_offsets = writer_count * np.arange(len(self.score))[:, None]
        return (writers[self.score.argsort(axis=1)] + system_offsets).ravel()


class RateCalculator:
    """Computes the measures of one split or one repetition. It omits a measure whose class has no claims."""

    def __init__(self, scores: Scores, writer_count: int) -> None:
        self.genuine = LabelScores(scores, Label.GENUINE, writer_count)
        self.forged = LabelScores(scores, Label.FORGERY, writer_count)
        self.random = LabelScores(scores, Label.RANDOM, writer_count)

    def compute_fixed_threshold_rates(self, thresholds: Array) -> Rates:
        """Return FRR, FARG and FARR at `thresholds` (S,)."""
        rates, limits = {}, thresholds[:, None]
        if self.genuine:
            accepted = self.genuine.average_claims(self.genuine.score >= limits)
            rates[Measure.FRR] = Rate(1 - accepted.value, accepted.by_writer.complement)
        for measure, forged in ((Measure.FARG, self.forged), (Measure.FARR, self.random)):
            if forged:
                rates[measure] = forged.average_claims(forged.score >= limits)
        return rates

    def compute_writer_eer(self) -> Rates:
        """Return the mean EER of the writers who have both genuine signatures and skilled forgeries."""
        is_eligible = (self.genuine.counts > 0) & (self.forged.counts > 0)
        if not is_eligible.any():
            return {}
        eers = np.zeros((len(self.genuine.score), len(is_eligible)))
        # Writers with the same numbers of claims are computed together, as the rows of one Roc.
        shape_codes = self.genuine.counts * (len(self.forged) + 1) + self.forged.counts
        for shape_code in set(shape_codes[is_eligible].tolist()):
            writers = (shape_codes == shape_code).nonzero()[0]
            roc = Roc(self.genuine.select_writers(writers), self.forged.select_writers(writers))
            eers[:, writers] = roc.eer.reshape(len(eers), -1)
        by_writer = WriterErrors(eers, is_eligible[None] * 1.0) * (1 / is_eligible.sum())
        return {Measure.WRITER_EER: Rate(eers.compress(is_eligible, axis=1).mean(axis=1), by_writer)}

    def compute_fold_eer(self) -> Rates:
        """Return the EER of the scores of one fold."""
        roc = self._rocs.get(Measure.EER)
        return {Measure.FOLD_EER: self._compute_eer(roc, self.forged)} if roc else {}

    def compute_trial_values(self) -> dict[Measure, Array]:
        """Return the measures of a trial that choose their own threshold, without the writers' contributions."""
        values = {measure: roc.eer for measure, roc in self._rocs.items()}
        if roc := self._rocs.get(Measure.EER):
            frr = roc.find_point_at_far(FAR_PCT).genuine / roc.genuine_count
            values |= {Measure.AUC: roc.auc, Measure.ACCURACY: roc.accuracy, Measure.FRR_AT_FAR: frr}
        return values

    def compute_eer_thresholds(self) -> dict[Measure, Array]:
        """Return the thresholds (S,) of the EERs on skilled and on random forgeries."""
        return {measure: roc.eer_threshold for measure, roc in self._rocs.items()}

    def compute_pooled_rates(self, as_log_odds: bool = True) -> Rates:
        """Return the measures of a repetition. With `as_log_odds=False`, the scores are confidences in [0, 1]."""
        genuine, forged, rates = self.genuine, self.forged, {}
        if roc := self._rocs.get(Measure.RANDOM_EER):
            rates[Measure.RANDOM_EER] = self._compute_eer(roc, self.random)
        if roc := self._rocs.get(Measure.EER):
            eer = self._compute_eer(roc, forged)
            wins = 1 / len(forged), genuine.average_sorted_claims(roc.genuine_wins)
            losses = 1 / len(genuine), forged.average_sorted_claims(roc.forged_losses)
            genuine_cost = genuine.average_claims(_compute_costs(genuine.score, True, as_log_odds))
            forged_cost = forged.average_claims(_compute_costs(forged.score, False, as_log_odds))
            min_genuine_costs, min_forged_costs = roc.compute_calibrated_costs()
            min_genuine_cost = genuine.average_sorted_claims(min_genuine_costs)
            rates |= {
                Measure.EER: eer,
                Measure.AUC: Rate.from_linear_combination(roc.auc, wins, losses),
                Measure.ACCURACY: Rate.from_linear_combination(roc.accuracy, (-1, eer)),
                Measure.FRR_AT_FAR: self._compute_frr_at_far(roc),
                Measure.CLLR: genuine_cost.average_with(forged_cost),
                Measure.MIN_CLLR: min_genuine_cost.average_with(
                    forged.average_sorted_claims(min_forged_costs)
                ),
            }
        return rates

    @cached_property
    def _rocs(self) -> dict[Measure, Roc]:
        forgeries = {Measure.EER: self.forged, Measure.RANDOM_EER: self.random} if self.genuine else {}
        return {
            measure: Roc(self.genuine.score, forged.score) for measure, forged in forgeries.items() if forged
        }

    def _compute_eer(self, roc: Roc, forged: LabelScores) -> Rate:
        """When FRR rises by a and FAR by b, the threshold moves, and the EER rises by w·a + (1 − w)·b.

        The weight w is the forgeries' fraction of the score density at the threshold, from the nearest scores.
        """
        neighbour_rank = math.isqrt((len(self.genuine) + len(forged)) // 2) + 1
        low, high = roc.find_neighbours(roc.equal_error_point, neighbour_rank)
        start, end = roc.find_point_below(low), roc.find_point_above(high)
        genuine_density = (end.genuine - start.genuine) / len(self.genuine)
        forged_density = (end.forged - start.forged) / len(forged)
        weight = (forged_density / (genuine_density + forged_density))[:, None]
        limits = roc.eer_threshold[:, None]
        frr = self.genuine.average_claims(self.genuine.score < limits)
        far = forged.average_claims(forged.score >= limits)
        return Rate(roc.eer, frr.by_writer * weight + far.by_writer * (1 - weight))

    def _compute_frr_at_far(self, roc: Roc) -> Rate:
        """The writers' contributions are (S, 2, levels, writers): FRR and FAR at each of `_FAR_FACTORS`.

        The highest forged scores belong to a few writers, who move the threshold too far for a first-order effect.
        """
        accepted_counts = (len(self.forged) * FAR_PCT * _FAR_FACTORS // 100).astype(int)
        limits = roc.forged[:, -1 - accepted_counts]
        frr = self.genuine.compute_cumulative_fractions(roc.genuine, limits)
        far = self.forged.compute_cumulative_fractions(roc.forged, limits).complement
        by_writer = WriterErrors(
            np.stack([frr.errors, far.errors], 1), np.stack([frr.weights, far.weights], 1)
        )
        return Rate(roc.find_point_at_far(FAR_PCT).genuine / len(self.genuine), by_writer)


def _compute_costs(scores: Array, is_genuine: bool, as_log_odds: bool) -> Array:
    """Return each claim's cost in bits. An infinite cost becomes NaN, which makes Cllr undefined."""
    if as_log_odds:
        costs = compute_log_loss(scores if is_genuine else -scores)
    else:
        with np.errstate(divide="ignore"):
            costs = -np.log(scores if is_genuine else 1 - scores) / math.log(2)
    costs[np.isinf(costs)] = np.nan
    return costs
