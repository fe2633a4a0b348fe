"""The Celery tasks that turn a draft into a running plan. `Lab.work` has each worker import this module."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NoReturn

from celery import shared_task
from celery.exceptions import Reject

from paraph.orchestrator.execution import runs
from paraph.orchestrator.execution.draft_queue import IDENTIFY_TASK, PLAN, PLAN_TASK, DraftQueue
from paraph.orchestrator.execution.planner import describe_reader_death
from paraph.orchestrator.execution.runs import PendingRun, PlanningFailure, PlanningStep
from paraph.orchestrator.execution.store_snapshot import Scope
from paraph.orchestrator.execution.worker_planning import (
    load_and_store_plan,
    measure_uploaded_writer,
    store_plan,
)
from paraph.shared.errors import InputError, MismatchError, MissingError, StepError
from paraph.shared.queue.heartbeat import list_live_workers, resolve_queue
from paraph.shared.queue.submission import Submission, SubmissionTracker
from paraph.shared.records.pipeline import CPU_QUEUE
from paraph.shared.store import Store, paths
from paraph.shared.store.failures import MAX_ATTEMPTS, PROCESS_DEATH_MESSAGE
from paraph.shared.store.jobs import Work
from paraph.workers.runtime.context import open_context
from paraph.workers.runtime.delivery import Delivery, accept_delivery, format_worker_error, retry_in_worker
from paraph.workers.runtime.errors import report_error
from paraph.workers.runtime.isolation import PLUGIN_PROCESSES
from paraph.workers.runtime.submissions import start_submission
from paraph.workers.runtime.tasks import STORE_POLL_SECONDS

_load_draft = lru_cache(2)(runs.load_draft)


def _run_task(task: Any, submission: dict[str, Any], scope: dict[str, Any], argument: Any) -> str:
    with accept_delivery(task) as delivery:
        queue = DraftQueue(SubmissionTracker(delivery.broker, Submission(**submission)), Scope(**scope))
        run = retry_in_worker(lambda: _open_active_run(delivery.store, queue.tracker))
        if run is None:
            retry_in_worker(queue.tracker.clear_pending)
            return "The run was cancelled or deleted, or its planning has ended."
        if task.name == IDENTIFY_TASK:
            handler = DraftHandler(delivery, queue, run, "identify")
            return handler.handle(partial(handler.identify_writers, argument))
        handler = DraftHandler(delivery, queue, run, "plan")
        return handler.handle(partial(handler.plan_run, argument))


for _name in (IDENTIFY_TASK, PLAN_TASK):
    shared_task(name=_name, bind=True, throws=(StepError,))(_run_task)


@dataclass(frozen=True)
class DraftHandler:
    """Handles one delivery of a draft's task."""

    delivery: Delivery
    queue: DraftQueue
    run: PendingRun
    step: PlanningStep

    def handle(self, run_attempt: Callable[[int], str]) -> str:
        """Call `run_attempt` with the attempt's number, and return the result that Flower shows."""
        try:
            return self.delivery.run_attempts(lambda attempt: retry_in_worker(partial(run_attempt, attempt)))
        except (Reject, StepError):
            raise
        except MissingError as error:
            # An upload was damaged or deleted. An attached client repeats it.
            message = format_worker_error(error)
            retry_in_worker(lambda: self.queue.tracker.report_worker_error(message))
            retry_in_worker(self.queue.tracker.clear_pending)
            raise StepError(message) from error
        except InputError as error:
            self._fail_run(str(error), is_input_error=True)
        except Exception as error:
            report = report_error(error)
            self._fail_run(report.message, traceback=report.traceback)

    def identify_writers(self, writers: Sequence[int], attempt: int) -> str:
        """Decode, measure and preprocess the scans of these writers."""
        draft = self.run.plan
        if attempt > 1 and len(writers) > 1:
            for writer in writers:
                self.queue.send_identify_task(draft, [writer])
            return f"It was interrupted, so its {len(writers)} writers are now read one by one."
        if attempt > MAX_ATTEMPTS:
            name = draft.writers[writers[0]].name
            self._fail_run(
                describe_reader_death(name), is_input_error=True, writer=name, attempts=MAX_ATTEMPTS
            )
        self._check_installation(CPU_QUEUE)
        for writer in writers:
            measure_uploaded_writer(self.run.store, draft, writer)
        self.queue.finish_members(draft, writers)
        return "done"

    def plan_run(self, queue_index: int, attempt: int) -> str:
        """Build and store the plan, and submit its jobs."""
        store, queues = self.run.store, self.run.plan.queues
        if attempt > MAX_ATTEMPTS:
            self._fail_run(PROCESS_DEATH_MESSAGE, attempts=MAX_ATTEMPTS)
        self._check_installation(queues[queue_index])
        try:
            work = self._store_plan()
        except MismatchError as error:
            PLUGIN_PROCESSES.discard_process(self.run.plan.components)
            if queue_index + 1 == len(queues):
                self._fail_run(str(error))
            # Only the workers of a plug-in's own queue may have the libraries that it imports.
            next_queue = resolve_queue(queues[queue_index + 1], list_live_workers(store))
            self.queue.send_plan_task(queue_index + 1, next_queue)
            return f"{error} The queue {next_queue!r} tries next."
        if work:
            tracker = self.queue.create_work_tracker()
            plan = open_context(store.location, self.run.plan_id, tracker.submission.id).plan
            start_submission(tracker, plan, store, work)
        runs.delete_draft(store, self.run.plan_id)
        self.queue.tracker.clear_pending()
        return "done"

    def _store_plan(self) -> Work | None:
        """Planning imports the plug-ins, so it runs in their process if there are any."""
        run, scope = self.run, self.queue.scope
        if not any(spec.code.package for spec in run.plan.components):
            return store_plan(run, scope)
        try:
            child = PLUGIN_PROCESSES.acquire_process(run.store, run.plan.components)
        except InputError as error:
            self._fail_run(str(error))
        future = child.process.submit(
            child.bind_call(load_and_store_plan, run.store.location, run.record, scope)
        )
        while not wait([future], STORE_POLL_SECONDS).done:
            if run.is_cancelled or run.is_deleted:
                PLUGIN_PROCESSES.discard_process(run.plan.components)
                raise StepError("The run was cancelled or deleted, and the task was killed.")
        return future.result()

    def _check_installation(self, queue: str) -> None:
        differences = self.delivery.describe_differences(self.run.plan)
        if differences:
            self._fail_run(self.delivery.decline_task(self.run.plan, queue, differences))

    def _fail_run(self, message: str, is_input_error: bool = False, **fields: Any) -> NoReturn:
        failure = PlanningFailure(step=self.step, message=message, is_input_error=is_input_error, **fields)
        retry_in_worker(lambda: self.run.save_failure(failure))
        retry_in_worker(self.queue.tracker.clear_pending)
        raise StepError(message)


def _open_active_run(store: Store, tracker: SubmissionTracker) -> PendingRun | None:
    """Return None if nothing is left for the submission's tasks to do."""
    submission = tracker.submission
    record = tracker.is_pending(PLAN) and runs.find_plan_record(store, submission.run, submission.plan_id)
    if record and store.exists(paths.get_draft_key(submission.plan_id)):
        with suppress(MissingError):
            run = PendingRun(store, record, _load_draft(store, submission.plan_id))
            return None if run.is_cancelled else run
    return None
