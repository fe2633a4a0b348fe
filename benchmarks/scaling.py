"""How the cost grows with the size of scans and with the numbers of writers, trials and cores."""

import math
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.cluster import PROCESSES_PER_MACHINE, start_workers
from benchmarks.harness import Measurement, format_settings, run_paraph
from paraph import Lab, draw_corpus
from paraph.orchestrator.execution.cost_estimation import measure_costs
from paraph.orchestrator.execution.estimates import Cost, Costs
from paraph.orchestrator.execution.request import Request
from paraph.orchestrator.execution.runs import Run
from paraph.orchestrator.execution.store_snapshot import StoreSnapshot
from paraph.shared.records.plan import Step
from paraph.shared.store.jobs import ArrayJob, Job
from paraph.workers.plan import Plan
from tests.cluster.servers import ClusterServers
from tests.commands import wait_until

_SMALL_RADON = ["system.angles=6", "system.classifier=ldf", "protocol.repetitions=2"]
EXPERIMENTS_BY_PROTOCOL = {
    "writer-independent": ["radon-dtw", *_SMALL_RADON, "protocol.references=3"],
    "writer-dependent": [
        *("mdf", "system.features=emdf", "system.classifier=svm-rbf"),
        'protocol.setting={name = "few", train_genuine = 3, test_genuine = 2, test_forgeries = 2}',
    ],
    **{kind: ["radon-dtw", f"protocol={kind}", *_SMALL_RADON] for kind in ("pairs", "hafemann", "dichotomy")},
}
"""A preset and its overrides. `utsig` is omitted, because it is `hafemann` with other counts."""
WIDE_GRID = ["protocol.references=1,2,3,4,5,6,7", "protocol.repetitions=400", "system.angles=1,2,3,4,6,12"]
"""7 × 400 × 3 splits × 12 systems, which is the paper's grid with more repetitions."""
TINY_TRIALS = ["protocol.references=3", "system.angles=2", "system.length=16", "system.classifier=ldf"]
"""The training and the scoring of three folds."""
STORE_CORES = 8


def measure_large_scans(directory: Path) -> Iterator[Measurement]:
    durations = []
    for width, height in ((750, 350), (3000, 1400)):
        corpus = directory / str(width)
        draw_corpus(corpus, writers=6, genuine=16, forgeries=16, size=(width, height))
        command = ["run", "radon-dtw", "--corpus", corpus, "--set", "protocol.repetitions=1"]
        durations.append(run_paraph(*command, directory=directory).seconds)
    small_seconds, large_seconds = durations
    method = f"192 scans, one repetition of the grid: {large_seconds:.1f} s against {small_seconds:.1f} s"
    yield Measurement(
        "3,000 × 1,400 pixels against a sixteenth", large_seconds / small_seconds, "× the time", method
    )


def measure_many_writers(directory: Path, base_count: int = 160) -> Iterator[Measurement]:
    """Run each protocol with one system from an empty store to the report, on `base_count` and ten times as many."""
    corpus, large_count = directory / "corpus", 10 * base_count
    draw_corpus(corpus, large_count, genuine=14, forgeries=4, size=(120, 60))
    for protocol, (preset, *settings) in EXPERIMENTS_BY_PROTOCOL.items():
        command = ["run", preset, "--corpus", corpus, "--out", "out", *format_settings(*settings)]
        usages = []
        for writer_count in (base_count, large_count):
            usages.append(run_paraph(*command, "--writers", f"1-{writer_count}", directory=directory / "run"))
            shutil.rmtree(directory / "run")
        small, large = usages
        name = f"{large_count:,} writers, {protocol}"
        method = f"18 images a writer: {large.cpu_seconds:.0f} s against {small.cpu_seconds:.0f} s"
        yield Measurement(
            f"{name}, against {base_count:,}", large.cpu_seconds / small.cpu_seconds, "× the CPU time", method
        )
        yield Measurement(f"{name}, largest process", large.peak_mib, "MiB", "the same run")


def measure_many_trials(directory: Path) -> Iterator[Measurement]:
    corpus = directory / "corpus"
    draw_corpus(corpus, writers=9, genuine=8, forgeries=8)
    start_time = time.perf_counter()
    preview = Lab(directory / "empty", progress=False).preview("radon-dtw", corpus, overrides=WIDE_GRID)
    seconds = time.perf_counter() - start_time
    yield Measurement(
        f"Expanding {preview.stages['trials'].total:,} trials", seconds, "s", "a dry run through the API"
    )
    with closing(ClusterServers(directory)) as servers:
        with start_workers(servers.env, 2, directory / "worker") as lab:
            lab.run("radon-dtw", corpus, overrides=WIDE_GRID, name="wide")
        seconds = run_paraph("status", "wide", directory=directory, env=servers.env).seconds
    yield Measurement("Their status from MinIO", seconds, "s", "the whole command, with every trial done")


@dataclass(frozen=True)
class JobRates:
    """The jobs that each part of a cluster handles in a CPU second."""

    redis: float
    store: float
    main_process: float
    child_process: float
    sending: float
    collecting: float


