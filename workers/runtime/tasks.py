"""The Celery tasks. Each runs one batch, and ensures that no job is lost or repeats without end."""

import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from celery import current_task, shared_task, signals
from celery.exceptions import Reject
from redis import RedisError
from threadpoolctl import threadpool_limits

from paraph.shared.errors import InputError, MismatchError, MissingError, StepError, StoreError
from paraph.shared.queue.submission import Submission, SubmissionTracker
from paraph.shared.store import bundle, paths
from paraph.shared.store.failures import MAX_ATTEMPTS, ErrorReport, record_failure
from paraph.shared.store.jobs import ArrayJob, Job, ReductionJob, TrialJob
from paraph.shared.store.training import TrainingLog
from paraph.workers.runtime import checkpoints, steps
from paraph.workers.runtime.batches import Batch, Outcome, ScheduledJob, run_batch
from paraph.workers.runtime.context import Context, open_context
from paraph.workers.runtime.delivery import Delivery, accept_delivery, format_worker_error, retry_in_worker
from paraph.workers.runtime.isolation import PLUGIN_PROCESSES
from paraph.workers.runtime.process import prepare_process, terminate_children
from paraph.workers.runtime.submissions import TASK_NAMES, PendingTask
from paraph.workers.runtime.supervision import SupervisedTask, TaskLimits

ACTIVE_FLAG_SECONDS = 2
"""How long workers assume that a run is still active. A check for every task would double the store's requests."""
STORE_POLL_SECONDS = 5
CANCELLATION_GRACE_SECONDS = 30
"""A plug-in's task may continue for this long after its run is cancelled, to finish or to store a checkpoint."""


def _run_task(task: Any, submission: dict[str, Any], batch: str) -> str:
    with accept_delivery(task) as delivery:
        tracker = SubmissionTracker(delivery.broker, Submission(**submission))
        return BatchHandler(delivery, tracker, Batch.model_validate_json(batch)).handle()


# A spawned process, as on macOS, inherits no task. It imports this module to find them.
for _name in TASK_NAMES.values():
    shared_task(name=_name, bind=True, throws=(StepError,))(_run_task)


@signals.worker_process_init.connect
def _start_process(**_: Any) -> None:
    threadpool_limits(1)
    prepare_process()
    checkpoints.listeners.append(_send_training_event)
    threading.Thread(target=PLUGIN_PROCESSES.discard_idle_processes_forever, daemon=True).start()


@signals.worker_process_shutdown.connect
def _stop_process(**_: Any) -> None:
    PLUGIN_PROCESSES.close()
    terminate_children()


def _send_training_event(log: TrainingLog) -> None:
    """Flower shows the event's name as the task's state, and its result until the task returns."""
    current_task.send_event("task-training", result=str(log), retry=False)


