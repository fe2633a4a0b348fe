"""Takes drafted runs to their results: plans them here or on the cluster, registers them and dispatches their work."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from paraph.orchestrator.execution import cost_estimation, runs
from paraph.orchestrator.execution.dispatch import Dispatcher, Execute, ResultsT
from paraph.orchestrator.execution.drafting import DraftedRun
from paraph.orchestrator.execution.planner import Planner, check_scans_available
from paraph.orchestrator.execution.preview import describe_run
from paraph.orchestrator.execution.runs import PendingRun, Run, RunT
from paraph.orchestrator.execution.store_snapshot import Scope
from paraph.orchestrator.planning.build import Attachments

if TYPE_CHECKING:
    from paraph.orchestrator.execution.celery_executor import CeleryExecutor
    from paraph.orchestrator.execution.draft_submission import DraftSubmitter


class _StartedRun(NamedTuple):
    dispatcher: Dispatcher
    attach: Execute | None = None
    """Waits for the work, if the worker that built the plan has submitted it."""


@dataclass(frozen=True)
class Launcher:
    """Starts runs on `cluster` or, if that is None, on the planner's executor."""

    planner: Planner
    cluster: "CeleryExecutor | None"
    task_timeout_seconds: float | None
    force: bool = False
    retrying: bool = False
    scope: Scope = field(default_factory=Scope)

    def submit_runs(self, drafted_runs: Sequence[DraftedRun]) -> None:
        """Submit runs to the cluster, and return when they no longer need this machine."""
        assert self.cluster is not None
        for dispatcher, _ in self._start_runs(drafted_runs, is_detached=True):
            dispatcher.submit_work(self.cluster.submit)

    def complete_runs(
        self, drafted_runs: Sequence[DraftedRun], collect: Callable[[Run], ResultsT]
    ) -> list[ResultsT]:
        """Compute each run, and return `collect` of it."""
        return [
            self._complete_run(started, collect)
            for started in self._start_runs(drafted_runs, is_detached=False)
        ]

    def resume_run(self, run: Run | PendingRun, collect: Callable[[Run], ResultsT]) -> ResultsT:
        """Compute what a registered run lacks, and return `collect` of it. Its stored plan or draft is used."""
        if isinstance(run, Run):
            started = _StartedRun(Dispatcher(run, self.scope, {}, self.planner.progress))
            return self._complete_run(started, collect)
        check_scans_available(run)
        drafted = DraftedRun(run, Attachments())
        if self.cluster is None or run.plan.has_plugin_protocol:
            run.check_plugins_loaded(include_protocol=True)
            return replace(self, force=True).complete_runs([drafted], collect)[0]
        return self._complete_run(self._attach_to_draft(self._submit_draft(drafted)), collect)

    def _start_runs(self, drafted_runs: Sequence[DraftedRun], is_detached: bool) -> Iterator[_StartedRun]:
        """Yield each run when it is planned and registered. A detached run that a worker plans is not yielded.

        All runs are planned before the first is yielded, so that any mistake shows before the trials start.
        """
        for drafted in drafted_runs:
            check_scans_available(drafted.run)
        submitters = {
            drafted.run.name: self._submit_draft(drafted._replace(run=self._register_run(drafted.run)))
            for drafted in drafted_runs
            if self._needs_workers(drafted.run)
        }
        started_runs = []
        for drafted in drafted_runs:
            submitter = submitters.get(drafted.run.name)
            if submitter is None or drafted.run.plan.has_plugin_protocol:
                if submitter:
                    submitter.wait_for_workers()
                started_runs.append(_StartedRun(replace(self.planner.plan_run(drafted), scope=self.scope)))
            elif is_detached:
                self.planner.progress.log_message(describe_run(drafted.run))
            else:
                started_runs.append(self._attach_to_draft(submitter))
        for started in started_runs:
            if started.attach:
                yield started
            else:
                run = self._register_run(started.dispatcher.run)
                self.planner.progress.log_message(describe_run(run))
                yield _StartedRun(replace(started.dispatcher, run=run))

    def _needs_workers(self, run: PendingRun) -> bool:
        """Return whether a run goes to the cluster as a draft.

        If a planned run has its name and no scan is left to decode, it is planned here. Only its plan can tell whether
        it continues that run, whose results must stay available meanwhile.
        """
        if self.cluster is None or run.is_planned:
            return False
        is_planned_here = run.plan.has_plugin_protocol or runs.has_planned_run(run.store, run.name)
        return not is_planned_here or bool(run.list_unmeasured_writers())

    def _submit_draft(self, drafted: DraftedRun) -> "DraftSubmitter":
        from paraph.orchestrator.execution.draft_submission import DraftSubmitter

        assert self.cluster is not None
        submitter = DraftSubmitter(self.cluster, drafted, self.scope, self.planner.progress)
        submitter.submit_draft()
        return submitter

    def _attach_to_draft(self, submitter: "DraftSubmitter") -> _StartedRun:
        submitter.wait_for_workers()
        run = submitter.load_run()
        self.planner.progress.log_message(describe_run(run))
        return _StartedRun(Dispatcher(run, self.scope, {}, self.planner.progress), submitter.wait_for_work)

    def _register_run(self, run: RunT) -> RunT:
        record = run.record.model_copy(update={"task_timeout": self.task_timeout_seconds})
        run, archived_name = runs.register_run(replace(run, record=record), self.retrying, self.force)
        if archived_name:
            self.planner.progress.log_message(f"The run that had this name is kept as {archived_name}.")
        return run

    def _complete_run(self, started: _StartedRun, collect: Callable[[Run], ResultsT]) -> ResultsT:
        dispatcher, executor = started.dispatcher, self.planner.executor
        if self.cluster:
            return dispatcher.run_to_completion(self.cluster.execute, collect, started.attach)
        with cost_estimation.store_costs_in_background(dispatcher.run, executor.create_background_executor()):
            return dispatcher.run_to_completion(executor.execute, collect)
