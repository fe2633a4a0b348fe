"""Scores a held-out writer's scans after simulated changes of scanner, pen and tilt, to calibrate each condition."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from paraph.shared.errors import ImageError
from paraph.shared.records.base import Array
from paraph.shared.records.images import Scan
from paraph.shared.records.model import Condition
from paraph.workers.pipeline.fitted import FittedPipeline
from paraph.workers.verification.alterations import ALTERATIONS
from paraph.workers.verification.outline import FIRST_PASS_TOLERANCE, SECOND_PASS_TOLERANCE, Tolerance
from paraph.workers.verification.references import References, ScanComparison
from paraph.workers.verification.scorer import Scorer

_FORCED_TOLERANCES = {
    Condition.TILT: Tolerance(tilt_degrees=0),
    Condition.RESOLUTION: replace(FIRST_PASS_TOLERANCE, size=0),
    Condition.PEN: replace(FIRST_PASS_TOLERANCE, pen=SECOND_PASS_TOLERANCE.pen),
    Condition.COARSE: replace(FIRST_PASS_TOLERANCE, size=0),
}
"""These undo an alteration even where the writer's own variation hides it."""


class ScoreRow(IntEnum):
    """The values that `score_alterations` gives for one scan and one condition."""

    ADJUSTED = 0
    """The log odds of the altered scan, after the adjustments that `verify` makes."""
    UNADJUSTED = 1
    """The log odds of the original scan, as a run scores it."""
    CONDITION = 2
    """The index of the `Condition` that the adjustments led to."""


@dataclass(frozen=True)
class AlteredScores:
    """N scores of one writer's scans."""

    scan_indices: Array
    """(N,)"""
    conditions: Array
    """(N,) the index of the `Condition` that was simulated. Under `Condition.PLAIN` the scan is not altered."""
    values: Array
    """(N, K, `ScoreRow`), against the first 1, 2, … K references."""


def score_alterations(references: References, scans: Iterable[Scan], variant: int) -> AlteredScores:
    """Score each scan under each condition. `variant` selects among a condition's alterations."""
    batch, rows = _ScoreBatch(references.scorer, len(references)), []
    for scan_index, scan in enumerate(scans):
        # The conditions end early if a scan cannot be compared, since `verify` would give it no score either.
        with suppress(ImageError):
            for condition, adjusted, unadjusted in _compare_alterations(references, scan, variant):
                outcome = adjusted.condition if condition is Condition.PLAIN else condition
                condition_indices = map(list(Condition).index, (condition, outcome))
                rows.append((scan_index, *condition_indices, batch.add(adjusted), batch.add(unadjusted)))
    scan_indices, conditions, outcomes, adjusted_rows, unadjusted_rows = np.array(rows, int).reshape(-1, 5).T
    scores = batch.compute_scores()
    values = np.broadcast_arrays(scores[adjusted_rows], scores[unadjusted_rows], outcomes[:, None])
    return AlteredScores(scan_indices, conditions, np.stack(values, axis=-1))


def _compare_alterations(
    references: References, scan: Scan, variant: int
) -> Iterator[tuple[Condition, ScanComparison, ScanComparison]]:
    """Yield each condition, the comparison of the scan that was altered so, and that of the unadjusted scan."""
    scorer = references.scorer
    original = scorer.prepare_scan(scan)
    adjusted = references.compare(original, FIRST_PASS_TOLERANCE)
    unadjusted = (
        adjusted if adjusted.condition is Condition.PLAIN else references.compare(original, Tolerance())
    )
    yield Condition.PLAIN, adjusted, unadjusted
    for condition, alterations in ALTERATIONS.items():
        altered = scorer.prepare_scan(alterations[variant % len(alterations)](scan, scorer.find_signature))
        adjusted = references.compare(altered, _FORCED_TOLERANCES[condition])
        yield condition, replace(adjusted, condition=condition), unadjusted


class _ScoreBatch:
    """Collects comparisons, and scores those with the same references together, which costs as much as one."""

    def __init__(self, scorer: Scorer, reference_count: int) -> None:
        self._scorer, self._reference_count = scorer, reference_count
        self._tables: list[dict[str, Array]] = []
        """For each comparison, by `comparison_key`. The comparisons themselves would keep their images in memory."""

    def add(self, comparison: ScanComparison) -> int:
        """Return the comparison's row in the result of `compute_scores`."""
        pipelines = self._scorer.extractors
        self._tables.append(
            {pipeline.comparison_key: comparison.get_table(pipeline) for pipeline in pipelines}
        )
        return len(self._tables) - 1

    def compute_scores(self) -> Array:
        """Return the log odds (N, K) of the N comparisons against the first 1, 2, … K references."""
        groups = defaultdict(list)
        for row, tables in enumerate(self._tables):
            groups[tuple(table[:, :-1].tobytes() for table in tables.values())].append(row)
        scores = np.empty((len(self._tables), self._reference_count))
        for rows in groups.values():
            scores[rows] = self._score_group([self._tables[row] for row in rows])
        return scores

    def _score_group(self, group: list[dict[str, Array]]) -> Array:
        joined = {
            key: np.hstack([table[:, :-1], *(tables[key][:, -1:] for tables in group)])
            for key, table in group[0].items()
        }

        def get_table(pipeline: FittedPipeline) -> Array:
            return joined[pipeline.comparison_key]

        questioned = self._reference_count + np.arange(len(group))
        counts = range(1, self._reference_count + 1)
        return np.column_stack(
            [self._scorer.score(get_table, np.arange(count), questioned) for count in counts]
        )