@dataclass(frozen=True)
class BatchHandler:
    """Handles one delivery of a batch."""

    delivery: Delivery
    tracker: SubmissionTracker
    batch: Batch

    def handle(self) -> str:
        """Run the batch, and return the result that Flower shows."""
        try:
            context = retry_in_worker(self._open_context)
            if context is None:
                return "The run was cancelled or deleted."
            pending_task = PendingTask(self.tracker, context, self.delivery.task.request.id, self.batch)
            if not retry_in_worker(pending_task.is_pending):
                return "It has run before."
            outcome = self.delivery.run_attempts(partial(self._run_attempt, context, pending_task))
            return self._describe_outcome(outcome)
        except (Reject, StepError):
            raise
        except Exception as error:
            raise self._report_error(error) from error

    def _open_context(self) -> Context | None:
        """Return None if the run was cancelled or deleted."""
        submission = self.tracker.submission
        try:
            context = open_context(self.delivery.store.location, submission.plan_id, submission.id)
        except MissingError:
            return None
        if self.tracker.get_value("active") is None:
            if not _is_run_active(context):
                return None
            self.tracker.set_value("active", "", ACTIVE_FLAG_SECONDS)
        return context

    def _run_attempt(self, context: Context, pending_task: PendingTask, attempt: int) -> Outcome:
        if attempt > 1:
            retry_in_worker(pending_task.handle_process_death)
            raise StepError(
                f"Its process died in attempt {self.batch.attempt} of {MAX_ATTEMPTS}. Each attempt is a new task."
            )
        outcome = self._run_or_decline(context, pending_task)
        retry_in_worker(lambda: pending_task.finish_batch(outcome))
        return outcome

    def _run_or_decline(self, context: Context, pending_task: PendingTask) -> Outcome:
        limits = self.delivery.get_limits(self.tracker.submission.timeout_seconds)
        differences = self._describe_differences(context)
        if not differences:
            try:
                job_seconds = None if limits else context.job_seconds
                run_job = partial(self._run_job, context, pending_task, limits)
                return run_batch(
                    self.batch, run_job, job_seconds, retry_in_worker(pending_task.list_done_jobs)
                )
            except MismatchError as error:
                PLUGIN_PROCESSES.discard_process(context.plan.components)
                differences = self._describe_differences(context) or str(error)
        queue = self.batch.first_job.get_queue(context.plan)
        message = self.delivery.decline_task(context.plan, queue, differences)
        return run_batch(self.batch, partial(self._fail_job, context, message), None)

    def _run_job(
        self, context: Context, pending_task: PendingTask, limits: TaskLimits, job: ScheduledJob
    ) -> None:
        try:
            if isinstance(job, ReductionJob) or not (context.plugins or limits):
                retry_in_worker(lambda: steps.run_job(context, job, self.batch.attempt))
            else:
                retry_in_worker(lambda: self._supervise_job(context, limits, job))
        except MissingError as error:
            raise self._report_error(error) from error
        if isinstance(job, TrialJob):
            with suppress(RedisError):
                pending_task.record_stored_trials(job)

    def _supervise_job(self, context: Context, limits: TaskLimits, job: Job) -> None:
        store, plan_id, attempt = context.store, context.plan_id, self.batch.attempt
        try:
            child = PLUGIN_PROCESSES.acquire_process(store, context.plan.components)
        except InputError as error:
            self._fail_job(context, str(error), job)
        call = child.bind_call(
            steps.load_and_run_job, store.location, plan_id, self.tracker.submission.id, job, attempt
        )
        supervised_task = SupervisedTask(store, plan_id, job.get_step(context.plan), job, attempt, limits)
        supervised_task.run(child.process, call, RunPoller(context, job).poll)
        child.last_use_time = time.monotonic()

    def _describe_differences(self, context: Context) -> str:
        """Plug-ins are compared for each task, since one may be installed or edited while the worker runs."""
        return (
            self.delivery.describe_differences(context.plan)
            if context.plugins
            else context.describe_mismatches()
        )

    def _describe_outcome(self, outcome: Outcome) -> str:
        if outcome.errors:
            raise StepError(" ".join(dict.fromkeys(outcome.errors)))
        remaining_count = len(self.batch.jobs) - len(outcome.ended)
        if remaining_count:
            return f"{len(outcome.ended)} of {len(self.batch.jobs)} jobs are done. New tasks run the others."
        return "done"

    def _fail_job(self, context: Context, message: str, job: ScheduledJob) -> NoReturn:
        if not isinstance(job, ReductionJob):
            step, report = job.get_step(context.plan), ErrorReport(message=message)
            retry_in_worker(lambda: record_failure(context.store, context.plan_id, step, job, 1, report))
        raise StepError(message)

    def _report_error(self, error: Exception) -> StepError:
        """No job has failed, so its trials stay "not run yet". An attached client shows the message."""
        message = format_worker_error(error)
        retry_in_worker(lambda: self.tracker.report_worker_error(message))
        return StepError(message)


class RunPoller:
    """While a child process runs a task, forwards its training log to Flower and watches for cancellation."""

    def __init__(self, context: Context, job: Job) -> None:
        self._context, self._job = context, job
        self._poll_time = self._active_time = time.monotonic()

    def poll(self) -> None:
        """Raise StepError once the run has been inactive for CANCELLATION_GRACE_SECONDS."""
        if time.monotonic() - self._poll_time < STORE_POLL_SECONDS:
            return
        context, job, self._poll_time = self._context, self._job, time.monotonic()
        with suppress(StoreError, MissingError):
            if _is_run_active(context):
                self._active_time = self._poll_time
            elif self._poll_time - self._active_time > CANCELLATION_GRACE_SECONDS:
                raise StepError("The run was cancelled or deleted, and the task was killed.")
            if isinstance(job, ArrayJob) and job.computation in context.plan.network_fits:
                log_key = paths.get_training_log_key(context.plan, job.computation)
                _send_training_event(bundle.load(context.store, log_key, TrainingLog).header)


def _is_run_active(context: Context) -> bool:
    is_cancelled = context.store.exists(paths.get_cancellation_key(context.plan_id))
    return not is_cancelled and context.store.exists(paths.get_plan_key(context.plan_id))
