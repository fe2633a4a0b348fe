"""Trains and scores the trials of a job. If one trial raises an error, the others still finish."""

import socket
import time
from collections import defaultdict
from functools import cache
from importlib.metadata import version
from platform import python_version

import numpy as np

from paraph.shared.errors import StepError
from paraph.shared.records.base import Array
from paraph.shared.records.plan import Step
from paraph.shared.records.scores import Scores
from paraph.shared.store.jobs import TrialJob
from paraph.shared.store.results import SplitResults, StoredSplit, group_by_object, save_results
from paraph.workers.protocols.base import Claims, Split
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime.combinations import SplitRunner, TrialResult
from paraph.workers.runtime.context import Context
from paraph.workers.runtime.pipelines import PipelineGroup


def run_trials(context: Context, job: TrialJob, attempt: int) -> None:
    """Store the results of the job's trials. Raise a StepError at the end if any has failed."""
    runner = _TrialRunner(context, job, attempt)
    for splits in group_by_object(context.plan, job.splits):
        runner.run_splits(splits)
    if runner.errors:
        failed_splits = sorted({split for split, _ in runner.errors})
        folds = job.select_splits(*failed_splits).get_coordinates(context.plan).get("fold")
        location = f" (fold={folds})" if folds else ""
        raise StepError(f"{len(runner.errors)} of {job.size} trials failed{location}: {runner.errors[0][1]}")


class _TrialRunner:
    def __init__(self, context: Context, job: TrialJob, attempt: int) -> None:
        self._context, self._plan, self._job, self._attempt = context, context.plan, job, attempt
        self._groups: dict[object, PipelineGroup] = {}
        self.errors: list[tuple[int, str]] = []
        """The split and the message of each failed trial."""

    def run_splits(self, splits: list[int]) -> None:
        """The splits on which the same systems succeed are stored as one object."""
        context = self._context
        results_by_systems: dict[tuple[int, ...], dict[int, StoredSplit]] = defaultdict(dict)
        for index in splits:
            try:
                with context.capture_failure(
                    self._job.get_step(self._plan), self._job.select_splits(index), self._attempt
                ):
                    split = self._plan.generate_split(index)
                    results = self._run_systems(index, split)
                    if results:
                        results_by_systems[tuple(results)][index] = self._join_results(results, split.testing)
            except StepError as error:
                self.errors += [(index, str(error))] * len(self._job.systems)
        for systems, stored_splits in results_by_systems.items():
            context.prepare_to_save()
            save_results(context.store, self._plan, systems, stored_splits, context.stored_index_keys)

    def _run_systems(self, index: int, split: Split) -> dict[int, TrialResult]:
        """Return the results of the systems that succeed, and record the failures of the others."""
        systems, context = self._plan.systems, self._context
        if self._job.get_step(self._plan) is Step.SCORE:
            runner = SplitRunner(context, index)
            return {system: runner.run_system(systems[system], (), split) for system in self._job.systems}

        group = self._load_group(index)
        training = group.train(index, split)
        with context.capture_failure(Step.SCORE, self._job.select_splits(index), self._attempt):
            scores, scoring_errors = group.score(training.pipelines, split.testing)
        system_by_key = {systems[system].key: system for system in self._job.systems}
        for step, errors in ((Step.TRAIN, training.errors), (Step.SCORE, scoring_errors)):
            for key, report in errors.items():
                trial = TrialJob(splits=(index,), systems=(system_by_key[key],))
                context.record_failure(step, trial, self._attempt, report)
                self.errors.append((index, report.message))
        return {system_by_key[key]: TrialResult(scores[key], training.thresholds[key]) for key in scores}

    def _load_group(self, index: int) -> PipelineGroup:
        """Consecutive folds share a group, and so the training vectors that it holds."""
        plan, split_id = self._plan, self._plan.splits[index]
        computation = plan.get_input(index, self._job.systems[0])
        key = computation, split_id.repetition, split_id.references, split_id.writer
        if key not in self._groups:
            systems = [plan.systems[system] for system in self._job.systems]
            self._groups = {key: PipelineGroup(self._context, computation, systems)}
        return self._groups[key]

    def _join_results(self, results: dict[int, TrialResult], testing: list[Claims]) -> StoredSplit:
        results_by_key = {self._plan.systems[system].key: result for system, result in results.items()}
        header = SplitResults(
            thresholds={key: result.threshold for key, result in results_by_key.items()},
            chosen={key: result.chosen for key, result in results_by_key.items() if result.chosen},
            host=socket.gethostname(),
            finished=time.time(),
            versions=_get_versions(),
        )
        return header, _attach_claims(testing, np.array([result.scores for result in results.values()]))


def _attach_claims(testing: list[Claims], scores: Array) -> Scores:
    writers = np.array([claims.writer for claims in testing], np.int32)
    return Scores(
        np.repeat(writers, [len(claims.sample) for claims in testing]),
        np.concatenate([claims.owner for claims in testing], dtype=np.int32),
        np.concatenate([claims.sample for claims in testing], dtype=np.int32),
        np.concatenate([claims.label for claims in testing]),
        scores,
    )


@cache
def _get_versions() -> dict[str, str]:
    return {"python": python_version(), "paraph": version("paraph")} | REGISTRY.library_versions
