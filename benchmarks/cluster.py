"""A cluster on one machine, with real Redis and MinIO: its overhead, its traffic and its scheduling."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from subprocess import DEVNULL
from unittest.mock import patch

from benchmarks.commands import build_grid_command
from benchmarks.harness import Measurement, format_settings, run_paraph
from paraph import Lab, draw_corpus
from paraph.orchestrator.execution.runs import open_run
from paraph.orchestrator.execution.store_snapshot import StoreSnapshot
from paraph.shared.queue.heartbeat import list_live_workers
from tests.cluster.proxy import CountingProxy
from tests.cluster.servers import ClusterServers
from tests.commands import Shell, wait_until
from tests.faults import FaultInjector

LOCAL_ENV = {"PARAPH_BROKER": "", "PARAPH_STORE": ".paraph"}
"""`start_workers` puts the cluster's settings into the environment."""
FITS_PER_JOB = 3
"""A job trains three folds."""
SHARING_PROCESSES, SHARING_TASK_SECONDS = 4, 6
MACHINES, PROCESSES_PER_MACHINE = 4, 16
BUSY_SECONDS = 30
JOB_SECONDS = {"a job of the CEDAR grid": 0.3, "a job of `learned`, or of an SVM": 3}
HAFEMANN_EXPERIMENT = """
protocol = {kind = "hafemann"}
system = [{features = "hog", classifier = "svm-rbf"}]
"""


@contextmanager
def start_workers(
    env: dict[str, str], process_count: int, directory: Path, machine_count: int = 1
) -> Iterator[Lab]:
    """Run workers that each have their own cache, as separate machines would. Yield a Lab that uses them."""
    workers = []
    try:
        for machine in range(machine_count):
            machine_directory = directory / str(machine)
            machine_directory.mkdir(parents=True, exist_ok=True)
            shell = Shell(machine_directory, env | {"TMPDIR": str(machine_directory)})
            workers.append(
                shell.start("worker", "--concurrency", process_count, stdout=DEVNULL, stderr=DEVNULL)
            )
        with patch.dict(os.environ, {name: value for name, value in env.items() if name != "PYTHONPATH"}):
            lab = Lab(progress=False)
            wait_until(lambda: len(list_live_workers(lab.store)) == machine_count)
            time.sleep(2)
            yield lab
    finally:
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.wait()


def measure_overhead(cedar: Path, directory: Path) -> Iterator[Measurement]:
    """Compare a cluster with a local run, for large arrays and for small trials."""
    yield _compare_grid(cedar, directory / "grid")
    yield _compare_small_trials(directory / "trials")


def _compare_grid(cedar: Path, directory: Path) -> Measurement:
    command = [*build_grid_command(cedar), "--no-html"]
    local_seconds, cluster_seconds = [], []
    with closing(ClusterServers(directory)) as servers:
        for index in range(3):
            local_seconds.append(
                run_paraph(*command, "--jobs", 2, directory=directory / f"local-{index}").seconds
            )
            env = servers.env | {"PARAPH_STORE": f"s3://paraph/{index}"}
            with start_workers(env, 2, directory / "worker"):
                cluster_seconds.append(run_paraph(*command, directory=directory / "client", env=env).seconds)
    cluster, local = min(cluster_seconds), min(local_seconds)
    method = f"{cluster:.1f} s against {local:.1f} s; two worker processes, all on the same cores"
    return Measurement("CEDAR grid on a cluster", cluster / local, "× the local time", method)


def _compare_small_trials(directory: Path) -> Measurement:
    """Under `hafemann`, each writer's classifier is a trial."""
    directory.mkdir()
    experiment = directory / "hog.toml"
    experiment.write_text(HAFEMANN_EXPERIMENT)
    with (
        closing(ClusterServers(directory)) as servers,
        start_workers(servers.env, 2, directory / "worker") as lab,
    ):
        # The small corpus fills the kernel cache and warms the workers.
        for writer_count in (12, 60):
            corpus = directory / str(writer_count)
            draw_corpus(corpus, writer_count, genuine=14, forgeries=6, size=(900, 400))
            command = ["run", experiment, "--corpus", corpus, "--out", "out"]
            local, cluster = (
                run_paraph(*command, directory=directory / f"{name}-{writer_count}", env=env).seconds
                for name, env in (("local", LOCAL_ENV), ("cluster", servers.env))
            )
            lab.delete(*lab.runs())
    method = (
        f"{cluster:.1f} s against {local:.1f} s, with the report; 60 synthetic writers, two worker processes"
    )
    return Measurement("`hog` under `hafemann` on a cluster", cluster / local, "× the local time", method)


def measure_traffic(cedar: Path, directory: Path) -> Iterator[Measurement]:
    """Count the bytes that the store sends during the CEDAR grid."""
    single_mb, many_mb = (
        _count_sent_megabytes(cedar, directory / str(count), count, count) for count in (1, 4)
    )
    method = "all that MinIO sent to the workers and the client"
    yield Measurement("Read from the store by 4 machines of 4 processes", many_mb, "MB", method)
    method = f"{single_mb:.0f} MB with one"
    yield Measurement("The same against one process", many_mb / single_mb, "× the bytes", method)


