"""Schedules one submission of work on a cluster. There is no central scheduler: each task sends its successors.

The jobs are in the store, and their state is in Redis. If Redis loses it, the tasks stop, and no result is lost.
"""

import time
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from paraph.shared.digests import compute_digest
from paraph.shared.errors import MissingError
from paraph.shared.queue.broker import REDIS_KEY_TTL_SECONDS
from paraph.shared.queue.fair_queue import get_share_name
from paraph.shared.queue.heartbeat import list_live_workers, resolve_queue
from paraph.shared.queue.submission import Submission, SubmissionTracker
from paraph.shared.records.base import Record
from paraph.shared.records.pipeline import GPU_QUEUE
from paraph.shared.store import Store, bundle, paths
from paraph.shared.store.jobs import TrialJob, Work
from paraph.workers.plan import Plan
from paraph.workers.runtime.batches import Batch, Outcome
from paraph.workers.runtime.context import Context
from paraph.workers.runtime.job_graph import JobGraph
from paraph.workers.runtime.scheduling import Scheduler, WorkState

DEFAULT_PROCESS_COUNT = 16
"""Batches are sized for this many processes if no worker is live."""
TRIAL_TIMES_TTL_SECONDS = 24 * 3600
TASK_NAMES = {step.value: f"paraph.{step}" for step in paths.ARRAYS} | {
    "trials": "paraph.score",
    "rates": "paraph.reduce",
}
"""By the stage of a batch's first job. The names differ only for Flower."""


class _StoredWork(Record):
    graph: JobGraph
    process_count: int
    created: float
    """In epoch seconds."""


def start_submission(tracker: SubmissionTracker, plan: Plan, store: Store, work: Work) -> None:
    """Store `work`, and send the jobs that are ready. The caller may then exit."""
    process_count = sum(worker.processes for worker in list_live_workers(store)) or DEFAULT_PROCESS_COUNT
    graph = JobGraph.from_work(plan, work)
    bundle.save(
        store,
        _get_work_key(tracker.submission),
        _StoredWork(graph=graph, process_count=process_count, created=time.time()),
    )
    scheduler = Scheduler(plan, graph, process_count)
    tracker.report_progress(scheduler.count_progress(scheduler.create_state()))
    _send_batches(tracker, plan, store, scheduler.list_first_batches())


