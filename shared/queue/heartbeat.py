"""Heartbeats. Workers write them to the store, so `status` needs no broker to list the live workers."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil
from pydantic import Field

from paraph.shared.errors import MissingError, NewerFormatError, StoreError
from paraph.shared.records.base import Record
from paraph.shared.records.installation import Installation
from paraph.shared.records.pipeline import CPU_QUEUE, GPU_QUEUE
from paraph.shared.store import Store, bundle, paths

HEARTBEAT_INTERVAL_SECONDS = 10
HEARTBEAT_TIMEOUT_SECONDS = 45


def _get_local_worker_name() -> str:
    return f"local@{socket.gethostname()}"


class RunningTask(NamedTuple):
    """A task that a cluster's worker is executing."""

    plan_id: str
    run_name: str
    label: str = ""
    """The step and the coordinates."""


class Heartbeat(Record):
    """The state of a cluster's worker, or of a local run."""

    name: str = Field(default_factory=_get_local_worker_name)
    processes: int
    queues: tuple[str, ...] = (CPU_QUEUE,)
    installation: Installation | None = None
    """None for a local run."""
    plan_id: str | None = None
    """For a local run, the only plan that it executes."""
    tasks: tuple[RunningTask, ...] = ()
    """Empty for a local run."""
    pid: int = Field(default_factory=os.getpid)

    @property
    def is_killed(self) -> bool:
        """Whether it belongs to a local run on this machine whose process no longer exists."""
        if self.name != _get_local_worker_name() or self.installation:
            return False
        with suppress(psutil.NoSuchProcess):
            return psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        return True


@contextmanager
def publish_heartbeats(store: Store, get_heartbeat: Callable[[], Heartbeat]) -> Iterator[None]:
    """Write a heartbeat every HEARTBEAT_INTERVAL_SECONDS, and within a second of a change. Delete it on exit."""
    key = f"{paths.WORKERS}{uuid.uuid4().hex}.npz"
    last_heartbeat, next_write_time = None, 0.0

    def write_if_due() -> None:
        nonlocal last_heartbeat, next_write_time
        heartbeat = get_heartbeat()
        if heartbeat != last_heartbeat or time.monotonic() > next_write_time:
            with suppress(StoreError):
                bundle.save(store, key, heartbeat)
                last_heartbeat = heartbeat
                next_write_time = time.monotonic() + HEARTBEAT_INTERVAL_SECONDS

    try:
        with run_periodically(write_if_due, seconds=1):
            yield
    finally:
        with suppress(StoreError):
            store.delete(key)


def list_live_workers(store: Store, plan_id: str | None = None) -> list[Heartbeat]:
    """Return the heartbeats of the cluster's workers and of any local run of `plan_id`, sorted by name."""
    heartbeats = []
    for key, info in store.list(paths.WORKERS).items():
        if time.time() - info.modified_time < HEARTBEAT_TIMEOUT_SECONDS:
            # A worker of another version may write an unreadable heartbeat. It cannot execute this version's plans.
            with suppress(MissingError, NewerFormatError):
                heartbeats.append(bundle.load(store, key, Heartbeat).header)
    workers = [worker for worker in heartbeats if worker.plan_id in (None, plan_id) and not worker.is_killed]
    return sorted(workers, key=lambda worker: worker.name)


def resolve_queue(queue: str, workers: Iterable[Heartbeat]) -> str:
    """Return the queue to send a task to. GPU tasks go to the CPU queue if no live worker serves the GPU queue."""
    if queue == GPU_QUEUE and not any(GPU_QUEUE in worker.queues for worker in workers):
        return CPU_QUEUE
    return queue


@contextmanager
def run_periodically(action: Callable[[], object], seconds: float) -> Iterator[None]:
    """Call `action` in a background thread immediately, and again `seconds` after each call ends.

    A fork waits for a running call. Otherwise the child could inherit a library's lock that is never released.
    With nested blocks, the fork pauses the innermost thread first and the outermost last.
    """
    call_lock, stop_event = threading.RLock(), threading.Event()
    os.register_at_fork(
        before=call_lock.acquire, after_in_parent=call_lock.release, after_in_child=call_lock.release
    )

    def run_until_stopped() -> None:
        while not stop_event.is_set():
            with call_lock:
                action()
            stop_event.wait(seconds)

    thread = threading.Thread(target=run_until_stopped, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
