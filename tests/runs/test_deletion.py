"""Deleting runs: what is freed, what is kept, and what concurrent clients see."""

import json
import os
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

from paraph import InputError, Lab
from paraph.orchestrator.execution import runs
from paraph.orchestrator.execution.dispatch import Dispatcher
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.store_snapshot import Scope
from paraph.shared.errors import RunDeletedError, UnknownRunError
from paraph.shared.store import bundle, paths
from paraph.shared.store.directory import DirectoryStore
from tests.commands import wait_for_exit, wait_until

GRID = {"protocol.repetitions": 1, "protocol.references": 3, "system.angles": 2}


def test_cancelling_or_deleting_a_run_keeps_another_with_the_same_trials(lab, corpus):
    alice, _ = (lab.run("radon-dtw", corpus, overrides=GRID, name=name) for name in ("alice", "bob"))
    lab.cancel("bob")
    assert not lab.results("alice").run.is_cancelled
    assert lab.delete("bob").object_count == 3
    assert lab.results("alice").trials == alice.trials


def test_deletion_reports_the_freed_size_and_is_not_blocked_by_a_damaged_run(lab, corpus, shell):
    for seed, name in enumerate(("a", "b", "damaged")):
        lab.run("radon-dtw", corpus, overrides=GRID | {"seed": seed}, name=name)
    lab.store.put("runs/damaged.json", b"{")
    sizes = {key: info.size_bytes for key, info in lab.store.list("").items() if key.endswith(".npz")}
    assert 100_000 < lab.status("a").size_bytes < sum(sizes.values())
    listing = shell.invoke("status")
    assert " kB " in listing.stdout and "'damaged' is damaged" in listing.stderr
    with pytest.raises(InputError, match="has no run 'c'"):
        lab.delete("a", "c")
    result = lab.delete("a", "b")
    assert result.bytes == sum(size for key, size in sizes.items() if not lab.store.exists(key)) > 0
    assert "Deleted damaged and freed" in shell.invoke("delete", "damaged").stderr
    assert {key.partition("/")[0] for key in lab.store.list("")} <= {"plans"}


@pytest.mark.parametrize("change", [{"format": 3, "origin": "another form"}, {"future_field": 1}])
def test_run_of_a_newer_version_is_not_called_damaged_and_loses_nothing(lab, corpus, change):
    newer, _ = (lab.run("radon-dtw", corpus, overrides=GRID, name=name) for name in ("newer", "mine"))
    original_record = lab.store.get("runs/newer.json")
    lab.store.put("runs/newer.json", json.dumps(json.loads(original_record) | change).encode())
    for operation in (
        lab.status,
        lab.delete,
        lambda name: lab.run("radon-dtw", corpus, overrides=GRID, name=name),
    ):
        with pytest.raises(InputError, match="newer version of Paraph"):
            operation("newer")
    assert lab.delete("mine").unopened == ["newer"]
    lab.store.put("runs/newer.json", original_record)
    assert lab.results("newer").trials == newer.trials


@pytest.mark.slow
def test_deletion_stops_a_local_run_and_leaves_nothing(lab, shell, corpus, fault):
    fault.inject("fit waits")
    client = shell.start("run", fault.write_experiment(), "--corpus", corpus, "--name", "mine", "--jobs", 2)
    wait_until(lambda: fault.list_caller_pids("fit"))
    lab.delete("mine")
    assert "was deleted while it ran" in wait_for_exit(client, status=1).stderr
    assert not lab.store.list("")


