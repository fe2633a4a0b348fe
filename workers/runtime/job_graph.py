"""The dependencies between the jobs of a `Work`.

Jobs are linked through *resources*, such as one writer's features, or all writers' tables. So a thousand trial jobs
that each read a thousand tables need two thousand edges.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

from paraph.shared.records.base import Array, Record
from paraph.shared.records.lazy import ValidateLazily
from paraph.shared.records.plan import Step
from paraph.shared.store.jobs import ArrayJob, ReductionJob, TrialJob, Work, is_per_writer
from paraph.shared.store.reductions import list_reduction_groups
from paraph.workers.plan import Plan
from paraph.workers.runtime.batches import ScheduledJob

Adjacency = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class _Arrays:
    """A computation's arrays for one writer or, with None, for all."""

    computation: int
    writer: int | None = None


@dataclass(frozen=True)
class _Results:
    """The results of one of `list_reduction_groups`."""

    group: int


_Resource = _Arrays | _Results


class JobGraph(Record):
    """Jobs and resources are numbered. It is built once, because every process of a cluster loads it."""

    jobs: Annotated[Sequence[ScheduledJob], ValidateLazily()]
    """Those of the work, and then the reductions of their results."""
    inputs: Adjacency
    outputs: Adjacency
    """For each job, the resources that it waits for, and those that it contributes to."""
    producers: Adjacency
    consumers: Adjacency
    """For each resource, its jobs."""
    stage_names: tuple[str, ...]
    sizes: tuple[int, ...]
    """For each job, what it counts for in a progress bar."""

    @classmethod
    def from_work(cls, plan: Plan, work: Work) -> Self:
        groups = list_reduction_groups(plan)
        group_by_split = {split: group for group, splits in enumerate(groups) for split in splits}
        jobs: list[ScheduledJob] = [*work.jobs]
        for group in sorted({group_by_split[split] for job in work.trial_jobs for split in job.splits}):
            jobs.append(ReductionJob(group=group, first_split=groups[group][0], last_split=groups[group][-1]))

        job_outputs = [_list_outputs(job, group_by_split) for job in jobs]
        job_inputs = [_list_inputs(plan, job) for job in jobs]
        # An input that no job produces is in the store already.
        resources = set().union(*job_outputs) & set().union(*job_inputs)
        numbers = {resource: number for number, resource in enumerate(resources)}
        inputs, outputs = (
            tuple(tuple(numbers[resource] for resource in row & resources) for row in rows)
            for rows in (job_inputs, job_outputs)
        )
        return cls(
            jobs=tuple(jobs),
            inputs=inputs,
            outputs=outputs,
            producers=_reverse_edges(outputs),
            consumers=_reverse_edges(inputs),
            stage_names=tuple(job.get_stage_name(plan) for job in jobs),
            sizes=tuple(job.size for job in jobs),
        )

    def list_dependents(self, indices: Iterable[int]) -> set[int]:
        """Return the jobs that wait for one of these."""
        resources = {resource for index in indices for resource in self.outputs[index]}
        return {consumer for resource in resources for consumer in self.consumers[resource]}

    def list_followers(self, index: int) -> list[int]:
        """Return the jobs that wait for this one through a resource that no other job contributes to."""
        resources = [resource for resource in self.outputs[index] if len(self.producers[resource]) == 1]
        return sorted({consumer for resource in resources for consumer in self.consumers[resource]})

    def select_ready(self, indices: Iterable[int], has_ended: Array) -> list[int]:
        """Return those of the jobs whose inputs are complete, given a boolean for each job."""
        inputs = {index: self.inputs[index] for index in indices}
        incomplete = {
            resource
            for resource in set().union(*inputs.values())
            if not has_ended.take(self.producers[resource]).all()
        }
        return [index for index, resources in inputs.items() if incomplete.isdisjoint(resources)]


def _reverse_edges(adjacency: Adjacency) -> Adjacency:
    rows = defaultdict(list)
    for source, targets in enumerate(adjacency):
        for target in targets:
            rows[target].append(source)
    return tuple(tuple(rows[target]) for target in range(len(rows)))


def _list_outputs(job: ScheduledJob, group_by_split: dict[int, int]) -> set[_Resource]:
    if isinstance(job, ArrayJob):
        return {_Arrays(job.computation), _Arrays(job.computation, job.writer)}
    return {_Results(group_by_split[split]) for split in job.splits} if isinstance(job, TrialJob) else set()


def _list_inputs(plan: Plan, job: ScheduledJob) -> set[_Resource]:
    """Trials and fits read many writers' arrays, and so does a table with random forgeries."""
    if isinstance(job, ReductionJob):
        return {_Results(job.group)}
    if isinstance(job, TrialJob) or job.writer is None or _compares_other_writers(plan, job, job.writer):
        return set(map(_Arrays, job.get_inputs(plan)))
    first_job, *other_jobs = job.list_joint_jobs(plan)
    if job != first_job:
        return {_Arrays(job.computation, first_job.writer)} | _list_writer_inputs(plan, job)
    return set().union(*(_list_writer_inputs(plan, joint_job) for joint_job in (job, *other_jobs)))


def _compares_other_writers(plan: Plan, job: ArrayJob, writer: int) -> bool:
    is_table = job.get_step(plan) is Step.DISSIMILARITIES
    return is_table and bool(plan.protocol.list_random_forgeries(plan.dataset, writer))


def _list_writer_inputs(plan: Plan, job: ArrayJob) -> set[_Resource]:
    return {
        _Arrays(index, job.writer if is_per_writer(plan.computations[index]) else None)
        for index in job.get_inputs(plan)
    }