def estimate_more_cores(cedar: Path, directory: Path) -> Iterator[Measurement]:
    """Estimate a run's duration on larger clusters, from its measured costs and the rates of the cluster's parts."""
    rates = _measure_job_rates(directory)
    for part, rate in vars(rates).items():
        name = f"Rate of {part.replace('_', ' ')}"
        yield Measurement(name, rate, "jobs a CPU second", "trials that cost nearly nothing")
    for preset in ("radon-dtw", "learned"):
        with Lab(directory / preset, progress=False)._open_planner([]) as planner:
            (drafted,) = Request.from_arguments(preset, cedar, {}).draft_runs(planner.store)
            dispatcher = planner.plan_run(drafted)
            costs = measure_costs(dispatcher.run, planner.executor, should_stop=lambda: False)
        assert isinstance(costs, Costs), costs
        for core_count in (8, 64, 256):
            fast, slow = (
                _estimate_seconds(dispatcher.run, costs, rates, core_count, bits / 8) for bits in (1e10, 1e9)
            )
            method = f"an estimate, at 10 Gbit/s; {slow:.1f} s at 1 Gbit/s"
            yield Measurement(f"`{preset}` on CEDAR with {core_count} cores", fast, "s", method)


def _measure_job_rates(directory: Path, job_count: int = 300) -> JobRates:
    corpus = directory / "corpus"
    draw_corpus(corpus, writers=9, genuine=8, forgeries=8)
    with (
        closing(ClusterServers(directory)) as servers,
        start_workers(servers.env, 2, directory / "worker") as lab,
    ):
        lab.run("radon-dtw", corpus, overrides=[*TINY_TRIALS, "seed=1"])
        (worker,) = (child for child in psutil.Process().children() if "worker" in child.cmdline())
        redis, minio = (psutil.Process(server.process.pid) for server in (servers.redis, servers.minio))
        parts = [[redis], [minio], [worker], worker.children()]
        start_seconds = [_get_cpu_seconds(part) for part in parts]

        start_time = time.process_time()
        name = lab.submit("radon-dtw", corpus, overrides=[*TINY_TRIALS, f"protocol.repetitions={job_count}"])
        sending_seconds = time.process_time() - start_time
        queue = lab._connect_cluster().broker.fair_queue
        wait_until(lambda: time.sleep(1) or not queue.list_shares_by_priority(), seconds=1200)
        part_seconds = [
            _get_cpu_seconds(part) - start for part, start in zip(parts, start_seconds, strict=True)
        ]

        start_time = time.process_time()
        assert lab.results(name).complete
        part_seconds += [sending_seconds, time.process_time() - start_time]
    return JobRates(*(job_count / seconds for seconds in part_seconds))


def _get_cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _estimate_seconds(
    run: Run, costs: Costs, rates: JobRates, core_count: int, bytes_per_second: float
) -> float:
    """Estimate the time from submission to the last result, on machines of 16 cores that share the store's link.

    A stage lasts as long as the slowest of its computation, its longest job, Redis, the store and the sending of its
    jobs. The time of its traffic is added to that, as if nothing overlapped.
    """
    seconds = 0.0
    for jobs in StoreSnapshot(run).list_remaining_work().stages:
        job_count = len(jobs)
        job_costs = [costs.get_job_cost(job) for job in jobs]
        total_cost = Cost.from_sum(job_costs)
        machine_count = min(math.ceil(core_count / PROCESSES_PER_MACHINE), len(jobs))
        seconds += max(
            (total_cost.cpu_seconds + job_count / rates.child_process) / core_count,
            max(job_costs).cpu_seconds,
            job_count / rates.redis,
            job_count / rates.store / STORE_CORES,
            job_count / rates.main_process / machine_count,
            job_count / rates.sending,
        )
        read_bytes = _estimate_read_bytes(run.plan, jobs, costs, machine_count)
        seconds += (read_bytes + total_cost.size_bytes) / bytes_per_second
    return seconds


def _estimate_read_bytes(plan: Plan, jobs: Sequence[Job], costs: Costs, machine_count: int) -> float:
    read_bytes = 0.0
    for source in set().union(*(job.get_inputs(plan) for job in jobs)):
        readers = [job for job in jobs if source in job.get_inputs(plan)]
        step = readers[0].get_step(plan)
        if step is Step.DISSIMILARITIES and not plan.protocol.list_random_forgeries(plan.dataset, 0):
            continue
        # Extraction reads one writer's signatures. Any other job may read every writer's arrays.
        reads_one_writer = step is Step.FEATURES and plan.computations[source].step is Step.PREPARE
        reader_count = len({job.computation for job in readers} if reads_one_writer else readers)
        source_cost = Cost.from_sum(map(costs.get_job_cost, ArrayJob.list_for_computation(plan, source)))
        read_bytes += source_cost.size_bytes * min(machine_count, reader_count)
    return read_bytes
