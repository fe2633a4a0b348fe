"""Computes a run's rates, loss curves and report in other processes, so that a large run never delays a page."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from loky import ProcessPoolExecutor, get_reusable_executor

from paraph.orchestrator.evaluation.results import RunResults
from paraph.orchestrator.execution.runs import open_run
from paraph.orchestrator.execution.status import Status
from paraph.orchestrator.report.outputs import render_report
from paraph.orchestrator.report.pivot import build_pivot
from paraph.orchestrator.report.tables import Table, build_rates_table
from paraph.shared.settings import SINGLE_THREAD_ENVIRONMENT
from paraph.shared.store import open_store
from paraph.shared.store.training import TrainingLog, load_training_logs

ResultT = TypeVar("ResultT")

_PROCESS_COUNT = 2
_PROCESS_IDLE_SECONDS = 120
"""An idle process exits after this time, which frees the memory of a large run."""
_MAX_CACHED_RUNS = 32
_LOAD_FACTOR = 3
"""Rates are not computed again for this many times as long as they took, since workers need the store too."""


@dataclass(frozen=True)
class InterimResults:
    """What a run had finished when it was last evaluated."""

    done_count: int
    tables: list[Table]
    truncation_note: str | None
    training_logs: dict[str, TrainingLog]


@dataclass
class CachedEvaluation:
    """The latest evaluation of one run. If both `results` and `error` are None, the first one is under way."""

    results: InterimResults | None = None
    error: str | None = None
    version: object = None
    next_time: float = 0.0
    task: asyncio.Task[None] | None = field(default=None, repr=False)


class BackgroundEvaluator:
    """Evaluates the runs of one store. Its methods must be called from the server's event loop."""

    def __init__(self, store_location: str) -> None:
        self._store_location = store_location
        self._evaluations: OrderedDict[tuple[str, float], CachedEvaluation] = OrderedDict()
        self._report: tuple[object, asyncio.Future[dict[str, bytes]]] | None = None
        self._executor: ProcessPoolExecutor | None = None

    def get_evaluation(self, status: Status) -> CachedEvaluation:
        """Return the latest evaluation at once, and start another if the run has progressed since."""
        key = status.name, status.created
        evaluation = self._evaluations.setdefault(key, CachedEvaluation())
        self._evaluations.move_to_end(key)
        if len(self._evaluations) > _MAX_CACHED_RUNS:
            self._evaluations.popitem(last=False)
        is_idle = evaluation.task is None or evaluation.task.done()
        if (
            is_idle
            and evaluation.version != _get_version(status)
            and time.monotonic() >= evaluation.next_time
        ):
            evaluation.task = asyncio.create_task(self._update_evaluation(evaluation, status))
        return evaluation

    async def render_report(self, status: Status) -> dict[str, bytes]:
        """Return the files of a run's report. The latest report is kept, since its page links to its other files."""
        version = _get_version(status)
        if self._report is None or self._report[0] != version:
            self._report = version, self._submit(_render_report_files, status.name)
        try:
            return await self._report[1]
        except Exception:
            self._report = None
            raise

    def close(self) -> None:
        """Stop the processes without waiting for their work."""
        if self._executor:
            self._executor.shutdown(kill_workers=True)

    async def _update_evaluation(self, evaluation: CachedEvaluation, status: Status) -> None:
        start_time = time.monotonic()
        try:
            evaluation.results = await self._submit(_compute_interim_results, status.name)
        except Exception as error:
            # The page shows the error, and the next request tries again.
            evaluation.error = str(error)
        else:
            evaluation.error, evaluation.version = None, _get_version(status)
        evaluation.next_time = time.monotonic() + _LOAD_FACTOR * (time.monotonic() - start_time)

    def _submit(self, function: Callable[[str, str], ResultT], run_name: str) -> asyncio.Future[ResultT]:
        # loky replaces the executor if one of its processes was killed.
        self._executor = get_reusable_executor(
            _PROCESS_COUNT, timeout=_PROCESS_IDLE_SECONDS, env=SINGLE_THREAD_ENVIRONMENT
        )
        return asyncio.wrap_future(self._executor.submit(function, self._store_location, run_name))


def _get_version(status: Status) -> object:
    return status.name, status.created, status.state, status.trials, status.training


def _compute_interim_results(store_location: str, run_name: str) -> InterimResults:
    results = RunResults(open_run(open_store(store_location), run_name))
    pivot = build_pivot([results])
    grids = pivot.grids if pivot.best_cells else []
    return InterimResults(
        done_count=results.status.trials.done,
        tables=[build_rates_table(grid, grid.benchmark.headline) for grid in grids],
        truncation_note=pivot.truncation_note,
        training_logs=load_training_logs(results.run.store, results.plan),
    )


def _render_report_files(store_location: str, run_name: str) -> dict[str, bytes]:
    return render_report([RunResults(open_run(open_store(store_location), run_name))], Path("out"))
