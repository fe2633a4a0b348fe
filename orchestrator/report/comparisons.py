"""Paired tests between cells. Both systems were tested on the same writers, so each writer is one observation."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from paraph.orchestrator.evaluation.cells import Row
from paraph.orchestrator.evaluation.results import RunResults
from paraph.orchestrator.evaluation.statistics import (
    SIGNIFICANCE_LEVEL,
    Interval,
    PairedTest,
    compute_holm_factors,
    run_paired_test,
)
from paraph.orchestrator.report import caveats
from paraph.orchestrator.report.labels import FALLBACK_COLUMNS, LabelledCell, format_parameter, join_labels
from paraph.orchestrator.report.pairing import CONDITION_COLUMNS, Pairing
from paraph.shared.errors import InputError

MAX_SHOWN_DIFFERENCES = 30

_Pair = tuple[LabelledCell, LabelledCell]
"""A baseline and a candidate."""


@dataclass(frozen=True)
class Difference:
    """The test of one candidate against its baseline."""

    baseline: LabelledCell
    candidate: LabelledCell
    test: PairedTest | None
    """None if there are too few writers."""
    correction_factor: float
    """The factor by which Holm's method multiplies the p-value."""

    @property
    def points(self) -> float:
        """The candidate's rate minus the baseline's, in percentage points."""
        return _subtract_rates(self.baseline, self.candidate)

    @cached_property
    def corrected_p(self) -> float | None:
        return min(self.test.p * self.correction_factor, 1.0) if self.test else None

    @cached_property
    def corrected_interval(self) -> Interval | None:
        """The interval that excludes 0 exactly when the difference is significant."""
        return self.test.compute_interval(self.correction_factor) if self.test else None

    @property
    def label(self) -> str:
        return self.candidate.label if self._spans_conditions else self.candidate.system

    @property
    def is_significant(self) -> bool:
        return self.corrected_p is not None and self.corrected_p < SIGNIFICANCE_LEVEL

    @property
    def verdict(self) -> str:
        if self.test is None:
            return "too few writers"
        if not self.is_significant:
            return "no significant difference"
        if self.points < 0:
            return "lower, but may read a leak" if self.candidate.may_exploit_leak else "better"
        return "higher, but the baseline may read a leak" if self.baseline.may_exploit_leak else "worse"

    @property
    def row(self) -> Row:
        """Its row of paired.csv."""
        measure = self.candidate.benchmark.headline
        interval = self.test.compute_interval() if self.test else None
        corrected = self.corrected_interval
        return self.candidate.key_columns | {
            "baseline": self.baseline.label if self._spans_conditions else self.baseline.system,
            "measure": measure.column,
            "system_pct": self.candidate.get_rate(measure),
            "baseline_pct": self.baseline.get_rate(measure),
            "difference_pct": self.points,
            "difference_low_pct": interval.low if interval else None,
            "difference_high_pct": interval.high if interval else None,
            "p_value": self.test.p if self.test else None,
            "holm_low_pct": corrected.low if corrected else None,
            "holm_high_pct": corrected.high if corrected else None,
            "p_holm": self.corrected_p,
            "verdict": self.verdict,
            "notes": " ".join(caveats.list_footnotes([self.baseline, self.candidate])) or None,
        }

    @property
    def _spans_conditions(self) -> bool:
        return self.candidate.condition != self.baseline.condition


@dataclass(frozen=True)
class Comparison:
    """The tests on one set of splits."""

    title: str
    differences: list[Difference]

    @property
    def shown_differences(self) -> list[Difference]:
        return self.differences[:MAX_SHOWN_DIFFERENCES]

    @property
    def cells(self) -> list[LabelledCell]:
        pairs = ((difference.baseline, difference.candidate) for difference in self.shown_differences)
        return list(dict.fromkeys(cell for pair in pairs for cell in pair))


@dataclass(frozen=True)
class Comparisons:
    """All paired tests of a report."""

    pairing: Pairing
    groups: list[Comparison]
    family_size: int
    """The number of tests that the p-values are corrected for."""
    unpaired_count: int
    """The number of cells that are in no test."""

    @property
    def rows(self) -> list[Row]:
        return [difference.row for group in self.groups for difference in group.differences]

    @property
    def method(self) -> str:
        """The sentences that describe the test and its correction."""
        if self.family_size <= 1:
            return "Each p-value and 95% interval is from a paired t-test over writers."
        if self.pairing.is_requested:
            family = f"all {self.family_size:,} tests of the report"
        else:
            family = f"all {self.family_size:,} possible pairs, because the test scores chose the baseline"
        return (
            f"Each p-value is from a paired t-test over writers, and is corrected by Holm's method for {family}. "
            f"Its 95% interval has the same correction, so it excludes 0 only if p < {SIGNIFICANCE_LEVEL}."
        )


