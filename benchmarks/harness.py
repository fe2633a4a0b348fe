"""Measures the time and memory of functions and of subprocesses."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.commands import Shell

ROUNDS = 7
_MEMORY_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Measurement:
    """One row of the table of speeds."""

    name: str
    value: float
    unit: str
    method: str

    def format_row(self) -> str:
        value = f"{self.value:.3g}" if self.value < 1000 else f"{self.value:,.0f}"
        return f"| {self.name} | {value} {self.unit} | {self.method} |"


def measure_cpu_seconds(*functions: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """Return each function's minimum CPU time. Calls are interleaved, so that background load affects all equally."""
    min_seconds = [float("inf")] * len(functions)
    for _ in range(rounds):
        for index, function in enumerate(functions):
            start_time = time.process_time()
            function()
            min_seconds[index] = min(min_seconds[index], time.process_time() - start_time)
    return min_seconds


@dataclass(frozen=True)
class Usage:
    """The resources that a command used."""

    seconds: float
    cpu_seconds: float
    """The sum over all its processes."""
    peak_mib: float
    """The peak resident memory of its largest process."""


def run_python(*arguments: object, directory: Path, env: dict[str, str] | None = None) -> Usage:
    """Run Python in `directory`, whose `.paraph` is then the default store. A failure raises with the output."""
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "log").open("w+") as log:
        start_times, start_time = os.times(), time.perf_counter()
        process = Shell(directory, env or {}).start_python(*arguments, stdout=log, stderr=log)
        peak_bytes = [0]
        threading.Thread(target=_poll_peak_memory, args=(process.pid, peak_bytes), daemon=True).start()
        if process.wait():
            log.seek(0)
            raise RuntimeError(log.read())
        cpu_seconds = _get_child_seconds(os.times()) - _get_child_seconds(start_times)
        return Usage(time.perf_counter() - start_time, cpu_seconds, max(peak_bytes) / 2**20)


def run_paraph(*arguments: object, directory: Path, env: dict[str, str] | None = None) -> Usage:
    """Run Paraph's command line as `run_python` runs Python."""
    return run_python("-m", "paraph", *arguments, directory=directory, env=env)


def format_settings(*settings: str) -> list[str]:
    """Return the command-line options that apply these KEY=VALUE overrides."""
    return [f"--set={setting}" for setting in settings]


def _get_child_seconds(times: os.times_result) -> float:
    return times.children_user + times.children_system


def _poll_peak_memory(pid: int, peak_bytes: list[int]) -> None:
    """Linux keeps each process's high-water mark, so infrequent polling misses only the last interval."""
    while psutil.pid_exists(pid):
        with suppress(psutil.Error, OSError, IndexError):
            parent = psutil.Process(pid)
            for process in [parent, *parent.children(recursive=True)]:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_bytes.append(1024 * int(status.partition("VmHWM:")[2].split()[0]))
        time.sleep(_MEMORY_POLL_SECONDS)
