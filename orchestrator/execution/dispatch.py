"""Running, resuming and retrying are one operation: compute what the plan expects and the store lacks."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from paraph.orchestrator.execution.deletion import delete_runs, wait_for_deletions
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.runs import BaseRun, Run
from paraph.orchestrator.execution.status import Status
from paraph.orchestrator.execution.store_snapshot import Scope, StoreSnapshot
from paraph.orchestrator.planning.score_file import ScoreFile
from paraph.orchestrator.planning.vectors import VectorFile
from paraph.shared.errors import MissingError, RunDeletedError
from paraph.shared.records.base import Arrays
from paraph.shared.store import bundle, paths
from paraph.shared.store.jobs import Work
from paraph.workers.runtime.local_plugins import save_snapshots

MAX_DISPATCH_ROUNDS = 4
"""How often the same work is dispatched again if it neither finishes nor fails."""

Execute = Callable[[Run, Work, ProgressCallback], object]


class _HasStatus(Protocol):
    @property
    def status(self) -> Status: ...


ResultsT = TypeVar("ResultsT", bound=_HasStatus)


@dataclass(frozen=True)
class Dispatcher:
    """Passes the missing work of a registered run to an executor."""

    run: Run
    scope: Scope
    supplied_files: Mapping[str, VectorFile | ScoreFile]
    """The user's vector and score files, by digest."""
    progress: ProgressCallback
    weights: Mapping[str, Arrays] = field(default_factory=dict)
    """The starting weights of networks, by digest."""

    def submit_work(self, execute: Execute) -> None:
        """Clear the failures and the cancellation in `scope`, and call `execute` once with all missing work."""
        store = self.run.store
        save_dependencies(self.run, self.weights, self.progress)
        StoreSnapshot(self.run).delete_failures(self.scope.select_splits(self.run.plan))
        store.delete(paths.get_cancellation_key(self.run.plan_id))
        self.dispatch_work(execute)

    def dispatch_work(self, execute: Execute) -> None:
        """Call `execute` once with the missing work in `scope`, if there is any."""
        work = self.prepare_work()
        if work:
            self._execute_work(execute, work)

    def run_to_completion(
        self, execute: Execute, collect: Callable[[Run], ResultsT], attach: Execute | None = None
    ) -> ResultsT:
        """Dispatch work until every trial is done or has failed, and return `collect(run)`.

        `execute` must block until its work can make no more progress. `collect` reads the results. It deletes damaged
        ones, which are then computed again. If a worker has submitted the work, `attach` waits for it.
        """
        if attach:
            self.dispatch_work(attach)
        else:
            self.submit_work(execute)
        round_counts: Counter[Work] = Counter()
        while True:
            results = collect(self.run)
            if not results.status.trials.waiting or self.run.is_cancelled:
                return results
            work = self.prepare_work()
            if not work:
                # A task that the queue had lost track of has stored the last results since they were collected.
                return collect(self.run)
            if round_counts[work] == MAX_DISPATCH_ROUNDS:
                return results
            round_counts[work] += 1
            trial_count = sum(job.size for job in work.trial_jobs)
            self.progress.log_message(f"Submitting {trial_count:,} lost or damaged trials again.")
            self._execute_work(execute, work)

    def _execute_work(self, execute: Execute, work: Work) -> None:
        try:
            execute(self.run, work, self.progress)
        except MissingError:
            if not self.run.is_deleted:
                raise
        if self.run.is_deleted:
            # Steps that were running may have stored their output after the deletion.
            delete_runs(self.run.store, [])
            raise RunDeletedError(f"The run {self.run.name} was deleted while it ran.")

    def prepare_work(self) -> Work:
        """Store the missing arrays that `supplied_files` provide, and return the work that is left."""
        plan = self.run.plan
        splits = self.scope.select_splits(plan)
        work = StoreSnapshot(self.run).list_work(splits)
        has_stored_arrays = False
        for job in work.array_jobs:
            computation = plan.computations[job.computation]
            supplied_file = self.supplied_files.get(computation.component.code.source or "")
            if computation.supplied and supplied_file:
                assert job.writer is not None
                bundle.save_arrays(
                    self.run.store, job.get_key(plan), supplied_file.get_arrays(plan, job.writer)
                )
                has_stored_arrays = True
        return StoreSnapshot(self.run).list_work(splits) if has_stored_arrays else work


def save_dependencies(run: BaseRun, weights: Mapping[str, Arrays], progress: ProgressCallback) -> None:
    """Store the starting weights and the plug-in snapshots of a registered run, once no deletion is in progress."""
    wait_for_deletions(run.store, progress)
    for digest, arrays in weights.items():
        if not run.store.exists(paths.get_weights_key(digest)):
            bundle.save_arrays(run.store, paths.get_weights_key(digest), arrays)
    save_snapshots(run.store, run.plan.components)
