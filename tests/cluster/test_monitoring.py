"""The statuses and actions behind the Runs page."""

from concurrent.futures import Future, ThreadPoolExecutor

import pytest

from paraph import Lab
from paraph.orchestrator.execution import monitoring
from paraph.orchestrator.execution.celery_executor import CeleryExecutor
from paraph.orchestrator.execution.monitoring import RunEntry, RunMonitor
from paraph.orchestrator.execution.store_snapshot import Scope
from paraph.shared.errors import StoreUnreachableError
from paraph.shared.store.directory import DirectoryStore
from tests.commands import wait_until

GRID = {"protocol.repetitions": 1, "protocol.references": 3, "system.angles": 2}


@pytest.fixture
def lab(tmp_path, corpus):
    lab = Lab(tmp_path / "store", jobs=1, progress=False)
    lab.run("radon-dtw", corpus, overrides=GRID, name="first")
    return lab


class InlineProcess:
    """A `ChildProcess` whose calls run in this process, and end before `submit` returns."""

    def submit(self, function, *arguments):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *arguments)


@pytest.fixture
def monitor(lab, monkeypatch):
    """A monitor without a thread. Each `refresh_due_runs` lists the runs, and refreshes all that are due."""
    monkeypatch.setattr(monitoring, "_LISTING_REFRESH_SECONDS", 0)
    monkeypatch.setattr(monitoring, "ChildProcess", InlineProcess)
    monkeypatch.setattr(monitoring, "_BATCH_SECONDS", 600)
    return RunMonitor(lab.store, executor=None)


def test_monitor_follows_new_changed_damaged_and_deleted_runs(lab, monitor, corpus):
    monitor.refresh_due_runs()
    assert monitor.list_runs() == [RunEntry("first", lab.status("first"))]
    lab.run("radon-dtw", corpus, overrides=GRID | {"protocol.repetitions": 2}, name="first")
    lab.store.put("runs/damaged.json", b"{")
    monitor.refresh_due_runs()
    assert monitor.get_run("first").status == lab.status("first")
    assert "is damaged" in monitor.get_run("damaged").error
    lab.delete("first")
    monitor.refresh_due_runs()
    assert [entry.name for entry in monitor.list_runs()] == lab.runs()
    assert "has no run 'first'" in monitor.get_run("first").error


def test_pages_never_wait_for_the_store_and_a_finished_run_is_not_read_again(lab, monitor, monkeypatch):
    monitor.refresh_due_runs()
    monkeypatch.setattr(DirectoryStore, "get", lambda *_: pytest.fail("An object was read."))
    monitor.list_runs()
    monitor.refresh_due_runs()
    monkeypatch.setattr(DirectoryStore, "list", lambda *_: pytest.fail("The store was listed."))
    assert monitor.list_runs() == [monitor.get_run("first")]


def test_status_that_takes_long_delays_no_other_run(lab, monitor, monkeypatch):
    submit, slow_calls = InlineProcess.submit, []

    def submit_or_hang(process, function, location, name):
        if name == "first":
            return submit(process, function, location, name)
        slow_calls.append(name)
        return Future()

    monkeypatch.setattr(InlineProcess, "submit", submit_or_hang)
    lab.store.put("runs/huge.json", b"{}")
    monitor.refresh_due_runs()
    monitor.refresh_due_runs()
    assert monitor.list_runs() == [RunEntry("first", lab.status("first")), RunEntry("huge")]
    assert slow_calls == ["huge"]


def test_last_status_is_kept_while_the_store_is_unreachable(lab, monitor, monkeypatch):
    def raise_unreachable(*_):
        raise StoreUnreachableError("The store does not answer.")

    monkeypatch.setattr(monitoring, "_VIEWED_REFRESH_SECONDS", 0)
    monkeypatch.setattr(monitoring, "_LOAD_FACTOR", 0)
    monitor.refresh_due_runs()
    status = monitor.get_run("first").status
    with monkeypatch.context() as patch:
        patch.setattr(DirectoryStore, "list", raise_unreachable)
        monitor.refresh_due_runs()
    assert monitor.store_error == "The store does not answer."
    assert monitor.get_run("first") == RunEntry("first", status, monitor.store_error)
    monitor.refresh_due_runs()
    assert (monitor.store_error, monitor.get_run("first")) == (None, RunEntry("first", status))


@pytest.mark.slow
def test_retry_of_one_fold_runs_only_that_fold_and_workers_name_their_tasks(running_cluster, monkeypatch):
    cluster = running_cluster
    for name, value in cluster.servers.env.items():
        monkeypatch.setenv(name, value)
    cluster.fault.inject("fit raises")
    cluster.run(status=1)
    monitor = RunMonitor(cluster.store, CeleryExecutor(cluster.broker))

    def list_tasks():
        status = monitor.get_run("mine").status
        return status and [task for worker in status.workers for task in worker.tasks]

    with monitor.refresh_in_background():
        cluster.fault.inject("fit waits")
        monitor.retry_run("mine", Scope(repetition=1, fold=2))
        assert [fold.trials.failed for fold in monitor.get_run("mine").status.folds] == [1, 0, 1]
        wait_until(lambda: list_tasks() == ["score repetition=1 fold=2 K=3 classifier=centroids"])
        cluster.fault.clear_fault()
        wait_until(lambda: monitor.get_run("mine").status.trials.done == 7)
        assert len(cluster.fault.list_caller_pids("fit")) == 1

        monitor.cancel_run("mine")
        assert monitor.get_run("mine").status.state == "cancelled"
        monitor.retry_run("mine", Scope())
        wait_until(lambda: monitor.get_run("mine").status.state == "done")
    assert cluster.collect_tables() == cluster.expected_tables
