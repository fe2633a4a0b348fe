"""Runs a task in a child process, captures its output, and kills it if it exceeds its limits."""

import time
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass
from typing import TextIO

from paraph.shared.errors import StepError
from paraph.shared.records.plan import Step
from paraph.shared.store import Store
from paraph.shared.store.failures import ErrorReport, record_failure
from paraph.shared.store.jobs import Job
from paraph.shared.store.logs import compute_log_id
from paraph.workers.runtime.errors import strip_snapshot_directories
from paraph.workers.runtime.output import TaskOutput
from paraph.workers.runtime.process import ChildProcess

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class TaskLimits:
    """What one task may use. None means no limit."""

    timeout_seconds: float | None = None
    memory_mib: int | None = None
    """The resident memory of the task's process and its descendants."""

    def __bool__(self) -> bool:
        return self.timeout_seconds is not None or self.memory_mib is not None

    def find_violation(self, process: ChildProcess, elapsed_seconds: float) -> str | None:
        if self.timeout_seconds is not None and elapsed_seconds > self.timeout_seconds:
            return f"The task was killed after the timeout of {self.timeout_seconds:g} s (--task-timeout)."
        if self.memory_mib is not None and process.measure_memory_bytes() > self.memory_mib * 2**20:
            return (
                f"The task was killed for using more than {self.memory_mib:,} MiB (PARAPH_TASK_MEMORY_MIB)."
            )
        return None


NO_LIMITS = TaskLimits()


@dataclass(frozen=True)
class SupervisedTask:
    """One attempt at a step of a job."""

    store: Store
    plan_id: str
    step: Step
    job: Job
    attempt: int
    limits: TaskLimits

    def run(
        self,
        process: ChildProcess,
        function: Callable[[], None],
        on_poll: Callable[[], None] = lambda: None,
        echo: TextIO | None = None,
    ) -> None:
        """Call `function` in `process`, and wait for it. If `on_poll` raises an error, the process is killed.

        A task that exceeds a limit is recorded as failed, and raises StepError. If the process dies, this raises
        BrokenExecutor. `echo` receives a copy of what the task prints.
        """
        output = TaskOutput(self.store, self.plan_id, self.step, self.job, echo)
        if self.limits:
            process.submit(int).result()  # Python's start-up does not count towards the timeout.
        try:
            with process.redirect_output(output.write):
                future, start_time = process.submit(function), time.monotonic()
                try:
                    while not wait([future], POLL_SECONDS).done:
                        output.save_if_due()
                        self._enforce_limits(process, time.monotonic() - start_time)
                        on_poll()
                finally:
                    if not future.done():
                        process.kill()
        finally:
            output.save()
        future.result()

    def _enforce_limits(self, process: ChildProcess, elapsed_seconds: float) -> None:
        violation = self.limits.find_violation(process, elapsed_seconds)
        if violation:
            stack = strip_snapshot_directories(process.dump_stack())
            process.kill()
            report = ErrorReport(
                message=violation, traceback=stack, log_id=compute_log_id(self.step, self.job)
            )
            record_failure(self.store, self.plan_id, self.step, self.job, self.attempt, report)
            raise StepError(violation)
