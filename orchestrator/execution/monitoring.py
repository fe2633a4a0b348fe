"""The status of every run in a store, kept in memory for a long-running server, and the actions on those runs.

Computing one status takes several listings of the store, so a page cannot do that for hundreds of runs on request.
For a huge run it takes seconds of CPU time, so child processes do it, and neither a page nor another run waits.
"""

import logging
import math
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from paraph.orchestrator.execution import runs
from paraph.orchestrator.execution.celery_executor import CeleryExecutor
from paraph.orchestrator.execution.dispatch import Dispatcher
from paraph.orchestrator.execution.draft_submission import DraftSubmitter
from paraph.orchestrator.execution.drafting import DraftedRun
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.runs import PendingRun, Run
from paraph.orchestrator.execution.status import Counts, FoldStatus, RunState, Status, load_status
from paraph.orchestrator.execution.store_snapshot import Scope
from paraph.orchestrator.planning.build import Attachments
from paraph.shared.errors import ParaphError
from paraph.shared.queue.heartbeat import run_periodically
from paraph.shared.store import Store
from paraph.workers.runtime.context import open_cached_store
from paraph.workers.runtime.process import ChildProcess

MAX_FOLDS = 1000
_FOLD_STATES = ("failed", "blocked", "started", "waiting", "done")
"""In the order in which folds are kept if there are more than MAX_FOLDS."""
_PROCESS_COUNT = 3
VIEW_SECONDS = 30
"""A run counts as viewed for this long after a page has asked for it."""
_BATCH_SECONDS = 0.5
_PAUSE_SECONDS = 0.1
_LISTING_REFRESH_SECONDS = 1
_VIEWED_REFRESH_SECONDS = 1
_LISTED_REFRESH_SECONDS = {
    RunState.UNFINISHED: 3,
    RunState.FAILED: 20,
    RunState.CANCELLED: 20,
    RunState.DONE: 600,
}
"""The maximum age of a status in the list. A new record, as after `paraph run`, causes a refresh in any state."""
_UNVIEWED_SLOWDOWN = 10
"""The factor on these intervals while nobody views the list."""
_LOAD_FACTOR = 5
"""A status is not refreshed for this many times as long as it took to compute, since workers need the store too."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunEntry:
    """A run's latest known status. If both `status` and `error` are None, it is still loading."""

    name: str
    status: Status | None = None
    error: str | None = None
    """Why the latest refresh failed."""
    omitted_fold_count: int = 0
    """The number of folds that `status` lacks, because it keeps at most MAX_FOLDS."""


@dataclass
class _CacheItem:
    entry: RunEntry
    record_time: float = 0.0
    """The modification time of the run's record in the latest listing."""
    refresh_time: float = -math.inf
    refresh_seconds: float = 0.0
    view_time: float = -math.inf
    is_refreshing: bool = False


