"""Components that name a queue."""

import time

import psutil
import pytest

from paraph.orchestrator.execution.polling import MAX_IDLE_CHECKS
from tests.cluster.harness import LEASE_SECONDS, format_overrides, wait_for_stderr
from tests.commands import wait_for_exit, wait_until

pytestmark = pytest.mark.slow


def test_tasks_wait_for_their_queue_and_gpu_tasks_fall_back_to_the_cpu_queue(running_cluster):
    cluster = running_cluster
    experiment = cluster.fault.write_experiment(alone=True)

    def list_callers(stage):
        """Return the worker behind each call."""
        workers = {worker.pid: worker for worker in (cluster.worker, gpu_worker, large_worker) if worker}
        lineages = (psutil.Process(pid).parents() for pid in cluster.fault.list_caller_pids(stage))
        return [workers[parent.pid] for lineage in lineages for parent in lineage if parent.pid in workers]

    gpu_worker, large_worker = cluster.start_worker("--queues", "gpu"), None
    cluster.wait_for_workers(2)
    options = format_overrides("system.features=gpu-rows", "system.classifier=large-centroids")
    client = cluster.start_run(*options, experiment=experiment)
    wait_for_stderr(
        client, "No worker serves the queue 'large'. Start one with `paraph worker --queues large`."
    )
    wait_until(lambda: any(b".large" in key for key in cluster.list_queue_keys()))
    time.sleep(max(LEASE_SECONDS, MAX_IDLE_CHECKS))
    assert set(list_callers("extract")) == {gpu_worker}
    assert "a worker for the queue 'large'" in cluster.shell.get_status("mine")["waiting_for"]
    assert not list_callers("fit")
    large_worker = cluster.start_worker("--queues", "large")
    assert "again" not in wait_for_exit(client).stderr
    assert list_callers("fit") == [large_worker] * 3
    large_worker.terminate()

    # The GPU worker exits while tasks wait in its queue.
    cluster.shell.invoke("delete", "mine")
    cluster.fault.inject("extract waits")
    client = cluster.start_run("--set=system.features=gpu-rows", experiment=experiment)
    cluster.wait_for_call("extract")
    gpu_worker.terminate()
    wait_until(lambda: "Warm shutdown" in gpu_worker.log_path.read_text())
    cluster.fault.inject("nothing")
    assert "again" not in wait_for_exit(client).stderr
    last_caller = psutil.Process(cluster.fault.list_caller_pids("extract")[-1])
    assert psutil.Process(cluster.worker.pid) in last_caller.parents()

    # Later tasks are sent straight to the CPU queue.
    cluster.shell.invoke("delete", "mine")
    cluster.fault.inject("nothing")
    cluster.run("--set=system.features=gpu-rows", experiment=experiment)
    assert set(list_callers("extract")) == {cluster.worker}
    assert (gpu_worker.wait(60), large_worker.wait(60)) == (0, 0)
