"""Disconnects a worker's machine during a run, and checks that the results equal those of a local run.

Three network namespaces simulate three machines, under TLS and default settings. They have no route to any other
host. It takes a few minutes, and needs Linux, root and iproute2:

    python -m tests.cluster.partition
"""

import os
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from paraph import draw_corpus
from paraph.orchestrator.services import programs
from paraph.orchestrator.services.service import SupervisedProcess
from tests.cluster.commands import (
    PARAPH,
    ClusterUpProcess,
    build_environment,
    get_tls_options,
    make_certificates,
    run_paraph,
)
from tests.commands import Shell, wait_until
from tests.faults import FaultInjector

TIMEOUT_SECONDS = 400


@dataclass(frozen=True)
class Machine:
    number: int

    @property
    def namespace(self):
        return f"paraph-{os.getpid()}-{self.number}"

    @property
    def address(self):
        return f"10.77.0.{self.number}"

    @property
    def command_prefix(self):
        return ["ip", "netns", "exec", self.namespace]

    def run_ip(self, arguments):
        subprocess.run(["ip", "-netns", self.namespace, *arguments.split()], check=True)


SERVER, CONNECTED, PARTITIONED = MACHINES = [Machine(number) for number in (1, 2, 3)]


def create_network(stack):
    """The server's interface `lan` is a bridge. Each other machine's is a veth pair to that bridge."""
    for machine in MACHINES:
        subprocess.run(["ip", "netns", "add", machine.namespace], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "delete", machine.namespace])
        if machine is SERVER:
            SERVER.run_ip("link add lan type bridge")
        else:
            SERVER.run_ip(f"link add port{machine.number} type veth peer lan netns {machine.namespace}")
            SERVER.run_ip(f"link set port{machine.number} master lan up")
        machine.run_ip(f"address add {machine.address}/24 dev lan")
        machine.run_ip("link set lan up")
        machine.run_ip("link set lo up")


def check_partition(directory, stack):
    corpus = directory / "corpus"
    draw_corpus(corpus, writers=9, genuine=8, forgeries=8)
    fault = FaultInjector(directory / "fault")
    experiment = fault.write_experiment('kind = "writer-independent"\nrepetitions = 4\nreferences = [1, 3]')
    run_arguments = ("run", experiment, "--corpus", corpus, "--no-html")
    shell = Shell(directory, fault.env)
    shell.invoke(*run_arguments, "--store", "store", "--out", "local")

    # Any installation happens now, while there is a network.
    programs.REDIS.find_executable()
    programs.MINIO.find_executable()
    create_network(stack)
    tls_options = get_tls_options(make_certificates(directory / "tls", SERVER.address))
    options = ("--workers=0", "--listen=0.0.0.0", f"--host={SERVER.address}", *tls_options)
    up = ClusterUpProcess(directory / "cluster", *options, command_prefix=SERVER.command_prefix)
    env = stack.enter_context(closing(up)).env | fault.env

    def start_command(machine, *arguments):
        command = [*machine.command_prefix, *PARAPH, *map(str, arguments)]
        process = SupervisedProcess(
            command, build_environment(env), directory / f"machine-{machine.number}.log"
        )
        stack.callback(process.kill)
        return process

    def start_run(name):
        return start_command(SERVER, *run_arguments, "--name", name, "--out", directory / name)

    def wait_for_run(client, name):
        """Check the run's tables, and return the seconds that it took from now."""
        start_time = time.monotonic()
        wait_until(lambda: client.exit_status is not None, TIMEOUT_SECONDS)
        assert client.exit_status == 0
        assert shell.read_tables(name) == shell.read_tables("local")
        return time.monotonic() - start_time

    connected_worker = start_command(CONNECTED, "worker", "--concurrency=1")
    start_command(PARTITIONED, "worker", "--concurrency=1")
    fault.inject("fit waits")
    client = start_run("partitioned")
    wait_until(lambda: len(set(fault.list_caller_pids("fit"))) == 2, TIMEOUT_SECONDS)
    # The link stays up without the bridge, so packets are dropped and neither end is notified.
    SERVER.run_ip(f"link set port{PARTITIONED.number} nomaster")
    fault.clear_fault()
    print("Both workers were training, and one is now disconnected.", flush=True)
    seconds = wait_for_run(client, "partitioned")
    print(f"The run ended {seconds:.0f} s later, with the local run's CSV files.", flush=True)

    connected_worker.stop(60)
    assert run_paraph("delete", "partitioned", env=env, command_prefix=SERVER.command_prefix).returncode == 0
    SERVER.run_ip(f"link set port{PARTITIONED.number} master lan")
    seconds = wait_for_run(start_run("reconnected"), "reconnected")
    print(f"After reconnecting, that worker computed the run alone in {seconds:.0f} s, with the same files.")


def main():
    directory = Path(tempfile.mkdtemp(prefix="paraph-partition-"))
    print(f"Logs and results go to {directory}.", flush=True)
    with ExitStack() as stack:
        check_partition(directory, stack)


if __name__ == "__main__":
    main()
