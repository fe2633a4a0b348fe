"""A cluster for fault injection: real servers, real workers, and an experiment whose steps follow cues."""

import os
import signal
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress

import pytest

from paraph.shared.queue.broker import Broker
from paraph.shared.queue.fair_queue import Transport
from paraph.shared.queue.heartbeat import list_live_workers
from paraph.shared.store import open_store
from tests.commands import Shell, wait_for_exit, wait_until

LEASE_SECONDS = 3
_SPAWNING_SITECUSTOMIZE = """
import sys
if "worker" in sys.orig_argv:
    import billiard
    billiard.set_start_method("spawn")
"""


class ClusterHarness:
    """One store on shared servers, with its own queues. `expected_tables` come from an undisturbed local run.

    `run` and `retry` block, and call the command in this process. `start_run` and `start_retry` return a subprocess.
    """

    def __init__(self, servers, fault, corpus, directory, expected_tables, store_location=None):
        self.servers = servers
        self.fault = fault
        self.corpus = corpus
        self.expected_tables = expected_tables
        store_location = store_location or f"s3://paraph/{uuid.uuid4().hex}"
        settings = {"PARAPH_STORE": store_location, "PARAPH_LEASE_SECONDS": str(LEASE_SECONDS)}
        self.shell = Shell(directory, servers.env | fault.env | settings)
        with pytest.MonkeyPatch.context() as patch:
            for name, value in servers.env.items():
                patch.setenv(name, value)
            self.store = open_store(store_location)
        self.broker = Broker(servers.env["PARAPH_BROKER"], store_location)
        self.redis = self.broker.redis
        self._processes = []
        fault.inject("nothing")

    def start_worker(self, *options, concurrency=1, env=None, spawning=False):
        """Start a worker in an empty directory, which holds its cache. With `spawning`, it spawns as on macOS."""
        directory = self.shell.directory / uuid.uuid4().hex
        directory.mkdir()
        shell = Shell(directory, self.shell.env | {"TMPDIR": str(directory)} | (env or {}))
        if spawning:
            (directory / "sitecustomize.py").write_text(_SPAWNING_SITECUSTOMIZE)
            shell.env["PYTHONPATH"] += f"{os.pathsep}{directory}"
        with (directory / "log").open("w") as log_file:
            arguments = ["worker", "--concurrency", concurrency, *options]
            worker = self._start_process(shell, *arguments, stdout=log_file, stderr=subprocess.STDOUT)
        worker.log_path = directory / "log"
        return worker

    @contextmanager
    def pause_worker(self):
        """Let tasks wait in the queue of a running cluster. That is much quicker than to start a worker afterwards."""
        self.worker.send_signal(signal.SIGSTOP)
        try:
            time.sleep(3 * Transport.brpop_timeout)  # Its last request for a task must expire.
            yield
        finally:
            self.worker.send_signal(signal.SIGCONT)

    def run(self, *options, status=0, **keywords):
        return self.shell.invoke(*self._build_run_arguments(options, **keywords), status=status)

    def start_run(self, *options, **keywords):
        return self._start_process(self.shell, *self._build_run_arguments(options, **keywords))

    def retry(self, *options, status=0):
        return self.shell.invoke("retry", "mine", *options, "--out", "mine", "--no-html", status=status)

    def start_retry(self):
        return self._start_process(self.shell, "retry", "mine", "--out", "mine", "--no-html")

    def wait_for_call(self, stage, call_count=1):
        """Wait for that many calls of a stage of the faulty plug-in, and return the pid of the last."""
        return wait_until(lambda: self.fault.list_caller_pids(stage)[call_count - 1 :])[0]

    def wait_for_workers(self, worker_count):
        wait_until(lambda: len(list_live_workers(self.store)) == worker_count)

    def list_queue_keys(self):
        """Return the Redis keys of this store's non-empty task lists."""
        return self.redis.keys(f"{self.broker.queue_prefix}*")

    def wait_until_idle(self):
        """Wait until no task is queued or leased. It checks twice, as a task is neither during its delivery."""
        for _ in range(2):
            time.sleep(0.1)
            wait_until(
                lambda: not (self.list_queue_keys() or self.redis.exists(self.broker.fair_queue.leases_key))
            )

    def assert_matches_local_run(self, client=None, name="mine"):
        """Wait for `client`, if given, and compare the tables that it wrote."""
        if client:
            wait_for_exit(client)
        assert self.shell.read_tables(name) == self.expected_tables

    def collect_tables(self, name="mine"):
        self.shell.invoke("report", name, "--out", name, "--no-html")
        return self.shell.read_tables(name)

    def close(self):
        for process in self._processes:
            kill_process_group(process)

    def _build_run_arguments(self, options, name="mine", corpus=None, experiment=None):
        inputs = [experiment or self.fault.write_experiment(), "--corpus", corpus or self.corpus]
        return ["run", *inputs, "--jobs=1", *options, "--name", name, "--out", name, "--no-html"]

    def _start_process(self, shell, *arguments, **options):
        process = shell.start(*arguments, start_new_session=True, **options)
        self._processes.append(process)
        return process


def format_overrides(*settings):
    return [f"--set={setting}" for setting in settings]


def wait_for_stderr(process, text):
    assert any(text in line for line in process.stderr)


def kill_process_group(process):
    """Kill a process with all its children, as when its machine loses power."""
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
