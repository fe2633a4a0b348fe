"""The client only lists, hashes and uploads. Workers identify the scans and build the plan."""

import shutil

import pytest
from PIL import Image

from paraph.orchestrator.execution import celery_executor, planner
from paraph.shared.store import paths
from paraph.workers.runtime import identification
from tests.cluster.harness import kill_process_group, wait_for_stderr
from tests.commands import Shell, wait_for_exit, wait_until

pytestmark = pytest.mark.slow

SOURCE_PATH = "synthetic-004/forged/2.png"


@pytest.fixture(autouse=True)
def forbid_decoding(monkeypatch, local_tables):
    """The client runs in this process."""
    monkeypatch.setattr(identification, "decode_sample", lambda *_: pytest.fail("The client decoded a scan."))


def forbid_planning(monkeypatch):
    monkeypatch.setattr(planner, "build_plan", lambda *_: pytest.fail("The client built a plan."))


def count_stages(cluster, name="mine"):
    stages = cluster.shell.get_status(name)["stages"]
    return {stage: (counts["done"], counts["total"]) for stage, counts in stages.items()}


def test_workers_decode_each_scan_once_and_start_during_the_upload(
    running_cluster, decoder_hook, own_corpus, monkeypatch
):
    cluster = running_cluster
    Image.open(own_corpus / SOURCE_PATH).save(own_corpus / "synthetic-004/forged/again.bmp")
    upload_scans = celery_executor.upload_scans

    def upload_last_writer_late(store, draft, writer):
        if writer == len(draft.writers) - 1:
            wait_until(lambda: store.list(paths.MEASUREMENTS))
        upload_scans(store, draft, writer)

    monkeypatch.setattr(celery_executor, "upload_scans", upload_last_writer_late)
    forbid_planning(monkeypatch)
    assert "1 repeated" in cluster.run(corpus=own_corpus).stderr
    cluster.assert_matches_local_run()
    assert not cluster.store.list(paths.DRAFTS)

    monkeypatch.setattr(celery_executor, "upload_scans", lambda *_: pytest.fail("A scan was uploaded again."))
    cluster.run(corpus=own_corpus)
    cluster.run("--set=system.sound.length=8", corpus=own_corpus, name="second")
    files = [path.relative_to(own_corpus).as_posix() for path in own_corpus.glob("*/*/*")]
    assert sorted(decoder_hook.list_decoded()) == sorted(files)

    # The writer with the duplicate has another key for their scans, and a worker has stored them under it.
    shutil.rmtree(own_corpus)
    cluster.shell.invoke("export", "mine", "--with-scans", "--out", "mine.zip")


def test_commands_work_on_a_run_without_a_plan(cluster, monkeypatch):
    shell = cluster.shell
    forbid_planning(monkeypatch)
    stderr = cluster.run("--detach").stderr
    assert "9 writers" in stderr and "No worker is listening" in stderr
    assert count_stages(cluster) == {"upload": (9, 9), "identify": (0, 9), "plan": (0, 1), "trials": (0, 0)}
    assert "It is waiting for a worker" in shell.invoke("status", "mine").stdout
    assert "no plan" in shell.invoke("status").stdout
    assert "No task of mine" in shell.invoke("logs", "mine").stderr
    assert "has no plan yet" in shell.invoke("report", "mine", "--out", "out", status=2).stderr
    assert "Retry the whole run" in cluster.retry("--fold=1", status=2).stderr
    assert "Freed 0 objects" in shell.invoke("delete", "--unused").stderr

    cluster.run("--detach", "--set=seed=1", name="other")
    shell.invoke("delete", "other")
    shell.invoke("cancel", "mine")
    cluster.start_worker()
    cluster.wait_until_idle()
    assert shell.get_status("mine")["state"] == "cancelled"
    assert not cluster.store.list(paths.MEASUREMENTS)

    cluster.retry()
    cluster.assert_matches_local_run()
    shell.invoke("delete", "mine")
    assert [key for key in cluster.store.list("") if not key.startswith(paths.WORKERS)] == []


