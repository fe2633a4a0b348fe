"""The state of a run's jobs, from the difference between the keys that its plan expects and those in the store."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from paraph.orchestrator.execution.runs import Run
from paraph.shared.errors import InputError
from paraph.shared.records.base import Array
from paraph.shared.store import paths
from paraph.shared.store.base import ObjectInfo
from paraph.shared.store.failures import Failure, read_failures
from paraph.shared.store.jobs import ArrayJob, Job, TrialJob, Work
from paraph.shared.store.results import ListedResults, list_results
from paraph.workers.plan import Plan

MAX_SYSTEMS_PER_JOB = 64


class JobState(IntEnum):
    """The state of one trial or one array job."""

    WAITING = 0
    """Not run yet."""
    BLOCKED = 1
    """A computation that it depends on has failed."""
    FAILED = 2
    DONE = 3


@dataclass(frozen=True)
class Scope:
    """The part of a run to resubmit. The default is the whole run."""

    repetition: int | None = None
    fold: int | None = None
    writer: str | None = None

    def select_splits(self, plan: Plan) -> Array:
        """Return a boolean mask of shape (splits,). Raise InputError for a value that the plan lacks."""
        selected = np.ones(len(plan.splits), bool)
        for axis, requested in vars(self).items():
            if requested is None:
                continue
            values = [plan.get_coordinates(split).get(axis) for split in plan.splits]
            if requested not in values:
                choices = [value for value in dict.fromkeys(values) if value is not None]
                hint = (
                    f"It has {choices[0]} to {choices[-1]}."
                    if choices
                    else f"A {plan.protocol.kind} run has none."
                )
                raise InputError(f"This run has no {axis} {requested}. {hint}")
            selected &= np.array([value == requested for value in values])
        return selected


class StoreSnapshot:
    """A cached view of one run's objects. Each prefix is listed once, when it is first needed."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.plan = run.plan
        # Failures are read before results. A trial that fails in between looks waiting, and no done one looks failed.
        self._failure_records = read_failures(run.store, run.plan_id, run.plan)
        self._listings: dict[str, dict[str, ObjectInfo]] = {}

    @cached_property
    def results(self) -> list[ListedResults]:
        return list_results(self.run.store, self.plan)

    def find_object(self, key: str) -> ObjectInfo | None:
        """Return an object's metadata, or None if it is not stored."""
        prefix = paths.get_parent_prefix(key)
        if prefix not in self._listings:
            self._listings[prefix] = self.run.store.list(prefix)
        return self._listings[prefix].get(key)

    def get_job_state(self, job: ArrayJob) -> JobState:
        """Return the state of an array job."""
        if self.find_object(job.get_key(self.plan)):
            return JobState.DONE
        if job in self._failed_array_jobs:
            return JobState.FAILED
        return (
            JobState.BLOCKED if job.get_inputs(self.plan) & self._unusable_computations else JobState.WAITING
        )

    @cached_property
    def trial_states(self) -> Array:
        """The `JobState` of each trial, with shape (splits, systems)."""
        plan = self.plan
        states = np.full((len(plan.splits), len(plan.systems)), JobState.WAITING, np.int8)
        if self._unusable_computations:
            for split, system in np.ndindex(states.shape):
                if plan.get_all_inputs(split, system) & self._unusable_computations:
                    states[split, system] = JobState.BLOCKED
        for failure in self._failure_records.values():
            if isinstance(failure.job, TrialJob):
                for system in failure.job.systems:
                    equal_systems = self._systems_by_key[plan.systems[system].key]
                    states[np.ix_(failure.job.splits, equal_systems)] = JobState.FAILED
        for listed_split in self.results:
            states[listed_split.split, listed_split.systems] = JobState.DONE
        return states

    @cached_property
    def failures(self) -> list[Failure]:
        """The latest failure of each array job and each trial that is still not done."""
        latest_failures: dict[Job, Failure] = {}
        for failure in sorted(self._failure_records.values(), key=lambda failure: failure.time):
            for job in failure.job.split_into_units():
                if isinstance(job, ArrayJob):
                    state = self.get_job_state(job)
                else:
                    state = self.trial_states[job.splits[0], job.systems[0]]
                if state == JobState.FAILED:
                    latest_failures[job] = failure.model_copy(update={"job": job})
        return list(latest_failures.values())

    def list_work(self, splits: Array) -> Work:
        """Return jobs for the waiting trials of the splits in the boolean mask, and for their missing inputs."""
        plan = self.plan
        trial_jobs = self._group_waiting_trials(splits)
        required = set(plan.for_model)
        for trial_job in trial_jobs:
            required |= trial_job.get_inputs(plan)
        array_jobs: list[ArrayJob] = []
        # Computations are in topological order, so one backward pass finds all that are required.
        for index, computation in reversed(list(enumerate(plan.computations))):
            if index not in required:
                continue
            jobs = ArrayJob.list_for_computation(plan, index)
            missing_jobs = [job for job in jobs if not self.find_object(job.get_key(plan))]
            if missing_jobs:
                array_jobs += reversed(missing_jobs)
                required.update(computation.inputs)
        jobs_by_stage = defaultdict(list)
        for job in reversed(array_jobs):
            jobs_by_stage[plan.get_stage(plan.computations[job.computation])].append(job)
        stages: list[Sequence[Job]] = [*(jobs_by_stage[stage] for stage in sorted(jobs_by_stage)), trial_jobs]
        return Work(stages=tuple(tuple(stage) for stage in stages if stage))

    def list_remaining_work(self) -> Work:
        """Return `list_work` for all splits."""
        return self.list_work(np.ones(len(self.plan.splits), bool))

    def delete_failures(self, splits: Array) -> None:
        """Delete the failure records of the splits in the boolean mask, and those of all array jobs."""
        for key, failure in self._failure_records.items():
            if isinstance(failure.job, ArrayJob) or splits[list(failure.job.splits)].all():
                self.run.store.delete(key)

    def _group_waiting_trials(self, splits: Array) -> list[TrialJob]:
        plan = self.plan
        systems_by_batch = defaultdict(list)
        for first_system, *_ in self._systems_by_key.values():
            systems_by_batch[plan.systems[first_system].batch].append(first_system)
        splits_by_group = defaultdict(list)
        is_waiting = (self.trial_states == JobState.WAITING) & splits[:, None]
        for split_index in np.flatnonzero(is_waiting.any(axis=1)).tolist():
            split, waiting_row = plan.splits[split_index], is_waiting[split_index].tolist()
            for batch in systems_by_batch.values():
                waiting_systems = [system for system in batch if waiting_row[system]]
                for start in range(0, len(waiting_systems), MAX_SYSTEMS_PER_JOB):
                    systems = tuple(waiting_systems[start : start + MAX_SYSTEMS_PER_JOB])
                    # The folds of one repetition share their training vectors, but only for a single pipeline.
                    shares_folds = plan.systems[systems[0]].method.has_train_step
                    group = (
                        (split.repetition, split.references, split.writer) if shares_folds else split_index
                    )
                    splits_by_group[group, systems].append(split_index)
        return [
            TrialJob(splits=tuple(split_indices), systems=systems)
            for (_, systems), split_indices in splits_by_group.items()
        ]

    @cached_property
    def _failed_array_jobs(self) -> set[ArrayJob]:
        jobs = {
            failure.job for failure in self._failure_records.values() if isinstance(failure.job, ArrayJob)
        }
        return {job for job in jobs if not self.find_object(job.get_key(self.plan))}

    @cached_property
    def _unusable_computations(self) -> set[int]:
        """The computations that have failed for some writer, and all that depend on them."""
        unusable = {job.computation for job in self._failed_array_jobs}
        for index, computation in enumerate(self.plan.computations):
            if unusable.intersection(computation.inputs):
                unusable.add(index)
        return unusable

    @cached_property
    def _systems_by_key(self) -> dict[str, list[int]]:
        """Systems that differ only in name have the same key, and are computed once."""
        systems_by_key = defaultdict(list)
        for index, system in enumerate(self.plan.systems):
            systems_by_key[system.key].append(index)
        return systems_by_key
