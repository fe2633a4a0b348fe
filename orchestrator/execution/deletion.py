"""Deleting runs, and collecting the objects that no run uses.

A deletion and a submission synchronise through the store. The deletion writes a marker and then reads the runs. The
submission registers its run, waits until there is no marker, and then uploads what is missing. So either the deletion
sees the new run and keeps its objects, or the submission sees what the deletion removed.
"""

import re
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from paraph.orchestrator.execution import runs
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.store_snapshot import StoreSnapshot
from paraph.shared.errors import DamagedRunError, NewerFormatError, StoreError, UnknownRunError
from paraph.shared.queue.heartbeat import (
    HEARTBEAT_INTERVAL_SECONDS,
    HEARTBEAT_TIMEOUT_SECONDS,
    run_periodically,
)
from paraph.shared.records.plan import Step
from paraph.shared.store import Store, paths
from paraph.shared.store.base import ObjectInfo
from paraph.shared.store.jobs import ArrayJob

_SHARED_PREFIXES = (
    paths.DIGESTS,
    paths.SCANS,
    paths.MEASUREMENTS,
    paths.WEIGHTS,
    paths.SNAPSHOTS,
    *paths.ARRAYS.values(),
    paths.MODELS,
    paths.RESULTS,
)
_PER_PLAN_PREFIXES = (
    paths.PLANS,
    paths.DRAFTS,
    paths.FAILURES,
    paths.LOGS,
    paths.CANCELLED,
    paths.SUBMISSIONS,
    paths.COSTS,
    paths.REDUCTIONS,
    paths.REPORTS,
)
_GRACE_PREFIXES = (paths.PLANS, paths.DRAFTS, paths.UNFINISHED, paths.WORKERS, paths.DELETIONS)
"""A recent object under these prefixes may belong to a live process, though no run refers to it."""
_GRACE_SECONDS = 3600
_KEY_PATTERN = re.compile(r"[a-z]+/\.?[0-9a-f]{32}(\.npz|\.json|/[a-z0-9.-]+\.npz)?")
"""Matches only Paraph's keys. A store may share its directory with a user's own `models/` or `results/`."""


@dataclass(frozen=True)
class DeletionResult:
    """What a deletion has freed."""

    object_count: int
    bytes: int
    unopened: list[str]
    """The runs that cannot be opened. Every object that they may use was kept."""


def list_used_keys(snapshot: StoreSnapshot) -> set[str]:
    """Return the key of a run's plan, and those of its objects that other runs may share."""
    plan = snapshot.plan
    keys = {paths.get_plan_key(snapshot.run.plan_id), *_list_input_keys(snapshot.run)}
    for computation in range(len(plan.computations)):
        keys.update(job.get_key(plan) for job in ArrayJob.list_for_computation(plan, computation))
    for fit in plan.network_fits:
        keys.update(paths.list_network_keys(plan, fit))
    for listed_split in snapshot.results:
        keys.update((listed_split.key, listed_split.index_key))
    return keys


def list_pending_keys(run: runs.PendingRun) -> set[str]:
    """Return the keys of a pending run's draft, and those of its objects that other runs may share."""
    draft = run.plan
    keys = {paths.get_draft_key(run.plan_id), *_list_input_keys(run), *draft.measurement_keys.values()}
    keys.update(draft.earlier_scans.values())
    specs = (spec for system in draft.systems for spec in system.method.components)
    keys.update(paths.get_weights_key(spec.weights) for spec in specs if spec.weights)
    for preparation in draft.preparations:
        keys.update(
            paths.format_arrays_key(Step.PREPARE, preparation.key, content) for content in draft.contents
        )
    return keys


def compute_size_bytes(snapshot: StoreSnapshot) -> int:
    """Return the total size of the stored objects that a run uses."""
    objects = map(snapshot.find_object, list_used_keys(snapshot))
    return sum(info.size_bytes for info in objects if info)


