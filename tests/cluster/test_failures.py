"""Failures of the work itself, workers that do not match the plan, and runs that are cancelled or deleted."""

import re
import shutil
from pathlib import Path

import pytest
from PIL import Image

import paraph
from tests.commands import wait_for_exit, wait_until

pytestmark = pytest.mark.slow


def list_prefixes(store):
    return {key.partition("/")[0] for key in store.list("")}


@pytest.mark.parametrize(("cue", "attempt_count"), [("fit raises", 1), ("fit kills", 3)])
def test_retry_completes_a_failing_trial_once_the_cause_is_gone(running_cluster, cue, attempt_count):
    cluster = running_cluster
    cluster.fault.inject(cue)
    assert "is partial" in cluster.run(status=1).stderr
    status = cluster.shell.get_status("mine")
    assert status["trials"] == {"total": 9, "done": 6, "failed": 3, "blocked": 0, "waiting": 0}
    assert {failure["attempts"] for failure in status["failures"]} == {attempt_count}
    assert len(cluster.fault.list_caller_pids("fit")) <= 3 * attempt_count
    assert cluster.shell.read_rows("mine/summary.csv")[0]["complete"] == "false"
    cluster.fault.clear_fault()
    cluster.retry()
    cluster.assert_matches_local_run()


def test_run_that_is_submitted_again_while_it_runs_does_not_compute_its_trials_twice(running_cluster):
    cluster = running_cluster
    cluster.fault.inject("fit waits")
    experiment = cluster.fault.write_experiment(alone=True)
    for _ in range(2):
        cluster.run("--detach", "--set=protocol.repetitions=20", experiment=experiment)
        cluster.wait_for_call("fit", call_count=2)
    assert len(cluster.store.list("submissions/")) == 2
    cluster.fault.clear_fault()
    cluster.wait_until_idle()
    assert cluster.shell.get_status("mine")["state"] == "done"
    assert len(cluster.fault.list_caller_pids("fit")) < 1.5 * 20 * 3


def test_trial_that_kills_whole_workers_is_attempted_three_times(cluster):
    cluster.fault.inject("fit kills its worker")
    worker = cluster.start_worker()
    client = cluster.start_run(experiment=cluster.fault.write_experiment('kind = "pairs"\nrepetitions = 1'))

    def restart_dead_worker():
        nonlocal worker
        if worker.poll() is not None:
            worker = cluster.start_worker()
        return client.poll() is not None

    wait_until(restart_dead_worker, 300)
    wait_for_exit(client, status=1)
    assert cluster.shell.get_status("mine")["trials"]["done"] == 2
    assert len(cluster.fault.list_caller_pids("fit")) == 3


def test_unreadable_file_is_left_out_until_it_is_fixed(running_cluster, own_corpus):
    cluster = running_cluster
    file = own_corpus / "synthetic-002/genuine/1.png"
    original_bytes = file.read_bytes()
    Image.new("L", (200, 100), 255).save(file)
    assert "synthetic-002/genuine/1.png" in cluster.run(corpus=own_corpus, status=1).stderr
    assert cluster.shell.get_status("mine")["trials"]["done"] == 9
    file.write_bytes(original_bytes)
    cluster.retry()
    cluster.assert_matches_local_run()


def test_worker_with_other_code_writes_nothing_and_reports_the_difference(cluster, tmp_path):
    edited_package = shutil.copytree(Path(paraph.__file__).parent, tmp_path / "edited/paraph")
    with (edited_package / "workers/registry.py").open("a") as source:
        source.write("# edited\n")
    newer_plugin = cluster.fault.install("2.0")["PYTHONPATH"]
    cluster.start_worker(env={"PYTHONPATH": f"{edited_package.parent}:{newer_plugin}"})
    stderr = cluster.run(status=1).stderr
    assert "Paraph's code is" in stderr
    assert "'centroids' is faulty 2.0" in stderr
    assert not cluster.store.list("features/") | cluster.store.list("results/")
    cluster.start_worker()
    cluster.wait_for_workers(2)
    cluster.retry()
    cluster.assert_matches_local_run()


def test_two_clients_run_the_same_experiment_while_a_third_runs_another(running_cluster):
    cluster = running_cluster
    cluster.fault.inject("extract waits")
    clients = {name: cluster.start_run(name=name) for name in ("first", "second")}
    cluster.run("--detach", "--set", "seed=1", name="other")
    wait_until(lambda: len(cluster.store.list("runs/")) == 3)
    cluster.fault.clear_fault()
    for name, client in clients.items():
        cluster.assert_matches_local_run(client, name)
    cluster.wait_until_idle()
    assert cluster.collect_tables("other") != cluster.expected_tables


@pytest.mark.parametrize("command", ["cancel", "delete"])
def test_cancel_and_delete_stop_every_submission_of_a_run(running_cluster, command):
    """The two submissions differ only in a comment, so they have the same trials and different plans."""
    cluster = running_cluster
    experiment = cluster.fault.write_experiment()
    with cluster.pause_worker():
        cluster.run("--detach", experiment=experiment)
        experiment.write_text(experiment.read_text() + "# A comment.\n")
        cluster.run("--detach", experiment=experiment)
        assert len(cluster.store.list("drafts/")) == 2
        assert len(cluster.store.list("runs/")) == 1
        cluster.shell.invoke(command, "mine")
    cluster.wait_until_idle()
    assert not cluster.fault.list_caller_pids("extract")
    if command == "cancel":
        assert cluster.shell.get_status("mine")["state"] == "cancelled"
        cluster.retry()
        cluster.assert_matches_local_run()
        cluster.shell.invoke("delete", "mine")
    assert list_prefixes(cluster.store) == {"workers"}


def test_delete_unused_removes_the_output_of_a_step_that_outlived_its_run(running_cluster):
    cluster = running_cluster
    cluster.fault.inject("extract waits")
    cluster.run("--detach")
    cluster.wait_for_call("extract")
    cluster.shell.invoke("delete", "mine")
    cluster.fault.clear_fault()
    cluster.wait_until_idle()
    assert cluster.store.list("features/")
    cluster.shell.invoke("delete", "--unused")
    assert list_prefixes(cluster.store) == {"workers"}


def test_queued_run_survives_the_reuse_of_its_name_and_the_cancellation_of_an_equal_run(running_cluster):
    cluster = running_cluster
    cluster.fault.inject("extract waits")
    cluster.run("--detach", name="bob")
    cluster.run("--detach", name="alice")
    stderr = cluster.run("--detach", "--set", "seed=1", name="alice").stderr
    new_name = re.search(r"is kept as (alice\.\w+)", stderr)[1]
    cluster.shell.invoke("cancel", "bob")
    cluster.fault.clear_fault()
    cluster.wait_until_idle()
    assert cluster.collect_tables(new_name) == cluster.expected_tables
    assert cluster.collect_tables("alice") != cluster.expected_tables