def _count_sent_megabytes(cedar: Path, directory: Path, machine_count: int, process_count: int) -> float:
    with (
        closing(ClusterServers(directory)) as servers,
        closing(CountingProxy(servers.minio.endpoint.port)) as proxy,
    ):
        env = servers.env | {"AWS_ENDPOINT_URL": proxy.url}
        with start_workers(env, process_count, directory / "worker", machine_count):
            run_paraph(*build_grid_command(cedar), "--no-html", directory=directory / "client", env=env)
        return proxy.sent_bytes / 1e6


def measure_fair_sharing(directory: Path) -> Iterator[Measurement]:
    """Submit a small run behind a large one, and then two large runs together. Tasks sleep, so few cores suffice."""
    draw_corpus(directory / "corpus", writers=9, genuine=8, forgeries=8)
    slow_fault, fast_fault = FaultInjector(directory / "slow"), FaultInjector(directory / "fast")
    slow_fault.inject(f"fit sleeps {SHARING_TASK_SECONDS / FITS_PER_JOB}")
    fast_fault.inject(f"fit sleeps {SHARING_TASK_SECONDS / FITS_PER_JOB / 3}")
    command = ["run", slow_fault.write_experiment(alone=True), "--corpus", directory / "corpus", "--jobs", 1]
    options_by_run = {
        "large": [*format_settings("protocol.repetitions=400"), "--detach"],
        "small": format_settings("seed=1"),
        "fast": format_settings(
            "protocol.repetitions=40", f"system.classifier_cue={fast_fault.directory / 'cue'}"
        ),
    }
    with closing(ClusterServers(directory)) as servers:
        env = servers.env | slow_fault.env
        with start_workers(env, SHARING_PROCESSES, directory) as lab:
            for name, options in options_by_run.items():
                run_paraph(*command, "--name", name, *options, directory=directory, env=env)
            large_times, small_times, fast_times = (_list_result_times(lab, name) for name in options_by_run)
            delay_seconds = small_times[0] - lab.status("small").created
            lab.cancel("large")
    method = f"{SHARING_PROCESSES} processes, and tasks that sleep {SHARING_TASK_SECONDS} s"
    yield Measurement(
        "First result of 3 trials behind 1,200",
        delay_seconds / SHARING_TASK_SECONDS,
        "task durations",
        method,
    )
    concurrent_count = sum(fast_times[0] < result_time < fast_times[-1] for result_time in large_times)
    yield Measurement(
        "Share of a second run, whose tasks are a third as long",
        100 * len(fast_times) / (len(fast_times) + 3 * concurrent_count),
        "% of the time",
        f"{len(fast_times)} of its trials against {concurrent_count} of the first run's",
    )


def _list_result_times(lab: Lab, run_name: str) -> list[float]:
    return sorted(
        result.info.modified_time for result in StoreSnapshot(open_run(lab.store, run_name)).results
    )


def measure_utilisation(directory: Path) -> Iterator[Measurement]:
    """Measure how busy the queue keeps many processes, with jobs that sleep."""
    fault, process_count = FaultInjector(directory / "fault"), MACHINES * PROCESSES_PER_MACHINE
    draw_corpus(directory / "corpus", writers=9, genuine=8, forgeries=8)
    command = ["run", fault.write_experiment(alone=True), "--corpus", directory / "corpus", "--no-html"]
    with closing(ClusterServers(directory)) as servers:
        env = servers.env | fault.env
        with start_workers(env, PROCESSES_PER_MACHINE, directory / "worker", MACHINES) as lab:
            # A first run makes every process import its libraries.
            fault.inject("fit sleeps 1")
            run_paraph(
                *command,
                *format_settings(f"protocol.repetitions={2 * process_count}"),
                directory=directory,
                env=env,
            )
            for seed, (job_description, job_seconds) in enumerate(JOB_SECONDS.items(), 1):
                fault.inject(f"fit sleeps {job_seconds / FITS_PER_JOB}")
                job_count = round(BUSY_SECONDS / job_seconds) * process_count
                settings = format_settings(f"protocol.repetitions={job_count}", f"seed={seed}")
                run_paraph(*command, *settings, "--name", f"timed-{seed}", directory=directory, env=env)
                results = lab.results(f"timed-{seed}")
                seconds = (results.finished or 0) - results.status.created
                method = (
                    f"{job_count} jobs that sleep as long as {job_description} computes, in {seconds:.1f} s from "
                    "submission to the last result; only sleeping counts as busy"
                )
                name = f"{process_count} processes with jobs of {job_seconds} s"
                yield Measurement(name, 100 * BUSY_SECONDS / seconds, "% busy", method)