def delete_runs(store: Store, names: Iterable[str], force: bool = False) -> DeletionResult:
    """Delete these runs, and then every object that no run uses. Another person's run needs `force`."""
    runs_to_delete = set(names)
    plan_ids: set[str] = set()
    used_keys: set[str] = set()
    for name in sorted(runs_to_delete):
        if not force:
            runs.check_owner(store, name, "delete it")
        with suppress(DamagedRunError):
            plan_ids.update(runs.read_run_record(store, name).plan_ids)
            used_keys |= _list_run_keys(runs.open_any_run(store, name))

    with _mark_deletion(store):
        # The listing precedes the reading of the other runs, so whatever a new run writes meanwhile is kept.
        listing: dict[str, ObjectInfo] = {}
        for prefix in {*_SHARED_PREFIXES, *_PER_PLAN_PREFIXES, *_GRACE_PREFIXES}:
            listing |= store.list(prefix)
        private_keys = {key for key in listing if _get_plan_id(key) in plan_ids}
        expired_keys = {key for key, info in listing.items() if not _is_in_grace_period(key, info)}
        unused_keys = set(filter(_KEY_PATTERN.fullmatch, expired_keys | private_keys))

        surviving_plan_ids: set[str] = set()
        unopened = []
        for name in set(runs.list_run_names(store)) - runs_to_delete:
            try:
                run = runs.open_any_run(store, name)
            except UnknownRunError:  # Another client has just deleted it.
                continue
            except DamagedRunError:
                unused_keys &= private_keys | used_keys
                unopened.append(name)
            except NewerFormatError:
                # A newer version can still open it, and it may share any object with the deleted runs.
                unused_keys &= private_keys
                unopened.append(name)
            else:
                unused_keys -= _list_run_keys(run)
                surviving_plan_ids.update(run.record.plan_ids)
        unused_keys = {key for key in unused_keys if _get_plan_id(key) not in surviving_plan_ids}

        # Workers and readers detect a deletion by the missing plan, so plans go before the other objects.
        plan_keys = {key for key in unused_keys if key.startswith((paths.PLANS, paths.DRAFTS))}
        with ThreadPoolExecutor(8) as threads:
            for keys in (map(paths.get_run_key, runs_to_delete), plan_keys, unused_keys - plan_keys):
                list(threads.map(store.delete, keys))
    freed_bytes = sum(listing[key].size_bytes for key in unused_keys)
    return DeletionResult(len(unused_keys), freed_bytes, sorted(unopened))


def wait_for_deletions(store: Store, progress: ProgressCallback) -> None:
    """Block until no deletion is in progress. Call it after registering a run, before checking what is stored."""
    if _has_live_marker(store):
        progress.log_message("Waiting for a `paraph delete` in this store to finish.")
        while _has_live_marker(store):
            time.sleep(0.2)


def _list_run_keys(run: runs.Run | runs.PendingRun) -> set[str]:
    return list_used_keys(StoreSnapshot(run)) if isinstance(run, runs.Run) else list_pending_keys(run)


def _list_input_keys(run: runs.BaseRun) -> set[str]:
    """Return the keys of a run's scans, measurements and plug-in snapshots."""
    plan = run.plan
    keys = {*plan.measurements, *(paths.get_scans_key(plan, writer) for writer in range(len(plan.writers)))}
    for digest in filter(None, {spec.code.snapshot for spec in plan.components}):
        keys.update(run.store.list(paths.get_snapshot_prefix(digest)))
    return keys


def _has_live_marker(store: Store) -> bool:
    markers = store.list(paths.DELETIONS).values()
    return any(time.time() - info.modified_time < HEARTBEAT_TIMEOUT_SECONDS for info in markers)


@contextmanager
def _mark_deletion(store: Store) -> Iterator[None]:
    """Keep a marker fresh during the block. The marker of a killed process expires like a heartbeat."""
    key = f"{paths.DELETIONS}{uuid.uuid4().hex}"

    def write_marker() -> None:
        # A full store rejects the marker. It also rejects submissions, and deletion must still work.
        with suppress(StoreError):
            store.put(key, b"")

    write_marker()
    try:
        with run_periodically(write_marker, HEARTBEAT_INTERVAL_SECONDS):
            yield
    finally:
        store.delete(key)


def _is_in_grace_period(key: str, info: ObjectInfo) -> bool:
    return key.startswith(_GRACE_PREFIXES) and time.time() - info.modified_time <= _GRACE_SECONDS


def _get_plan_id(key: str) -> str | None:
    """Return the id of the plan that owns an object, or None if the object can be shared."""
    return key.partition("/")[2][:32] if key.startswith(_PER_PLAN_PREFIXES) else None
