"""Trains and scores the pipelines that read the same vectors. If one raises an error, the others still finish."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import add
from typing import cast

import numpy as np

from paraph.shared.records.base import Array, Arrays
from paraph.shared.records.corpus import Label
from paraph.shared.records.plan import System
from paraph.shared.store.failures import ErrorReport
from paraph.workers.components import Classifier, Normalisation, Prior
from paraph.workers.pipeline.fitted import FittedPipeline
from paraph.workers.pipeline.learner import Learner
from paraph.workers.pipeline.outputs import validate_model
from paraph.workers.pipeline.training import TrainingSet, fit_writer_model, interleave_writers
from paraph.workers.pipeline.training_writers import select_classifier_claims
from paraph.workers.pipeline.vectors import batch_vectors, estimate_prior, normalise_table
from paraph.workers.protocols.base import Claims, Split
from paraph.workers.protocols.sampling import derive_seed
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime.arrays import load_fitted_component, load_or_compute
from paraph.workers.runtime.context import Context
from paraph.workers.runtime.errors import COMPONENT_ERRORS, report_error

FitLearner = Callable[[Learner], tuple[Arrays, float]]
"""Returns a learner's model and threshold."""


@dataclass(frozen=True)
class TrainingResult:
    """What training gave for one split. Each field is by the system's key."""

    pipelines: dict[str, FittedPipeline] = field(default_factory=dict)
    thresholds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, ErrorReport] = field(default_factory=dict)


class PipelineGroup:
    """Pipeline systems that read one computation, and have the same normalisation and `reference_sets`."""

    def __init__(self, context: Context, computation: int, systems: Sequence[System]) -> None:
        plan, shared_spec = context.plan, systems[0].pipeline
        self._context = context
        self._data_input = plan.get_data_input(computation)
        self._takes_best = plan.protocol.takes_best_reference
        self._seen_writers = set(plan.computations[computation].seen)
        self._reference_sets = shared_spec.reference_sets
        self._specs = {system.key: system.pipeline for system in systems}
        self._learners = {system.key: self._create_learner(system) for system in systems}
        self._training_sets: dict[tuple[Claims, ...], TrainingSet] = {}
        self._normalisation: Normalisation | None = None
        if computation != self._data_input:
            self._normalisation = cast(Normalisation, load_fitted_component(context, computation))
        elif shared_spec.normalisation:
            self._normalisation = REGISTRY.build_component(shared_spec.normalisation, Normalisation)

    def train(self, split_index: int, split: Split) -> TrainingResult:
        """Fit every system on the training claims of `split`, which is the plan's split or an inner fold of it."""
        plan = self._context.plan
        prior, fit_learner = self._prepare_training(
            split, derive_seed(plan.seed, plan.get_split_id(split_index).key)
        )
        result = TrainingResult()
        for key, learner in self._learners.items():
            try:
                model, threshold = fit_learner(learner)
                result.pipelines[key] = self.create_pipeline(key, validate_model(model), prior)
                result.thresholds[key] = threshold
            except COMPONENT_ERRORS as error:
                result.errors[key] = report_error(error)
        return result

    def create_pipeline(self, key: str, classifier_model: Arrays, prior: Prior | None) -> FittedPipeline:
        """Return the fitted pipeline of the system with this key."""
        return FittedPipeline(self._specs[key], self._learners[key], classifier_model, prior)

    def score(
        self, pipelines: Mapping[str, FittedPipeline], testing: Sequence[Claims]
    ) -> tuple[dict[str, Array], dict[str, ErrorReport]]:
        """Return the scores of the claims for each pipeline of one `TrainingResult`, and the errors of the others."""
        if not pipelines:
            return {}, {}
        prior = next(iter(pipelines.values())).prior
        batch_scores = {key: [np.empty(0)] for key in pipelines}
        errors = {}
        for batch in batch_vectors((self._load_vectors(claims, prior), None) for claims in testing):
            vectors = np.concatenate([claim_vectors for claim_vectors, _ in batch])
            for key in list(batch_scores):
                try:
                    batch_scores[key].append(pipelines[key].score_vectors(vectors))
                except COMPONENT_ERRORS as error:
                    errors[key] = report_error(error)
                    del batch_scores[key]
        return {key: np.concatenate(scores) for key, scores in batch_scores.items()}, errors

    def _create_learner(self, system: System) -> Learner:
        classifier = REGISTRY.build_component(system.pipeline.classifier, Classifier)
        return Learner(
            classifier, system.pipeline.pca, slice(None, system.stop, system.stride), self._takes_best
        )

    def _prepare_training(self, split: Split, seed: int) -> tuple[Prior | None, FitLearner]:
        """Load what all the learners train on."""
        split = select_classifier_claims(split, self._seen_writers, self._reference_sets)
        training_claims = [claims for group in split.training for claims in group]
        if not self._normalisation:
            vectors = np.concatenate([self._load_vectors(claims, None)[:, 0] for claims in training_claims])
            labels = np.concatenate([claims.label for claims in training_claims])
            return None, partial(fit_writer_model, vectors=vectors, labels=labels, seed=seed)

        reference_counts = {len(claims.references) for claims in training_claims + split.testing}
        prior = None
        if any(map(self._normalisation.needs_prior, {1} if self._takes_best else reference_counts)):
            prior = estimate_prior(map(self._load_genuine_dissimilarities, training_claims))
        training_set = reduce(add, (self._load_training_set(group, prior) for group in split.training))
        return prior, partial(training_set.fit, seed=seed)

    def _load_training_set(self, group: tuple[Claims, ...], prior: Prior | None) -> TrainingSet:
        """Without a prior, a group gives the same vectors in every split that trains on it, so it is cached."""
        if prior or group not in self._training_sets:
            claim_vectors = (
                (
                    self._load_vectors(claims, prior),
                    int(np.count_nonzero(claims.label == Label.GENUINE.value)),
                )
                for claims in interleave_writers(group)
            )
            self._training_sets[group] = TrainingSet.from_vectors(
                claim_vectors, list(self._learners.values())
            )
        return self._training_sets[group]

    def _load_vectors(self, claims: Claims, prior: Prior | None) -> Array:
        """Return the vectors (Q, P, F): normalised dissimilarities or, without a matcher, the features themselves."""
        if not self._normalisation:
            return self._load_features(claims)
        table, columns = self._load_values(claims.writer), self._context.plan.find_table_columns(claims)
        if not self._takes_best:
            return normalise_table(self._normalisation, table, claims.references, columns, prior)
        vectors = [
            normalise_table(self._normalisation, table, reference, columns, prior)
            for reference in claims.references[:, None]
        ]
        return np.concatenate(vectors, axis=1)

    def _load_features(self, claims: Claims) -> Array:
        owner_runs = np.split(np.arange(len(claims.owner)), np.flatnonzero(np.diff(claims.owner)) + 1)
        features = np.concatenate(
            [self._load_values(claims.owner[run[0]])[claims.sample[run]] for run in owner_runs]
        )
        return features.reshape(len(features), 1, -1)

    def _load_genuine_dissimilarities(self, claims: Claims) -> Array:
        genuine_samples = claims.sample[claims.label == Label.GENUINE]
        return self._load_values(claims.writer)[claims.references, genuine_samples[:, None]]

    def _load_values(self, writer: int) -> Array:
        return load_or_compute(self._context, self._data_input, writer)["values"]
