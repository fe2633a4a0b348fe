"""Trial results in the store.

One object holds the scores of several systems on several splits. Its name is the keys of the splits, and then a
digest of the list of systems. That list is stored once, as a `SystemIndex`. So one listing shows which trials are done,
without reading their results.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from paraph.shared.digests import compute_digest
from paraph.shared.errors import MissingError
from paraph.shared.records.base import Record
from paraph.shared.records.corpus import Duplicate
from paraph.shared.records.plan import PlanRecord
from paraph.shared.records.scores import Scores, SplitScores
from paraph.shared.store import Store, bundle, format_1, paths
from paraph.shared.store.base import ObjectInfo
from paraph.shared.store.reductions import get_condition

MAX_SPLIT_KEYS_LENGTH = 200
"""With the digest, a name then stays below 255 bytes, the limit of file systems and of MinIO."""


class SplitResults(Record):
    """The header of one split's results. Its arrays are the fields of `Scores`."""

    thresholds: dict[str, float]
    """The trained thresholds by system key, in the order of the rows of scores."""
    host: str
    finished: float
    versions: dict[str, str]
    chosen: dict[str, str] = {}  # noqa: RUF012
    """By the key of each tuned system, the parameter values that it selected for this split."""
    repeats: tuple[Duplicate, ...] = ()
    """Only format 1 has these, because it detected duplicates during the run."""


class _JoinedResults(Record):
    """The header of an object with several splits. Their `Scores` are concatenated, in the order of its name."""

    splits: tuple[SplitResults, ...]
    claim_counts: tuple[int, ...]


StoredSplit = tuple[SplitResults, Scores]


class SystemIndex(Record):
    """The keys of the systems in a results object."""

    systems: tuple[str, ...]


@dataclass(frozen=True)
class ListedResults:
    """One split of a results object, as far as a listing and its `SystemIndex` describe it."""

    key: str
    index_key: str
    split: int
    systems: list[int]
    """The plan's systems that the object holds. It may also hold systems of other plans."""
    info: ObjectInfo


def group_by_object(plan: PlanRecord, splits: Iterable[int]) -> list[list[int]]:
    """Return the splits in groups that one object can hold. A group has one condition, as a reduction has."""
    groups_by_condition: dict[object, list[list[int]]] = defaultdict(lambda: [[]])
    for split in sorted(splits):
        groups = groups_by_condition[get_condition(plan.splits[split])]
        if len(_join_split_keys(plan, [*groups[-1], split])) > MAX_SPLIT_KEYS_LENGTH:
            groups.append([])
        groups[-1].append(split)
    return [group for groups in groups_by_condition.values() for group in groups]


def save_results(
    store: Store,
    plan: PlanRecord,
    systems: Sequence[int],
    results: Mapping[int, StoredSplit],
    saved_index_keys: set[str],
) -> None:
    """Store the results of splits that `group_by_object` has grouped, given by the split's index.

    Also store their index, unless it is in `saved_index_keys`, and add it there.
    """
    key = _get_results_key(plan, list(results), systems)
    headers, scores = zip(*results.values(), strict=True)
    index_key = _get_index_key(key)
    if index_key not in saved_index_keys:
        if not store.exists(index_key):
            bundle.save(store, index_key, SystemIndex(systems=tuple(headers[0].thresholds)))
        saved_index_keys.add(index_key)
    joined_header = _JoinedResults(splits=headers, claim_counts=tuple(len(part.label) for part in scores))
    bundle.save(
        store, key, joined_header if len(headers) > 1 else headers[0], vars(Scores.concatenate(scores))
    )


def load_results(store: Store, plan: PlanRecord, key: str) -> dict[str, StoredSplit]:
    """Return the content of a results object, by the split's key."""
    split_keys = _parse_split_keys(key)
    if len(split_keys) == 1:
        single = bundle.load(store, key, SplitResults, partial(format_1.migrate_split_results, plan))
        return {split_keys[0]: (single.header, Scores(**single.arrays))}
    joined = bundle.load(store, key, _JoinedResults)
    results, start = {}, 0
    for split_key, header, count in zip(
        split_keys, joined.header.splits, joined.header.claim_counts, strict=True
    ):
        arrays = {name: array[..., start : start + count] for name, array in joined.arrays.items()}
        results[split_key] = header, Scores(**arrays)
        start += count
    return results


