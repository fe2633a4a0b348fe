"""Reduces the stored results of a group of splits, and caches that in the store.

A worker does this when the group's trials have ended. The collector loads each reduction, and computes one itself
only if it is missing or outdated, as for a run of an earlier version.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from paraph.shared.digests import compute_digest
from paraph.shared.errors import MissingError, NewerFormatError, StoreError
from paraph.shared.records.base import Arrays, Record, add_prefix, select_prefix
from paraph.shared.records.corpus import Duplicate
from paraph.shared.store import Store, bundle, paths
from paraph.shared.store.reductions import group_by_repetition, list_reduction_groups
from paraph.shared.store.results import ResultsReader, list_results
from paraph.workers.evaluation.kinds import ForgeryKind, list_forgery_kinds
from paraph.workers.evaluation.reduction import Reduction, reduce_repetition
from paraph.workers.plan import Plan
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime.context import Context


class ReductionHeader(Record):
    """The header of a stored `GroupReduction`."""

    inputs: str
    """A digest of the results that were reduced, and of the code that reduced them."""
    hosts: dict[str, dict[str, str]]
    """The library versions of each host that scored trials."""
    finished: float | None
    """The Unix time at which the last trial was scored."""
    repeats: tuple[Duplicate, ...]
    """The duplicates that results of format 1 record."""


@dataclass(frozen=True)
class GroupReduction:
    """The reduced results of one of `list_reduction_groups`."""

    header: ReductionHeader
    reductions: list[Reduction]
    """That of the claims as they are labelled, and then one for each of `list_forgery_kinds`."""


class Reducer:
    """Computes, stores and loads the reductions of a plan's results."""

    def __init__(self, store: Store, plan_id: str, plan: Plan, reader: ResultsReader) -> None:
        self._store, self._plan_id, self._plan, self._reader = store, plan_id, plan, reader
        self.groups = list_reduction_groups(plan)
        self.kinds: list[ForgeryKind] = list_forgery_kinds(plan)

    def load_or_compute(self, group: int) -> GroupReduction:
        """Return the reduction of the group's listed results. It is computed unless the stored one is current."""
        key = paths.get_reduction_key(self._plan_id, group)
        with suppress(MissingError, NewerFormatError, StoreError):
            stored = bundle.load(self._store, key, ReductionHeader)
            if stored.header.inputs == self._compute_inputs_digest(self.groups[group]):
                tables = (select_prefix(str(index), stored.arrays) for index in range(len(self.kinds) + 1))
                return GroupReduction(stored.header, list(map(Reduction.from_arrays, tables)))
        return self.compute(group)

    def compute(self, group: int) -> GroupReduction:
        """Reduce the group's listed results, and store that. A store that refuses it only disables the cache."""
        reduced = self._reduce_splits(self.groups[group])
        arrays: Arrays = {}
        for index, reduction in enumerate(reduced.reductions):
            arrays |= add_prefix(str(index), reduction.to_arrays())
        if reduced.header.finished is not None:
            with suppress(StoreError):
                bundle.save(
                    self._store, paths.get_reduction_key(self._plan_id, group), reduced.header, arrays
                )
        return reduced

    def _reduce_splits(self, splits: Sequence[int]) -> GroupReduction:
        """Only one repetition's scores are in memory at a time."""
        plan, headers = self._plan, []
        reductions = [Reduction.create_empty([], len(plan.systems), 0)] * (len(self.kinds) + 1)
        for repetition_splits in group_by_repetition(plan, splits):
            parts = []
            for split in repetition_splits:
                for header, part in self._reader.read_split(split):
                    headers.append(header)
                    parts.append(part)
            reductions[0] += reduce_repetition(plan, parts)
            for index, kind in enumerate(self.kinds, 1):
                reductions[index] += reduce_repetition(plan, list(map(kind.isolate_scores, parts)))
        group_header = ReductionHeader(
            inputs=self._compute_inputs_digest(splits),
            hosts={header.host: header.versions for header in headers},
            finished=max((header.finished for header in headers), default=None),
            repeats=tuple(dict.fromkeys(repeat for header in headers for repeat in header.repeats)),
        )
        return GroupReduction(group_header, reductions)

    def _compute_inputs_digest(self, splits: Iterable[int]) -> str:
        return compute_digest(self._reader.compute_digest(splits), REGISTRY.source_digest)


def run_reduction(context: Context, group: int) -> None:
    """Store the reduction of the results that one of `list_reduction_groups` has now."""
    store, plan = context.store, context.plan
    reader = ResultsReader(store, plan, list_results(store, plan))
    Reducer(store, context.plan_id, plan, reader).compute(group)
