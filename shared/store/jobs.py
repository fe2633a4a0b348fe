"""Jobs: the units of work that an executor runs. They hold only indices into a plan."""

from typing import Self

from paraph.shared.records.base import Record
from paraph.shared.records.pipeline import CPU_QUEUE
from paraph.shared.records.plan import Computation, PlanRecord, Step
from paraph.shared.store import paths
from paraph.shared.store.reductions import get_condition


def is_per_writer(computation: Computation) -> bool:
    """Return whether a computation has arrays for each writer."""
    return computation.step not in (Step.FIT, Step.MODEL)


class ArrayJob(Record):
    """One computation for one writer. A `fit` or a `model` has no writer."""

    computation: int
    writer: int | None

    @classmethod
    def list_for_computation(cls, plan: PlanRecord, computation: int) -> list[Self]:
        """Return all the jobs of a computation."""
        if not is_per_writer(plan.computations[computation]):
            return [cls(computation=computation, writer=None)]
        writers = sorted(set(range(len(plan.writers))).difference(plan.computations[computation].skipped))
        return [cls(computation=computation, writer=writer) for writer in writers]

    @property
    def size(self) -> int:
        return 1

    def get_key(self, plan: PlanRecord) -> str:
        """Return the store key of the job's output."""
        return paths.get_arrays_key(plan, self.computation, self.writer)

    def list_joint_jobs(self, plan: PlanRecord) -> list[Self]:
        """Return the jobs whose images are extracted in one call with this job's. The first job does that work."""
        computation = plan.computations[self.computation]
        if self.writer is None or computation.writers_per_batch == 1:
            return [self]
        start = self.writer - self.writer % computation.writers_per_batch
        writers = range(start, min(start + computation.writers_per_batch, len(plan.writers)))
        return [
            type(self)(computation=self.computation, writer=writer)
            for writer in writers
            if writer not in computation.skipped
        ]

    def get_step(self, plan: PlanRecord) -> Step:
        return plan.computations[self.computation].step

    def get_stage_name(self, plan: PlanRecord) -> str:
        return self.get_step(plan).value

    def get_queue(self, plan: PlanRecord) -> str:
        return plan.computations[self.computation].queue

    def split_into_units(self) -> list[Self]:
        return [self]

    def get_inputs(self, plan: PlanRecord) -> set[int]:
        return set(plan.computations[self.computation].inputs)

    def drop_blocked(self, plan: PlanRecord, missing_inputs: set[int]) -> Self | None:
        """Return the job, or None if it reads one of the `missing_inputs`."""
        return None if missing_inputs & self.get_inputs(plan) else self

    def get_coordinates(self, plan: PlanRecord) -> dict[str, str]:
        """Return the writer or the split, and the component, as users name them."""
        computation = plan.computations[self.computation]
        coordinates = {} if self.writer is None else {"writer": plan.writers[self.writer].name}
        if computation.split is not None:
            split_coordinates = plan.get_coordinates(plan.get_split_id(computation.split))
            coordinates |= {name: str(value) for name, value in split_coordinates.items()}
        return coordinates | {computation.component.role.value: computation.component.name}


class TrialJob(Record):
    """The trials of several splits × several systems. They share their vectors."""

    splits: tuple[int, ...]
    systems: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of trials."""
        return len(self.splits) * len(self.systems)

    def get_step(self, plan: PlanRecord) -> Step:
        """Return the first step. A combination trains its parts within the `score` step."""
        return Step.TRAIN if plan.systems[self.systems[0]].method.has_train_step else Step.SCORE

    def get_stage_name(self, plan: PlanRecord) -> str:
        return "trials"

    def get_queue(self, plan: PlanRecord) -> str:
        return plan.systems[self.systems[0]].queue

    def select_splits(self, *splits: int) -> Self:
        """Return a job for the same systems on only these splits."""
        return type(self)(splits=splits, systems=self.systems)

    def split_into_units(self) -> list[Self]:
        """Return one job for each trial."""
        return [
            type(self)(splits=(split,), systems=(system,)) for split in self.splits for system in self.systems
        ]

    def get_inputs(self, plan: PlanRecord) -> set[int]:
        return {index for split in self.splits for index in plan.get_all_inputs(split, self.systems[0])}

    def drop_blocked(self, plan: PlanRecord, missing_inputs: set[int]) -> Self | None:
        """Return the job without the splits that read one of the `missing_inputs`, or None if none is left."""
        splits = [
            split for split in self.splits if not plan.get_all_inputs(split, self.systems[0]) & missing_inputs
        ]
        return self.select_splits(*splits) if splits else None

    def get_coordinates(self, plan: PlanRecord) -> dict[str, str]:
        """Return the distinct values on each axis, joined with commas."""
        split_coordinates = [plan.get_coordinates(plan.splits[split]) for split in self.splits]
        axes = {
            _rename_axis(name): [coordinates[name] for coordinates in split_coordinates]
            for name in split_coordinates[0]
        }
        system_columns = [plan.systems[system].columns for system in self.systems]
        column = "classifier" if "classifier" in system_columns[0] else "system"
        axes[column] = [columns[column] for columns in system_columns]
        return {name: ",".join(map(str, dict.fromkeys(values))) for name, values in axes.items()}


Job = ArrayJob | TrialJob


class ReductionJob(Record):
    """Reduces the results of one of `list_reduction_groups`. That only fills a cache, so it is never retried."""

    group: int
    first_split: int
    last_split: int

    @property
    def size(self) -> int:
        return 1

    def get_stage_name(self, plan: PlanRecord) -> str:
        return "rates"

    def get_queue(self, plan: PlanRecord) -> str:
        return CPU_QUEUE

    def drop_blocked(self, plan: PlanRecord, missing_inputs: set[int]) -> Self:
        """Return the job, because it reduces whichever results there are."""
        return self

    def get_coordinates(self, plan: PlanRecord) -> dict[str, str]:
        first, last = plan.splits[self.first_split], plan.splits[self.last_split]
        column, value = get_condition(first)
        return {"repetitions": f"{first.repetition}-{last.repetition}", _rename_axis(column): str(value)}


def _rename_axis(name: str) -> str:
    return "K" if name == "references" else name


class Work(Record):
    """The jobs that a plan still needs. A job depends only on jobs of earlier stages."""

    stages: tuple[tuple[Job, ...], ...]

    def __bool__(self) -> bool:
        return bool(self.stages)

    @property
    def jobs(self) -> list[Job]:
        return [job for stage in self.stages for job in stage]

    @property
    def array_jobs(self) -> list[ArrayJob]:
        return [job for job in self.jobs if isinstance(job, ArrayJob)]

    @property
    def trial_jobs(self) -> list[TrialJob]:
        return [job for job in self.jobs if isinstance(job, TrialJob)]

    def get_stage_name(self, stage: int, plan: PlanRecord) -> str:
        return ", ".join(dict.fromkeys(job.get_stage_name(plan) for job in self.stages[stage]))