def compare_cells(cells: Sequence[LabelledCell], pairing: Pairing) -> Comparisons:
    """Test the pairs of complete cells that `pairing` selects and that share their splits."""
    cells_by_splits: dict[object, list[LabelledCell]] = defaultdict(list)
    get_sampling_key = cache(_get_sampling_key)
    for cell in cells:
        if cell.is_scored and not cell.is_partial:
            claims_key = None if pairing.along in CONDITION_COLUMNS else _get_claims_key(cell)
            cells_by_splits[cell.benchmark, get_sampling_key(cell.results), claims_key].append(cell)
    all_pair_groups = (list(_iter_pairs(group, pairing)) for group in cells_by_splits.values())
    pair_groups = [pairs for pairs in all_pair_groups if pairs]
    if pairing.is_requested and not pair_groups and not any(cell.is_partial for cell in cells):
        problem = (
            f"No two systems differ only in {pairing.along}"
            if pairing.along
            else "No system is paired with the baseline"
        )
        raise InputError(
            f"{problem} on the same splits. Paired runs need the same corpus, protocol, seed and repetitions."
        )

    tests = {pair: _test_pair(*pair) for pairs in pair_groups for pair in pairs}
    p_values = {pair: test.p for pair, test in tests.items() if test}
    possible_pair_count = sum(len(pairs) * (len(pairs) + 1) // 2 for pairs in pair_groups)
    family_size = len(p_values) if pairing.is_requested else possible_pair_count
    factors = dict(zip(p_values, compute_holm_factors(list(p_values.values()), family_size), strict=True))
    groups = [
        Comparison(
            _format_title(pairs[0][0], pairing),
            [Difference(*pair, tests[pair], factors.get(pair, 1)) for pair in pairs],
        )
        for pairs in pair_groups
    ]
    return Comparisons(
        pairing, groups, family_size, len(cells) - len({cell for pair in tests for cell in pair})
    )


def _iter_pairs(cells: list[LabelledCell], pairing: Pairing) -> Iterator[_Pair]:
    axis = pairing.along
    if not pairing.is_requested:
        best_cell, *candidates = sorted(cells, key=lambda cell: cell.rank)
        yield from ((best_cell, candidate) for candidate in candidates)
    elif axis is None:
        baseline = next((cell for cell in cells if pairing.is_baseline(cell.columns)), None)
        if baseline:
            yield from ((baseline, candidate) for candidate in cells if candidate is not baseline)
    else:
        baselines = _select_baselines(cells, axis, pairing)
        for candidate in cells:
            if baselines and candidate.columns.get(axis) != baselines[0].columns.get(axis):
                yield from (
                    (cell, candidate) for cell in baselines if _differs_only_in(axis, cell, candidate)
                )


def _select_baselines(cells: list[LabelledCell], axis: str, pairing: Pairing) -> list[LabelledCell]:
    """Without `--baseline`, these are the cells that have the first value of the axis."""
    if pairing.baseline is not None:
        return [cell for cell in cells if pairing.is_baseline(cell.columns)]
    # A system has the column `pca` only if it uses PCA, so a missing column is that axis's first value.
    if axis == "pca" and any(axis not in cell.columns for cell in cells):
        return [cell for cell in cells if axis not in cell.columns]
    cells_with_axis = [cell for cell in cells if axis in cell.columns]
    return [cell for cell in cells_with_axis if cell.columns[axis] == cells_with_axis[0].columns[axis]]


def _differs_only_in(axis: str, first: LabelledCell, second: LabelledCell) -> bool:
    """A parameter that only one of the cells has, or that the axis determines, is ignored."""
    columns = first.columns.keys() & second.columns.keys()
    if axis != "pca" and axis not in columns:
        return False
    if axis in ("system", "run") or first.columns["system"] == second.columns["system"]:
        columns &= first.axes.keys() | second.axes.keys()
    elif axis in CONDITION_COLUMNS or axis in first.axes or axis in second.axes:
        return False
    else:
        columns -= {"system", *FALLBACK_COLUMNS}
    return all(
        first.columns.get(column) == second.columns.get(column) for column in {*columns, "pca"} - {axis}
    )


def _format_title(baseline: LabelledCell, pairing: Pairing) -> str:
    axis = pairing.along
    subject = baseline.system if axis is None else format_parameter(axis, baseline.columns.get(axis))
    condition_label = None if axis in CONDITION_COLUMNS else baseline.condition_label
    return join_labels(f"Against {subject}", condition_label, baseline.benchmark.label)


def _get_sampling_key(results: RunResults) -> object:
    """Return everything, besides a split's key, that determines the role of each signature."""
    plan = results.plan
    protocol = plan.protocol.model_dump_json(exclude={*plan.protocol.axes, "random_forgeries", "compares"})
    return plan.seed, protocol, max(split.repetition for split in plan.splits)


def _get_claims_key(cell: LabelledCell) -> object:
    """Format 1 could drop duplicates for one system and not for another, so the key includes the claim counts."""
    counts = [trial.claim_counts for trial in cell.evaluation.trials]
    return cell.condition, sum(count.genuine for count in counts), sum(count.forgeries for count in counts)


def _subtract_rates(baseline: LabelledCell, candidate: LabelledCell) -> float:
    measure = baseline.benchmark.headline
    return candidate.evaluation.rates[measure] - baseline.evaluation.rates[measure]


def _test_pair(baseline: LabelledCell, candidate: LabelledCell) -> PairedTest | None:
    measure = baseline.benchmark.headline
    influences = np.array([cell.evaluation.get_influence(measure) for cell in (baseline, candidate)])
    is_tested = ~np.isnan(influences).all(axis=0)
    baseline_effects, candidate_effects = np.nan_to_num(influences[:, is_tested])
    return run_paired_test(_subtract_rates(baseline, candidate), candidate_effects - baseline_effects)
