"""The main process of a Celery worker for one store."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import loky
from celery.worker import state
from redis import RedisError

from paraph.shared.errors import StoreError
from paraph.shared.queue.broker import Broker
from paraph.shared.queue.heartbeat import Heartbeat, RunningTask, publish_heartbeats, run_periodically
from paraph.shared.records.pipeline import CPU_QUEUE, GPU_QUEUE
from paraph.shared.settings import DEVICE_VARIABLE, SINGLE_THREAD_ENVIRONMENT, Settings
from paraph.shared.store import Store, paths
from paraph.shared.store.cache import evict_cache_files, get_cache_directory
from paraph.shared.store.verifications import MARKER_INTERVAL_SECONDS, delete_abandoned_batches
from paraph.workers.networks.gpus import count_gpu_processes
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime.fork_server import preload_modules, start_fork_server

RESTART_STATUS = os.EX_TEMPFAIL
"""`run_worker` returns this after Paraph or a numerical library was upgraded."""
UPGRADE_POLL_SECONDS = 3
_STORE_MODULES = ("paraph.shared.store.cache", "paraph.shared.store.s3")
_POOL_MODULES = (
    "paraph.workers.classifiers.discriminant_kernel",
    "paraph.workers.features.mdf_kernel",
    "paraph.workers.features.radon_kernel",
    "paraph.workers.io.decoding",
    "paraph.workers.matchers.dtw_kernel",
    "paraph.workers.matchers.keypoints_kernel",
    "scipy.ndimage",
    "scipy.optimize",
)
"""A worker lives long and has many processes, so it imports these once for all of them, before any run."""

logger = logging.getLogger(__name__)


def run_worker(
    broker: Broker,
    store: Store,
    concurrency: int | None,
    name: str | None,
    queues: Sequence[str] = (),
    allow_user_code: bool = False,
    task_timeout: float | None = None,
    task_modules: Sequence[str] = (),
) -> int:
    """Run tasks until SIGTERM, Ctrl-C or an upgrade, and return the exit status. See `paraph worker --help`.

    `task_modules` names the modules of higher layers that define further tasks.
    """
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    # A plug-in that calls torch.cuda.is_available() on import would otherwise break CUDA in every forked process.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    served_queues, process_count = _choose_queues(queues, concurrency)
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    # These raise an error now if the store or the cache directory is unusable.
    store.list(paths.WORKERS)
    get_cache_directory()

    installation = REGISTRY.describe_installation(allows_user_code=allow_user_code)
    if allow_user_code or installation.plug_ins or task_timeout:
        # The pool's processes then share one server. Otherwise each starts its own if a run needs one.
        start_fork_server(_STORE_MODULES)

    broker.app.conf.update(
        imports=["paraph.workers.runtime.tasks", *task_modules],
        paraph_allow_user_code=allow_user_code,
        paraph_task_timeout=task_timeout,
        # Otherwise a Redis that is full ends the worker.
        broker_channel_error_retry=True,
        # A spawned process imports every library before it answers, and the default allows it only 4 s.
        worker_proc_alive_timeout=120,
    )
    broker.app.set_current()
    broker.app.set_default()
    heartbeat = Heartbeat(
        name=f"{name or f'paraph-{os.getpid()}'}@{socket.gethostname()}",
        processes=process_count,
        queues=served_queues,
        installation=installation,
    )
    worker = broker.app.Worker(
        hostname=heartbeat.name,
        concurrency=heartbeat.processes,
        queues=[broker.get_queue_name(queue) for queue in heartbeat.queues],
        loglevel="WARNING",
        without_mingle=True,
        without_gossip=True,
        quiet=True,
    )
    preload_modules([*_STORE_MODULES, *_POOL_MODULES])
    upgrade_monitor = _UpgradeMonitor()
    with (
        run_periodically(partial(_renew_leases, broker), broker.lease_seconds / 6),
        run_periodically(partial(_maintain_queues, broker, store), seconds=1),
        run_periodically(partial(delete_abandoned_batches, store), MARKER_INTERVAL_SECONDS),
        run_periodically(evict_cache_files, seconds=10),
        run_periodically(upgrade_monitor.poll, UPGRADE_POLL_SECONDS),
        publish_heartbeats(store, partial(_update_heartbeat, heartbeat, allow_user_code)),
    ):
        worker.start()
    evict_cache_files(max_idle_seconds=0)
    return RESTART_STATUS if upgrade_monitor.has_requested_restart else int(worker.exitcode or 0)


def _describe_task(request: Any) -> RunningTask:
    submission = request.args[0]
    coordinates = request.argsrepr.removeprefix(f"run={submission['run']} ")
    return RunningTask(
        submission["plan_id"], submission["run"], f"{request.name.removeprefix('paraph.')} {coordinates}"
    )


def _update_heartbeat(heartbeat: Heartbeat, allow_user_code: bool) -> Heartbeat:
    tasks = sorted(map(_describe_task, state.requests.copy().values()))
    installation = heartbeat.installation
    # While pip is installing a plug-in, its files and metadata can be in any state.
    with suppress(Exception):
        installation = REGISTRY.describe_installation(allows_user_code=allow_user_code)
    return heartbeat.model_copy(update={"installation": installation, "tasks": tuple(tasks)})


class _UpgradeMonitor:
    """Stops the worker gracefully after an upgrade, once the new code can be imported."""

    def __init__(self) -> None:
        self.has_requested_restart = False
        self._import_check: subprocess.Popen[bytes] | None = None

    def poll(self) -> None:
        if self.has_requested_restart or state.should_stop is not None or not REGISTRY.detect_upgrades():
            return
        if self._import_check and self._import_check.poll() == 0:
            logger.warning("The installed code has changed. This worker restarts when its tasks have ended.")
            self.has_requested_restart = True
            os.kill(os.getpid(), signal.SIGTERM)
        elif self._import_check is None or self._import_check.poll() is not None:
            command = [
                sys.executable,
                "-c",
                "import paraph.lab, paraph.workers.runtime.tasks, numba, sklearn, skimage",
            ]
            self._import_check = subprocess.Popen(command, stderr=subprocess.DEVNULL)


def _choose_queues(queues: Sequence[str], concurrency: int | None) -> tuple[tuple[str, ...], int]:
    """Return the queues to serve and the number of processes. Each process that uses a GPU has a context on it."""
    is_cpu_only = list(queues) == [CPU_QUEUE] and Settings.from_environment().device == "auto"
    gpu_process_count = None if is_cpu_only else count_gpu_processes()
    if gpu_process_count is None:
        os.environ[DEVICE_VARIABLE] = "cpu"
        return tuple(queues or [CPU_QUEUE]), concurrency or loky.cpu_count()
    return tuple(queues or [CPU_QUEUE, GPU_QUEUE]), concurrency or min(loky.cpu_count(), gpu_process_count)


def _maintain_queues(broker: Broker, store: Store) -> None:
    """This has its own thread, because lease renewal must never wait for the store."""
    with suppress(RedisError, StoreError):
        broker.reroute_gpu_tasks(store)
        broker.fair_queue.remove_finished_shares()


def _renew_leases(broker: Broker) -> None:
    """Celery never renews a task's lease, so a long task would be delivered repeatedly.

    With renewal, a lease can be short. It expires only when the whole worker has died or is unreachable.
    """
    renewal_times = {request.message.delivery_tag: time.time() for request in state.requests.copy().values()}
    if renewal_times:
        with suppress(RedisError):
            broker.redis.zadd(broker.fair_queue.leases_key, renewal_times, xx=True)
