"""A run's status, as `paraph status`, `Lab.status` and the Runs page show it."""

from collections import Counter, defaultdict
from enum import StrEnum
from functools import cache
from typing import Any

import numpy as np

from paraph.orchestrator.execution.deletion import compute_size_bytes, list_pending_keys
from paraph.orchestrator.execution.estimates import estimate_time_left
from paraph.orchestrator.execution.runs import BaseRun, PendingRun, PlanningStep, Run, open_any_run
from paraph.orchestrator.execution.store_snapshot import JobState, StoreSnapshot
from paraph.shared.queue.heartbeat import Heartbeat, list_live_workers, resolve_queue
from paraph.shared.records.base import Array, Record, Value
from paraph.shared.records.pipeline import CPU_QUEUE
from paraph.shared.records.plan import Step
from paraph.shared.store import Store, paths
from paraph.shared.store.base import ObjectInfo
from paraph.shared.store.failures import Failure
from paraph.shared.store.jobs import ArrayJob, TrialJob
from paraph.shared.store.training import load_training_logs
from paraph.workers.plan import Plan


class RunState(StrEnum):
    """The state of a whole run."""

    DONE = "done"
    FAILED = "failed"
    """Nothing is left to run, and something has failed."""
    CANCELLED = "cancelled"
    UNFINISHED = "unfinished"


class Counts(Record):
    """The numbers of trials or array jobs in each state."""

    total: int
    done: int
    failed: int
    blocked: int
    """By a failure in an earlier step."""
    waiting: int
    """Not run yet."""

    @classmethod
    def from_states(cls, states: Array) -> "Counts":
        """Count an array of `JobState` values, of any shape."""
        return cls.from_state_counts(*np.bincount(states.ravel(), minlength=len(JobState)).tolist())

    @classmethod
    def from_state_counts(cls, waiting: int, blocked: int, failed: int, done: int) -> "Counts":
        """The parameters are in the order of `JobState`."""
        total = waiting + blocked + failed + done
        return cls(total=total, done=done, failed=failed, blocked=blocked, waiting=waiting)


class FoldStatus(Record):
    """The trials of one fold of a repetition or, under the writer-dependent protocol, of one writer."""

    repetition: int
    fold: int | None
    writer: str | None
    trials: Counts


class FailureStatus(Record):
    """One failed trial, array job or file."""

    step: Step | PlanningStep
    trial: dict[str, Value]
    """The trial's coordinates and parameters; for an earlier step, the writer and the component."""
    host: str
    attempts: int
    error: str
    traceback: str = ""
    log_id: str = ""
    """Names what the task printed. See `read_task_log`."""


class WorkerStatus(Record):
    """One live worker."""

    name: str
    processes: int
    queues: tuple[str, ...]
    differences: list[str]
    """The reasons why it cannot execute this run."""
    tasks: list[str]
    """The tasks of this run that it is executing, such as "score repetition=1 fold=2 K=5 classifier=ldf"."""


class Status(Record):
    """A run's progress and failures. `paraph status RUN --json` prints these fields."""

    name: str
    experiment: str
    corpus: str
    train_corpus: str | None
    created: float
    owner: str | None
    """The person who submitted or imported it. None for a run of an earlier version."""
    submitted_by: str | None
    host: str
    """The machine from which it was submitted."""
    renamed_by: str | None
    """The person who took its original name with `--force`."""
    state: RunState
    size_bytes: int | None
    """The size of all objects that it uses, including those that it shares with other runs."""
    stages: dict[str, Counts]
    """The array jobs of each step that the run has, and then `trials`.

    Until a run on a cluster has a plan, they are `upload` and `identify`, which count writers, and `plan`.
    """
    trials: Counts
    training: dict[str, str]
    """For each network whose training has started, a description of its step, loss and time left."""
    folds: list[FoldStatus]
    waiting_for: str | None
    """For an unfinished run, the end of the sentence "It is waiting for"."""
    seconds_left: float | None
    """For the whole run, at its recent throughput."""
    untimed: list[str]
    """The later stages that `seconds_left` omits, because their cost is not known yet."""
    workers: list[WorkerStatus]
    unreadable: list[str]
    """The files that the results were computed without. `failures` has the reasons."""
    failures: list[FailureStatus]
    input_error: str | None = None
    """The problem in the corpus or in the user's files that prevents a plan. A local run raises it as InputError."""
    retry_command: str
    """The shell command that computes what failed or is missing."""


def load_status(store: Store, name: str) -> Status:
    """Return the complete status of a stored run, with its live workers and its size."""
    run = open_any_run(store, name)
    workers = list_live_workers(store, run.plan_id)
    if isinstance(run, PendingRun):
        return _get_pending_status(run, workers)
    snapshot = StoreSnapshot(run)
    return get_status(snapshot, workers, compute_size_bytes(snapshot))


