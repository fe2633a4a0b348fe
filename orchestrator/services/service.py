"""The life cycle of a supervised service: launch, wait until ready, stop, and report why it exited."""

import os
import shutil
import signal
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from paraph.orchestrator.services.endpoint import Endpoint
from paraph.shared.errors import ClusterError

START_TIMEOUT_SECONDS = 120
_LOG_TAIL_LINES = 8


class SupervisedProcess:
    """A child process that, with all its descendants, cannot outlive this process.

    It shares a process group with a watchdog shell, which kills the group when its standard input closes. That happens
    however this process ends, SIGKILL included. Unlike Linux's parent-death signal, this reaches grandchildren, works
    on macOS, and does not fire when the launching thread exits. Ctrl-C in a terminal does not reach the group, so
    services can be stopped in order.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log_path: Path) -> None:
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={},
            process_group=0,
        )
        with log_path.open("ab") as log_file:
            self._process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                process_group=self._watchdog.pid,
            )
        self.pid = self._process.pid

    @property
    def exit_status(self) -> int | None:
        """None while the process runs."""
        return self._process.poll()

    def stop(self, grace_seconds: float) -> None:
        """Send SIGTERM, and kill the group when the process has exited or `grace_seconds` have elapsed."""
        self._process.terminate()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(grace_seconds)
        finally:
            self.kill()

    def kill(self) -> None:
        """Kill the process and its descendants."""
        self._process.kill()
        if self._watchdog.returncode is None:
            # Closing the pipe is not enough, because a fork of this process may hold it open.
            self._watchdog.communicate(b"\n")
        self._process.wait()


class Service(ABC):
    """A process that keeps its data in `directory`, and its log beside that directory."""

    name: ClassVar[str]
    grace_seconds: ClassVar[float] = 10

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()
        self.log_path = self.directory.with_name(f"{self.directory.name}.log")
        self.process: SupervisedProcess | None = None
        self._log_offset = 0

    @abstractmethod
    def _build_command(self) -> list[str]:
        """Return the arguments. Every user can read them in a process list, so they must contain no secret."""

    def _build_environment(self) -> dict[str, str]:
        return dict(os.environ)

    @abstractmethod
    def _is_ready(self) -> bool: ...

    def start(self) -> None:
        """Launch the process and wait until it is ready."""
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        """Create the process, without waiting."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        command = self._build_command()
        self._log_offset = self.log_path.stat().st_size if self.log_path.exists() else 0
        try:
            self.process = SupervisedProcess(command, self._build_environment(), self.log_path)
        except OSError as error:
            raise ClusterError(f"{self.name} cannot be started: {error}.") from None

    def wait_until_ready(self) -> None:
        """Block until the service is ready. Raise ClusterError if it exits or START_TIMEOUT_SECONDS elapse."""
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self._is_ready():
            self.check_running()
            if time.monotonic() > deadline:
                self.kill()
                raise ClusterError(
                    f"{self.name} does not answer after {START_TIMEOUT_SECONDS} s. {self._format_log_tail()}"
                )
            time.sleep(0.05)

    def check_running(self) -> None:
        """Raise ClusterError if the process has exited by itself."""
        status = self.process.exit_status if self.process else None
        if status is not None:
            cause = (
                f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
            )
            raise ClusterError(f"{self.name} has stopped ({cause}). {self._format_log_tail()}")

    def stop(self) -> None:
        """Stop the process, and allow it `grace_seconds` to exit."""
        if self.process:
            self.process.stop(self.grace_seconds)
        self.process = None

    def kill(self) -> None:
        """Kill the process immediately."""
        if self.process:
            self.process.kill()
        self.process = None

    def delete_data(self) -> None:
        """Kill the process and remove its directory."""
        self.kill()
        if self.directory.exists():
            shutil.rmtree(self.directory)

    def _format_log_tail(self) -> str:
        lines = self.log_path.read_bytes()[self._log_offset :].decode(errors="replace").splitlines()
        heading = f"{self.log_path} ends:" if lines else f"It wrote nothing to {self.log_path}."
        return "\n  ".join([heading, *lines[-_LOG_TAIL_LINES:]])


class Server(Service):
    """A service that listens on a port."""

    def __init__(self, directory: Path, endpoint: Endpoint) -> None:
        super().__init__(directory)
        self.endpoint = endpoint

    def launch(self) -> None:
        # Otherwise the process that holds the port would pass the readiness check.
        self.endpoint.check_port_free(self.name)
        super().launch()
