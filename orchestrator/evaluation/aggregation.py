"""Builds trials and cells from the reduction of their scores."""

import math
from collections import defaultdict
from itertools import compress

import numpy as np

from paraph.orchestrator.evaluation.cells import Cell, ClaimCounts, Row, Trial
from paraph.shared.records.base import Array
from paraph.shared.records.measures import Measure
from paraph.workers.evaluation.rates import WriterErrors
from paraph.workers.evaluation.reduction import MEASURE_INDICES, Reduction
from paraph.workers.plan import Plan

_MEASURES = list(MEASURE_INDICES)
_TRIAL_MEAN_MEASURES = (Measure.WRITER_EER, Measure.FRR, Measure.FARG, Measure.FARR)
"""The measures that are means over trials, with a standard deviation over repetitions."""

_ValuesByUnit = dict[int, list[float]]
"""The values of one measure, by the repetition or fold over which its standard deviation is taken."""


class CellBuilder:
    """Builds the cells of one condition (a K or a setting), which has `split_count` splits in the plan."""

    def __init__(self, plan: Plan, condition: Row, split_count: int, reduction: Reduction) -> None:
        self._plan, self._condition, self._split_count = plan, condition, split_count
        self._reduction = reduction
        self._splits: list[int] = reduction.splits.tolist()
        self._repetitions = [plan.splits[split].repetition for split in self._splits]
        writers_by_split = np.split(reduction.tested_writers, reduction.claim_counts[:, 0].cumsum())[:-1]
        self._claim_counts = [
            ClaimCounts(frozenset(writers.tolist()), *counts)
            for writers, counts in zip(writers_by_split, reduction.claim_counts[:, 1:].tolist(), strict=True)
        ]

    def build_cell(self, system: int) -> Cell:
        """Return the cell of one system."""
        values = self._collect_values(system)
        means = {
            measure: measure.scale * _compute_mean([value for unit in units.values() for value in unit])
            for measure, units in values.items()
        }
        if Measure.DER in means:
            means[Measure.DER] = (means[Measure.FRR] + means[Measure.FARG]) / 2
        rates = {measure: mean for measure, mean in means.items() if math.isfinite(mean)}
        deviations = {
            measure: measure.scale * _compute_deviation([*map(_compute_mean, values[measure].values())])
            for measure in rates
            if len(values[measure]) > 1
        }
        eer_thresholds = defaultdict(list)
        for thresholds in _convert_table(self._reduction.pooled_eer_thresholds[:, system]):
            for measure, threshold in thresholds.items():
                eer_thresholds[measure].append(threshold)

        trials = self._build_trials(system)
        is_complete = len(trials) == self._split_count
        writers_by_repetition: dict[int, set[int]] = defaultdict(set)
        for trial in trials:
            writers_by_repetition[self._plan.splits[trial.split].repetition] |= trial.claim_counts.writers
        tested = set().union(*writers_by_repetition.values())
        untested = [
            writer.name for index, writer in enumerate(self._plan.corpus.writers) if index not in tested
        ]
        return Cell(
            system=system,
            columns=self._plan.systems[system].columns | self._condition,
            trials=trials,
            trial_count=self._split_count,
            rates=rates,
            deviations=deviations,
            eer_thresholds={
                measure: _compute_mean(thresholds) for measure, thresholds in eer_thresholds.items()
            },
            by_writer=self._select_writer_errors(system),
            writer_count=len(tested),
            untested_writers=untested if is_complete else [],
            has_partial_repetitions=is_complete
            and any(writers != tested for writers in writers_by_repetition.values()),
        )

    def _build_trials(self, system: int) -> list[Trial]:
        reduction = self._reduction
        rows = zip(
            self._splits,
            reduction.thresholds[:, system].tolist(),
            _convert_table(100 * reduction.trial_values[:, system]),
            _convert_table(reduction.trial_eer_thresholds[:, system]),
            self._claim_counts,
            reduction.chosen[:, system].tolist(),
            strict=True,
        )
        trials = [
            Trial(split, system, threshold, rates, eer_thresholds, claim_counts, chosen or None)
            for split, threshold, rates, eer_thresholds, claim_counts, chosen in rows
            if not math.isnan(threshold)
        ]
        return sorted(trials, key=lambda trial: trial.split)

    def _collect_values(self, system: int) -> dict[Measure, _ValuesByUnit]:
        values: dict[Measure, _ValuesByUnit] = defaultdict(lambda: defaultdict(list))
        trial_values, pooled_values = self._reduction.trial_values, self._reduction.pooled_values
        columns = [
            *((measure, self._repetitions, trial_values, measure) for measure in _TRIAL_MEAN_MEASURES),
            (Measure.FOLD_EER, self._splits, trial_values, Measure.EER),
            *((measure, range(len(pooled_values)), pooled_values, measure) for measure in Measure),
        ]
        for measure, units, table, column in columns:
            for unit, value in zip(units, table[:, system, MEASURE_INDICES[column]].tolist(), strict=True):
                if not math.isnan(value):
                    values[measure][unit].append(value)
        if Measure.FRR in values and Measure.FARG in values:
            # A split may lack one class, so DER is the mean of the two rates, and not of the trials' DERs.
            values[Measure.DER] = {
                unit: [(_compute_mean(frr_values) + _compute_mean(values[Measure.FARG][unit])) / 2]
                for unit, frr_values in values[Measure.FRR].items()
                if unit in values[Measure.FARG]
            }
        return values

    def _select_writer_errors(self, system: int) -> dict[Measure, WriterErrors]:
        by_writer = {
            measure: errors[system]
            for measure, errors in self._reduction.by_writer.items()
            if errors.weights[system].any()
        }
        if Measure.FRR in by_writer and Measure.FARG in by_writer:
            frr, farg = by_writer[Measure.FRR], by_writer[Measure.FARG]
            by_writer[Measure.DER] = frr * (0.5 / frr.weights.sum()) + farg * (0.5 / farg.weights.sum())
        return by_writer


def _convert_table(table: Array) -> list[dict[Measure, float]]:
    """Return the values that are present in each row of `table` (rows, measures)."""
    return [
        dict(compress(zip(_MEASURES, row, strict=True), is_present))
        for row, is_present in zip(table.tolist(), (~np.isnan(table)).tolist(), strict=True)
    ]


def _compute_mean(values: list[float]) -> float:
    return sum(values) / len(values) if values else math.nan


def _compute_deviation(values: list[float]) -> float:
    return math.dist(values, [_compute_mean(values)] * len(values)) / math.sqrt(len(values) - 1)
