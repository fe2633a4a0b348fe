"""A client's wait for a submission. It polls Redis, which is cheap, and never lists the run's objects."""

import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count

from kombu.exceptions import OperationalError
from redis import AuthenticationError, RedisError, ResponseError
from redis.exceptions import OutOfMemoryError

from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.runs import BaseRun, Run
from paraph.shared.errors import BrokerUnreachableError, ClusterError
from paraph.shared.queue.broker import Broker, retry_on_disconnect
from paraph.shared.queue.heartbeat import list_live_workers, resolve_queue
from paraph.shared.queue.submission import SubmissionState, SubmissionTracker
from paraph.shared.records.pipeline import CPU_QUEUE
from paraph.shared.records.plan import PlanInputs
from paraph.shared.store import Store

POLL_INTERVAL_SECONDS = 0.05
POLLS_PER_CHECK = 20
"""The queue and the store are checked once a second."""
MAX_IDLE_CHECKS = 3
"""If a run has no task in this many consecutive checks, its pending tasks are lost."""


def wait_for_submission(
    tracker: SubmissionTracker, run: BaseRun, queues: set[str], progress: ProgressCallback
) -> None:
    """Block until a started submission has ended or is lost, or the run is cancelled or deleted.

    `queues` are those that its jobs request. Only the store says what is done afterwards.
    """
    retry = partial(retry_on_disconnect, log_message=progress.log_message)
    describe_workers = partial(describe_missing_workers, run.store, run.plan, queues)
    warning, idle_check_count = retry(describe_workers), 0
    # Polls are counted instead of seconds, so that an outage of Redis does not count as idle time.
    for poll_number in count(1):
        state = retry(lambda: _read_state(tracker))
        progress.update_stages(state.stages)
        if not state.pending_count or idle_check_count == MAX_IDLE_CHECKS:
            if state.worker_error:
                progress.log_message(state.worker_error)
            return
        if poll_number % POLLS_PER_CHECK == 0:
            if retry(lambda: run.is_cancelled or run.is_deleted):
                return
            is_idle = retry(lambda: _check_queue(tracker, queues))
            idle_check_count = idle_check_count + 1 if is_idle else 0
            if isinstance(run, Run):
                retry(partial(progress.update_training, run))
            previous_warning, warning = warning, retry(describe_workers)
            if warning != previous_warning:
                progress.log_message(warning or "A worker has joined.")
        time.sleep(POLL_INTERVAL_SECONDS)


def _read_state(tracker: SubmissionTracker) -> SubmissionState:
    with translate_redis_errors(tracker.broker):
        return tracker.read_state()


def _check_queue(tracker: SubmissionTracker, queues: set[str]) -> bool:
    """Return whether the run has no task. Raise ClusterError if Redis is full."""
    with translate_redis_errors(tracker.broker):
        # A full Redis still serves reads while every worker is blocked, so only a write detects it.
        tracker.set_value("write-check", "", ttl_seconds=1)
        return tracker.broker.is_idle(tracker.submission.plan_id, queues | {CPU_QUEUE})


def describe_missing_workers(store: Store, plan: PlanInputs, queues: set[str]) -> str | None:
    """Return a warning if no worker is live, a worker is incompatible, or a queue has no worker."""
    workers = [worker for worker in list_live_workers(store) if worker.installation]
    if not workers:
        option = " --allow-user-code" if any(spec.code.snapshot for spec in plan.components) else ""
        return (
            f"No worker is listening for the store {store.location}. The work waits in the queue: "
            f"start one with `paraph worker{option}`."
        )
    lines = []
    for worker in workers:
        differences = worker.installation and worker.installation.list_differences(plan)
        if differences:
            lines.append(f"{worker.name} cannot work on this run: {'; '.join(differences)}.")
    for queue in sorted({resolve_queue(queue, workers) for queue in queues}):
        if not any(queue in worker.queues for worker in workers):
            lines.append(
                f"No worker serves the queue {queue!r}. Start one with `paraph worker --queues {queue}`."
            )
    return "\n".join(lines) or None


@contextmanager
def translate_redis_errors(broker: Broker) -> Iterator[None]:
    """Raise a ClusterError that names the cause in place of an error of redis-py or kombu."""
    subject = f"Redis at {broker.address}"
    try:
        yield
    except AuthenticationError:
        raise ClusterError(f"{subject} refuses the password in PARAPH_BROKER.") from None
    except (RedisError, OperationalError) as error:
        causes = _list_causes(error)
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
            raise ClusterError(f"{subject} fails TLS: {error} Check PARAPH_CA_FILE.") from None
        if any(isinstance(cause, OutOfMemoryError) for cause in causes):
            raise ClusterError(
                f"{subject} is full. Raise its maxmemory, and then use `paraph retry`."
            ) from None
        if isinstance(error, ResponseError):
            raise ClusterError(f"{subject} refuses a command: {error}") from None
        raise BrokerUnreachableError(
            f"{subject} does not answer ({str(error).rstrip('.')}). Check that it runs, and PARAPH_BROKER."
        ) from None


def _list_causes(error: BaseException | None) -> list[BaseException]:
    """Return an exception and those that led to it. redis-py and kombu wrap the original one."""
    return [error, *_list_causes(error.__cause__ or error.__context__)] if error else []
