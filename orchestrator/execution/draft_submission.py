"""The client's part in planning on a cluster: it uploads what the store lacks, and waits if it is attached."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from paraph.orchestrator.execution.celery_executor import CeleryExecutor, list_queues, upload_missing_scans
from paraph.orchestrator.execution.deletion import delete_runs
from paraph.orchestrator.execution.dispatch import MAX_DISPATCH_ROUNDS, save_dependencies
from paraph.orchestrator.execution.draft_queue import UPLOAD, DraftQueue
from paraph.orchestrator.execution.drafting import DraftedRun
from paraph.orchestrator.execution.planner import save_draft_files
from paraph.orchestrator.execution.polling import (
    describe_missing_workers,
    translate_redis_errors,
    wait_for_submission,
)
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.runs import PlanningFailure, Run
from paraph.orchestrator.execution.store_snapshot import Scope
from paraph.shared.errors import ClusterError, InputError, RunDeletedError, StepError
from paraph.shared.queue.broker import retry_on_disconnect
from paraph.shared.store import paths
from paraph.shared.store.jobs import Work

TARGET_TASK_COUNT = 256
MAX_WRITERS_PER_TASK = 32
STOP_CHECK_SECONDS = 1


class DraftSubmitter:
    """Submits the draft of a registered run. Each group of writers is sent as soon as its scans are stored."""

    def __init__(
        self, cluster: CeleryExecutor, drafted: DraftedRun, scope: Scope, progress: ProgressCallback
    ) -> None:
        self._cluster, self._progress = cluster, progress
        self._run, self._attachments = drafted
        self._queue = DraftQueue(cluster.create_tracker(self._run), scope)

    def submit_draft(self) -> None:
        """Clear the run's failure and cancellation, and return when the upload has ended."""
        self._run.delete_failure()
        self._run.store.delete(paths.get_cancellation_key(self._run.plan_id))
        warning = describe_missing_workers(self._run.store, self._run.plan, set(self._run.plan.queues))
        if warning:
            self._progress.log_message(warning)
        self._send_draft()

    def wait_for_workers(self) -> None:
        """Block until the workers have stored the plan or, for a plug-in protocol, all measurements.

        A problem that they find is raised as in a local run. Lost tasks are sent again.
        """
        run, queues = self._run, set(self._run.plan.queues)
        for round_index in range(MAX_DISPATCH_ROUNDS + 1):
            if round_index:
                self._progress.log_message("Submitting the lost tasks that read the corpus again.")
                self._send_draft()
            wait_for_submission(self._queue.tracker, run, queues, self._progress)
            if retry_on_disconnect(self._check_outcome, self._progress.log_message):
                return
        raise ClusterError(f"The workers did not plan {run.name}. `{run.retry_command}` submits it again.")

    def load_run(self) -> Run:
        """Return the run with the plan that a worker has stored."""
        run = self._run.load_planned()
        if run is None:
            raise RunDeletedError(f"The run {self._run.name} was deleted while it ran.")
        return run

    def wait_for_work(self, run: Run, work: Work, progress: ProgressCallback) -> None:
        """Block like `CeleryExecutor.execute`, for the jobs that the task `plan` has submitted."""
        tracker = retry_on_disconnect(self._queue.find_work_tracker, progress.log_message)
        if tracker:
            wait_for_submission(tracker, run, list_queues(run, work), progress)

    def _check_outcome(self) -> bool:
        """Return whether the workers have done their part. Raise an error if they never will."""
        run = self._run
        if run.is_planned or (run.plan.has_plugin_protocol and not run.list_unmeasured_writers()):
            return True
        self._check_active()
        failure = run.load_failure()
        if failure:
            raise failure.create_error()
        return False

    def _check_active(self) -> None:
        run = self._run
        if run.is_deleted:
            # Tasks that were running may have stored their output after the deletion.
            delete_runs(run.store, [])
            raise RunDeletedError(f"The run {run.name} was deleted while it ran.")
        if run.is_cancelled:
            raise StepError(
                f"{run.name} was cancelled before it had a plan. `{run.retry_command}` continues it."
            )

    def _send_draft(self) -> None:
        try:
            retry_on_disconnect(self._upload_and_send, self._progress.log_message)
        except InputError as error:
            self._run.save_failure(PlanningFailure(step="upload", message=str(error), is_input_error=True))
            self._queue.tracker.clear_pending()
            raise

    def _upload_and_send(self) -> None:
        run, draft = self._run, self._run.plan
        save_dependencies(run, self._attachments.weights, self._progress)
        save_draft_files(run.store, run.plan_id, self._attachments.files)
        unmeasured = set(run.list_unmeasured_writers())
        group_size = min(math.ceil(len(unmeasured) / TARGET_TASK_COUNT), MAX_WRITERS_PER_TASK)
        uploads = upload_missing_scans(run, range(len(draft.writers)), self._progress)
        with translate_redis_errors(self._cluster.broker), closing(uploads):
            self._queue.open_submission(list(unmeasured))
            ready_writers = filter(unmeasured.__contains__, self._stop_if_inactive(uploads))
            while group := list(islice(ready_writers, group_size or 1)):
                self._queue.send_identify_task(draft, group)
            self._queue.finish_members(draft, [UPLOAD])

    def _stop_if_inactive(self, writers: Iterator[int]) -> Iterator[int]:
        check_time = time.monotonic()
        for writer in writers:
            if time.monotonic() - check_time > STOP_CHECK_SECONDS:
                self._check_active()
                check_time = time.monotonic()
            yield writer
