"""What every Celery task does around its work: it counts its attempts and its time, and checks the installation."""

import logging
import signal
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from billiard.common import reset_signals  # type: ignore[import-untyped]
from celery.exceptions import Reject
from redis import RedisError

from paraph.shared.queue.broker import Broker, retry_on_disconnect
from paraph.shared.queue.heartbeat import list_live_workers, resolve_queue
from paraph.shared.records.installation import CodeRequirements
from paraph.shared.records.pipeline import CPU_QUEUE
from paraph.shared.settings import Settings
from paraph.shared.store import Store
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime.context import open_cached_store
from paraph.workers.runtime.errors import format_error
from paraph.workers.runtime.isolation import PLUGIN_PROCESSES
from paraph.workers.runtime.supervision import TaskLimits

ResultT = TypeVar("ResultT")

REQUEUE_DELAY_SECONDS = 1

logger = logging.getLogger(__name__)
_get_settings = cache(Settings.from_environment)


@dataclass(frozen=True)
class Delivery:
    """One delivery of a message. The same message may be delivered again, even while this one is running."""

    task: Any
    broker: Broker
    store: Store

    def get_limits(self, timeout_seconds: float | None = None) -> TaskLimits:
        """Return this worker's limits. `timeout_seconds` applies if it is shorter than the worker's timeout."""
        timeouts = filter(None, [timeout_seconds, self.task.app.conf.paraph_task_timeout])
        return TaskLimits(min(timeouts, default=None), _get_settings().task_memory_mib)

    def run_attempts(self, run_attempt: Callable[[int], ResultT]) -> ResultT:
        """Call `run_attempt` with the attempt's number, from 1, and again each time that a child process dies.

        The counter is in Redis and is raised before the work, so it also counts attempts that killed the worker.
        """
        task_id = self.task.request.id
        try:
            while True:
                attempt = retry_in_worker(lambda: self.broker.count_attempt(task_id))
                with suppress(BrokenExecutor):
                    return run_attempt(attempt)
        finally:
            retry_in_worker(lambda: self.broker.clear_attempts(task_id))

    def describe_differences(self, requirements: CodeRequirements) -> str:
        """Return how the code that is installed now differs from `requirements`, or an empty string."""
        installation = REGISTRY.describe_installation(requirements, self.task.app.conf.paraph_allow_user_code)
        return "; ".join(installation.list_differences(requirements))

    def decline_task(self, requirements: CodeRequirements, queue: str, differences: str) -> str:
        """Requeue a task of `queue` if another worker meets `requirements`, or if this one is about to restart.

        Otherwise return the message with which the task must fail.
        """
        task, message = self.task, f"This worker differs from the plan: {differences}."
        logger.warning(message)
        workers = retry_in_worker(lambda: list_live_workers(self.store))
        # A rejected task returns to the queue that it came from.
        is_from_cpu_queue = task.request.delivery_info["routing_key"] == self.broker.get_queue_name(CPU_QUEUE)
        queue = CPU_QUEUE if is_from_cpu_queue else resolve_queue(queue, workers)
        has_matching_worker = any(
            worker.installation and not worker.installation.list_differences(requirements)
            for worker in workers
            if queue in worker.queues
        )
        if has_matching_worker or REGISTRY.detect_upgrades():
            consumer_id = task.app.conf.broker_transport_options["consumer_id"]
            share = task.request.headers["share"]
            retry_in_worker(lambda: self.broker.fair_queue.record_decline(consumer_id, share))
            time.sleep(REQUEUE_DELAY_SECONDS)
            raise Reject(message, requeue=True)
        return f"{message} Install the same everywhere, and then use `paraph retry`."


@contextmanager
def accept_delivery(task: Any) -> Iterator[Delivery]:
    """Wrap the body of a Celery task. The block's duration counts toward the task's share."""
    broker, start_time = _get_broker(task.app), time.monotonic()
    # The pool turns these signals into SystemExit, which would be recorded as a component's failure.
    reset_signals(signal.SIG_DFL, full=True)
    try:
        with PLUGIN_PROCESSES.lock:
            yield Delivery(task, broker, open_cached_store(task.app.conf.paraph_store))
    finally:
        reset_signals(full=True)
        with suppress(RedisError):
            broker.fair_queue.record_usage(task.request.headers["share"], time.monotonic() - start_time)


def retry_in_worker(action: Callable[[], ResultT]) -> ResultT:
    """Call `retry_on_disconnect`, with its message in the worker's log."""
    return retry_on_disconnect(action, logger.warning)


def format_worker_error(error: Exception) -> str:
    """Return the message that a client shows for an error that is not a failure of the work itself."""
    return f"{socket.gethostname()}: {format_error(error)}"


@cache
def _get_broker(app: Any) -> Broker:
    return Broker(app.url, app.conf.paraph_store)
