"""The cost of a plug-in's snapshot: the delay from an edit to a worker, and the overhead on a whole run."""

import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.cluster import start_workers
from benchmarks.harness import Measurement, run_paraph
from tests.cluster.servers import ClusterServers
from tests.commands import Shell, wait_for_exit, wait_until
from tests.plugins.projects import write_files

ROUNDS = 3
PROCESS_COUNT = 2
EXPERIMENT = """
[protocol]
kind = "writer-independent"
repetitions = 10
references = [1, 5, 10]

[[system]]
name = "zones"
features = "zones"
cells = [4, 8]
classifier = ["ldf", "logistic"]
"""
PLUGIN = """
from pathlib import Path

import numpy as np

import paraph
import zones_helper

POWER = float((Path(__file__).parent / "power.txt").read_text())


class Zones(paraph.Features):
    cells: int = 4

    def extract(self, mask):
        zones_helper.report_call()
        counts, _, _ = np.histogram2d(*np.nonzero(mask), bins=self.cells)
        return (counts.ravel() / mask.sum()) ** POWER
"""
PROJECT_FILES = {"zones.py": PLUGIN, "zones_helper.py": "def report_call(): pass\n", "power.txt": "0.5"}
PACKAGE_METADATA = {
    "zones-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: zones\nVersion: 1\n",
    "zones-1.dist-info/entry_points.txt": "[paraph.features]\nzones = zones:Zones\n",
}


def measure_snapshots(cedar: Path, directory: Path) -> Iterator[Measurement]:
    """Measure both figures on CEDAR, with a plug-in that has a helper module and a data file."""
    project = write_files(directory / "project", PROJECT_FILES | {"zones.toml": EXPERIMENT})
    command = ["run", project / "zones.toml", "--corpus", cedar, "--no-html"]
    yield _measure_edit_latency([*command, "--plug-in", project / "zones.py"], project, directory)

    write_files(project, PROJECT_FILES)
    installed_env = {"PYTHONPATH": str(write_files(directory / "site", PROJECT_FILES | PACKAGE_METADATA))}
    snapshot_seconds, installed_seconds = [], []
    for index in range(ROUNDS):
        usage = run_paraph(
            *command, "--plug-in", project / "zones.py", directory=directory / f"snapshot-{index}"
        )
        snapshot_seconds.append(usage.seconds)
        usage = run_paraph(*command, directory=directory / f"installed-{index}", env=installed_env)
        installed_seconds.append(usage.seconds)
    snapshot, installed = min(snapshot_seconds), min(installed_seconds)
    method = f"{snapshot:.2f} s with --plug-in against {installed:.2f} s installed; local, best of {ROUNDS}"
    yield Measurement("Overhead of a snapshot", 100 * (snapshot / installed - 1), "%", method)


def _measure_edit_latency(command: list[object], project: Path, directory: Path) -> Measurement:
    latencies = []
    with closing(ClusterServers(directory)) as servers:
        env = servers.env | {"PARAPH_STORE": "s3://paraph/edits", "PARAPH_ALLOW_USER_CODE": "1"}
        with start_workers(env, PROCESS_COUNT, directory / "worker"):
            run_paraph(*command, directory=directory / "client", env=env)
            for index in range(ROUNDS):
                marker = directory / f"called-{index}"
                helper = f"def report_call(): open({str(marker)!r}, 'a').close()\n"
                start_time = time.time()
                write_files(project, {"zones_helper.py": helper})
                client = Shell(directory / "client", env).start(*command)
                wait_until(marker.exists)
                latencies.append(time.time() - start_time)
                wait_for_exit(client)
    method = (
        f"median of {ROUNDS}, from saving a helper to its first call; the start of `paraph run` is included"
    )
    return Measurement("From an edit to its first task on a warm worker", median(latencies), "s", method)
