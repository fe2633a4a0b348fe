"""Runs that share a cluster. The tests check the order of tasks, and never their duration."""

import time

import pytest

from paraph.shared.queue.fair_queue import FairQueue, create_delivery_tag
from paraph.workers.runtime.batches import BATCH_SECONDS
from tests.cluster.harness import format_overrides
from tests.commands import wait_until
from tests.faults import FaultInjector

pytestmark = pytest.mark.slow


@pytest.fixture
def fair_queue(cluster):
    """Two shares with one waiting task each. "old" arrived before "new"."""
    fair_queue = FairQueue(cluster.redis, cluster.broker.queue_prefix)
    for share in ("old", "new"):
        fair_queue.enqueue_message("cpu", share, "task", at_front=False)
    return fair_queue


def test_shares_are_ordered_by_running_tasks_then_used_time_then_newest(fair_queue):
    assert fair_queue.list_shares_by_priority() == ["new", "old"]
    fair_queue.record_usage("new", 100)
    assert fair_queue.list_shares_by_priority() == ["new", "old"]
    for share, seconds in [("new", 5), *[("old", 1)] * 5]:
        fair_queue.record_usage(share, seconds)
    assert fair_queue.list_shares_by_priority() == ["old", "new"]
    fair_queue.redis.zadd(fair_queue.leases_key, {create_delivery_tag("old"): 0})
    assert fair_queue.list_shares_by_priority() == ["new", "old"]


def test_declined_share_comes_last_only_at_the_worker_that_declined_it(fair_queue):
    fair_queue.redis.zadd(fair_queue.leases_key, {create_delivery_tag("old"): 0})
    fair_queue.record_decline("first worker", "new")
    assert fair_queue.list_shares_by_priority("first worker") == ["old", "new"]
    assert fair_queue.list_shares_by_priority("second worker") == ["new", "old"]


def test_new_share_resets_the_usage_of_all(fair_queue):
    for share in ("old", "new") * 2:
        fair_queue.record_usage(share, 1000)
    fair_queue.enqueue_message("cpu", "newest", "task", at_front=False)
    for _ in range(2):
        fair_queue.record_usage("newest", 1)
    assert fair_queue.list_shares_by_priority()[-1] == "newest"


def test_share_is_removed_only_when_it_has_no_task_left(fair_queue):
    fair_queue.enqueue_message("cpu", "finished", "task", at_front=False)
    fair_queue.redis.delete("cpu:finished", "cpu:old")
    fair_queue.redis.zadd(fair_queue.leases_key, {create_delivery_tag("old"): 0})
    fair_queue.remove_finished_shares()
    assert fair_queue.list_shares_by_priority() == ["new", "old"]
    assert [fair_queue.is_idle(["cpu"], {share}) for share in ("new", "old", "finished")] == [
        False,
        False,
        True,
    ]


def submit_blocked_run(cluster, name, repetitions):
    """Submit three trials for each repetition, and return the injector whose cue blocks their `fit`."""
    fault = FaultInjector(cluster.shell.directory / f"{name}-fault")
    fault.inject("fit waits")
    options = format_overrides(
        f"system.classifier_cue={fault.directory / 'cue'}", f"protocol.repetitions={repetitions}"
    )
    cluster.run("--detach", *options, name=name, experiment=cluster.fault.write_experiment(alone=True))
    return fault


def test_small_run_behind_a_large_one_gets_the_next_free_process(cluster):
    large = submit_blocked_run(cluster, "large", repetitions=20)
    assert "a worker, as none is alive" in cluster.shell.invoke("status", "large").stdout
    cluster.start_worker()
    wait_until(lambda: large.list_caller_pids("fit"))
    batch_deadline = time.monotonic() + BATCH_SECONDS
    small = submit_blocked_run(cluster, "small", repetitions=1)
    wait_until(
        lambda: (
            cluster.shell.get_status("small")["waiting_for"] == "one of 1 process(es) to be free; large has 1"
        )
    )
    assert (
        cluster.shell.get_status("large")["waiting_for"] == "the stage trials, which has 1 of 1 process(es)"
    )

    wait_until(lambda: time.monotonic() > batch_deadline)
    large.clear_fault()
    wait_until(lambda: small.list_caller_pids("fit"))
    assert len(large.list_caller_pids("fit")) == 3
    large.inject("fit waits")
    small.clear_fault()
    wait_until(lambda: large.list_caller_pids("fit"))
    assert cluster.shell.get_status("small")["trials"]["done"] >= 1

    watcher = cluster.shell.start("status", "large", "--watch")
    assert "large: unfinished" in watcher.stdout.readline()
    large.clear_fault()
    assert "large: done" in watcher.stdout.read()
    assert watcher.wait() == 0


def test_run_with_long_tasks_keeps_only_its_share_of_the_processes(running_cluster):
    cluster = running_cluster
    quick = submit_blocked_run(cluster, "quick", repetitions=60)
    wait_until(lambda: len(quick.list_caller_pids("fit")) == 2)
    slow = submit_blocked_run(cluster, "slow", repetitions=12)
    try:
        quick.inject("fit sleeps 0.2")
        wait_until(lambda: slow.list_caller_pids("fit"))
        assert cluster.shell.get_status("quick")["trials"]["done"] < 90
        # Under round-robin scheduling, the slow run would now take the second process too.
        quick.clear_fault()
        wait_until(lambda: cluster.shell.get_status("quick")["state"] == "done")
        cluster.shell.invoke("cancel", "slow")
        assert "slow: cancelled" in cluster.shell.invoke("status", "slow", "--watch", status=1).stdout
    finally:
        slow.clear_fault()


def test_worker_records_the_share_of_a_task_that_it_declines(running_cluster, tmp_path):
    """The second worker lacks the plug-in. Both processes of the first are blocked, so it must take a task."""
    cluster = running_cluster
    cluster.fault.inject("extract waits")
    cluster.run("--detach", experiment=cluster.fault.write_experiment(alone=True))
    cluster.wait_for_call("extract", call_count=2)
    worker = cluster.start_worker(env={"PYTHONPATH": str(tmp_path)})
    (key,) = wait_until(lambda: cluster.redis.keys(f"declined:{cluster.broker.queue_prefix}:*"))
    consumer_id = key.decode().rpartition(":")[2]
    fair_queue = cluster.broker.fair_queue
    assert cluster.redis.smembers(key) == {
        share.encode() for share in fair_queue.list_shares_by_priority(consumer_id)
    }
    worker.terminate()
    assert worker.wait(60) == 0
    cluster.fault.clear_fault()
    cluster.wait_until_idle()
    assert cluster.shell.get_status("mine")["state"] == "done"
