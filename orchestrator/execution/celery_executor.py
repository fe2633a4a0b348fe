"""The executor that submits work to a cluster, and polls its progress."""

import uuid
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from redis.exceptions import NoPermissionError

from paraph.orchestrator.execution.executors import Executor
from paraph.orchestrator.execution.polling import (
    describe_missing_workers,
    translate_redis_errors,
    wait_for_submission,
)
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.runs import BaseRun, Run
from paraph.shared.errors import ClusterError, InputError
from paraph.shared.queue.broker import Broker, retry_on_disconnect
from paraph.shared.queue.heartbeat import list_live_workers
from paraph.shared.queue.submission import Submission, SubmissionTracker
from paraph.shared.records.pipeline import ComponentSpec
from paraph.shared.store import Store, paths
from paraph.shared.store.jobs import Work
from paraph.shared.store.scans import upload_scans
from paraph.workers.runtime.submissions import start_submission

MIN_REDIS_VERSION = (6, 2)
UPLOAD_THREAD_COUNT = 4


@dataclass(frozen=True)
class CeleryExecutor(Executor):
    """Executes jobs on the workers of a cluster."""

    broker: Broker
    task_timeout_seconds: float | None = None

    def check_broker(self) -> None:
        """Raise ClusterError unless Redis is reachable and recent enough."""
        # An access control list may allow every command that Paraph needs, and still deny INFO.
        with translate_redis_errors(self.broker), suppress(NoPermissionError):
            version = str(self.broker.redis.info("server")["redis_version"])
            if tuple(map(int, version.split(".")[:2])) < MIN_REDIS_VERSION:
                raise ClusterError(
                    f"Redis at {self.broker.address} is version {version}. "
                    f"Paraph needs {'.'.join(map(str, MIN_REDIS_VERSION))} or later."
                )

    def create_tracker(self, run: BaseRun) -> SubmissionTracker:
        """Return the tracker of a submission with a new id. Nothing is sent."""
        timeout_seconds = self.task_timeout_seconds or run.record.task_timeout
        submission = Submission(
            run=run.name, plan_id=run.plan_id, id=uuid.uuid4().hex, timeout_seconds=timeout_seconds
        )
        return SubmissionTracker(self.broker, submission)

    def submit(self, run: Run, work: Work, progress: ProgressCallback) -> SubmissionTracker:
        """Upload the missing scans and send the jobs that are ready, without waiting."""
        # Workers need the scans for a plug-in's preprocessing, and to replace damaged signatures.
        writers = sorted({job.writer for job in work.array_jobs if job.writer is not None})
        list(upload_missing_scans(run, writers, progress))
        tracker = self.create_tracker(run)
        with translate_redis_errors(self.broker):
            start_submission(tracker, run.plan, run.store, work)
        warning = describe_missing_workers(run.store, run.plan, list_queues(run, work))
        if warning:
            progress.log_message(warning)
        return tracker

    def execute(self, run: Run, work: Work, progress: ProgressCallback) -> None:
        """Submit `work`, and block until it has ended, is lost, or the run is cancelled or deleted."""
        tracker = retry_on_disconnect(lambda: self.submit(run, work, progress), progress.log_message)
        wait_for_submission(tracker, run, list_queues(run, work), progress)


def check_user_code_allowed(store: Store, components: Iterable[ComponentSpec]) -> None:
    """Raise an InputError if a component needs a snapshot, and workers are live but none of them may run one."""
    labels = ", ".join(sorted({f"{spec.role} {spec.name!r}" for spec in components if spec.code.snapshot}))
    workers = list_live_workers(store) if labels else []
    permissions = [worker.installation.allows_user_code for worker in workers if worker.installation]
    if permissions and not any(permissions):
        raise InputError(
            f"No package provides {labels}, and no worker accepts submitted code. Start the workers with "
            "--allow-user-code (under Compose, PARAPH_ALLOW_USER_CODE=1), or install the plug-in on each of them."
        )


def list_queues(run: Run, work: Work) -> set[str]:
    """Return the queues that the jobs of `work` request."""
    return {job.get_queue(run.plan) for job in work.jobs}


def upload_missing_scans(
    run: BaseRun, writers: Sequence[int], progress: ProgressCallback
) -> Generator[int, None, None]:
    """Upload the scans that the store lacks and this machine has. Yield each of `writers` when its upload has ended."""
    plan = run.plan
    stored_keys = run.store.list(paths.SCANS) if writers else {}
    local_roots = {corpus.root for corpus in plan.corpora if Path(corpus.root).is_dir()}
    threads = ThreadPoolExecutor(UPLOAD_THREAD_COUNT)
    try:
        uploads = {
            writer: threads.submit(upload_scans, run.store, plan, writer)
            for writer in writers
            if paths.get_scans_key(plan, writer) not in stored_keys
            and plan.get_corpus(writer).root in local_roots
        }
        uploaded_count = 0
        for writer in writers:
            if writer in uploads:
                uploads[writer].result()
                uploaded_count += 1
                progress.update_stage("upload", uploaded_count, len(uploads))
            yield writer
    finally:
        threads.shutdown(cancel_futures=True)
