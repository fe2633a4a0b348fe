"""Estimates of a run's duration and size: from the measured cost of each job, and from its recent throughput."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import numpy as np

from paraph.orchestrator.execution.store_snapshot import StoreSnapshot
from paraph.shared.errors import MissingError
from paraph.shared.records.base import Record
from paraph.shared.records.plan import Step
from paraph.shared.store import bundle, paths
from paraph.shared.store.jobs import ArrayJob, Job, TrialJob, Work

STARTUP_SECONDS = 2
"""The time that new processes take to import their libraries."""
_THROUGHPUT_WINDOW = 200
"""The number of most recent jobs from which the throughput is computed."""


class Cost(NamedTuple):
    """The CPU time of some work, and the size of its output."""

    cpu_seconds: float
    size_bytes: float

    @classmethod
    def from_sum(cls, costs: Iterable["Cost"]) -> "Cost":
        """Return the total, which is zero if `costs` is empty."""
        return cls(*map(sum, zip((0, 0), *costs, strict=True)))


class Estimate(Record):
    """The predicted duration and size of a run."""

    seconds: float
    """The wall time on `processes` processes, each with its own core of this machine's speed."""
    processes: int
    cpu_seconds: float
    size_bytes: int
    """The growth of the store."""


class Costs(Record):
    """The mean costs of one plan's jobs."""

    arrays: tuple[Cost, ...]
    """For each computation, the cost of one writer's arrays or of one fit."""
    trials: tuple[Cost, ...]
    """For each system, the cost of one trial."""

    def get_job_cost(self, job: Job) -> Cost:
        """Return the cost of an array job, or of all the trials of a trial job."""
        if isinstance(job, ArrayJob):
            return self.arrays[job.computation]
        return Cost.from_sum([self.trials[system] for system in job.systems] * len(job.splits))

    def estimate_work(self, work: Work, processes: int, other_bytes: int = 0) -> Estimate:
        """Estimate `work`. The jobs of a stage run in parallel, so a stage takes at least its longest job's time."""
        seconds = float(STARTUP_SECONDS if work else 0)
        stage_costs = []
        for stage in work.stages:
            job_costs = [self.get_job_cost(job) for job in stage]
            stage_cost = Cost.from_sum(job_costs)
            seconds += max(stage_cost.cpu_seconds / processes, max(job_costs).cpu_seconds)
            stage_costs.append(stage_cost)
        total = Cost.from_sum(stage_costs)
        return Estimate(
            seconds=seconds,
            processes=processes,
            cpu_seconds=total.cpu_seconds,
            size_bytes=round(total.size_bytes) + other_bytes,
        )


def estimate_time_left(snapshot: StoreSnapshot, work: Work, processes: int) -> tuple[float | None, list[str]]:
    """Return the seconds that `work` will take, or None, and the stages omitted because their cost is unknown."""
    run, plan = snapshot.run, snapshot.plan
    finished_jobs = _list_finished_jobs(snapshot, work)
    with suppress(MissingError):
        costs = bundle.load(run.store, paths.get_costs_key(run.plan_id), Costs).header
        recent_jobs = finished_jobs[-_THROUGHPUT_WINDOW:]
        samples = [(end_time, costs.get_job_cost(job).cpu_seconds) for end_time, job in recent_jobs]
        seconds_per_cpu_second = _compute_seconds_per_unit(samples)
        estimate = costs.estimate_work(work, processes)
        return (
            estimate.cpu_seconds * seconds_per_cpu_second if seconds_per_cpu_second else estimate.seconds,
            [],
        )

    current_step = work.stages[0][0].get_step(plan)
    samples = [(end_time, job.size) for end_time, job in finished_jobs if job.get_step(plan) is current_step]
    seconds_per_unit = _compute_seconds_per_unit(samples[-_THROUGHPUT_WINDOW:])
    if not seconds_per_unit:
        return None, []
    later_stages = [work.get_stage_name(stage, plan) for stage in range(1, len(work.stages))]
    return seconds_per_unit * sum(job.size for job in work.stages[0]), later_stages


def _list_finished_jobs(snapshot: StoreSnapshot, work: Work) -> list[tuple[float, Job]]:
    """Return (end time, job), oldest first. `prepare` counts only while it is the current stage.

    Otherwise the client may have done it, at a speed that says nothing about the workers.
    """
    plan = snapshot.plan
    is_preparing = work.get_stage_name(0, plan) == Step.PREPARE
    finished_jobs: list[tuple[float, Job]] = []
    for index, computation in enumerate(plan.computations):
        if is_preparing or computation.step is not Step.PREPARE:
            for job in ArrayJob.list_for_computation(plan, index):
                info = snapshot.find_object(job.get_key(plan))
                if info:
                    finished_jobs.append((info.modified_time, job))
    for _, group in groupby(snapshot.results, lambda listed_split: listed_split.key):
        listed_splits = list(group)
        splits, first = tuple(listed_split.split for listed_split in listed_splits), listed_splits[0]
        finished_jobs.append(
            (first.info.modified_time, TrialJob(splits=splits, systems=tuple(first.systems)))
        )
    return sorted(finished_jobs, key=lambda item: item[0])


def _compute_seconds_per_unit(samples: Sequence[tuple[float, float]]) -> float | None:
    """Return the wall time for one unit of work, from (end time, units) pairs in time order.

    The longest interval is replaced by the second longest, so the pause before a resumed run is ignored.
    """
    unit_count = sum(units for _, units in samples[1:])
    if len(samples) < 3 or not unit_count:
        return None
    intervals = np.sort(np.diff([end_time for end_time, _ in samples]))
    return float((intervals[:-1].sum() + intervals[-2]) / unit_count)
