"""Failure records in the store."""

import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from paraph.shared.errors import MissingError
from paraph.shared.records.base import Record
from paraph.shared.records.plan import PlanRecord, Step
from paraph.shared.store import Store, bundle, format_1, paths
from paraph.shared.store.jobs import Job, TrialJob
from paraph.shared.store.logs import compute_log_id

MAX_ATTEMPTS = 3
"""For a job whose process dies. A job that raises an exception is not retried, as it would raise it again."""
PROCESS_DEATH_MESSAGE = "Its process died each time: it crashed, ran out of memory or was killed."


class ErrorReport(Record):
    """Why a job or a trial failed."""

    message: str
    traceback: str = ""
    log_id: str = ""
    """Names what the task printed, if that was captured."""


class Failure(Record):
    """The failure of one array job, or of the trials of one split."""

    step: Step
    job: Job
    host: str
    attempts: int
    error: str
    time: float
    traceback: str = ""
    log_id: str = ""


def record_failure(
    store: Store, plan_id: str, step: Step, job: Job, attempts: int, error: ErrorReport
) -> None:
    """Store a failure. Each split gets its own record, because splits are retried separately."""
    parts = [job.select_splits(split) for split in job.splits] if isinstance(job, TrialJob) else [job]
    for part in parts:
        failure = Failure(
            step=step,
            job=part,
            host=socket.gethostname(),
            attempts=attempts,
            error=error.message,
            time=time.time(),
            traceback=error.traceback,
            log_id=error.log_id,
        )
        bundle.save(store, f"{paths.get_failures_prefix(plan_id)}{uuid.uuid4().hex}.npz", failure)


def record_process_death(store: Store, plan_id: str, step: Step, job: Job, death_count: int) -> None:
    """Store the failure of a job whose process has died in every attempt."""
    report = ErrorReport(message=PROCESS_DEATH_MESSAGE, log_id=compute_log_id(step, job))
    record_failure(store, plan_id, step, job, death_count, report)


def read_failures(store: Store, plan_id: str, plan: PlanRecord) -> dict[str, Failure]:
    """Return all failure records of a plan, by key."""

    def read_failure(key: str) -> Failure | None:
        with suppress(MissingError):
            return bundle.load(store, key, Failure, partial(format_1.migrate_failure, plan)).header
        return None

    keys = store.list(paths.get_failures_prefix(plan_id))
    with ThreadPoolExecutor(8) as threads:
        failures = threads.map(read_failure, keys)
        return {key: failure for key, failure in zip(keys, failures, strict=True) if failure}
