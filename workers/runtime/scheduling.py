"""Decides which jobs are ready and packs them into batches, for the local executors and for a cluster.

No cost is known in advance, least of all a plug-in's. So ready jobs are packed by factoring: batches shrink
geometrically, and every process gets several. A batch that outlasts BATCH_SECONDS stops, and its remaining jobs are
packed again by the cost that it has measured.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from paraph.shared.records.base import Array
from paraph.shared.records.plan import Step
from paraph.shared.store import Store
from paraph.shared.store.failures import MAX_ATTEMPTS, record_process_death
from paraph.shared.store.jobs import ArrayJob, ReductionJob
from paraph.workers.plan import Plan
from paraph.workers.runtime.batches import BATCH_SECONDS, Batch, Outcome, ScheduledJob
from paraph.workers.runtime.job_graph import JobGraph


@dataclass
class WorkState:
    """How far the jobs of one `Work` have come."""

    has_ended: Array
    """A boolean for each job: whether it is done, has failed or is blocked."""
    failed_computations: set[int] = field(default_factory=set)
    """Those that have a failed or blocked job."""

    def record_ended(self, ended: Collection[int], failed_computations: Collection[int]) -> Self:
        """The `RecordEnded` of an executor that keeps the state in memory."""
        self.has_ended[list(ended)] = True
        self.failed_computations.update(failed_computations)
        return self


RecordEnded = Callable[[Collection[int], Collection[int]], WorkState]
"""Atomically adds job indices and failed computations to the state, and returns the new state."""


class Scheduler:
    """Packs the jobs of a graph. It holds no state, so every process of a cluster can have its own."""

    def __init__(self, plan: Plan, graph: JobGraph, process_count: int) -> None:
        self._plan, self._graph, self._process_count = plan, graph, process_count
        self.jobs = graph.jobs
        stage_names, sizes = np.array(graph.stage_names), np.array(graph.sizes)
        self._sizes_by_stage = {
            name: sizes * (stage_names == name) for name in dict.fromkeys(graph.stage_names)
        }

    def create_state(self) -> WorkState:
        return WorkState(np.zeros(len(self.jobs), bool))

    def count_progress(self, state: WorkState) -> dict[str, tuple[int, int]]:
        """Return the numbers of ended and of all array jobs or trials, by stage."""
        return {
            name: (int(sizes[state.has_ended].sum()), int(sizes.sum()))
            for name, sizes in self._sizes_by_stage.items()
        }

    def list_first_batches(self) -> list[Batch]:
        """Return batches of the jobs that depend on no other."""
        state = self.create_state()
        return self._pack_new_jobs(self._graph.select_ready(range(len(self.jobs)), state.has_ended), state)

    def list_next_batches(self, batch: Batch, outcome: Outcome, record_ended: RecordEnded) -> list[Batch]:
        """Record a batch's outcome. Return batches of its remaining jobs, and of those that it has made ready.

        Only the batch that ends a job's last dependency finds the job ready, so each job is packed once.
        """
        ended, failed = set(outcome.ended), outcome.failed_computations
        candidates = set(batch.jobs)
        ready: set[int] = set()
        while ended:
            state = record_ended(ended, failed)
            candidates = candidates.union(self._graph.list_dependents(ended)).difference(outcome.ended)
            ready.update(self._graph.select_ready(candidates, state.has_ended))
            # A blocked job ends without running, so that its dependents can go on with their other splits.
            ended = {index for index in ready if not self._drop_blocked(index, state)}
            failed = {
                job.computation for job in map(self.jobs.__getitem__, ended) if isinstance(job, ArrayJob)
            }
            ready -= ended
            candidates = set()

        remaining = [index for index in batch.jobs if index in ready]
        remaining_seconds = outcome.seconds_per_job * (len(batch.jobs) - len(outcome.ended))
        part_count = min(max(math.ceil(remaining_seconds / BATCH_SECONDS), 1), len(remaining))
        parts = np.array_split(remaining, part_count) if remaining else []
        batches = [self._create_batch(part.tolist(), state, is_resumed=True) for part in parts]
        return batches + self._pack_new_jobs(sorted(ready.difference(remaining)), state)

    def handle_process_death(
        self, store: Store, plan_id: str, batch: Batch, record_ended: RecordEnded
    ) -> list[Batch]:
        """Return the batches to run in place of one whose process has died.

        A batch is split into jobs, and a job into trials, so that a trial that kills its process fails alone.
        """
        if len(batch.jobs) > 1:
            is_outside_batch = np.ones(len(self.jobs), bool)
            is_outside_batch[list(batch.jobs)] = False
            parts = [
                (index, batch.jobs[index]) for index in self._graph.select_ready(batch.jobs, is_outside_batch)
            ]
        else:
            ((index, job),) = batch.jobs.items()
            if isinstance(job, ReductionJob):
                return self.list_next_batches(batch, Outcome([index]), record_ended)
            if job.size == 1 and batch.attempt >= MAX_ATTEMPTS:
                record_process_death(store, plan_id, job.get_step(self._plan), job, batch.attempt)
                failed = {job.computation} if isinstance(job, ArrayJob) else set()
                return self.list_next_batches(batch, Outcome([index], failed), record_ended)
            parts = [(index, unit) for unit in job.split_into_units()]
        return [Batch(jobs={index: job}, attempt=batch.attempt + 1, is_resumed=True) for index, job in parts]

    def _drop_blocked(self, index: int, state: WorkState) -> ScheduledJob | None:
        job = self.jobs[index]
        return job.drop_blocked(self._plan, state.failed_computations) if state.failed_computations else job

    def _pack_new_jobs(self, indices: Sequence[int], state: WorkState) -> list[Batch]:
        """A batch starts with jobs of one stage and queue. A fit can take hours, so it is a batch of its own."""
        groups: dict[tuple[str, str], list[int]] = defaultdict(list)
        for index in indices:
            groups[self._graph.stage_names[index], self.jobs[index].get_queue(self._plan)].append(index)
        return [
            self._create_batch(part, state)
            for (stage, _), group in groups.items()
            for part in split_by_factoring(group, len(group) if stage == Step.FIT else self._process_count)
        ]

    def _create_batch(self, indices: Sequence[int], state: WorkState, is_resumed: bool = False) -> Batch:
        """Each job is followed by the writer's next steps, which then find their input in memory."""
        will_have_ended = state.has_ended.copy()
        jobs: dict[int, ScheduledJob] = {}
        stack = list(reversed(indices))
        while stack:
            index = stack.pop()
            job = self._drop_blocked(index, state)
            if job and index not in jobs:
                jobs[index], will_have_ended[index] = job, True
                stack += reversed(self._graph.select_ready(self._list_followers(index), will_have_ended))
        return Batch(jobs=jobs, is_resumed=is_resumed)

    def _list_followers(self, index: int) -> list[int]:
        """Return the array jobs of the same queue that read one writer's arrays from this job."""
        job = self.jobs[index]
        if not isinstance(job, ArrayJob) or job.writer is None:
            return []
        followers = ((follower, self.jobs[follower]) for follower in self._graph.list_followers(index))
        return [
            follower
            for follower, other_job in followers
            if isinstance(other_job, ArrayJob)
            and other_job.writer is not None
            and other_job.get_queue(self._plan) == job.get_queue(self._plan)
        ]


def split_by_factoring(items: Sequence[int], process_count: int) -> Iterator[Sequence[int]]:
    """Yield consecutive parts. Each round divides half of the remaining items into `process_count` parts."""
    start = 0
    while start < len(items):
        size = math.ceil((len(items) - start) / (2 * process_count))
        stop = min(start + size * process_count, len(items))
        yield from (items[offset : offset + size] for offset in range(start, stop, size))
        start = stop
