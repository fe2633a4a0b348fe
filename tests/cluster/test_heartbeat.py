"""Heartbeats, and the background threads that write them."""

import os
import threading
import time

from paraph.shared.queue.heartbeat import (
    HEARTBEAT_TIMEOUT_SECONDS,
    Heartbeat,
    list_live_workers,
    publish_heartbeats,
    run_periodically,
)
from paraph.shared.store import open_store
from tests.commands import wait_until


def test_fork_inherits_no_lock_held_by_a_background_thread():
    lock, is_locked = threading.Lock(), threading.Event()

    def hold_lock():
        with lock:
            is_locked.set()
            time.sleep(0.3)

    with run_periodically(hold_lock, seconds=60):
        is_locked.wait()
        child_pid = os.fork()
        if child_pid == 0:
            os._exit(lock.locked())
    assert os.waitpid(child_pid, 0)[1] == 0


def test_heartbeat_is_listed_for_its_plan_until_it_times_out(tmp_path):
    store, heartbeat = open_store(str(tmp_path)), Heartbeat(processes=2, plan_id="first")
    with publish_heartbeats(store, lambda: heartbeat):
        assert wait_until(lambda: list_live_workers(store, "first")) == [heartbeat]
        assert not list_live_workers(store, "second")
        expired_time = time.time() - HEARTBEAT_TIMEOUT_SECONDS - 1
        os.utime(*tmp_path.glob("workers/*"), (expired_time, expired_time))
        assert not list_live_workers(store, "first")
    assert not store.list("workers/")
