"""Runs the trial of a system that is not a single pipeline: tuned, fused, averaged, calibrated or imported."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import singledispatchmethod

import numpy as np

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array
from paraph.shared.records.corpus import Label
from paraph.shared.records.plan import Average, Fusion, ImportedScores, InnerFoldPath, Method, System, Tuning
from paraph.workers.metrics import compute_equal_error
from paraph.workers.pipeline.combination import (
    fit_fusion_weights,
    select_best_candidate,
    select_target_classes,
)
from paraph.workers.pipeline.fitted import FittedSystem
from paraph.workers.pipeline.imported_scores import look_up_scores
from paraph.workers.pipeline.training import find_equal_error_threshold, select_threshold_claims
from paraph.workers.pipeline.training_writers import select_classifier_claims
from paraph.workers.protocols.base import Claims, Split
from paraph.workers.protocols.inner_folds import generate_inner_folds
from paraph.workers.runtime.arrays import load_or_compute
from paraph.workers.runtime.context import Context
from paraph.workers.runtime.pipelines import PipelineGroup

SplitsByPath = dict[InnerFoldPath, Split]


@dataclass(frozen=True)
class TrialResult:
    """A system's scores for the test claims of one split or inner fold, and the threshold from its training claims."""

    scores: Array
    threshold: float
    chosen: str = ""
    """The tuned values or the fusion weights, in words."""
    fitted: FittedSystem | None = None
    """The trained system that gave the scores. Imported scores have none."""


