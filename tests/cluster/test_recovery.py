"""Whichever process or server fails, the final tables equal those of a local run."""

import os
import signal
import time

import psutil
import pytest

from paraph.shared.settings import Settings
from tests.cluster.harness import LEASE_SECONDS, kill_process_group, wait_for_stderr
from tests.commands import wait_for_exit, wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("stage", "signal_number"), [("extract", signal.SIGKILL), ("fit", signal.SIGTERM)])
def test_pool_process_is_killed(running_cluster, stage, signal_number):
    """The run is detached, so only the worker can deliver the task again."""
    cluster = running_cluster
    cluster.fault.inject(f"{stage} waits")
    cluster.run("--detach")
    pid = cluster.wait_for_call(stage)
    os.kill(pid, signal_number)
    wait_until(lambda: not psutil.pid_exists(pid))
    cluster.fault.clear_fault()
    cluster.wait_until_idle()
    assert cluster.collect_tables() == cluster.expected_tables


def test_tasks_of_a_killed_worker_move_when_their_lease_expires(running_cluster):
    cluster = running_cluster
    assert Settings.from_environment().lease_seconds == 60
    cluster.fault.inject("fit waits")
    with cluster.pause_worker():
        worker, client = cluster.start_worker(), cluster.start_run()
        cluster.wait_for_call("fit")
        kill_process_group(worker)
        kill_time = time.monotonic()
        cluster.fault.clear_fault()
    cluster.assert_matches_local_run(client)
    assert time.monotonic() - kill_time < LEASE_SECONDS + 45


@pytest.mark.parametrize(("stage", "loses_data"), [("fit", False), ("fit", True), ("extract", True)])
def test_attached_run_recovers_from_a_restart_of_redis(running_cluster, stage, loses_data):
    """During `fit` the second process is free, so the worker is waiting for a reply from Redis."""
    cluster, redis = running_cluster, running_cluster.servers.redis
    cluster.fault.inject(f"{stage} waits")
    client = cluster.start_run()
    cluster.wait_for_call(stage)
    if stage == "fit":
        wait_until(lambda: cluster.shell.get_status("mine")["trials"]["done"] == 6)
    try:
        redis.delete_data() if loses_data else redis.kill()
        wait_for_stderr(client, "Waiting for it")
        cluster.fault.clear_fault()
        time.sleep(0.5)
    finally:
        redis.start()
    wait_until(lambda: client.poll() is not None or cluster.worker.poll() is not None)
    assert cluster.worker.poll() is None, cluster.worker.log_path.read_text()
    cluster.assert_matches_local_run(client)


def test_retry_recovers_a_detached_run_that_redis_has_lost(running_cluster):
    cluster = running_cluster
    with cluster.pause_worker():
        cluster.run("--detach")
        cluster.servers.redis.delete_data()
        cluster.servers.redis.start()
    assert cluster.shell.get_status("mine")["stages"]["identify"]["waiting"] == 9
    cluster.retry()
    cluster.assert_matches_local_run()


def test_client_and_worker_wait_for_minio_to_restart(running_cluster):
    cluster = running_cluster
    cluster.fault.inject("fit waits")
    client = cluster.start_run()
    cluster.wait_for_call("fit")
    cluster.servers.minio.kill()
    cluster.fault.clear_fault()
    try:
        wait_for_stderr(client, "Waiting for it")
        wait_until(lambda: "The store s3://" in cluster.worker.log_path.read_text())
        time.sleep(LEASE_SECONDS)
    finally:
        cluster.servers.minio.start()
    cluster.assert_matches_local_run(client)


def duplicate_messages(cluster):
    """Send each waiting message a second time."""
    (queue_key,) = cluster.list_queue_keys()
    messages = cluster.redis.lrange(queue_key, 0, -1)
    cluster.redis.pipeline().delete(queue_key).rpush(queue_key, *sorted(2 * messages)).execute()


def test_messages_are_delivered_twice(running_cluster):
    """First those that identify the corpus, and then those that extract its features."""
    cluster = running_cluster
    cluster.fault.inject("extract waits")
    with cluster.pause_worker():
        cluster.run("--detach")
        duplicate_messages(cluster)
    cluster.wait_for_call("extract", call_count=2)
    duplicate_messages(cluster)
    cluster.fault.clear_fault()
    cluster.wait_until_idle()
    assert cluster.collect_tables() == cluster.expected_tables


def test_client_is_killed_while_it_submits(running_cluster):
    cluster = running_cluster
    with cluster.pause_worker():
        client = cluster.start_run()
        (queue_key,) = wait_until(cluster.list_queue_keys)
        kill_process_group(client)
        # However many tasks it has sent, only the first remains.
        cluster.redis.ltrim(queue_key, -1, -1)
    cluster.wait_until_idle()
    assert cluster.shell.get_status("mine")["trials"]["done"] == 0
    cluster.run()
    cluster.assert_matches_local_run()


def test_attached_run_recovers_from_the_loss_of_waiting_messages(running_cluster):
    cluster = running_cluster
    cluster.fault.inject("extract waits")
    client = cluster.start_run()
    cluster.wait_for_call("extract", call_count=2)
    cluster.redis.delete(*cluster.list_queue_keys())
    cluster.fault.clear_fault()
    assert "lost or damaged trials again" in wait_for_exit(client).stderr
    cluster.assert_matches_local_run()


def test_stored_arrays_are_truncated_or_altered(cluster):
    """A local run fills the store, so the worker has nothing in its caches."""
    broker_url = cluster.shell.env.pop("PARAPH_BROKER")
    cluster.run(name="local")
    cluster.shell.env["PARAPH_BROKER"] = broker_url
    cluster.run("--detach", "--set=system.sound.length=8", name="uploads-scans")
    cluster.shell.invoke("cancel", "uploads-scans")
    store = cluster.store
    keys = [next(iter(store.list("scans/")))]
    for prefix in ("signatures/", "features/", "dissimilarities/", "results/"):
        keys += store.list(prefix)
    for index, key in enumerate(keys):
        data = store.get(key)
        store.put(key, data[:-100] if index % 2 else data[:200] + bytes([data[200] ^ 1]) + data[201:])
    cluster.start_worker()
    cluster.run()
    cluster.assert_matches_local_run()


def test_step_that_outlasts_its_lease_runs_once(running_cluster):
    cluster = running_cluster
    cluster.fault.inject("fit waits")
    client = cluster.start_run()
    cluster.wait_for_call("fit")
    time.sleep(2 * LEASE_SECONDS)
    assert len(cluster.fault.list_caller_pids("fit")) == 1
    cluster.fault.clear_fault()
    cluster.assert_matches_local_run(client)
    assert len(cluster.fault.list_caller_pids("fit")) == 3