def get_status(snapshot: StoreSnapshot, workers: list[Heartbeat], size_bytes: int | None = None) -> Status:
    """Return the status of the snapshot's run, given the live workers."""
    run, plan = snapshot.run, snapshot.plan
    stages = count_stages(snapshot)
    state = _get_run_state(run, stages["trials"])
    waiting_for, seconds_left, untimed = None, None, list[str]()
    work = snapshot.list_remaining_work() if state is RunState.UNFINISHED else None
    if work:
        queues = {job.get_queue(plan) for job in work.stages[0]}
        waiting_for = describe_wait_reason(run, work.get_stage_name(0, plan), queues, workers)
    if work and workers:
        seconds_left, untimed = estimate_time_left(
            snapshot, work, sum(worker.processes for worker in workers)
        )
    return Status(
        **_describe_submission(run, workers),
        state=state,
        size_bytes=size_bytes,
        stages=stages,
        trials=stages["trials"],
        training={name: str(log) for name, log in load_training_logs(run.store, plan).items()},
        folds=_count_folds(snapshot),
        waiting_for=waiting_for,
        seconds_left=seconds_left,
        untimed=untimed,
        failures=_list_unreadable_files(run)
        + [_convert_failure(plan, failure) for failure in snapshot.failures],
    )


def count_stages(snapshot: StoreSnapshot) -> dict[str, Counts]:
    """Return the counts of each step's array jobs in execution order, and then those of `trials`."""
    states_by_step: dict[Step, list[JobState]] = defaultdict(list)
    for index, computation in enumerate(snapshot.plan.computations):
        jobs = ArrayJob.list_for_computation(snapshot.plan, index)
        states_by_step[computation.step] += map(snapshot.get_job_state, jobs)
    stages = {
        step.value: Counts.from_states(np.array(states_by_step[step]))
        for step in Step
        if step in states_by_step
    }
    return stages | {"trials": Counts.from_states(snapshot.trial_states)}


def describe_wait_reason(
    run: BaseRun, stage: str, requested_queues: set[str], workers: list[Heartbeat]
) -> str:
    """Return the end of the sentence "It is waiting for", as far as the heartbeats show it."""
    retry_command = f"`{run.retry_command}`"
    if not workers:
        return f"a worker, as none is alive. Start one, or use {retry_command}"
    if any(worker.plan_id for worker in workers):
        return f"the stage {stage}, which a local run is computing"
    compatible_workers = [
        worker
        for worker in workers
        if worker.installation and not worker.installation.list_differences(run.plan)
    ]
    if not compatible_workers:
        return "a worker with the same code, plug-ins and libraries"

    queues = {resolve_queue(queue, workers) for queue in requested_queues}
    serving_workers = [worker for worker in compatible_workers if queues.intersection(worker.queues)]
    process_count = sum(worker.processes for worker in serving_workers)
    tasks = [task for worker in serving_workers for task in worker.tasks]
    other_task_counts = Counter(task.run_name for task in tasks if task.plan_id not in run.record.plan_ids)
    other_runs = ", ".join(f"{name} has {count}" for name, count in other_task_counts.most_common())
    task_count = len(tasks) - other_task_counts.total()
    if task_count:
        reason = f"the stage {stage}, which has {task_count} of {process_count} process(es)"
        return f"{reason}; {other_runs}" if other_runs else reason
    unserved_queues = queues.difference(*(worker.queues for worker in compatible_workers))
    if unserved_queues:
        queue = min(unserved_queues)
        return f"a worker for the queue {queue!r}. Start one with `paraph worker --queues {queue}`"
    if len(tasks) >= process_count:
        return f"one of {process_count} process(es) to be free; {other_runs}"
    return f"a free process to take its tasks. If this lasts for minutes, the queue has lost them: use {retry_command}"


def _describe_submission(run: BaseRun, workers: list[Heartbeat]) -> dict[str, Any]:
    """Return the fields of `Status` that do not depend on the run's progress."""
    plan, record = run.plan, run.record
    return {
        "name": run.name,
        "experiment": plan.experiment,
        "corpus": plan.corpus.display_name,
        "train_corpus": plan.training.display_name if plan.training else None,
        "created": record.created,
        "owner": record.owner,
        "submitted_by": record.origin.user,
        "host": record.origin.host,
        "renamed_by": record.renamed_by,
        "workers": [_convert_heartbeat(run, worker) for worker in workers],
        "unreadable": [file.sample.name for file in plan.unreadable],
        "retry_command": run.retry_command,
    }


