"""Code that is replaced under a live process. Modules are imported late, so it could mix the old and the new."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

import paraph
from paraph.shared.queue.heartbeat import list_live_workers
from paraph.shared.records.pipeline import Role
from paraph.shared.store import open_store
from paraph.workers.registry import BUILT_IN_COMPONENTS, Registry
from tests.cluster.harness import format_overrides, wait_for_stderr
from tests.commands import Shell, wait_for_exit, wait_until
from tests.faults import FaultInjector

FORMAT_1_STORE = Path(__file__).parents[1] / "product/format-1/unfinished-store"


def append_comment(path):
    path.write_text(path.read_text() + "# edited\n")


def install_numpy(site):
    (site / "numpy-99.dist-info").mkdir()
    (site / "numpy-99.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: numpy\nVersion: 99\n")


@pytest.mark.parametrize(
    ("change", "expected_packages"),
    [
        (lambda site: append_comment(site / "workers/step.py"), ["Paraph"]),
        (lambda site: (site / "workers/step.py").unlink(), ["Paraph"]),
        (lambda site: append_comment(site / "faulty_plug_in.py"), ["faulty"]),
        (lambda site: shutil.rmtree(site / "faulty-1.0.dist-info"), ["faulty"]),
        (install_numpy, ["numpy"]),
        (lambda site: os.utime(site / "workers/step.py", (0, 0)), []),
        (lambda site: (site / "unrelated.py").touch(), []),
    ],
)
def test_only_a_change_of_the_code_in_use_is_an_upgrade(fault, monkeypatch, change, expected_packages):
    site = Path(fault.env["PYTHONPATH"])
    (site / "workers").mkdir()
    (site / "workers/step.py").touch()
    os.utime(site, (0, 0))
    monkeypatch.syspath_prepend(site)
    registry = Registry(BUILT_IN_COMPONENTS, [site / "workers"])
    spec = registry.get_spec(Role.FEATURES, "rows")
    del sys.modules["faulty_plug_in"]
    assert not registry.detect_upgrades([spec])
    change(site)
    assert [message.split()[0] for message in registry.detect_upgrades([spec])] == expected_packages
    assert not any("faulty" in message for message in registry.detect_upgrades())


@pytest.mark.slow
def test_an_upgraded_worker_stores_nothing_restarts_and_serves_the_new_code(cluster, tmp_path):
    site = shutil.copytree(Path(paraph.__file__).parent, tmp_path / "site/paraph").parent
    upgraded_env = {"PYTHONPATH": f"{site}:{cluster.fault.env['PYTHONPATH']}"}
    cluster.fault.inject("extract waits")
    worker = cluster.start_worker(env=upgraded_env)
    cluster.run("--detach", experiment=cluster.fault.write_experiment(alone=True))
    cluster.wait_for_call("extract")
    append_comment(site / "paraph/workers/features/radon.py")
    wait_until(lambda: "Paraph changed after it started" in cluster.shell.invoke("status", "mine").stdout)
    cluster.fault.clear_fault()
    wait_until(lambda: cluster.shell.get_status("mine")["state"] == "failed")
    assert "Paraph's code is" in cluster.shell.get_status("mine")["failures"][0]["error"]
    assert not cluster.store.list("features/")

    cluster.shell.env |= upgraded_env
    wait_for_exit(cluster.start_retry())
    assert worker.poll() is None


@pytest.mark.slow
def test_an_edited_installed_plugin_needs_no_restart_and_fails_no_other_run(cluster, tmp_path):
    cluster.fault = FaultInjector(tmp_path / "fault")
    cluster.shell.env |= cluster.fault.env
    cluster.start_worker()
    experiment = cluster.fault.write_experiment(alone=True)
    cluster.run(experiment=experiment)
    (heartbeat,) = list_live_workers(cluster.store)
    plugin_path = Path(cluster.fault.env["PYTHONPATH"], "faulty_plug_in.py")
    plugin_path.write_text(plugin_path.read_text().replace("(mask, 6)", "(mask, 2 + 1)"))
    built_in_grid = format_overrides("protocol.repetitions=1", "protocol.references=3", "system.angles=2")
    cluster.run(*built_in_grid, experiment="radon-dtw", name="built-in")
    cluster.run(experiment=experiment, name="edited")
    assert (
        cluster.shell.read_rows("edited/summary.csv")[0]["eer_pct"]
        != cluster.shell.read_rows("mine/summary.csv")[0]["eer_pct"]
    )
    assert [worker.pid for worker in list_live_workers(cluster.store)] == [heartbeat.pid]


@pytest.mark.slow
def test_a_local_run_stops_at_an_upgrade_and_a_killed_one_is_no_live_worker(fault, corpus, tmp_path):
    shell = Shell(tmp_path, fault.env)
    fault.inject("fit waits")
    client = shell.start(
        "run", fault.write_experiment(alone=True), "--corpus", corpus, "--name=mine", "--jobs=1"
    )
    wait_until(lambda: fault.list_caller_pids("fit"))
    assert len(shell.get_status("mine")["workers"]) == 1
    client.send_signal(signal.SIGKILL)
    client.communicate()
    assert not shell.get_status("mine")["workers"]

    fault.inject("fit waits")
    client = shell.start("retry", "mine", "--jobs=1")
    wait_until(lambda: fault.list_caller_pids("fit"))
    install_numpy(Path(fault.env["PYTHONPATH"]))
    fault.clear_fault()
    assert "numpy changed after it started" in wait_for_exit(client, status=1).stderr
    assert not [*tmp_path.glob(".paraph/results/*/*"), *tmp_path.glob(".paraph/failures/*/*")]


@pytest.mark.slow
def test_workers_finish_a_run_that_format_1_left_unfinished(cluster, tmp_path):
    """Its corpus is gone, so its scans come from the store."""
    arguments = ["retry", "unfinished", "--jobs=1", "--no-html", "--out"]
    Shell(tmp_path).invoke(
        *arguments, "local", "--store", shutil.copytree(FORMAT_1_STORE, tmp_path / "store")
    )
    source_store = open_store(str(FORMAT_1_STORE))
    for key in source_store.list(""):
        cluster.store.put(key, source_store.get(key))
    client = cluster.shell.start(*arguments, "cluster")
    wait_for_stderr(client, "No worker is listening")
    cluster.start_worker()
    wait_for_exit(client)
    assert cluster.shell.read_tables("cluster") == cluster.shell.read_tables("local")