@pytest.mark.slow
def test_report_names_a_deletion_that_happens_at_any_of_its_reads(lab, corpus, shell, tmp_path, monkeypatch):
    lab.run("radon-dtw", corpus, overrides=GRID | {"system.classifier": ["ldf", "qdf"]}, name="mine")
    original_get = DirectoryStore.get
    for deletion_index in count():
        copy = shutil.copytree(lab.store.location, tmp_path / f"store-{deletion_index}")
        read_indices, deletions = count(), []

        def get_after_deletion(store, key):
            if next(read_indices) == deletion_index:  # noqa: B023
                deletions.append(Lab(store.location).delete("mine"))  # noqa: B023
            return original_get(store, key)

        monkeypatch.setattr(DirectoryStore, "get", get_after_deletion)
        try:
            Lab(copy).report("mine", out=tmp_path / "out", html=False, scores=True)
        except RunDeletedError as error:
            assert str(error) == "The run mine was deleted while it was in use."
        except UnknownRunError:
            assert deletion_index < 2
        else:
            assert not deletions
            break
    assert deletion_index > 4


def test_submission_waits_for_a_running_deletion_and_then_stores_its_weights(lab, corpus, monkeypatch):
    """The deletion has already judged the weights unused when the new run finds them in the store."""
    run = lab.run("radon-dtw", corpus, overrides=GRID).run
    digest, weights = "a" * 32, {"safetensors": np.arange(4, dtype=np.uint8)}
    key = paths.get_weights_key(digest)
    bundle.save_arrays(lab.store, key, weights)
    is_deleting, may_delete, original_delete = threading.Event(), threading.Event(), DirectoryStore.delete

    def delete_when_allowed(store, deleted_key):
        if deleted_key == key:
            is_deleting.set()
            may_delete.wait(60)
        original_delete(store, deleted_key)

    progress = ProgressCallback()
    progress.log_message = lambda message: may_delete.set()
    monkeypatch.setattr(DirectoryStore, "delete", delete_when_allowed)
    with ThreadPoolExecutor() as threads:
        deletion = threads.submit(lab.delete)
        assert is_deleting.wait(60)
        Dispatcher(run, Scope(), {}, progress, {digest: weights}).submit_work(pytest.fail)
        may_delete.set()
    assert deletion.result().object_count == 1
    assert lab.store.exists(key)


def test_marker_of_a_killed_deletion_expires(lab, corpus, tmp_path):
    lab.store.put("deletions/" + "a" * 32, b"")
    os.utime(*tmp_path.glob(".paraph/deletions/*"), (0, 0))
    assert lab.run("radon-dtw", corpus, overrides=GRID).complete
    assert lab.delete().object_count == 1


@pytest.mark.slow
def test_deleting_an_unrelated_run_keeps_the_weights_of_a_run_that_is_being_planned(
    lab, corpus, tmp_path, monkeypatch
):
    from safetensors.torch import save_file

    from paraph.workers.networks.resnet import ResNet

    save_file(ResNet((2, 2, 2, 2)).state_dict(), tmp_path / "start.safetensors")
    lab.run("radon-dtw", corpus, overrides=GRID, name="unrelated")
    register_run = runs.register_run

    def delete_and_register(*arguments, **options):
        lab.delete("unrelated")
        return register_run(*arguments, **options)

    monkeypatch.setattr(runs, "register_run", delete_and_register)
    system = {
        "weights": str(tmp_path / "start.safetensors"),
        "height": 32,
        "features": "embedding",
        "classifier": "ldf",
    }
    protocol = {"kind": "writer-independent", "repetitions": 1, "references": 3}
    results = lab.run({"protocol": protocol, "system": [system]}, corpus)
    assert results.complete, results.status.failures
    assert lab.runs() == [results.name]


@pytest.mark.slow
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_dry_run_leaves_no_signatures_in_the_temporary_directory(
    shell, corpus, fault, tmp_path, signal_number
):
    temporary_directory = tmp_path / "tmp"
    temporary_directory.mkdir()
    shell.env = shell.env | {"TMPDIR": str(temporary_directory)}
    fault.inject("extract waits")
    client = shell.start(
        "run", fault.write_experiment(alone=True), "--corpus", corpus, "--dry-run", "--jobs", 2
    )
    wait_until(lambda: fault.list_caller_pids("extract"))
    assert list(temporary_directory.rglob("signatures/*/*.npz"))
    client.send_signal(signal_number)
    client.communicate(timeout=60)
    assert not list(temporary_directory.rglob("*.npz"))
