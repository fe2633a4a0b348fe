"""The training of a network as a task."""

import threading

import pytest
from celery.events.state import State

from tests.cluster.harness import format_overrides, kill_process_group
from tests.commands import Shell, wait_for_exit, wait_until

pytestmark = pytest.mark.slow


def test_training_reports_its_progress_and_resumes_after_its_worker_is_killed(cluster):
    import torch
    from safetensors.torch import save_file

    from paraph.workers.networks.resnet import ResNet

    torch.manual_seed(0)
    weights_path = cluster.shell.directory / "start.safetensors"
    save_file(ResNet((2, 2)).state_dict(), weights_path)
    options = format_overrides(
        *(f"system.weights={weights_path}", "system.steps=30", "system.unit_px=10"),
        *('protocol="pairs"', "protocol.repetitions=1", "protocol.test_writers=2"),
    )
    local = Shell(cluster.shell.directory)
    local.invoke("run", "learned", "--corpus", cluster.corpus, *options, "--out", "local", "--no-html")

    events = capture_events(cluster.broker.app)
    cluster.start_worker("--name", "cpu")
    gpu_worker = cluster.start_worker(
        "--name", "gpu", "--queues", "gpu", env={"PARAPH_CHECKPOINT_SECONDS": "0"}
    )
    cluster.wait_for_workers(2)
    client = cluster.start_run(*options, experiment="learned")
    (task,) = wait_until(lambda: [task for task in list(events.tasks.values()) if task.state == "TRAINING"])
    kill_process_group(gpu_worker)
    assert task.worker.hostname.startswith("gpu@")
    assert " of 30, loss " in task.result
    weights_path.unlink()
    assert "min left" in cluster.shell.invoke("status", "mine").stdout
    # Deleting the heartbeats saves waiting for the killed worker's to time out. The live worker writes its own again.
    for key in cluster.store.list("workers/"):
        cluster.store.delete(key)

    wait_for_exit(client)
    (description,) = cluster.shell.get_status("mine")["training"].values()
    assert description.startswith("step 30 of 30")
    assert "resumed at step" in description
    assert cluster.shell.read_tables("mine") == local.read_tables("local")


def capture_events(app):
    """Return the state that Flower builds from the events, updated until a task reports training."""
    state = State()
    receiver = app.events.Receiver(app.connection_for_read(), handlers={"*": state.event})

    def receive_until_training():
        for _ in receiver.itercapture(wakeup=False):
            if any(task.state == "TRAINING" for task in state.tasks.values()):
                receiver.connection.close()
                return

    threading.Thread(target=receive_until_training, daemon=True).start()
    return state
