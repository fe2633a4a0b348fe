"""The Python API for experiments. The commands are thin wrappers around it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, overload

from paraph.orchestrator.execution import archive, cost_estimation, deletion, runs
from paraph.orchestrator.execution.drafting import draft_retry
from paraph.orchestrator.execution.executors import create_local_executor
from paraph.orchestrator.execution.launcher import Launcher
from paraph.orchestrator.execution.logs import LogReader
from paraph.orchestrator.execution.planner import Planner
from paraph.orchestrator.execution.preview import build_preview, describe_run
from paraph.orchestrator.execution.progress import ProgressCallback
from paraph.orchestrator.execution.request import (
    AnyCorpus,
    AnyExperiment,
    Request,
    RunOptions,
    to_string_list,
)
from paraph.orchestrator.execution.status import Status, load_status
from paraph.orchestrator.execution.store_snapshot import Scope
from paraph.orchestrator.planning.overrides import Overrides
from paraph.orchestrator.report.notebook import Results
from paraph.orchestrator.report.outputs import ReportOptions, write_report
from paraph.shared.errors import InputError
from paraph.shared.records.pipeline import ComponentSpec
from paraph.shared.settings import Settings
from paraph.shared.store import open_store
from paraph.workers.registry import check_queue_name
from paraph.workers.runtime import local_plugins
from paraph.workers.runtime.supervision import TaskLimits

if TYPE_CHECKING:
    from paraph.model import Model
    from paraph.orchestrator.execution.celery_executor import CeleryExecutor

MAX_JOBS = 1024


class Lab:
    """A store of runs, and the machines that compute them.

    Parameters
    ----------
    store : a directory or `s3://bucket/prefix`. The default is PARAPH_STORE, and then `.paraph`.
    broker : a Redis URL. The default is PARAPH_BROKER. With neither, runs are local.
    jobs : the number of processes on this machine. The default is one for each core. With 1, everything runs in
        the calling process.
    progress : whether to show progress bars and messages on standard error.
    task_timeout : the seconds after which a task is killed and fails. By default there is no limit.
    pdb : whether the first failure opens Python's debugger. Runs are then local and in-process, even with a broker.
    """

    def __init__(
        self,
        store: str | Path | None = None,
        broker: str | None = None,
        jobs: int | None = None,
        progress: bool = True,
        *,
        task_timeout: float | None = None,
        pdb: bool = False,
    ) -> None:
        if jobs is not None and not 1 <= jobs <= MAX_JOBS:
            raise InputError(f"jobs = {jobs} must be between 1 and {MAX_JOBS}.")
        if task_timeout is not None and not 0 < task_timeout < math.inf:
            raise InputError(f"task_timeout = {task_timeout} must be a positive number of seconds.")
        if pdb and jobs not in (None, 1):
            raise InputError(f"--pdb runs everything in one process, and --jobs is {jobs}. Give --jobs 1.")
        settings = Settings.from_environment()
        self.store = open_store(str(store or settings.store))
        self._broker_url = None if pdb else broker or (settings.broker and settings.broker.get_secret_value())
        self._task_limits, self._uses_debugger = TaskLimits(task_timeout, settings.task_memory_mib), pdb
        self._jobs, self._shows_progress = jobs, progress

    @overload
    def run(
        self, experiment: AnyExperiment, corpus: list[AnyCorpus], **options: Unpack[RunOptions]
    ) -> list[Results]: ...
    @overload
    def run(self, experiment: AnyExperiment, corpus: AnyCorpus, **options: Unpack[RunOptions]) -> Results: ...
    def run(self, experiment: AnyExperiment, corpus: Any, **options: Unpack[RunOptions]) -> Any:
        """Compute the part of an experiment that the store lacks, and return its `Results`.

        A failed trial raises no error, so check `Results.complete`.

        Parameters
        ----------
        experiment : a preset's name, a TOML file, or a dict with that file's keys.
        corpus : a directory, a CSV manifest, or a DataFrame with a manifest's columns. A list gives a list of results.
        options : `overrides`, `protocol`, `skilled`, `train_corpus`, `writers`, `train_writers`, `exclude`,
            `name` and `force`, like the options of `paraph run`. A list of training corpora gives a run for each
            pair of corpora.
        """
        request = Request.from_arguments(experiment, corpus, options)
        return request.unwrap_results(self._run_request(request))

    def submit(
        self, experiment: AnyExperiment, corpus: AnyCorpus | list[AnyCorpus], **options: Unpack[RunOptions]
    ) -> Any:
        """Upload a run's files to the cluster, and return its name, or a list of names, without waiting for it.

        The parameters are those of `run`. `status` shows any problem that the workers then find in the corpus.
        """
        request = Request.from_arguments(experiment, corpus, options)
        with self._open_launcher(request.components, request.force, self._connect_cluster()) as launcher:
            drafted_runs = request.draft_runs(self.store)
            launcher.submit_runs(drafted_runs)
        return request.unwrap_results([drafted.run.name for drafted in drafted_runs])

    def preview(
        self,
        experiment: AnyExperiment,
        corpus: AnyCorpus | list[AnyCorpus],
        *,
        estimate: bool = False,
        **options: Unpack[RunOptions],
    ) -> Any:
        """Return what `run` would do, as a `Preview` or a list of them. Nothing is stored.

        With `estimate`, the experiment runs on a few writers, to predict its time and its size in the store.
        """
        request = Request.from_arguments(experiment, corpus, options)
        previews, on_cluster = [], bool(self._broker_url)
        with self._open_planner(request.components) as planner:
            drafted_runs = request.draft_runs(self.store, is_dry_run=True)
            planned_runs = [
                replace(planner, read_only=True).plan_run(drafted).run for drafted in drafted_runs
            ]
            planner.progress.log_message("\n".join(map(describe_run, planned_runs)))
            for run in planned_runs:
                run_estimate = (
                    cost_estimation.estimate_run(run, planner.executor, on_cluster) if estimate else None
                )
                previews.append(build_preview(run, run_estimate))
        return request.unwrap_results(previews)

    def retry(
        self,
        run: str,
        *,
        repetition: int | None = None,
        fold: int | None = None,
        writer: str | None = None,
        exclude: str | Sequence[str] = (),
        force: bool = False,
    ) -> Results:
        """Compute the trials of a run that failed or are missing.

        `repetition`, `fold` (both from 1) and `writer` select a part of the run. `exclude` leaves out files.
        If the run must be planned again, as after a change of code or with `exclude`, another person's needs `force`.
        """
        stored_run, scope = runs.open_any_run(self.store, run), Scope(repetition, fold, writer)
        if isinstance(stored_run, runs.Run):
            # This refuses a fold that the run does not have, before anything is planned.
            scope.select_splits(stored_run.plan)
        elif scope != Scope():
            raise InputError(f"The run {run} has no plan yet, so it has no folds. Retry the whole run.")
        local_plugins.refresh_components()
        components, cluster = stored_run.plan.components, self._find_cluster()
        if not cluster:
            stored_run.check_plugins_loaded()
        with self._open_launcher(components, force, cluster, stored_run.record.task_timeout) as launcher:
            launcher = replace(launcher, retrying=True, scope=scope)
            drafted = draft_retry(stored_run, to_string_list(exclude))
            if local_plugins.list_unregistered(components):
                launcher.planner.progress.log_message(
                    "The run keeps its stored code. To use an edit, add --plug-in."
                )
            if drafted:
                return launcher.complete_runs([drafted], Results)[0]
            return launcher.resume_run(stored_run, Results)

    def train(
        self,
        experiment: AnyExperiment,
        corpus: AnyCorpus,
        *,
        overrides: Overrides = (),
        writers: str | None = None,
        exclude: str | Sequence[str] = (),
    ) -> "Model":
        """Train a model from an experiment that has one system and the writer-independent protocol."""
        from paraph.model import Model
        from paraph.orchestrator.planning.model_plan import prepare_experiment
        from paraph.orchestrator.training.model_building import build_model

        options = RunOptions(overrides=overrides, writers=writers, exclude=exclude)
        request = Request.from_arguments(experiment, corpus, options)
        expanded = prepare_experiment(request.experiment)
        (results,) = self._run_request(replace(request, experiment=expanded, is_for_model=True))
        return Model(build_model(results))

    def runs(self) -> list[str]:
        """Return the names of the store's runs, oldest first."""
        return runs.list_run_names(self.store)

    def status(self, run: str) -> Status:
        """Return a run's progress, workers and failures."""
        return load_status(self.store, run)

    def logs(self, run: str) -> str:
        """Return what a run's tasks printed, and the traceback of each failure."""
        return LogReader(self.store, run).read_new_text()

    def results(self, run: str) -> Results:
        """Return the results of the trials that a run has finished so far."""
        stored_run = runs.open_run(self.store, run)
        with stored_run.detect_deletion():
            return Results(stored_run)

    def report(
        self, *runs: str | Results, out: str | Path, **options: Unpack[ReportOptions]
    ) -> list[Results]:
        """Write the tables and the page of one run, or of several side by side, into the directory `out`."""
        if not runs:
            raise InputError("Name at least one run to report on.")
        all_results = [run if isinstance(run, Results) else self.results(run) for run in runs]
        with ExitStack() as stack:
            for results in all_results:
                stack.enter_context(results.run.detect_deletion())
            write_report(all_results, Path(out).expanduser(), **options)
        return all_results

    def cancel(self, run: str, *, force: bool = False) -> None:
        """Stop dispatching a run's work. Steps that have started finish, and `retry` continues the run.

        Another person's run needs `force`.
        """
        if not force:
            runs.check_owner(self.store, run, "cancel it")
        runs.open_any_run(self.store, run).cancel()

    def delete(self, *runs: str, force: bool = False) -> deletion.DeletionResult:
        """Remove runs, and whatever no other run uses. The result has `object_count` and `bytes`.

        Another person's run needs `force`.
        """
        return deletion.delete_runs(self.store, runs, force)

    def export_runs(self, *runs: str, out: str | Path, with_scans: bool = False) -> None:
        """Write runs to the new zip file `out`, with their plans, scores, provenance and plug-in code.

        With `with_scans`, it also holds the scans, the logs, and all arrays and models that were made from the scans.
        """
        with self._open_progress() as progress:
            archive.export_runs(self.store, runs, Path(out).expanduser(), with_scans, progress)

    def import_runs(self, file: str | Path) -> list[str]:
        """Add the runs of an archive to the store, and return their names. This runs none of their code."""
        with self._open_progress() as progress:
            return archive.import_runs(self.store, Path(file).expanduser(), progress)

    def work(
        self,
        concurrency: int | None = None,
        name: str | None = None,
        queues: Sequence[str] = (),
        allow_user_code: bool = False,
    ) -> int:
        """Run a worker until SIGTERM or Ctrl-C, and return its exit status.

        With `allow_user_code`, it runs the `--plug-in` files and notebook classes that clients submit. After an
        upgrade of Paraph or a numerical library it stops with status 75, and should be started again.
        """
        from paraph.orchestrator.execution import draft_tasks
        from paraph.workers.runtime.worker import run_worker

        for queue in queues:
            check_queue_name(queue)
        broker = self._connect_cluster().broker
        with self._open_progress() as progress:
            progress.log_message(f"Working for {self.store.location} through Redis at {broker.address}.")
        return run_worker(
            broker,
            self.store,
            concurrency,
            name,
            queues,
            allow_user_code,
            self._task_limits.timeout_seconds,
            [draft_tasks.__name__, "paraph.orchestrator.verification.tasks"],
        )

    def _run_request(self, request: Request) -> list[Results]:
        with self._open_launcher(request.components, request.force, self._find_cluster()) as launcher:
            if not launcher.cluster:
                launcher.planner.executor.warm_up()
            return launcher.complete_runs(request.draft_runs(self.store), Results)

    def _find_cluster(self) -> "CeleryExecutor | None":
        return self._connect_cluster() if self._broker_url else None

    def _connect_cluster(self) -> "CeleryExecutor":
        from paraph.orchestrator.execution.celery_executor import CeleryExecutor
        from paraph.shared.queue.broker import Broker

        if not self._broker_url:
            raise InputError(
                "This needs a cluster. Set PARAPH_BROKER to its Redis URL; `paraph cluster up` starts one."
            )
        cluster = CeleryExecutor(
            Broker(self._broker_url, self.store.location), self._task_limits.timeout_seconds
        )
        cluster.check_broker()
        return cluster

    def _open_progress(self) -> AbstractContextManager[ProgressCallback]:
        from paraph.orchestrator.execution.progress_bars import show_progress_bars

        return (
            show_progress_bars(is_animated=not self._uses_debugger)
            if self._shows_progress
            else nullcontext(ProgressCallback())
        )

    @contextmanager
    def _open_planner(
        self, components: list[ComponentSpec], default_timeout: float | None = None
    ) -> Iterator[Planner]:
        limits = replace(
            self._task_limits, timeout_seconds=self._task_limits.timeout_seconds or default_timeout
        )
        executor = create_local_executor(self._jobs, components, limits, self._uses_debugger)
        with self._open_progress() as progress, closing(executor):
            yield Planner(self.store, executor, progress)

    @contextmanager
    def _open_launcher(
        self,
        components: list[ComponentSpec],
        force: bool,
        cluster: "CeleryExecutor | None",
        default_timeout: float | None = None,
    ) -> Iterator[Launcher]:
        if cluster:
            from paraph.orchestrator.execution.celery_executor import check_user_code_allowed

            check_user_code_allowed(self.store, components)
        with self._open_planner(components, default_timeout) as planner:
            yield Launcher(planner, cluster, self._task_limits.timeout_seconds, force)
