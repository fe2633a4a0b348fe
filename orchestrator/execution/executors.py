"""The executor interface, and the two executors that use this machine: in-process and a process pool."""

import sys
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import ExitStack, closing, nullcontext
from functools import partial
from typing import Any

import loky

from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.runs import Run
from paraph.shared.errors import InputError
from paraph.shared.queue.heartbeat import Heartbeat, publish_heartbeats, run_periodically
from paraph.shared.records.pipeline import GPU_QUEUE, ComponentSpec
from paraph.shared.store.jobs import ReductionJob, Work
from paraph.workers.networks.gpus import count_gpu_processes
from paraph.workers.runtime import local_plugins, steps
from paraph.workers.runtime.batches import Batch, JobSeconds, Outcome, ScheduledJob, run_batch
from paraph.workers.runtime.errors import debug_first_failure
from paraph.workers.runtime.fork_server import start_fork_server
from paraph.workers.runtime.job_graph import JobGraph
from paraph.workers.runtime.output import TaskOutput, capture_python_streams
from paraph.workers.runtime.process import ChildProcess, limit_threads
from paraph.workers.runtime.scheduling import Scheduler
from paraph.workers.runtime.supervision import NO_LIMITS, SupervisedTask, TaskLimits

POLL_SECONDS = 1

Arguments = tuple[Any, ...]
CompletedCalls = Generator[tuple[Arguments, Future[Any]], None, None]


class Executor(ABC):
    """Computes the jobs of a run. Results and failures go to the run's store, and are not returned."""

    @abstractmethod
    def execute(self, run: Run, work: Work, progress: ProgressCallback) -> None:
        """Run the jobs of `work`, and return when every job has ended or the run is cancelled."""


class LocalExecutor(Executor):
    """An executor on this machine. It can also call any function, as planning does to read scans."""

    process_count: int

    def __init__(self, components: Sequence[ComponentSpec] = ()) -> None:
        """`components` are those that the jobs use. Child processes load the plug-ins among them."""
        self._components = list(components)
        self._has_plugins = any(spec.code.package for spec in components)

    @abstractmethod
    def map_unordered(
        self,
        function: Callable[..., Any],
        calls: deque[Arguments],
        should_stop: Callable[[], bool] = lambda: False,
    ) -> CompletedCalls:
        """Call `function` with each tuple in `calls`, and yield the tuple and its future when the call ends.

        The caller may append to `calls` while it iterates. If a process dies, its future raises BrokenExecutor.
        """

    @abstractmethod
    def warm_up(self) -> None:
        """Start the fork server early, so that it imports its libraries while the caller reads the corpus."""

    @abstractmethod
    def close(self) -> None:
        """Release processes and cached arrays. The executor can be used again."""

    def create_background_executor(self) -> "LocalExecutor":
        """Return a pool of one process, which another thread can use while this executor is busy."""
        return PoolExecutor(1, self._components)

    def execute(self, run: Run, work: Work, progress: ProgressCallback) -> None:
        scheduler = Scheduler(run.plan, JobGraph.from_work(run.plan, work), self.process_count)
        state = scheduler.create_state()
        calls: deque[Arguments] = deque((batch,) for batch in scheduler.list_first_batches())
        heartbeat = Heartbeat(
            processes=min(self.process_count, max(map(len, work.stages))), plan_id=run.plan_id
        )
        with (
            closing(self),
            publish_heartbeats(run.store, lambda: heartbeat),
            run_periodically(partial(progress.update_training, run), POLL_SECONDS),
            closing(self._run_batches(run, work, calls)) as completed_calls,
        ):
            for (batch,), future in completed_calls:
                try:
                    next_batches = scheduler.list_next_batches(batch, future.result(), state.record_ended)
                except BrokenExecutor:
                    next_batches = scheduler.handle_process_death(
                        run.store, run.plan_id, batch, state.record_ended
                    )
                calls.extendleft((batch,) for batch in reversed(next_batches) if batch.is_resumed)
                calls.extend((batch,) for batch in next_batches if not batch.is_resumed)
                progress.update_stages(scheduler.count_progress(state))

    @abstractmethod
    def _run_batches(self, run: Run, work: Work, calls: deque[Arguments]) -> CompletedCalls:
        """Like `map_unordered`, for calls whose argument is a batch of `work` and whose result is its outcome."""