def test_problem_in_the_corpus_has_the_message_and_status_of_a_local_run(
    running_cluster, own_corpus, tmp_path
):
    cluster, shell = running_cluster, running_cluster.shell
    Image.open(own_corpus / SOURCE_PATH).save(own_corpus / "synthetic-001/genuine/odd.bmp")
    experiment = cluster.fault.write_experiment()
    local = Shell(tmp_path, cluster.fault.env)(
        "run", experiment, "--corpus", own_corpus, "--jobs=1", status=2
    )
    message = local.stderr.removeprefix("Error: ").strip()
    assert "has the same mask as" in message

    assert cluster.run(corpus=own_corpus, status=2).stderr == local.stderr
    assert message in shell.invoke("status", "mine", status=2).stdout
    assert message in shell.invoke("status", "mine", "--watch", status=2).stdout
    assert message in shell.invoke("logs", "mine").stdout
    assert message in shell.invoke("report", "mine", "--out", "out", status=2).stderr
    assert "failed" in shell.invoke("status").stdout

    cluster.retry("--exclude=*.bmp")
    cluster.assert_matches_local_run()
    assert len(shell.invoke("status").stdout.splitlines()) == 2


def test_scan_that_kills_its_reader_is_named(running_cluster, decoder_hook, own_corpus):
    (own_corpus / SOURCE_PATH).rename(own_corpus / "synthetic-004/forged/fatal.png")
    assert "scans of writer synthetic-004 crashed" in running_cluster.run(corpus=own_corpus, status=2).stderr
    assert decoder_hook.count_decoded("fatal") == 3


def test_attached_run_recovers_from_the_loss_of_a_worker_during_identification(running_cluster, decoder_hook):
    cluster = running_cluster
    decoder_hook.wait_path.touch()
    with cluster.pause_worker():
        worker, client = cluster.start_worker(env=decoder_hook.env), cluster.start_run()
        wait_until(lambda: decoder_hook.count_decoded("005"))
        assert count_stages(cluster)["identify"] == (4, 9)
        kill_process_group(worker)
    decoder_hook.wait_path.unlink()
    cluster.assert_matches_local_run(client)
    assert decoder_hook.count_decoded("001") == 16


def test_attached_run_recovers_from_the_loss_of_redis_during_identification(running_cluster, decoder_hook):
    cluster = running_cluster
    decoder_hook.wait_path.touch()
    client = cluster.start_run()
    wait_until(lambda: len(cluster.store.list(paths.MEASUREMENTS)) == 8)
    cluster.servers.redis.delete_data()
    cluster.servers.redis.start()
    wait_for_stderr(client, "lost tasks")
    decoder_hook.wait_path.unlink()
    cluster.assert_matches_local_run(client)
    assert decoder_hook.count_decoded("001") == 16


@pytest.mark.parametrize(
    ("command", "message"), [("cancel", "before it had a plan"), ("delete", "was deleted")]
)
def test_attached_client_ends_when_its_pending_run_is_stopped(cluster, command, message):
    client = cluster.start_run()
    wait_until(cluster.list_queue_keys)
    cluster.shell.invoke(command, "mine")
    assert message in wait_for_exit(client, status=1).stderr


def test_interrupted_upload_is_shown_and_retry_completes_it(running_cluster, monkeypatch):
    cluster, upload_scans = running_cluster, celery_executor.upload_scans

    def upload_until_interrupted(store, draft, writer):
        if writer > 2:
            raise KeyboardInterrupt
        upload_scans(store, draft, writer)

    with monkeypatch.context() as patch:
        patch.setattr(celery_executor, "upload_scans", upload_until_interrupted)
        cluster.run(status=130)
    assert count_stages(cluster)["upload"] == (3, 9)
    assert "to upload the scans" in cluster.shell.get_status("mine")["waiting_for"]
    cluster.retry()
    cluster.assert_matches_local_run()