@dataclass(frozen=True)
class SplitRunner:
    """Runs systems on one split, and on its inner folds. Parts may be combinations, with inner folds of their own."""

    context: Context
    split: int

    def run_system(self, system: System, path: InnerFoldPath, split: Split) -> TrialResult:
        """Train and test a system on `split`, which is the inner fold `path` of the runner's split."""
        return self._run_parts([system], path, split)[0]

    def _run_parts(self, systems: Sequence[System], path: InnerFoldPath, split: Split) -> list[TrialResult]:
        results = self._run_systems(systems, {path: split})
        return [results[system.key][0] for system in systems]

    def _run_systems(self, systems: Sequence[System], splits: SplitsByPath) -> dict[str, list[TrialResult]]:
        """Return each system's result on each of `splits`, by the system's key."""
        results: dict[str, list[TrialResult]] = defaultdict(list)
        pipeline_groups = defaultdict(list)
        for system in {system.key: system for system in systems}.values():
            if system.method.has_train_step:
                shared_fields = system.pipeline.model_dump_json(include={"normalisation", "reference_sets"})
                pipeline_groups[system.inputs, shared_fields].append(system)
            else:
                results[system.key] = [
                    self._run_method(system.method, system, path, split) for path, split in splits.items()
                ]
        for group in pipeline_groups.values():
            for key, result in self._run_pipelines(group, splits):
                results[key].append(result)
        return results

    def _run_pipelines(
        self, systems: list[System], splits: SplitsByPath
    ) -> Iterator[tuple[str, TrialResult]]:
        """The systems read the same vectors, so they are trained and scored together."""
        groups: dict[int, PipelineGroup] = {}
        for path, split in splits.items():
            computation = self.context.plan.get_leaf_input(systems[0], self.split, path)
            if computation not in groups:
                groups = {computation: PipelineGroup(self.context, computation, systems)}
            training = groups[computation].train(self.split, split)
            scores, scoring_errors = groups[computation].score(training.pipelines, split.testing)
            for system in systems:
                error = training.errors.get(system.key) or scoring_errors.get(system.key)
                if error:
                    values = ", ".join(f"{key} = {value}" for key, value in system.columns.items())
                    raise InputError(f"{error.message} This happened in the part that has {values}.")
                fitted = FittedSystem((training.pipelines[system.key],))
                yield (
                    system.key,
                    TrialResult(scores[system.key], training.thresholds[system.key], fitted=fitted),
                )

    @singledispatchmethod
    def _run_method(self, method: Method, system: System, path: InnerFoldPath, split: Split) -> TrialResult:
        raise NotImplementedError(type(method))

    @_run_method.register
    def _run_tuning(self, method: Tuning, system: System, path: InnerFoldPath, split: Split) -> TrialResult:
        best = select_best_candidate(*self._score_inner_folds(method, path, split))
        return replace(self.run_system(method.parts[best], path, split), chosen=method.labels[best])

    @_run_method.register
    def _run_fusion(self, method: Fusion, system: System, path: InnerFoldPath, split: Split) -> TrialResult:
        held_out_scores, genuine = self._score_inner_folds(method, path, split)
        weights, offset = fit_fusion_weights(held_out_scores, genuine)
        results = self._run_parts(method.parts, path, split)
        terms = (
            f"{weight:.4g}" + (f" ({result.chosen})" if result.chosen else "")
            for weight, result in zip(weights, results, strict=True)
        )
        return TrialResult(
            weights @ [result.scores for result in results] + offset,
            find_equal_error_threshold(weights @ held_out_scores + offset, genuine),
            f"weight{'s' * (len(results) > 1)} = {', '.join(terms)}; offset = {offset:.4g}",
            _sum_systems(results, weights.tolist(), offset),
        )

    @_run_method.register
    def _run_average(self, method: Average, system: System, path: InnerFoldPath, split: Split) -> TrialResult:
        """The threshold is fitted on the training writers that no part's network has seen."""
        plan = self.context.plan
        inputs = [plan.computations[plan.get_leaf_input(part, self.split, path)] for part in method.parts]
        seen = {writer for computation in inputs for writer in computation.seen}
        unseen_split = select_classifier_claims(split, seen, method.parts[0].pipeline.reference_sets)
        threshold_claims = [
            claims for group in unseen_split.training for claims in select_threshold_claims(group)
        ]
        genuine = np.concatenate([claims.label for claims in threshold_claims]) == Label.GENUINE
        results = self._run_parts(method.parts, path, Split(split.training, threshold_claims + split.testing))
        threshold_scores, scores = np.split(
            np.mean([result.scores for result in results], axis=0), [len(genuine)]
        )
        fitted = _sum_systems(results, [1 / len(results)] * len(results), offset=0)
        return TrialResult(scores, find_equal_error_threshold(threshold_scores, genuine), fitted=fitted)

    @_run_method.register
    def _run_imported_scores(
        self, method: ImportedScores, system: System, path: InnerFoldPath, split: Split
    ) -> TrialResult:
        def look_up_claims(claims: Claims) -> Array:
            packed = load_or_compute(self.context, system.inputs[0], claims.writer)
            return look_up_scores(method, packed, self.context.plan, self.split, claims)

        scores = np.concatenate([look_up_claims(claims) for claims in split.testing])
        if method.threshold is not None:
            return TrialResult(scores, -method.threshold if method.lower_is_genuine else method.threshold)
        training_claims = [claims for group in split.training for claims in group]
        (training_scores,), genuine = select_target_classes(
            np.concatenate([look_up_claims(claims) for claims in training_claims])[None],
            np.concatenate([claims.label for claims in training_claims]),
        )
        return TrialResult(scores, float(compute_equal_error(training_scores, genuine, ~genuine).threshold))

    def _score_inner_folds(
        self, method: Tuning | Fusion, path: InnerFoldPath, split: Split
    ) -> tuple[Array, Array]:
        """Return the parts' held-out scores (parts, N) for the training claims, and which (N,) are genuine."""
        plan, fold_count = self.context.plan, method.inner_folds
        folds = generate_inner_folds(split, fold_count, plan.seed, plan.get_split_id(self.split).repetition)
        tested_folds = {
            (*path, (index, fold_count)): fold for index, fold in enumerate(folds) if fold.testing
        }
        results = self._run_systems(method.parts, tested_folds)
        return select_target_classes(
            np.array(
                [np.concatenate([result.scores for result in results[part.key]]) for part in method.parts]
            ),
            np.concatenate([claims.label for fold in tested_folds.values() for claims in fold.testing]),
        )


def _sum_systems(
    results: Sequence[TrialResult], weights: Sequence[float], offset: float
) -> FittedSystem | None:
    systems = [result.fitted for result in results if result.fitted]
    return FittedSystem.from_weighted_sum(systems, weights, offset) if len(systems) == len(results) else None
