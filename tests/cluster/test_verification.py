"""`paraph verify --claims --cluster`."""

import json
import shutil
import signal

import pytest

from paraph import Model
from paraph.orchestrator.verification import batch
from paraph.orchestrator.verification import cluster as cluster_module
from paraph.shared.store import paths, verifications
from paraph.shared.store.verifications import BatchKeys
from tests.commands import Shell, restore_sigint, wait_for_exit, wait_until
from tests.verification.conftest import CASES, MODEL_FILE, REFERENCES

pytestmark = pytest.mark.slow

CLAIMS = """\
writer,references,enrolment,questioned,page
Ann,ann,,clean.png,
Ann,,ann.enrolment,another-writer.png,
Ann,ann,,scan.pdf,1
Ann,ann,,scan.pdf,9
Ann,ann,,missing.png,
Ann,ann,,clean.png,two
Bob,bob.png,,clean.png,
Bob,,clean.png,clean.png,
"""
PLUG_IN = """
import os

import paraph


class Fragile(paraph.Preprocessing):
    def prepare(self, scan):
        if scan.name == "scan.pdf":
            os._exit(1)
        return paraph.Signature(scan.grey, scan.grey < 128)
"""
EXPERIMENT = """
protocol = {kind = "writer-independent", references = 1, repetitions = 1, folds = 2}
system = [{preprocessing = "fragile", features = "radon", angles = 4, classifier = "ldf"}]
"""


@pytest.fixture
def claims_file(tmp_path):
    (tmp_path / "ann").mkdir()
    for reference in REFERENCES[:3]:
        shutil.copy(reference, tmp_path / "ann")
    for case in ("clean.png", "another-writer.png", "scan.pdf"):
        shutil.copy(CASES / case, tmp_path)
    Model.load(MODEL_FILE).enrol(tmp_path / "ann").save(tmp_path / "ann.enrolment")
    (tmp_path / "claims.csv").write_text(CLAIMS)
    return tmp_path / "claims.csv"


def list_stored_keys(harness):
    return [key for key in harness.store.list("") if not key.startswith(paths.WORKERS)]


def read_report(directory):
    """Return the table, and the page without the line that has its date."""
    page_lines = (directory / "report.html").read_text().splitlines()
    return (directory / "verdicts.csv").read_text(), [line for line in page_lines if "Made by" not in line]


def test_workers_give_the_local_report_and_leave_nothing_in_the_store(
    running_cluster, claims_file, monkeypatch
):
    command, shell = ["verify", MODEL_FILE, "--claims", claims_file], running_cluster.shell
    with monkeypatch.context() as patch:
        # PARAPH_BROKER is set, and must not suffice to send a scan away.
        patch.delattr(cluster_module, "ClusterGroupExecutor")
        local = shell.invoke(*command, "--out", "local", status=2)
    monkeypatch.delattr(batch, "verify_group")
    monkeypatch.setattr(cluster_module, "GROUPS_PER_PROCESS", 1)
    remote = shell.invoke(*command, "--out", "remote", "--cluster", status=2)
    assert remote.stdout == local.stdout == "2 accepted, 1 rejected, 5 inconclusive (5 without a score).\n"
    assert read_report(shell.directory / "remote") == read_report(shell.directory / "local")
    assert list_stored_keys(running_cluster) == []


def test_lost_tasks_are_sent_again(running_cluster, claims_file, monkeypatch):
    send_task, calls = cluster_module.Broker.send_task, []

    def lose_first_task(*arguments, **options):
        calls.append(options["label"])
        if len(calls) > 1:
            send_task(*arguments, **options)

    monkeypatch.setattr(cluster_module.Broker, "send_task", lose_first_task)
    monkeypatch.setattr(cluster_module, "POLLS_PER_CHECK", 2)
    output = running_cluster.shell.invoke(
        "verify", MODEL_FILE, "--claims", claims_file, "--cluster", status=2
    )
    assert "Sending lost claims again." in output.stderr
    assert output.stdout.split()[5:7] == ["clean.png", "accepted"]
    assert not any("png" in label for label in calls)


def test_workers_run_a_plug_in_and_a_scan_that_kills_it_loses_one_claim(
    user_code_cluster, claims_file, corpus, tmp_path, timeout
):
    cluster_shell = Shell(tmp_path, user_code_cluster.shell.env)
    (tmp_path / "code").mkdir()
    (tmp_path / "code/fragile.py").write_text(PLUG_IN)
    (tmp_path / "fragile.toml").write_text(EXPERIMENT)
    local_shell, plug_in = Shell(tmp_path), ["--plug-in", "code/fragile.py"]
    local_shell.invoke(
        "train", "fragile.toml", "--corpus", corpus, "--writers", "1-2", "--out", "model", *plug_in
    )
    claims_file.write_text("references,questioned\nann/reference-1.png,clean.png")
    command = ["verify", "model", "--claims", claims_file, "--json", *plug_in]
    (expected,) = json.loads(local_shell.invoke(*command).stdout)["verdicts"]

    claims_file.write_text(claims_file.read_text() + "\nann/reference-1.png,scan.pdf")
    verified, crashed = json.loads(cluster_shell.invoke(*command, "--cluster", status=2).stdout)["verdicts"]
    assert verified == expected and expected["score"]
    assert "crashed" in crashed["reason"]
    assert not user_code_cluster.store.list(paths.VERIFICATIONS)


def test_no_scan_is_sent_without_a_worker_of_the_same_code(running_cluster, claims_file, monkeypatch):
    monkeypatch.setattr(type(cluster_module.REGISTRY), "source_digest", "0" * 32)
    monkeypatch.delattr(cluster_module._ClusterBatch, "hold_objects")
    output = running_cluster.shell.invoke(
        "verify", MODEL_FILE, "--claims", claims_file, "--cluster", status=1
    )
    assert "so no scan was sent" in output.stderr and "Paraph's code is" in output.stderr


def test_interrupted_client_deletes_its_scans(running_cluster, claims_file):
    claims_file.write_text("references,questioned\n" + "ann,clean.png\n" * 1000)
    client = running_cluster.shell.start(
        "verify", MODEL_FILE, "--claims", claims_file, "--cluster", preexec_fn=restore_sigint
    )
    wait_until(lambda: any(".input." in key for key in list_stored_keys(running_cluster)))
    client.send_signal(signal.SIGINT)
    wait_for_exit(client, status=130)
    running_cluster.wait_until_idle()
    assert list_stored_keys(running_cluster) == []


def test_worker_deletes_the_scans_of_a_killed_client(running_cluster, monkeypatch):
    store, abandoned, live = running_cluster.store, BatchKeys(), BatchKeys()
    kept_keys = {live.marker, live.get_input_key(1), "verifications/mine/notes.txt"}
    for key in (live.marker, *kept_keys, abandoned.get_input_key(1)):
        store.put(key, b"")
    wait_until(lambda: set(list_stored_keys(running_cluster)) == kept_keys)
    monkeypatch.setattr(verifications, "MARKER_TIMEOUT_SECONDS", -5)
    verifications.delete_abandoned_batches(store)
    assert list_stored_keys(running_cluster) == ["verifications/mine/notes.txt"]