class RunMonitor:
    """Serves statuses from memory. Inside `refresh_in_background`, a thread keeps them up to date.

    `list_runs` and `get_run` never block. The other methods use the store, so a server calls them in a thread.
    """

    def __init__(self, store: Store, executor: CeleryExecutor) -> None:
        self.store = store
        self.store_error: str | None = None
        """Why the latest listing of the runs failed."""
        self._executor = executor
        # The dict is replaced and never changed, so readers need no lock.
        self._items: dict[str, _CacheItem] = {}
        self._listing_time = -math.inf
        self._list_view_time = -math.inf
        self._processes = [ChildProcess() for _ in range(_PROCESS_COUNT)]
        self._idle_processes: SimpleQueue[ChildProcess] = SimpleQueue()
        for process in self._processes:
            # A first call imports this module. As part of a refresh, that time would postpone the next one.
            started = process.submit(select_folds, [])
            started.add_done_callback(partial(self._release_process, process))

    def list_runs(self) -> list[RunEntry]:
        """Return every run, oldest first."""
        self._list_view_time = time.monotonic()
        return [item.entry for item in self._items.values()]

    def get_run(self, name: str) -> RunEntry:
        """Return one run, and refresh it more often for the next VIEW_SECONDS."""
        item = self._items.get(name)
        if item is None:
            return RunEntry(name, error=self.store_error or f"The store has no run {name!r}.")
        item.view_time = time.monotonic()
        return item.entry

    def open_run(self, name: str) -> Run | PendingRun:
        """Load a run's record, with its plan or draft."""
        return runs.open_any_run(self.store, name)

    def retry_run(self, name: str, scope: Scope) -> None:
        """Submit the failed and missing work in `scope` without waiting. It uses the run's stored plan and code."""
        run = self.open_run(name)
        if isinstance(run, Run):
            Dispatcher(run, scope, {}, ProgressCallback()).submit_work(self._executor.submit)
        else:
            drafted = DraftedRun(run, Attachments())
            DraftSubmitter(self._executor, drafted, Scope(), ProgressCallback()).submit_draft()
        self._refresh_and_wait(name)

    def cancel_run(self, name: str) -> None:
        """Cancel a run, whoever owns it. Flower has one login for the whole lab."""
        self.open_run(name).cancel()
        self._refresh_and_wait(name)

    @contextmanager
    def refresh_in_background(self) -> Iterator[None]:
        """List the runs, and refresh their statuses during the block."""
        self._refresh_listing()
        try:
            with run_periodically(self.refresh_due_runs, _PAUSE_SECONDS):
                yield
        finally:
            for process in self._processes:
                process.kill()

    def refresh_due_runs(self) -> None:
        """Start refreshing the statuses that are too old, viewed runs first, for at most about _BATCH_SECONDS."""
        start_time = time.monotonic()
        if start_time - self._listing_time > _LISTING_REFRESH_SECONDS:
            self._refresh_listing()
        due_items = [
            item for item in reversed(self._items.values()) if not item.is_refreshing and self._is_due(item)
        ]
        due_items.sort(key=lambda item: (not _is_recent(item.view_time), item.refresh_time))
        with suppress(Empty):
            for item in due_items:
                self._start_refresh(item, self._idle_processes.get(timeout=_BATCH_SECONDS))
                if time.monotonic() - start_time > _BATCH_SECONDS:
                    break

    def _refresh_listing(self) -> None:
        self._listing_time = time.monotonic()
        try:
            record_times = runs.list_record_times(self.store)
        except ParaphError as error:
            self.store_error = str(error)
            return
        items = {}
        for name, record_time in record_times.items():
            item = items[name] = self._items.get(name) or _CacheItem(RunEntry(name))
            if item.record_time != record_time:
                item.record_time, item.refresh_time = record_time, -math.inf
        self._items, self.store_error = items, None

    def _is_due(self, item: _CacheItem) -> bool:
        status = item.entry.status
        interval_seconds = _LISTED_REFRESH_SECONDS[
            status.state if status and not item.entry.error else RunState.FAILED
        ]
        if _is_recent(item.view_time):
            interval_seconds = _VIEWED_REFRESH_SECONDS
        elif not _is_recent(self._list_view_time):
            interval_seconds *= _UNVIEWED_SLOWDOWN
        return time.monotonic() - item.refresh_time > max(
            interval_seconds, _LOAD_FACTOR * item.refresh_seconds
        )

    def _refresh_and_wait(self, name: str) -> None:
        """Refresh a run after an action, so that the page which follows shows its effect."""
        item = self._items.get(name)
        if item:
            self._start_refresh(item, self._idle_processes.get()).wait()

    def _start_refresh(self, item: _CacheItem, process: ChildProcess) -> threading.Event:
        """Return an event that is set when `item` has been updated."""
        start_time, has_ended = time.monotonic(), threading.Event()

        def finish_refresh(future: Future[RunEntry]) -> None:
            entry = _get_entry(future, item.entry)
            # The refresh after an action may have overtaken this one.
            if start_time > item.refresh_time:
                item.entry, item.refresh_time = entry, start_time
                item.refresh_seconds = time.monotonic() - start_time
            item.is_refreshing = False
            has_ended.set()

        item.is_refreshing = True
        refresh = process.submit(load_run_entry, self.store.location, item.entry.name)
        refresh.add_done_callback(finish_refresh)
        refresh.add_done_callback(partial(self._release_process, process))
        return has_ended

    def _release_process(self, process: ChildProcess, _: Future[Any]) -> None:
        self._idle_processes.put(process)


def load_run_entry(store_location: str, name: str) -> RunEntry:
    """Return a run's status, with only the folds that its page shows."""
    status = load_status(open_cached_store(store_location), name)
    folds = select_folds(status.folds)
    return RunEntry(name, status.model_copy(update={"folds": folds}), None, len(status.folds) - len(folds))


def select_folds(folds: list[FoldStatus]) -> list[FoldStatus]:
    """Return at most MAX_FOLDS folds in their order, preferring those that need attention."""
    priorities = [_FOLD_STATES.index(get_fold_state(fold.trials)) for fold in folds]
    indices = sorted(range(len(folds)), key=priorities.__getitem__)[:MAX_FOLDS]
    return [folds[index] for index in sorted(indices)]


def get_fold_state(counts: Counts) -> str:
    """Return one of _FOLD_STATES."""
    if counts.failed:
        return "failed"
    if counts.blocked:
        return "blocked"
    if counts.done == counts.total:
        return "done"
    return "started" if counts.done else "waiting"


def _get_entry(future: Future[RunEntry], previous: RunEntry) -> RunEntry:
    """Return the result of a refresh, or else the previous status with the refresh's error."""
    try:
        return future.result()
    except ParaphError as error:
        return replace(previous, error=str(error))
    except Exception as error:
        logger.exception("The status of %s cannot be computed.", previous.name)
        return replace(previous, error=f"{type(error).__name__}: {error}")


def _is_recent(view_time: float) -> bool:
    return time.monotonic() - view_time < VIEW_SECONDS
