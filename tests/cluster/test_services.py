"""Redis and MinIO as processes: located, started, killed and restarted."""

import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from redis import Redis

from paraph.orchestrator.services.endpoint import LOOPBACK, Endpoint, TlsFiles
from paraph.orchestrator.services.programs import Program
from paraph.orchestrator.services.servers import MinioServer, RedisServer
from paraph.orchestrator.services.service import SupervisedProcess
from paraph.shared.errors import ClusterError, InputError
from paraph.shared.store import open_store
from tests.cluster.commands import filter_running, make_certificates
from tests.cluster.servers import ClusterServers, find_free_port
from tests.commands import wait_until


@pytest.mark.slow
def test_servers_keep_their_data_when_killed(tmp_path, monkeypatch):
    with closing(ClusterServers(tmp_path)) as servers, Redis.from_url(servers.redis.format_url()) as redis:
        for name, value in servers.env.items():
            monkeypatch.setenv(name, value)
        store = open_store(servers.env["PARAPH_STORE"])
        store.put("key", b"kept")
        redis.set("key", "kept")
        assert redis.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}
        for server in (servers.redis, servers.minio):
            server.kill()
            server.start()
        assert store.get("key") == redis.get("key") == b"kept"


@pytest.mark.slow
def test_redis_accepts_any_password_and_directory_name_through_a_private_file(tmp_path):
    server = RedisServer(tmp_path / 'Zoë\'s "data"', Endpoint(find_free_port()), 'a "b" \\ #c/@é')
    try:
        server.start()
        assert (server.directory / "redis.conf").stat().st_mode & 0o777 == 0o600
    finally:
        server.kill()


def test_busy_port_is_reported_and_its_listener_is_not_mistaken_for_the_service(tmp_path):
    port = find_free_port()
    with socket.create_server((LOOPBACK, port)), pytest.raises(ClusterError, match=f"Redis.*:{port}.*in use"):
        RedisServer(tmp_path / "redis", Endpoint(port), "password").start()


@pytest.mark.slow
def test_log_is_quoted_if_a_service_exits_at_startup(tmp_path):
    server = MinioServer(tmp_path / "minio", Endpoint(find_free_port()), "user", "short")
    with pytest.raises(ClusterError, match=r"(?s)MinIO has stopped \(exit status 1\).*minio.log.*at least 8"):
        server.start()
    server.kill()


def test_process_outlives_its_launching_thread_and_is_killed_with_its_children(tmp_path):
    command = ["/bin/sh", "-c", "sleep 60 & wait"]
    with ThreadPoolExecutor() as threads:
        process = threads.submit(SupervisedProcess, command, os.environ, tmp_path / "log").result()
    children = wait_until(psutil.Process(process.pid).children)
    assert process.exit_status is None
    process.kill()
    wait_until(lambda: not filter_running(children), 10)


def test_program_on_path_is_not_installed(monkeypatch):
    python = Path(sys.executable)
    monkeypatch.setenv("PATH", str(python.parent))
    assert Program(python.name, "unused").find_executable() == python


def test_failed_installation_says_what_to_do(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.raises(ClusterError, match=r"minio is not on PATH.*put it on PATH"):
        Program("minio", "minio-server").find_executable()


def test_certificate_needs_its_own_key(tmp_path):
    make_certificates(tmp_path)
    with pytest.raises(InputError, match="needs both"):
        TlsFiles.from_paths(tmp_path / "server.crt", None)
    for key in ("ca.key", "absent.key"):
        with pytest.raises(InputError, match="must be a PEM certificate and its key"):
            TlsFiles.from_paths(tmp_path / "server.crt", tmp_path / key)


@pytest.mark.parametrize("address", ["", "lab-1", "127.0.0.1:80"])
def test_listen_address_must_be_an_ip_address(address):
    with pytest.raises(InputError, match="Give an IP address"):
        Endpoint(6379, address)
