"""What the submitting machine does in a cluster's run: its share of the CPU time, and the memory for a large corpus."""

import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from PIL import Image, ImageDraw

from benchmarks.cluster import start_workers
from benchmarks.harness import Measurement, format_settings, run_paraph
from paraph import Lab
from paraph.orchestrator.execution.planner import complete_draft, load_measurements
from paraph.orchestrator.execution.request import Request
from paraph.orchestrator.execution.store_snapshot import StoreSnapshot
from paraph.shared.files import create_temporary_directory
from paraph.shared.store import open_store
from tests.cluster.servers import ClusterServers

PRESET_OVERRIDES = {
    "radon-dtw": [],
    "mdf": [],
    "recommended": [],
    "learned": ["system.steps=10"],
    "aligned": ["system.steps=2"],
}
"""Training a network for all its steps takes the workers many minutes, and takes the client no time."""
NETWORK_WRITERS = "1-12"
CORE_COUNT = 64

GENUINE_COUNT, FORGERY_COUNT = 30, 20
SCAN_SIZE = (96, 48)
LARGE_RUN_OVERRIDES = [
    "system.preprocessing=otsu",
    "system.angles=6",
    "system.length=32",
    "protocol.repetitions=2",
    "protocol.references=1,5",
]


def measure_client_share(cedar: Path, directory: Path, presets: Sequence[str] = ()) -> Iterator[Measurement]:
    """Run each preset from an empty store. The total is that of the client, the worker, Redis and MinIO.

    The serial part is the client's whole command, and the one task that builds the plan.
    """
    with (
        closing(ClusterServers(directory)) as servers,
        start_workers(servers.env, 2, directory / "worker") as lab,
    ):
        # A worker lives for weeks, so its imports are not a cost of one run.
        for preset in ("radon-dtw", "recommended"):
            lab.run(
                preset, cedar, writers="1-9", overrides=["protocol.repetitions=1", "protocol.references=1"]
            )
        for preset in presets or PRESET_OVERRIDES:
            lab.delete(*lab.runs())
            overrides = PRESET_OVERRIDES[preset]
            writers = NETWORK_WRITERS if overrides else None
            options = [*format_settings(*overrides), *(["--writers", writers] if writers else [])]
            command = ["run", preset, "--corpus", cedar, *options, "--out", preset, "--no-html"]
            start_seconds = _sum_descendant_seconds()
            client_seconds = run_paraph(*command, directory=directory / "client", env=servers.env).cpu_seconds
            total_seconds = client_seconds + _sum_descendant_seconds() - start_seconds

            planning_seconds = _measure_planning(
                lab, Request.from_arguments(preset, cedar, {"overrides": overrides, "writers": writers})
            )
            serial_fraction = (client_seconds + planning_seconds) / total_seconds
            corpus = f"CEDAR, writers {writers}, {overrides[0]}" if writers else "CEDAR"
            method = f"{corpus}: {client_seconds:.2f} of {total_seconds:.1f} s, without the HTML"
            yield Measurement(
                f"`{preset}`: the client's share",
                100 * client_seconds / total_seconds,
                "% of the CPU time",
                method,
            )
            method = f"the client, and {planning_seconds:.2f} s of planning on one worker"
            yield Measurement(f"`{preset}`: serial fraction", 100 * serial_fraction, "%", method)
            speedup = 1 / (serial_fraction + (1 - serial_fraction) / CORE_COUNT)
            yield Measurement(
                f"`{preset}`: speed-up on {CORE_COUNT} cores", speedup, "× at most", "Amdahl's law"
            )


def measure_large_corpus(directory: Path, file_count: int = 100_000) -> Iterator[Measurement]:
    """Run a synthetic corpus on a cluster from an empty store to the report, and track each process's memory."""
    corpus, writer_count = directory / "corpus", math.ceil(file_count / (GENUINE_COUNT + FORGERY_COUNT))
    with ProcessPoolExecutor(2) as processes:
        list(processes.map(partial(_draw_writer, corpus), range(1, writer_count + 1), chunksize=100))
    command = ["run", "radon-dtw", "--corpus", corpus, *format_settings(*LARGE_RUN_OVERRIDES), "--out", "out"]
    with closing(ClusterServers(directory)) as servers, start_workers(servers.env, 2, directory / "worker"):
        (worker,) = (child for child in psutil.Process().children() if "worker" in child.cmdline())
        processes_by_name = {
            "Redis": psutil.Process(servers.redis.process.pid),
            "MinIO": psutil.Process(servers.minio.process.pid),
            "the worker's main process": worker,
        }
        start_seconds = _sum_descendant_seconds()
        usage = run_paraph(*command, directory=directory / "client", env=servers.env)
        total_seconds = usage.cpu_seconds + _sum_descendant_seconds() - start_seconds
        for number, child in enumerate(worker.children(recursive=True), 1):
            processes_by_name[f"the worker's child process {number}"] = child
        peaks = {"the client": usage.peak_mib} | {
            name: _read_peak_mib(process) for name, process in processes_by_name.items()
        }
    title = f"{writer_count * (GENUINE_COUNT + FORGERY_COUNT):,} files on a cluster"
    method = f"with the HTML; the client has {usage.cpu_seconds:.0f} of {total_seconds:.0f} s of CPU time"
    yield Measurement(title, usage.seconds, "s", method)
    for name, peak_mib in peaks.items():
        yield Measurement(f"{title}: {name}", peak_mib, "MiB", "peak resident memory")


def _measure_planning(lab: Lab, request: Request) -> float:
    """Return the CPU seconds for building the plan of a finished run again, and for listing all its jobs."""
    ((pending, _),) = request.draft_runs(lab.store)
    start_time = time.process_time()
    planned = complete_draft(lab.store, pending.plan, load_measurements(lab.store, pending.plan), {})
    with create_temporary_directory() as empty_directory:
        run = replace(pending, store=open_store(str(empty_directory))).attach_plan(planned.plan)
        run.save_plan()
        StoreSnapshot(run).list_remaining_work()
    return time.process_time() - start_time


def _sum_descendant_seconds() -> float:
    """Return the CPU time of the live descendants of this process, with that of their own ended children."""
    return sum(sum(process.cpu_times()[:4]) for process in psutil.Process().children(recursive=True))


def _read_peak_mib(process: psutil.Process) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def _draw_writer(corpus: Path, writer: int) -> None:
    """Draw random polylines around one template. `draw_corpus` would take longer than the run."""
    generator = np.random.default_rng(writer)
    size = np.array(SCAN_SIZE)
    template = np.column_stack([np.linspace(0.15, 0.85, 12), generator.uniform(0.2, 0.8, 12)])
    template[:, 0] += generator.uniform(-0.1, 0.1, 12)
    for label, count, deviation in (("genuine", GENUINE_COUNT, 0.05), ("forged", FORGERY_COUNT, 0.08)):
        label_directory = corpus / f"{writer:06}" / label
        label_directory.mkdir(parents=True)
        for number in range(1, count + 1):
            points = (template + generator.normal(0, deviation, template.shape)).clip(0.06, 0.94) * size
            image = Image.new("L", SCAN_SIZE, 245)
            ImageDraw.Draw(image).line(points.ravel().tolist(), fill=40, width=2)
            image.save(label_directory / f"{number}.png", compress_level=1)
