"""The records of an evaluation: trials, and the cells of a grid that they add up to."""

import math
from dataclasses import dataclass
from functools import cached_property

from paraph.orchestrator.evaluation.statistics import Interval, compute_frr_interval, compute_intervals
from paraph.shared.records.base import Array, Value
from paraph.shared.records.measures import FAR_PCT, Measure
from paraph.workers.evaluation.rates import WriterErrors

Row = dict[str, Value]


@dataclass(frozen=True)
class ClaimCounts:
    """The writers that a split tests, and its numbers of test claims."""

    writers: frozenset[int]
    genuine: int
    forgeries: int
    random_forgeries: int


@dataclass(frozen=True)
class Trial:
    """The result of one system on one split."""

    split: int
    system: int
    threshold: float
    """The threshold that was fixed in training."""
    rates: dict[Measure, float]
    """In percent."""
    eer_thresholds: dict[Measure, float]
    claim_counts: ClaimCounts
    chosen: str | None
    """The parameter values that a tuned system chose."""


@dataclass(frozen=True)
class Cell:
    """The result of one system under one condition (a K or a setting), over all repetitions and folds."""

    system: int
    columns: Row
    """The system's columns, and then `references` or `setting`."""
    trials: list[Trial]
    """The finished trials."""
    trial_count: int
    """The number of planned trials."""
    rates: dict[Measure, float]
    """In percent or bits. Measures that pool a repetition are means over repetitions, and others over trials."""
    deviations: dict[Measure, float]
    """Standard deviations over repetitions, if there are several. That of Fold EER is over folds."""
    eer_thresholds: dict[Measure, float]
    """Means over repetitions."""
    by_writer: dict[Measure, WriterErrors]
    writer_count: int
    untested_writers: list[str]
    """The writers whom no split tests. The list is empty until the cell is complete."""
    has_partial_repetitions: bool
    """Whether a repetition tests only some of the writers, so that no threshold is common to all of them."""

    @property
    def complete(self) -> bool:
        return len(self.trials) == self.trial_count

    @property
    def fixed_threshold(self) -> float | None:
        """The mean over trials of the threshold that was fixed in training."""
        thresholds = [trial.threshold for trial in self.trials if trial.claim_counts.writers]
        return sum(thresholds) / len(thresholds) if thresholds else None

    def get_influence(self, measure: Measure) -> Array:
        """Return each writer's first-order effect on a measure, in its unit, or NaN for an untested writer."""
        return measure.scale * self.by_writer[measure].influence

    @cached_property
    def intervals(self) -> dict[Measure, Interval]:
        """The 95% confidence intervals of the measures that have one."""
        measures = [measure for measure in self.rates if measure is not Measure.FRR_AT_FAR]
        unclipped = compute_intervals(
            [self.rates[measure] for measure in measures],
            [self.get_influence(measure) for measure in measures],
        )
        intervals: dict[Measure, Interval] = {
            measure: interval.clip(0.0, math.inf if measure is Measure.CLLR else float(measure.scale))
            for measure, interval in zip(measures, unclipped, strict=True)
            if interval
        }
        frr = self.rates.get(Measure.FRR_AT_FAR)
        if frr is not None:
            interval = compute_frr_interval(self.by_writer[Measure.FRR_AT_FAR], FAR_PCT / 100)
            if interval:
                intervals[Measure.FRR_AT_FAR] = Interval(
                    min(100 * interval.low, frr), max(100 * interval.high, frr)
                )
        return intervals
