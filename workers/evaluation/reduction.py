"""Reduces raw scores to what rates, intervals and paired tests need.

The reductions of different repetitions can be added, so they may be computed on different machines.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from paraph.shared.records.base import Array, Arrays
from paraph.shared.records.measures import Measure
from paraph.shared.records.scores import SplitScores, pool_scores
from paraph.workers.evaluation.rates import RateCalculator, Rates, WriterErrors
from paraph.workers.plan import Plan

MEASURE_INDICES = {measure: index for index, measure in enumerate(Measure)}


@dataclass(frozen=True)
class Reduction:
    """The rates of a plan's S systems on T splits, which belong to R repetitions under one condition.

    An axis of length M is indexed by MEASURE_INDICES. NaN marks a value that is absent, because the trial is not
    finished, or because the measure does not apply to it.
    """

    splits: Array
    """(T,): indices into the plan's splits."""
    claim_counts: Array
    """(T, 4): the numbers of tested writers, genuine signatures, skilled forgeries and random forgeries."""
    tested_writers: Array
    """The indices of the writers that each split tests, concatenated."""
    thresholds: Array
    """(T, S): the thresholds that were fixed in training."""
    chosen: Array
    """(T, S): the parameter values that a tuned system chose, or an empty string."""
    trial_values: Array
    """(T, S, M), in [0, 1]."""
    trial_eer_thresholds: Array
    """(T, S, M)."""
    pooled_values: Array
    """(R, S, M), in [0, 1] or in bits: the measures of a repetition's pooled scores. Cllr can be infinite."""
    pooled_eer_thresholds: Array
    """(R, S, M)."""
    by_writer: dict[Measure, WriterErrors]
    """The sums (S, ..., writers) over all splits or repetitions. A system without the measure has zero weights."""

    @classmethod
    def create_empty(cls, splits: Sequence[int], system_count: int, repetition_count: int) -> Self:
        """Return a reduction of these splits in which no trial is finished."""
        trial_shape = len(splits), system_count, len(Measure)
        pooled_shape = repetition_count, system_count, len(Measure)
        return cls(
            splits=np.array(splits, int),
            claim_counts=np.zeros((len(splits), 4), int),
            tested_writers=np.empty(0, int),
            thresholds=np.full(trial_shape[:2], np.nan),
            chosen=np.full(trial_shape[:2], ""),
            trial_values=np.full(trial_shape, np.nan),
            trial_eer_thresholds=np.full(trial_shape, np.nan),
            pooled_values=np.full(pooled_shape, np.nan),
            pooled_eer_thresholds=np.full(pooled_shape, np.nan),
            by_writer={},
        )

    def __add__(self, other: Self) -> Self:
        by_writer = dict(self.by_writer)
        for measure, errors in other.by_writer.items():
            by_writer[measure] = by_writer[measure] + errors if measure in by_writer else errors
        tables = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _TABLE_NAMES}
        return type(self)(**tables, by_writer=by_writer)

    def to_arrays(self) -> Arrays:
        """Return the fields as named arrays, for storing."""
        arrays = {name: getattr(self, name) for name in _TABLE_NAMES}
        for measure, errors in self.by_writer.items():
            arrays |= {f"{measure.name}/errors": errors.errors, f"{measure.name}/weights": errors.weights}
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Invert `to_arrays`."""
        by_writer = {
            measure: WriterErrors(arrays[f"{measure.name}/errors"], arrays[f"{measure.name}/weights"])
            for measure in Measure
            if f"{measure.name}/errors" in arrays
        }
        return cls(**{name: arrays[name] for name in _TABLE_NAMES}, by_writer=by_writer)


_TABLE_NAMES = [field.name for field in fields(Reduction) if field.name != "by_writer"]


def reduce_repetition(plan: Plan, parts: Sequence[SplitScores]) -> Reduction:
    """Reduce the scores of all finished trials of one repetition under one condition."""
    row_by_split = {split: row for row, split in enumerate(dict.fromkeys(part.split for part in parts))}
    reduction = Reduction.create_empty(list(row_by_split), len(plan.systems), repetition_count=1)
    chosen, writers_by_split = reduction.chosen.astype(object), {}
    for part in parts:
        row = row_by_split[part.split]
        writers_by_split[part.split] = _reduce_split(plan, part, reduction, row)
        chosen[row, list(part.systems)] = [label or "" for label in part.chosen]

    # Format 1 stored confidences in [0, 1] under the protocol with references.
    as_log_odds = plan.format > 1 or not plan.protocol.has_references
    for systems, scores in pool_scores(parts):
        calculator, rows = RateCalculator(scores, len(plan.corpus.writers)), list(systems)
        rates = calculator.compute_pooled_rates(as_log_odds)
        _add_writer_errors(plan, reduction, rates, rows)
        # An infinite cost gives a Cllr of NaN, which must not be taken for an absent value.
        values = {
            measure: np.where(np.isnan(rate.value), np.inf, rate.value) for measure, rate in rates.items()
        }
        _set_values(reduction.pooled_values[0], rows, values)
        _set_values(reduction.pooled_eer_thresholds[0], rows, calculator.compute_eer_thresholds())
    tested_writers = np.concatenate([reduction.tested_writers, *writers_by_split.values()])
    return replace(reduction, chosen=chosen.astype(str), tested_writers=tested_writers)


def _reduce_split(plan: Plan, part: SplitScores, reduction: Reduction, row: int) -> Array:
    """Fill in the trials of `part` at `row` of the reduction's tables, and return the writers that they test."""
    # Renumbering keeps the cost of a split that tests one writer independent of the size of the corpus.
    writers, local_writers = np.unique(part.scores.writer, return_inverse=True)
    calculator = RateCalculator(replace(part.scores, writer=local_writers), len(writers))
    systems = list(part.systems)
    rates = calculator.compute_writer_eer() | calculator.compute_fixed_threshold_rates(part.thresholds)
    values = {measure: rate.value for measure, rate in rates.items()}
    if Measure.FRR in values and Measure.FARG in values:
        values[Measure.DER] = (values[Measure.FRR] + values[Measure.FARG]) * 0.5
    # A trial of one writer has no EER other than Writer EER.
    if plan.splits[part.split].writer is None:
        rates |= calculator.compute_fold_eer()
        values |= calculator.compute_trial_values()
        _set_values(reduction.trial_eer_thresholds[row], systems, calculator.compute_eer_thresholds())
    _set_values(reduction.trial_values[row], systems, values)
    _add_writer_errors(plan, reduction, rates, np.ix_(np.array(systems), writers))
    reduction.thresholds[row, systems] = part.thresholds
    class_sizes = map(len, (calculator.genuine, calculator.forged, calculator.random))
    reduction.claim_counts[row] = len(writers), *class_sizes
    return writers


def _set_values(table: Array, systems: list[int], values: dict[Measure, Array]) -> None:
    for measure, system_values in values.items():
        table[systems, MEASURE_INDICES[measure]] = system_values


def _add_writer_errors(
    plan: Plan, reduction: Reduction, rates: Rates, index: list[int] | tuple[Array, ...]
) -> None:
    """`index` selects the systems of `rates`, and also their writers if the rates cover only some."""

    def create_zeros(like: Array) -> Array:
        return np.zeros((len(plan.systems), *like.shape[1:-1], len(plan.corpus.writers)))

    for measure, rate in rates.items():
        errors, weights = rate.by_writer.errors, rate.by_writer.weights
        if measure not in reduction.by_writer:
            reduction.by_writer[measure] = WriterErrors(create_zeros(errors), create_zeros(weights))
        reduction.by_writer[measure].errors[index] += errors
        reduction.by_writer[measure].weights[index] += weights
