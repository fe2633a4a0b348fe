"""The four services of a cluster: Redis, MinIO, Flower and a worker."""

import json
import os
import shutil
import sys
import uuid
from pathlib import Path
from urllib.parse import quote

from redis import Redis, RedisError

from paraph.orchestrator.services import programs
from paraph.orchestrator.services.config import write_private_file
from paraph.orchestrator.services.endpoint import Endpoint
from paraph.orchestrator.services.service import Server, Service
from paraph.shared.queue.heartbeat import list_live_workers
from paraph.shared.settings import Settings
from paraph.shared.store import open_store

_PARAPH_COMMAND = (sys.executable, "-m", "paraph")


class RedisServer(Server):
    """Redis with an append-only file and no eviction, so that it loses no queued task."""

    name = "Redis"

    def __init__(self, directory: Path, endpoint: Endpoint, password: str) -> None:
        super().__init__(directory, endpoint)
        self._password = password

    def format_url(self, host: str | None = None) -> str:
        """Return the broker's URL, which contains the password."""
        scheme = "rediss" if self.endpoint.tls else "redis"
        return f"{scheme}://:{quote(self._password, safe='')}@{self.endpoint.format_netloc(host)}/0"

    def _build_command(self) -> list[str]:
        settings: dict[str, object] = {
            "bind": self.endpoint.address,
            "port": self.endpoint.port,
            "requirepass": self._password,
            "dir": self.directory,
            "appendonly": "yes",
            "save": "",
            "maxmemory-policy": "noeviction",
        }
        if self.endpoint.tls:
            settings |= {
                "port": 0,
                "tls-port": self.endpoint.port,
                "tls-cert-file": self.endpoint.tls.certificate,
                "tls-key-file": self.endpoint.tls.key,
                "tls-auth-clients": "no",
            }
        lines = (f"{name} {json.dumps(str(value), ensure_ascii=False)}\n" for name, value in settings.items())
        config_path = self.directory / "redis.conf"
        write_private_file(config_path, "".join(lines))
        return [str(programs.REDIS.find_executable()), str(config_path)]

    def _is_ready(self) -> bool:
        # The certificate need not name the address by which this machine connects to its own server.
        tls_options = {"ssl_cert_reqs": "none", "ssl_check_hostname": False} if self.endpoint.tls else {}
        try:
            with Redis.from_url(self.format_url(), socket_timeout=2, retry=None, **tls_options) as client:
                return bool(client.ping())
        except RedisError:
            return False


class MinioServer(Server):
    """MinIO without its web console, update checks and telemetry."""

    name = "MinIO"

    def __init__(self, directory: Path, endpoint: Endpoint, access_key: str, secret_key: str) -> None:
        super().__init__(directory, endpoint)
        self._access_key = access_key
        self._secret_key = secret_key
        self._data_directory = self.directory / "data"

    def stop(self) -> None:
        """Stop MinIO, and remove the deleted objects that are still in its trash directory."""
        try:
            super().stop()
        finally:
            shutil.rmtree(self._data_directory / ".minio.sys/tmp", ignore_errors=True)

    def _build_command(self) -> list[str]:
        # MinIO enables TLS if and only if these two files exist.
        certificates_directory = self.directory / "certificates"
        certificates_directory.mkdir(exist_ok=True)
        certificate_link = certificates_directory / "public.crt"
        key_link = certificates_directory / "private.key"
        certificate_link.unlink(missing_ok=True)
        key_link.unlink(missing_ok=True)
        if self.endpoint.tls:
            certificate_link.symlink_to(self.endpoint.tls.certificate)
            key_link.symlink_to(self.endpoint.tls.key)
        return [
            # With --no-compat, an ETag is not an MD5 digest. Computing that takes a quarter of a write's CPU time.
            *(str(programs.MINIO.find_executable()), "--no-compat", "server", "--quiet"),
            *("--certs-dir", str(certificates_directory)),
            *("--address", self.endpoint.format_netloc(self.endpoint.address)),
            str(self._data_directory),
        ]

    def _build_environment(self) -> dict[str, str]:
        # Variables meant for another MinIO could move this one's data, or open more ports.
        return {name: value for name, value in os.environ.items() if not name.startswith("MINIO_")} | {
            "MINIO_ROOT_USER": self._access_key,
            "MINIO_ROOT_PASSWORD": self._secret_key,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            # By default, deleted scans stay in the trash directory for five minutes.
            "MINIO_API_DELETE_CLEANUP_INTERVAL": "1s",
        }

    def _is_ready(self) -> bool:
        # /live and /ready return 200 before MinIO accepts writes.
        return self.endpoint.is_healthy("/minio/health/cluster")


class FlowerServer(Server):
    """`paraph flower`, with the credentials in this process's environment."""

    name = "Flower"

    def _build_command(self) -> list[str]:
        options = ["--listen", self.endpoint.address, "--port", str(self.endpoint.port)]
        if self.endpoint.tls:
            options += [
                "--certificate",
                str(self.endpoint.tls.certificate),
                "--key",
                str(self.endpoint.tls.key),
            ]
        return [*_PARAPH_COMMAND, "flower", "--folder", str(self.directory), *options]

    def _is_ready(self) -> bool:
        return self.endpoint.is_healthy("/healthcheck")


class WorkerService(Service):
    """`paraph worker`, with the credentials in this process's environment."""

    name = "The worker"
    grace_seconds = 300

    def __init__(self, directory: Path, process_count: int | None, allow_user_code: bool = False) -> None:
        super().__init__(directory)
        self._process_count = process_count
        self._allow_user_code = allow_user_code
        self._store = open_store(Settings.from_environment().store)
        self._worker_name = ""

    def _build_command(self) -> list[str]:
        # Each launch has a new name, because the heartbeat of a killed worker stays valid until its timeout.
        self._worker_name = f"paraph-{uuid.uuid4().hex[:6]}"
        options = ["--concurrency", str(self._process_count)] if self._process_count else []
        options += ["--allow-user-code"] if self._allow_user_code else []
        return [*_PARAPH_COMMAND, "worker", "--name", self._worker_name, *options]

    def _build_environment(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if not name.startswith("PARAPH_FLOWER_")}

    def _is_ready(self) -> bool:
        return any(
            worker.name.startswith(f"{self._worker_name}@") for worker in list_live_workers(self._store)
        )