@dataclass
class PendingTask:
    """A task is pending from before it is sent until it has sent its successors.

    If its process dies in between, it is delivered again. Some successors may then be sent twice, which is harmless.
    """

    tracker: SubmissionTracker
    context: Context
    task_id: str
    batch: Batch
    _state: WorkState | None = None

    def is_pending(self) -> bool:
        """Return False if another delivery of the task has ended, or if Redis has lost the submission."""
        return self.tracker.is_pending(self.task_id)

    def list_done_jobs(self) -> set[int]:
        """Return the batch's trial jobs whose results another task has stored since this submission.

        That happens when a run is retried while it runs, or when two runs share trials. Only a listing of all results
        could tell it from the store.
        """
        members = {
            index: self._list_members(job)
            for index, job in self.batch.jobs.items()
            if isinstance(job, TrialJob)
        }
        if not members:
            return set()
        all_members = [member for job_members in members.values() for member in job_members]
        _, created = _load_work(self.context, self.tracker.submission)
        end_times = self.tracker.broker.redis.zmscore(self._trial_times_key, all_members)
        done = {
            member
            for member, end_time in zip(all_members, end_times, strict=True)
            if (end_time or 0) > created
        }
        return {index for index, job_members in members.items() if done.issuperset(job_members)}

    def record_stored_trials(self, job: TrialJob) -> None:
        """Let `list_done_jobs` of other tasks find this job's trials."""
        pipeline = self.tracker.broker.redis.pipeline()
        pipeline.zadd(self._trial_times_key, dict.fromkeys(self._list_members(job), time.time()))
        pipeline.expire(self._trial_times_key, TRIAL_TIMES_TTL_SECONDS).execute()

    def finish_batch(self, outcome: Outcome) -> None:
        """Record the outcome, and send the jobs that are ready now."""
        self._replace_task(
            lambda scheduler: scheduler.list_next_batches(self.batch, outcome, self._record_ended)
        )

    def handle_process_death(self) -> None:
        """Send the batch again in smaller parts, or record its failure."""
        store, plan_id = self.context.store, self.context.plan_id
        self._replace_task(
            lambda scheduler: scheduler.handle_process_death(store, plan_id, self.batch, self._record_ended)
        )

    @property
    def _trial_times_key(self) -> str:
        """The sorted set of the times at which trials were stored."""
        return f"trials:{self.tracker.broker.queue_prefix}:{self.context.plan.study}"

    def _list_members(self, job: TrialJob) -> list[str]:
        plan = self.context.plan
        systems_digest = compute_digest([plan.systems[system].key for system in job.systems])
        return [f"{plan.splits[split].key}.{systems_digest}" for split in job.splits]

    def _replace_task(self, list_batches: Callable[[Scheduler], list[Batch]]) -> None:
        if not self.is_pending():
            return
        tracker, context = self.tracker, self.context
        scheduler, _ = _load_work(context, tracker.submission)
        batches = list_batches(scheduler)
        if self._state:
            tracker.report_progress(scheduler.count_progress(self._state))
        _send_batches(tracker, context.plan, context.store, batches)
        if not tracker.remove_pending([self.task_id]):
            context.store.delete(_get_work_key(tracker.submission))

    def _record_ended(self, ended: Collection[int], failed_computations: Collection[int]) -> WorkState:
        ended_key, failed_key = map(self.tracker.get_key, ("ended", "failed"))
        pipeline = self.tracker.broker.redis.pipeline()
        bit_field = pipeline.bitfield(ended_key)
        for index in ended:
            bit_field.set("u1", index, 1)
        bit_field.execute()
        if failed_computations:
            pipeline.sadd(failed_key, *failed_computations).expire(failed_key, REDIS_KEY_TTL_SECONDS)
        *_, bits, failed = pipeline.getex(ended_key, ex=REDIS_KEY_TTL_SECONDS).smembers(failed_key).execute()
        scheduler, _ = _load_work(self.context, self.tracker.submission)
        has_ended = np.unpackbits(np.frombuffer(bits, np.uint8), count=len(scheduler.jobs)).view(bool)
        self._state = WorkState(has_ended, set(map(int, failed)))
        return self._state


@lru_cache(8)
def _load_work(context: Context, submission: Submission) -> tuple[Scheduler, float]:
    """Return the scheduler, and `_StoredWork.created`."""
    try:
        stored = bundle.load(context.cached_store or context.store, _get_work_key(submission), _StoredWork)
    except MissingError:
        raise MissingError(f"The list of jobs of {submission.run} is missing or damaged.") from None
    return Scheduler(context.plan, stored.header.graph, stored.header.process_count), stored.header.created


def _get_work_key(submission: Submission) -> str:
    return paths.get_submission_key(submission.plan_id, submission.id)


def _send_batches(tracker: SubmissionTracker, plan: Plan, store: Store, batches: Sequence[Batch]) -> None:
    submission, tasks = tracker.submission, {str(uuid.uuid4()): batch for batch in batches}
    tracker.add_pending(tasks)
    needs_gpu = any(batch.first_job.get_queue(plan) == GPU_QUEUE for batch in batches)
    workers = list_live_workers(store) if needs_gpu else []
    for task_id, batch in tasks.items():
        job, queue = batch.first_job, batch.first_job.get_queue(plan)
        tracker.broker.send_task(
            TASK_NAMES[job.get_stage_name(plan)],
            (submission.model_dump(), batch.model_dump_json()),
            label=f"run={submission.run} {batch.format_label(plan)}",
            share=get_share_name(submission.plan_id, queue),
            queue=resolve_queue(queue, workers),
            task_id=task_id,
            at_front=batch.is_resumed,
        )