class InProcessExecutor(LocalExecutor):
    """Runs one job at a time in the calling process, so a debugger or a profiler sees it."""

    process_count = 1

    def __init__(self, components: Sequence[ComponentSpec] = (), uses_debugger: bool = False) -> None:
        """With `uses_debugger`, the first failure of a run opens pdb."""
        super().__init__(components)
        self._uses_debugger = uses_debugger

    def execute(self, run: Run, work: Work, progress: ProgressCallback) -> None:
        with debug_first_failure() if self._uses_debugger else nullcontext():
            super().execute(run, work, progress)

    def map_unordered(
        self,
        function: Callable[..., Any],
        calls: deque[Arguments],
        should_stop: Callable[[], bool] = lambda: False,
    ) -> CompletedCalls:
        with limit_threads():
            while calls and not should_stop():
                arguments = calls.popleft()
                future: Future[Any] = Future()
                try:
                    future.set_result(function(*arguments))
                except Exception as error:
                    future.set_exception(error)
                yield arguments, future

    def warm_up(self) -> None:
        """There is no process to start."""

    def close(self) -> None:
        steps.clear_caches()

    def _run_batches(self, run: Run, work: Work, calls: deque[Arguments]) -> CompletedCalls:
        job_seconds: JobSeconds = {}

        def run_job(attempt: int, job: ScheduledJob) -> None:
            with ExitStack() as stack:
                if self._has_plugins and not self._uses_debugger and not isinstance(job, ReductionJob):
                    output = TaskOutput(run.store, run.plan_id, job.get_step(run.plan), job)
                    stack.enter_context(capture_python_streams(output))
                steps.load_and_run_job(run.store.location, run.plan_id, None, job, attempt)

        return self.map_unordered(
            lambda batch: run_batch(batch, partial(run_job, batch.attempt), job_seconds),
            calls,
            partial(_is_stopped, run),
        )