def _get_pending_status(run: PendingRun, workers: list[Heartbeat]) -> Status:
    draft, failure = run.plan, run.load_failure()
    used_keys = list_pending_keys(run)
    objects: dict[str, ObjectInfo] = {}
    for prefix in set(map(paths.get_parent_prefix, used_keys)):
        objects |= run.store.list(prefix)
    is_measured = {writer: key in objects for writer, key in draft.measurement_keys.items()}
    is_uploaded = [
        is_measured[writer] or any(map(objects.get, draft.list_scan_keys(writer))) for writer in is_measured
    ]
    are_done = {"upload": is_uploaded, "identify": list(is_measured.values()), "plan": [False]}

    stages, waiting_for = {}, None
    for step, flags in are_done.items():
        states = np.where(flags, JobState.DONE, JobState.BLOCKED if failure else JobState.WAITING)
        if failure and failure.step == step:
            states[np.flatnonzero(states == JobState.BLOCKED)[:1]] = JobState.FAILED
        stages[step] = Counts.from_states(states)
    stages["trials"] = Counts.from_states(np.zeros(0, int))
    state = RunState.FAILED if failure else RunState.CANCELLED if run.is_cancelled else RunState.UNFINISHED
    if state is RunState.UNFINISHED:
        step = next(step for step, flags in are_done.items() if not all(flags))
        waiting_for = _describe_pending_wait(run, step, workers)

    failures = _list_unreadable_files(run)
    if failure:
        trial: dict[str, Value] = {"writer": failure.writer} if failure.writer else {}
        fields = failure.model_dump(include={"step", "host", "attempts", "traceback"})
        failures.append(FailureStatus(**fields, trial=trial, error=failure.message))
    return Status(
        **_describe_submission(run, workers),
        state=state,
        size_bytes=sum(objects[key].size_bytes for key in used_keys & objects.keys()),
        stages=stages,
        trials=stages["trials"],
        training={},
        folds=[],
        waiting_for=waiting_for,
        seconds_left=None,
        untimed=[],
        failures=failures,
        input_error=failure.message if failure and failure.is_input_error else None,
    )


def _describe_pending_wait(run: PendingRun, step: str, workers: list[Heartbeat]) -> str:
    if step == "upload" or (step == "plan" and run.plan.has_plugin_protocol):
        action = "upload the scans" if step == "upload" else "run the plug-in protocol"
        return (
            f"{run.record.origin.host} to {action}. If its command has ended, use `{run.retry_command}` there"
        )
    return describe_wait_reason(run, step, {CPU_QUEUE}, workers)


def _get_run_state(run: Run, trials: Counts) -> RunState:
    if trials.done == trials.total:
        return RunState.FAILED if run.plan.unreadable else RunState.DONE
    if run.is_cancelled:
        return RunState.CANCELLED
    return RunState.UNFINISHED if trials.waiting else RunState.FAILED


def _count_folds(snapshot: StoreSnapshot) -> list[FoldStatus]:
    """A run can have 100,000 folds, so all are counted at once, and equal counts are one record."""
    plan = snapshot.plan
    fold_indices: dict[tuple[int, int | None, int | None], int] = {}
    split_folds = [
        fold_indices.setdefault((split.repetition, split.fold, split.writer), len(fold_indices))
        for split in plan.splits
    ]
    bins = len(JobState) * np.array(split_folds)[:, None] + snapshot.trial_states
    state_counts = np.bincount(bins.ravel(), minlength=len(JobState) * len(fold_indices)).reshape(
        -1, len(JobState)
    )
    create_counts = cache(Counts.from_state_counts)
    return [
        FoldStatus(
            repetition=repetition,
            fold=fold,
            writer=None if writer is None else plan.writers[writer].name,
            trials=create_counts(*counts),
        )
        for (repetition, fold, writer), counts in zip(fold_indices, state_counts.tolist(), strict=True)
    ]


def _convert_heartbeat(run: BaseRun, heartbeat: Heartbeat) -> WorkerStatus:
    return WorkerStatus(
        name=heartbeat.name,
        processes=heartbeat.processes,
        queues=heartbeat.queues,
        tasks=[task.label for task in heartbeat.tasks if task.plan_id in run.record.plan_ids],
        differences=heartbeat.installation.list_differences(run.plan) if heartbeat.installation else [],
    )


def _list_unreadable_files(run: BaseRun) -> list[FailureStatus]:
    return [
        FailureStatus(
            step=Step.PREPARE,
            trial={"writer": file.writer, "file": file.sample.name},
            host=run.record.origin.host,
            attempts=1,
            error=file.message,
        )
        for file in run.plan.unreadable
    ]


def _convert_failure(plan: Plan, failure: Failure) -> FailureStatus:
    job = failure.job
    if isinstance(job, TrialJob):
        trial = plan.get_coordinates(plan.splits[job.splits[0]]) | plan.systems[job.systems[0]].columns
    else:
        trial = dict(job.get_coordinates(plan))
    return FailureStatus(
        step=failure.step,
        trial=trial,
        host=failure.host,
        attempts=failure.attempts,
        error=failure.error,
        traceback=failure.traceback,
        log_id=failure.log_id,
    )
