"""Starts a whole cluster on this machine, supervises it, and stops it in order."""

import fcntl
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from paraph.orchestrator.services.config import (
    ClusterConfig,
    Credentials,
    FlowerSettings,
    write_environment_file,
)
from paraph.orchestrator.services.servers import FlowerServer, MinioServer, RedisServer, WorkerService
from paraph.orchestrator.services.service import Service
from paraph.shared.errors import ClusterError, InputError

STORE_LOCATION = "s3://paraph"
_POLL_INTERVAL_SECONDS = 0.25

LogMessage = Callable[[str], None]


def run_cluster(
    config: ClusterConfig, process_count: int | None, log_message: LogMessage, allow_user_code: bool = False
) -> None:
    """Run until Ctrl-C, SIGTERM, or the exit of Redis or MinIO. With `process_count=0`, start no worker."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) is not signal.SIG_IGN:  # nohup ignores SIGHUP.
            signal.signal(signal_number, signal.default_int_handler)

    with suppress(KeyboardInterrupt), _lock_directory(config.directory), ExitStack() as stack:
        credentials = Credentials.load_or_generate(config.environment_file)
        credentials = credentials.override_flower_login(FlowerSettings.from_environment())
        servers = _configure_servers(config, credentials)
        _start_services(servers, stack)
        clients: list[Service] = [FlowerServer(config.directory / "flower", config.flower)]
        if process_count != 0:
            clients.append(WorkerService(config.directory / "worker", process_count, allow_user_code))
        try:
            _start_services(clients, stack)
            log_message(config.format_instructions(credentials.flower_user))
            _supervise_services(servers, clients, log_message)
        except KeyboardInterrupt:
            with suppress(OSError):  # The terminal may be closed.
                log_message("Stopping. Running steps finish first; a second Ctrl-C kills them.")
        except Exception:
            # After SIGTERM, a worker would wait for the server that has exited.
            for client in clients:
                client.kill()
            raise


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock_file = (directory / "lock").open("w")
    except OSError as error:
        raise InputError(
            f"{directory} cannot be written: {error.strerror}. Choose another --folder."
        ) from None
    with lock_file:
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ClusterError(
                f"A cluster is already up in {directory}. Stop it, or choose another --folder."
            ) from None
        yield


def _configure_servers(config: ClusterConfig, credentials: Credentials) -> list[Service]:
    """Return MinIO and Redis. Write their connection settings to cluster.env and to `os.environ`."""
    for name, endpoint in (("Redis", config.redis), ("MinIO", config.minio), ("Flower", config.flower)):
        endpoint.check_port_free(name)
    redis = RedisServer(config.directory / "redis", config.redis, credentials.redis_password)
    minio = MinioServer(
        config.directory / "minio", config.minio, credentials.access_key, credentials.secret_key
    )
    environment = {
        "PARAPH_BROKER": redis.format_url(config.host),
        "PARAPH_STORE": STORE_LOCATION,
        "AWS_ENDPOINT_URL": config.minio.format_url(config.host),
        "AWS_ACCESS_KEY_ID": credentials.access_key,
        "AWS_SECRET_ACCESS_KEY": credentials.secret_key,
        # A token of another account would be sent with these keys, and rejected.
        "AWS_SESSION_TOKEN": "",
        "PARAPH_FLOWER_USER": credentials.flower_user,
        "PARAPH_FLOWER_PASSWORD": credentials.flower_password,
    }
    if config.ca_file:
        environment["PARAPH_CA_FILE"] = str(config.ca_file)
    write_environment_file(config.environment_file, environment)
    os.environ.update(environment)
    return [minio, redis]


def _start_services(services: list[Service], stack: ExitStack) -> None:
    for service in services:
        stack.callback(service.stop)
        service.launch()
    for service in services:
        service.wait_until_ready()


def _supervise_services(servers: list[Service], clients: list[Service], log_message: LogMessage) -> None:
    """Raise when a server exits. Restart a client that exits, because other machines depend on the servers."""
    while True:
        time.sleep(_POLL_INTERVAL_SECONDS)
        for server in servers:
            server.check_running()
        for client in clients:
            try:
                client.check_running()
            except ClusterError as error:
                log_message(f"{error}\nRestarting it.")
                client.kill()
                client.start()
