"""A batch: the jobs of one Celery task, or of one call in the local pool. It runs for a few seconds."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from paraph.shared.errors import StepError
from paraph.shared.records.base import Record
from paraph.shared.records.plan import PlanRecord
from paraph.shared.store.jobs import ArrayJob, Job, ReductionJob, TrialJob

BATCH_SECONDS = 3
"""After this time a batch starts no further job. It bounds the wait of another run, and the work that a crash loses."""
MAX_LABEL_VALUES = 10

ScheduledJob = Job | ReductionJob
JobSeconds = dict[tuple[int, ...], float]
"""The latest duration of one whole and successful trial job, by its systems."""


class Batch(Record):
    """Jobs of one queue, in an order in which they can run."""

    jobs: dict[int, ScheduledJob]
    """By their index in `JobGraph.jobs`. After a failure or a crash, a trial job may have only some of its trials."""
    attempt: int = 1
    is_resumed: bool = False
    """Whether an earlier batch had these jobs. They then go to the front of the queue."""

    @property
    def first_job(self) -> ScheduledJob:
        return next(iter(self.jobs.values()))

    def format_label(self, plan: PlanRecord) -> str:
        """Return the jobs' coordinates, such as "repetition=1 fold=1 fold=2", since Flower searches for substrings."""
        values_by_axis: dict[str, dict[str, None]] = defaultdict(dict)
        for job in self.jobs.values():
            for axis, values in job.get_coordinates(plan).items():
                values_by_axis[axis] |= dict.fromkeys([values] if axis == "writer" else values.split(","))
        terms = []
        for axis, distinct_values in values_by_axis.items():
            axis_terms = [f"{axis}={value}" for value in distinct_values]
            if len(axis_terms) > MAX_LABEL_VALUES:
                axis_terms[MAX_LABEL_VALUES - 2 : -1] = ["…"]
            terms += axis_terms
        return " ".join(terms)


@dataclass
class Outcome:
    """The result of `run_batch`."""

    ended: list[int] = field(default_factory=list)
    """The indices of the jobs that are done or have failed. The others have not started."""
    failed_computations: set[int] = field(default_factory=set)
    errors: list[str] = field(default_factory=list)
    seconds_per_job: float = 0


def run_batch(
    batch: Batch,
    run_job: Callable[[ScheduledJob], None],
    job_seconds: JobSeconds | None,
    done: Collection[int] = (),
) -> Outcome:
    """Call `run_job` until the jobs or BATCH_SECONDS have run out, or an array job has raised StepError.

    Trial jobs whose cost is in `job_seconds` are merged into one call, which stores its results in few objects. The
    dict is updated. With None nothing is merged, so that a timeout applies to the same trials on any machine. The jobs
    with the indices `done` are skipped.
    """
    outcome, start_time, elapsed_seconds = Outcome(ended=list(done)), time.monotonic(), 0.0
    remaining = deque(index for index in batch.jobs if index not in done)
    while remaining and elapsed_seconds < BATCH_SECONDS and not outcome.failed_computations:
        indices, job = _take_jobs(batch, remaining, job_seconds or {}, BATCH_SECONDS - elapsed_seconds)
        call_time = time.monotonic()
        try:
            run_job(job)
        except StepError as error:
            outcome.errors.append(str(error))
            if isinstance(job, ArrayJob):
                outcome.failed_computations.add(job.computation)
        else:
            if isinstance(job, TrialJob) and job_seconds is not None and batch.attempt == 1:
                job_seconds[job.systems] = (time.monotonic() - call_time) / len(indices)
        outcome.ended += indices
        elapsed_seconds = time.monotonic() - start_time
        outcome.seconds_per_job = elapsed_seconds / (len(outcome.ended) - len(done))
    return outcome


def _take_jobs(
    batch: Batch, remaining: deque[int], job_seconds: JobSeconds, seconds_left: float
) -> tuple[list[int], ScheduledJob]:
    """Remove the next job from `remaining`, with as many jobs of the same systems as fit into `seconds_left`."""
    indices = [remaining.popleft()]
    job = batch.jobs[indices[0]]
    if not isinstance(job, TrialJob) or job.systems not in job_seconds:
        return indices, job
    splits = list(job.splits)
    for index in list(remaining):
        if (len(indices) + 1) * job_seconds[job.systems] > seconds_left:
            break
        other_job = batch.jobs[index]
        if isinstance(other_job, TrialJob) and other_job.systems == job.systems:
            remaining.remove(index)
            indices.append(index)
            splits += other_job.splits
    return indices, job.select_splits(*splits)
