"""Runs Paraph's command line as a user does, in this process or in a subprocess."""

import csv
import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from typer.testing import CliRunner

from paraph.cli import app
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime import local_plugins

SMALL_GRID_OPTIONS = [
    *("--set", "protocol.repetitions=2"),
    *("--set", "protocol.references=1,3"),
    *("--set", "system.angles=2,6"),
]
"""radon-dtw in 2 × 2 × 3 × 2 × 2 = 48 trials."""


@dataclass
class Shell:
    """A working directory and environment variables. Calling it runs a command in a subprocess."""

    directory: Path
    env: dict = field(default_factory=dict)

    def __call__(self, *arguments, status=0):
        return wait_for_exit(self.start(*arguments), status)

    def invoke(self, *arguments, status=0):
        """Run a command through typer's runner in this process, with `--jobs 1` as the default.

        Use a subprocess instead where signals, crashes or imports matter.
        """
        default_options = {name: {"jobs": 1} for name in ("check", "demo", "retry", "run", "train")}
        with pytest.MonkeyPatch.context() as patch, chdir(self.directory):
            for directory in filter(None, self.env.get("PYTHONPATH", "").split(os.pathsep)):
                patch.syspath_prepend(directory)
            REGISTRY.reset()
            try:
                result = CliRunner().invoke(
                    app,
                    list(map(str, arguments)),
                    env=self.env,
                    catch_exceptions=False,
                    prog_name="paraph",
                    default_map=default_options,
                )
            finally:
                local_plugins.unload_components()
                REGISTRY.reset()
                self.unload_modules()
        assert result.exit_code == status, result.stderr
        return subprocess.CompletedProcess(arguments, status, result.stdout, result.stderr)

    def start(self, *arguments, **options):
        return self.start_python("-m", "paraph", *arguments, **options)

    def start_python(self, *arguments, **options):
        env = os.environ | self.env
        python_paths = [self.env.get("PYTHONPATH"), os.environ.get("PYTHONPATH")]
        env["PYTHONPATH"] = os.pathsep.join(filter(None, python_paths))
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.directory, env=env, text=True, **options)

    def get_status(self, run_name):
        return json.loads(self.invoke("status", run_name, "--json").stdout)

    def read_rows(self, path):
        with (self.directory / path).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def read_tables(self, output_directory):
        names = ("summary.csv", "trials.csv")
        return [(self.directory / output_directory / name).read_bytes() for name in names]

    def unload_modules(self):
        """Forget the modules that came from this shell's PYTHONPATH, since the next test has its own copies."""
        directories = tuple(filter(None, self.env.get("PYTHONPATH", "").split(os.pathsep)))
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(directories):
                del sys.modules[name]


def restore_sigint():
    """A suite that runs in the background passes on an ignored SIGINT, and a terminal does not."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def wait_for_exit(process, status=0):
    """Wait for a subprocess, check its exit status and that it printed no traceback, and return its output."""
    try:
        stdout, stderr = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, stderr
    assert "Traceback" not in stderr
    return subprocess.CompletedProcess(process.args, status, stdout, stderr)


def wait_until(condition, seconds=120):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline = time.monotonic() + seconds
    while True:
        start_seconds = time.thread_time()
        result = condition()
        if result:
            return result
        assert time.monotonic() < deadline, f"The condition was still false after {seconds} s."
        # A costly condition, such as a run's status, must not take the CPU from the process that it waits for.
        time.sleep(min(max(0.05, 3 * (time.thread_time() - start_seconds)), 1))


def write_listed_files(page, directory):
    """Write each file that a page of the manual lists under its name."""
    for name, text in re.findall(r"^`(\S+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL | re.MULTILINE):
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