def list_results(store: Store, plan: PlanRecord) -> list[ListedResults]:
    """Return each split of each object that holds results of the plan's trials, sorted by the object's key."""
    split_by_key = {split.key: index for index, split in enumerate(plan.splits)}
    systems_by_index_key: dict[str, list[int]] = {}
    listing = []
    for key, info in sorted(store.list(paths.get_results_prefix(plan)).items()):
        splits = [
            split_by_key[split_key] for split_key in _parse_split_keys(key) if split_key in split_by_key
        ]
        if not splits:
            continue
        index_key = _get_index_key(key)
        if index_key not in systems_by_index_key:
            systems_by_index_key[index_key] = _load_system_indices(store, plan, index_key)
        systems = systems_by_index_key[index_key]
        if systems:
            listing += [ListedResults(key, index_key, split, systems, info) for split in splits]
    return listing


class ResultsReader:
    """Reads listed results, one split at a time. A trial that is stored in two objects is read once."""

    def __init__(self, store: Store, plan: PlanRecord, listing: Iterable[ListedResults]) -> None:
        self._store, self._plan = store, plan
        self._objects_by_split: dict[int, list[ListedResults]] = defaultdict(list)
        for listed_split in listing:
            self._objects_by_split[listed_split.split].append(listed_split)
        self._recent_objects: dict[str, dict[str, StoredSplit]] = {}
        """The objects of the split that was read last. They usually hold the next split too."""

    def list_objects(self, splits: Iterable[int]) -> list[ListedResults]:
        """Return the objects of these splits, without those that `read_split` has found damaged or deleted."""
        return [listed_split for split in splits for listed_split in self._objects_by_split.get(split, ())]

    def compute_digest(self, splits: Iterable[int]) -> str:
        """Return a digest that changes when an object of these splits is added, rewritten or removed."""
        return compute_digest(
            [(listed_split.key, listed_split.info) for listed_split in self.list_objects(splits)]
        )

    def read_split(
        self, split: int, selected_systems: Container[int] | None = None
    ) -> Iterator[tuple[SplitResults, SplitScores]]:
        """Yield the header and the scores of each intact object that holds one of `selected_systems`, or any system."""
        yielded_systems: set[int] = set()
        previous_objects, self._recent_objects = self._recent_objects, {}
        for listed_split in self.list_objects([split]):
            systems = tuple(
                system
                for system in listed_split.systems
                if system not in yielded_systems and (selected_systems is None or system in selected_systems)
            )
            if not systems:
                continue
            try:
                content = previous_objects.get(listed_split.key) or load_results(
                    self._store, self._plan, listed_split.key
                )
            except MissingError:
                self._objects_by_split[split].remove(listed_split)
                continue
            self._recent_objects[listed_split.key] = content
            header, scores = content[self._plan.splits[split].key]
            yielded_systems.update(systems)
            keys = [self._plan.systems[system].key for system in systems]
            row_by_key = {key: row for row, key in enumerate(header.thresholds)}
            rows = [row_by_key[key] for key in keys]
            thresholds = np.array([header.thresholds[key] for key in keys])
            chosen = tuple(header.chosen.get(key) for key in keys)
            yield header, SplitScores(split, systems, scores.select_systems(rows), thresholds, chosen)


def _load_system_indices(store: Store, plan: PlanRecord, index_key: str) -> list[int]:
    system_keys: set[str] = set()
    with suppress(MissingError):
        system_keys = set(bundle.load(store, index_key, SystemIndex).header.systems)
    return [index for index, system in enumerate(plan.systems) if system.key in system_keys]


def _join_split_keys(plan: PlanRecord, splits: Iterable[int]) -> str:
    return ".".join(plan.splits[split].key for split in splits)


def _parse_split_keys(results_key: str) -> list[str]:
    return results_key.rpartition("/")[2].split(".")[:-2]


def _get_results_key(plan: PlanRecord, splits: Iterable[int], systems: Iterable[int]) -> str:
    systems_digest = compute_digest(sorted(plan.systems[system].key for system in systems))
    return f"{paths.get_results_prefix(plan)}{_join_split_keys(plan, splits)}.{systems_digest}.npz"


def _get_index_key(results_key: str) -> str:
    systems_digest = results_key.rsplit(".", 2)[1]
    return f"{paths.get_parent_prefix(results_key)}roster.{systems_digest}.npz"
