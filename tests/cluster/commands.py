"""Paraph's commands as subprocesses, with an environment that the test controls."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.cluster.servers import find_free_port
from tests.commands import wait_until

ROOT = Path(__file__).parents[2]
PARAPH = (sys.executable, "-m", "paraph")
SMALL_RUN = (
    *("run", "radon-dtw", "--name", "small", "--jobs", "1"),
    *("--set", "protocol.repetitions=1", "--set", "protocol.references=3", "--set", "system.angles=2"),
)


def build_environment(settings=None):
    """Return this process's environment plus `settings`, without any cluster that the developer has joined."""
    prefixes = ("PARAPH_", "AWS_", "COMPOSE_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    settings = dict(settings or {})
    python_path = os.pathsep.join(filter(None, [str(ROOT), settings.get("PYTHONPATH")]))
    return inherited | settings | {"PYTHONPATH": python_path}


def run_paraph(*arguments, env=None, command_prefix=()):
    command = [*command_prefix, *PARAPH, *map(str, arguments)]
    return subprocess.run(command, env=build_environment(env), capture_output=True, text=True, timeout=180)


def filter_running(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


def make_certificates(directory, host="localhost"):
    subprocess.run([ROOT / "deploy/make-certificates.sh", directory, host], check=True, capture_output=True)
    return directory


def get_tls_options(directory):
    files = {"certificate": "server.crt", "key": "server.key", "ca-file": "ca.crt"}
    return [f"--{option}={directory / file}" for option, file in files.items()]


def source_environment(file):
    """Return the settings that a shell exports after it has sourced `file`."""
    output = subprocess.check_output(["/bin/sh", "-c", '. "$0" && env', file], env={}, text=True)
    assignments = (line.partition("=") for line in output.splitlines())
    return {name: value for name, _, value in assignments if name.startswith(("PARAPH_", "AWS_"))}


class ClusterUpProcess:
    """`paraph cluster up` on free ports. The constructor returns when the cluster is up."""

    def __init__(self, directory, *options, env=None, command_prefix=()):
        self.directory = directory
        self.ports = {service: find_free_port() for service in ("redis", "minio", "flower")}
        self._output_path = directory.with_name(f"{directory.name}.txt")
        port_options = (f"--{service}-port={port}" for service, port in self.ports.items())
        command = [
            *command_prefix,
            *PARAPH,
            "cluster",
            "up",
            f"--folder={directory}",
            *port_options,
            *options,
        ]
        with self._output_path.open("w") as output:
            self.process = psutil.Popen(command, env=build_environment(env), stdout=output, stderr=output)
        try:
            wait_until(lambda: "is up" in self.output or self.process.poll() is not None)
            assert "is up" in self.output, self.output
        except BaseException:
            self.close()
            raise
        self.env = source_environment(directory / "cluster.env")
        self.secrets = [
            self.env["PARAPH_BROKER"].partition("://:")[2].partition("@")[0],
            self.env["AWS_ACCESS_KEY_ID"],
            self.env["AWS_SECRET_ACCESS_KEY"],
            self.env["PARAPH_FLOWER_PASSWORD"],
        ]

    @property
    def output(self):
        return self._output_path.read_text()

    @property
    def process_tree(self):
        return [self.process, *self.process.children(recursive=True)]

    def find_child(self, name):
        """Return the child process that has `name` as its program or as an argument."""
        return next(
            child
            for child in self.process.children()
            if name in (Path(argument).name for argument in " ".join(child.cmdline()).split())
        )

    def stop_with_signal(self, signal_number):
        self.process.send_signal(signal_number)
        return self.process.wait(60)

    def close(self):
        if self.process.poll() is None:
            self.stop_with_signal(signal.SIGKILL)
