"""`paraph cluster up`: its output, the files that it keeps, and that it leaves no process running."""

import signal
import socket
from contextlib import closing
from http import HTTPStatus

import pytest
import urllib3

from paraph.orchestrator.services.config import ClusterConfig, Credentials, FlowerSettings
from paraph.orchestrator.services.endpoint import LOOPBACK, Endpoint
from paraph.shared.errors import InputError
from paraph.shared.store import open_store
from tests.cluster.commands import ClusterUpProcess, filter_running, run_paraph
from tests.cluster.servers import find_free_port
from tests.commands import Shell, wait_until
from tests.plugins.projects import FILES, write_files


@pytest.mark.slow
def test_it_stops_cleanly_and_restarts_with_the_same_credentials(tmp_path, monkeypatch):
    directory = tmp_path / "the lab's cluster"
    login = {"PARAPH_FLOWER_USER": "ada", "PARAPH_FLOWER_PASSWORD": "it's my $own password"}
    with closing(ClusterUpProcess(directory, "--workers=0", env=login)) as first:
        assert (directory / "cluster.env").stat().st_mode & 0o777 == 0o600
        assert not (directory / "worker.log").exists()
        duplicate = run_paraph("cluster", "up", "--folder", directory)
        assert duplicate.returncode == 1
        assert "already up" in duplicate.stderr

        assert "user ada" in first.output
        headers = urllib3.make_headers(basic_auth=":".join(login.values()))
        response = urllib3.request("GET", f"http://{LOOPBACK}:{first.ports['flower']}/tasks", headers=headers)
        assert response.status == HTTPStatus.OK

        for name, value in first.env.items():
            monkeypatch.setenv(name, value)
        store, scan = open_store("s3://paraph"), b"a private scan " * 100_000
        store.put("scans/deleted", scan)
        store.put("scans/kept", b"a scan that stays")
        store.delete("scans/deleted")
        processes = first.process_tree
        assert first.stop_with_signal(signal.SIGTERM) == 0
        wait_until(lambda: not filter_running(processes), 10)
        files = [file for file in directory.rglob("*") if file.is_file()]
        assert not [file for file in files if scan[:100] in file.read_bytes()]

    with closing(ClusterUpProcess(directory, "--workers=0")) as second:
        assert second.secrets == first.secrets
        assert login.items() <= second.env.items()
        monkeypatch.setenv("AWS_ENDPOINT_URL", second.env["AWS_ENDPOINT_URL"])
        assert open_store("s3://paraph").get("scans/kept") == b"a scan that stays"
        processes = second.process_tree
        second.find_child("redis-server").kill()
        assert second.process.wait(60) == 1
        assert "Error: Redis has stopped (signal 9" in second.output
        wait_until(lambda: not filter_running(processes), 10)


@pytest.mark.slow
def test_dead_worker_is_restarted_with_user_code_allowed_and_no_process_survives_sigkill(tmp_path, corpus):
    with closing(ClusterUpProcess(tmp_path / "cluster", "--workers=1", "--allow-user-code")) as up:
        worker = up.find_child("worker")
        wait_until(worker.children)
        processes = up.process_tree
        worker.kill()
        wait_until(lambda: (up.directory / "worker.log").read_text().count("Working for") == 2)
        assert "The worker has stopped" in up.output
        shell = Shell(write_files(tmp_path / "project", FILES), up.env)
        shell.invoke(
            "run", "experiment.toml", "--plug-in=mine.py", "--corpus", corpus, "--name=mine", "--no-html"
        )
        assert shell.get_status("mine")["state"] == "done"
        processes += up.process_tree
        up.stop_with_signal(signal.SIGKILL)
        wait_until(lambda: not filter_running(processes), 10)


@pytest.mark.slow
def test_busy_port_is_reported_before_any_service_starts(tmp_path):
    busy_port = find_free_port()
    ports = (
        f"--redis-port={find_free_port()}",
        f"--minio-port={find_free_port()}",
        f"--flower-port={busy_port}",
    )
    with socket.create_server((LOOPBACK, busy_port)):
        result = run_paraph("cluster", "up", "--folder", tmp_path, *ports)
    assert result.returncode == 1
    assert result.stderr.startswith(f"Error: Flower cannot listen on 127.0.0.1:{busy_port}")
    assert not list(tmp_path.glob("*.log"))


def test_instructions_for_a_public_address_name_the_file_to_copy_and_warn_of_plain_text(tmp_path):
    redis, minio, flower = (Endpoint(port, "0.0.0.0") for port in (6379, 9000, 5555))
    instructions = ClusterConfig(tmp_path, redis, minio, flower, "lab-1").format_instructions("paraph")
    assert f"copy {tmp_path / 'cluster.env'}" in instructions
    assert "http://lab-1:5555" in instructions
    assert "unencrypted" in instructions


@pytest.mark.parametrize(
    "text",
    [
        "",
        "export PARAPH_BROKER='",
        "PARAPH_BROKER=redis://lab-1 AWS_ACCESS_KEY_ID=a AWS_SECRET_ACCESS_KEY=b PARAPH_FLOWER_PASSWORD=c",
    ],
)
def test_environment_file_without_a_password_is_rejected(tmp_path, text):
    file = tmp_path / "cluster.env"
    file.write_text(text)
    with pytest.raises(InputError, match="Delete it"):
        Credentials.load_or_generate(file)


def test_flower_password_that_flower_cannot_check_is_rejected_and_not_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("PARAPH_FLOWER_PASSWORD", "pässword")
    credentials = Credentials.load_or_generate(tmp_path / "cluster.env")
    with pytest.raises(InputError, match=r"only ASCII.*PARAPH_FLOWER_PASSWORD"):
        credentials.override_flower_login(FlowerSettings.from_environment())
