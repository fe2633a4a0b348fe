"""What a run's tasks printed. Each task has one object, which its next attempt replaces."""

from contextlib import suppress

from paraph.shared.digests import compute_digest
from paraph.shared.errors import MissingError
from paraph.shared.records.base import Record
from paraph.shared.records.plan import Step
from paraph.shared.store import Store, bundle, paths
from paraph.shared.store.jobs import Job


class TaskLog(Record):
    step: Step
    job: Job
    host: str
    started: float
    """In epoch seconds."""
    text: str
    """Standard output and standard error together. The middle of a long text is omitted."""
    character_count: int
    """The number of characters that were printed, including the omitted ones."""


def compute_log_id(step: Step, job: Job) -> str:
    return compute_digest(step, job.model_dump())


def save_task_log(store: Store, plan_id: str, log: TaskLog) -> None:
    bundle.save(store, f"{paths.get_logs_prefix(plan_id)}{compute_log_id(log.step, log.job)}.npz", log)


def read_task_log(store: Store, plan_id: str, log_id: str) -> TaskLog | None:
    """Return a log, or None if the task printed nothing."""
    with suppress(MissingError):
        return bundle.load(store, f"{paths.get_logs_prefix(plan_id)}{log_id}.npz", TaskLog).header
    return None
