"""The text of `paraph logs`: what a run's tasks printed, and the traceback of each failure."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from pathlib import PurePosixPath

from paraph.orchestrator.execution.runs import PendingRun, PlanningFailure, Run, open_any_run
from paraph.orchestrator.execution.store_snapshot import StoreSnapshot
from paraph.shared.records.plan import Step
from paraph.shared.store import Store, paths
from paraph.shared.store.base import ObjectInfo
from paraph.shared.store.failures import Failure
from paraph.shared.store.jobs import Job
from paraph.shared.store.logs import TaskLog, read_task_log

MAX_LISTED_TASKS = 10
"""For each distinct traceback."""


class LogReader:
    """Reads a run's logs incrementally, as `tail --follow` does."""

    def __init__(self, store: Store, name: str) -> None:
        self._run = open_any_run(store, name)
        self._planning_failure: PlanningFailure | None = None
        self._object_versions: dict[str, ObjectInfo] = {}
        self._character_counts: dict[tuple[Step, Job, float], int] = {}
        self._reported_failures: set[Failure] = set()

    def read_new_text(self) -> str:
        """Return the output and the failures that earlier calls have not returned, oldest first."""
        if isinstance(self._run, PendingRun):
            self._run = self._run.load_planned() or self._run
        if isinstance(self._run, PendingRun):
            blocks = self._read_planning_failure(self._run)
        else:
            blocks = [*self._read_output(self._run), *self._read_failures(self._run)]
        return "".join(f"{block.rstrip()}\n\n" for block in blocks)

    def _read_planning_failure(self, run: PendingRun) -> list[str]:
        previous_failure, failure = self._planning_failure, run.load_failure()
        self._planning_failure = failure
        if failure is None or failure == previous_failure:
            return []
        return [f"==> Failed: {failure.message}\n    {failure.step} on {failure.host}\n{failure.traceback}"]

    def _read_output(self, run: Run) -> list[str]:
        store, plan_id = run.store, run.plan_id
        objects = store.list(paths.get_logs_prefix(plan_id))
        log_ids = [
            PurePosixPath(key).stem for key, info in objects.items() if self._object_versions.get(key) != info
        ]
        self._object_versions = objects
        with ThreadPoolExecutor(8) as threads:
            logs = list(filter(None, threads.map(partial(read_task_log, store, plan_id), log_ids)))
        blocks = []
        for log in sorted(logs, key=lambda log: log.started):
            text = self._take_new_text(log)
            if text:
                blocks.append(f"==> {_format_task(run, log.step, log.job, log.host, log.started)}\n{text}")
        return blocks

    def _take_new_text(self, log: TaskLog) -> str:
        """The stored text keeps the end of the output, so the new characters are its last ones."""
        attempt = log.step, log.job, log.started
        previous_count = self._character_counts.get(attempt, 0)
        self._character_counts[attempt] = log.character_count
        new_count = log.character_count - previous_count
        return log.text[max(len(log.text) - new_count, 0) :] if previous_count else log.text

    def _read_failures(self, run: Run) -> list[str]:
        groups: dict[tuple[str, str], list[Failure]] = defaultdict(list)
        for failure in StoreSnapshot(run).failures:
            if failure not in self._reported_failures:
                self._reported_failures.add(failure)
                groups[failure.error, failure.traceback].append(failure)
        blocks = []
        for (message, traceback), failures in groups.items():
            lines = [f"==> Failed: {message}"]
            lines += [
                f"    {_format_task(run, failure.step, failure.job, failure.host, failure.time)}"
                for failure in failures[:MAX_LISTED_TASKS]
            ]
            if len(failures) > MAX_LISTED_TASKS:
                lines.append(f"    and {len(failures) - MAX_LISTED_TASKS:,} more")
            blocks.append("\n".join([*lines, traceback]))
        return blocks


def _format_task(run: Run, step: Step, job: Job, host: str, epoch_seconds: float) -> str:
    coordinates = " ".join(f"{name}={value}" for name, value in job.get_coordinates(run.plan).items())
    return f"{step} {coordinates} on {host}, {datetime.fromtimestamp(epoch_seconds):%Y-%m-%d %H:%M:%S}"
