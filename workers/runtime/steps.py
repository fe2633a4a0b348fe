"""Runs a job, for every executor. Each job is idempotent."""

import time
from contextlib import nullcontext, suppress

from paraph.shared.errors import StepError
from paraph.shared.records.base import Arrays
from paraph.shared.records.plan import Step
from paraph.shared.store.jobs import ArrayJob, Job, ReductionJob, TrialJob
from paraph.shared.store.logs import compute_log_id
from paraph.workers.runtime import arrays, trials
from paraph.workers.runtime.batches import Batch, Outcome, ScheduledJob, run_batch
from paraph.workers.runtime.context import Context, open_cached_store, open_context
from paraph.workers.runtime.errors import COMPONENT_ERRORS, current_log_id, format_error
from paraph.workers.runtime.file_reads import track_file_reads
from paraph.workers.runtime.reductions import run_reduction


def run_local_batch(location: str, plan_id: str, batch: Batch) -> Outcome:
    """Run a batch in this process, for a local executor."""
    context = open_context(location, plan_id, None)
    context.check_code()
    return run_batch(batch, lambda job: run_job(context, job, batch.attempt), context.job_seconds)


def load_and_run_job(
    location: str, plan_id: str, submission_id: str | None, job: ScheduledJob, attempt: int
) -> None:
    """Like `run_job`, in a process that may not have loaded the plan yet."""
    context = open_context(location, plan_id, submission_id)
    context.check_code()
    run_job(context, job, attempt)


def run_job(context: Context, job: ScheduledJob, attempt: int = 1) -> None:
    """Run a job. A failure is recorded in the store, and then raises StepError."""
    if isinstance(job, ReductionJob):
        # The collector repeats a reduction that is missing, and then shows its error.
        with suppress(Exception):
            run_reduction(context, job.group)
        return
    step = job.get_step(context.plan)
    current_log_id.set(compute_log_id(step, job))
    has_snapshots = any(spec.code.snapshot for spec in context.plugins)
    with track_file_reads() if has_snapshots else nullcontext(), context.capture_failure(step, job, attempt):
        if isinstance(job, TrialJob):
            trials.run_trials(context, job, attempt)
            return
        # After a process has died, a job runs alone, since another writer's images may have been the cause.
        if attempt == 1:
            arrays.precompute_features(context, job)
        if not context.store.exists(job.get_key(context.plan)):
            _compute_arrays(context, job)


def _compute_arrays(context: Context, job: ArrayJob) -> Arrays:
    if context.plan.computations[job.computation].step in (Step.MODEL, Step.ALTERATIONS):
        # Only `train` has these steps, and their module imports numba.
        from paraph.workers.runtime.model_steps import compute_model_arrays

        return compute_model_arrays(context, job)
    return arrays.compute_arrays(context, job)


def time_job(location: str, plan_id: str, job: Job) -> float:
    """Return the CPU seconds of a job, computing it even if its arrays are stored. A failure raises StepError."""
    context, start_time = open_context(location, plan_id, None), time.process_time()
    try:
        if isinstance(job, ArrayJob):
            _compute_arrays(context, job)
        else:
            run_job(context, job)
    except COMPONENT_ERRORS as error:
        raise StepError(format_error(error)) from None
    return time.process_time() - start_time


def clear_caches() -> None:
    """Free the plans, arrays and fitted components that this process keeps between jobs."""
    open_context.cache_clear()
    open_cached_store.cache_clear()
    for value in vars(arrays).values():
        if hasattr(value, "cache_clear"):
            value.cache_clear()