class PoolExecutor(LocalExecutor):
    """Runs jobs in child processes, which start on first use. A process that dies loses only its own batch."""

    def __init__(
        self,
        process_count: int | None,
        components: Sequence[ComponentSpec] = (),
        limits: TaskLimits = NO_LIMITS,
    ) -> None:
        """By default there is one process for each core. `limits` apply to each job."""
        super().__init__(components)
        self.process_count = process_count or loky.cpu_count()
        self._limits = limits
        self._call_with_plugins = partial(
            local_plugins.call_with_plugins, local_plugins.extract_plugins(components)
        )
        self._processes = [ChildProcess(captures_output=self._has_plugins) for _ in range(self.process_count)]

    def map_unordered(
        self,
        function: Callable[..., Any],
        calls: deque[Arguments],
        should_stop: Callable[[], bool] = lambda: False,
    ) -> CompletedCalls:
        return self._distribute_calls(partial(self._submit_call, function), calls, should_stop)

    def warm_up(self) -> None:
        start_fork_server()

    def close(self) -> None:
        for process in self._processes:
            process.kill()

    def _run_batches(self, run: Run, work: Work, calls: deque[Arguments]) -> CompletedCalls:
        has_gpu_jobs = any(job.get_queue(run.plan) == GPU_QUEUE for job in work.jobs)
        gpu_processes = self._processes[: count_gpu_processes() if has_gpu_jobs else None]

        def is_eligible(process: ChildProcess, arguments: Arguments) -> bool:
            """Only the first few processes run networks, because each opens a context on a GPU."""
            return process in gpu_processes or arguments[0].first_job.get_queue(run.plan) != GPU_QUEUE

        distribute_calls = partial(
            self._distribute_calls,
            calls=calls,
            should_stop=partial(_is_stopped, run),
            is_eligible=is_eligible,
        )
        if not self._has_plugins and not self._limits:
            run_local_batch = partial(steps.run_local_batch, run.store.location, run.plan_id)
            yield from distribute_calls(partial(self._submit_call, run_local_batch))
            return
        is_stopping = threading.Event()
        job_seconds: JobSeconds | None = None if self._limits else {}

        def supervise_batch(process: ChildProcess, batch: Batch) -> Outcome:
            run_job = partial(self._supervise_job, run, process, is_stopping, batch.attempt)
            return run_batch(batch, run_job, job_seconds)

        with ThreadPoolExecutor(self.process_count) as threads:
            try:
                yield from distribute_calls(lambda *arguments: threads.submit(supervise_batch, *arguments))
            finally:
                is_stopping.set()

    def _supervise_job(
        self, run: Run, process: ChildProcess, is_stopping: threading.Event, attempt: int, job: ScheduledJob
    ) -> None:
        """Run a job in `process`. Capture its output, and kill it at its limits or once `is_stopping` is set."""

        def check_stopping() -> None:
            if is_stopping.is_set():
                raise CancelledError

        check_stopping()
        arguments = run.store.location, run.plan_id, None, job, attempt
        call = partial(self._call_with_plugins, steps.load_and_run_job, *arguments)
        if isinstance(job, ReductionJob):
            process.submit(call).result()
        else:
            task = SupervisedTask(run.store, run.plan_id, job.get_step(run.plan), job, attempt, self._limits)
            task.run(process, call, check_stopping, sys.stderr)

    def _submit_call(
        self, function: Callable[..., Any], process: ChildProcess, *arguments: Any
    ) -> Future[Any]:
        return process.submit(self._call_with_plugins, function, *arguments)

    def _distribute_calls(
        self,
        submit: Callable[..., Future[Any]],
        calls: deque[Arguments],
        should_stop: Callable[[], bool],
        is_eligible: Callable[[ChildProcess, Arguments], bool] = lambda process, arguments: True,
    ) -> CompletedCalls:
        """Call `submit(process, *arguments)` whenever a process is idle, with the first call that it may run."""
        running: dict[Future[Any], tuple[ChildProcess, Arguments]] = {}
        idle_processes = self._processes[::-1]
        while (calls or running) and not should_stop():
            for process in idle_processes[::-1]:
                arguments = next((call for call in calls if is_eligible(process, call)), None)
                if arguments is not None:
                    calls.remove(arguments)
                    idle_processes.remove(process)
                    running[submit(process, *arguments)] = process, arguments
            for future in wait(running, timeout=POLL_SECONDS, return_when=FIRST_COMPLETED).done:
                process, arguments = running.pop(future)
                idle_processes.append(process)
                yield arguments, future


def _is_stopped(run: Run) -> bool:
    return run.is_cancelled or run.is_deleted


def create_local_executor(
    jobs: int | None,
    components: Sequence[ComponentSpec] = (),
    limits: TaskLimits = NO_LIMITS,
    uses_debugger: bool = False,
) -> LocalExecutor:
    """Return the in-process executor for `jobs=1` or the debugger, and otherwise a pool of `jobs` processes.

    Limits can only be enforced on a child process, so with any, `jobs=1` gives a pool of one.
    """
    can_run_in_process = (jobs == 1 or uses_debugger) and local_plugins.can_run_in_process(components)
    if uses_debugger and not can_run_in_process:
        raise InputError(
            "The debugger cannot be used with a class whose modules this process has imported itself."
        )
    if uses_debugger or (can_run_in_process and not limits):
        return InProcessExecutor(components, uses_debugger)
    return PoolExecutor(jobs, components, limits)
