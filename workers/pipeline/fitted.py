"""A trained pipeline, and a weighted sum of several. Trials and `verify` both score with these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, TypeVar

import numpy as np

from paraph.shared.digests import compute_digest, hash_bytes
from paraph.shared.records.base import Array, Arrays, add_prefix, select_prefix
from paraph.shared.records.images import Scan, Signature
from paraph.shared.records.pipeline import ComponentSpec, Pipeline, Role
from paraph.workers.components import (
    Classifier,
    Component,
    Features,
    Matcher,
    Normalisation,
    Preprocessing,
    Prior,
    Trainable,
)
from paraph.workers.pipeline import outputs
from paraph.workers.pipeline.learner import Learner
from paraph.workers.pipeline.vectors import normalise_table
from paraph.workers.registry import REGISTRY

ComponentT = TypeVar("ComponentT", bound=Component)


@dataclass(frozen=True, eq=False)
class FittedPipeline:
    """Preprocess, extract, compare and score, with everything that training has learned.

    Components are built on first use. A trial reads its dissimilarities from the store, so it builds only the last.
    """

    spec: Pipeline
    learner: Learner
    classifier_model: Arrays
    prior: Prior | None = None
    component_models: Mapping[Role, Arrays] = field(default_factory=dict)
    """What `fit` returned for each trainable component before the classifier."""

    @classmethod
    def from_arrays(cls, spec: Pipeline, arrays: Arrays, component_models: Mapping[Role, Arrays]) -> Self:
        """Restore a pipeline from the result of `to_arrays`. A mask `columns` restricts the classifier's input."""
        classifier = REGISTRY.build_component(spec.classifier, Classifier)
        learner = Learner(classifier, spec.pca, arrays.get("columns", slice(None)))
        prior_arrays = select_prefix("prior", arrays)
        prior = Prior(**prior_arrays) if prior_arrays else None
        return cls(spec, learner, select_prefix("classifier", arrays), prior, component_models)

    def to_arrays(self) -> Arrays:
        """Return the classifier's model and the prior. `component_models` are stored apart, since many share them."""
        # In a grid, a pipeline may read a slice of larger features. On its own, it computes only that slice.
        statistics = vars(self.prior) if self.prior else {}
        prior_arrays = {name: values[self.learner.columns] for name, values in statistics.items()}
        return add_prefix("classifier", self.classifier_model) | add_prefix("prior", prior_arrays)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return self._build_component(self.spec.preprocessing, Preprocessing)

    @cached_property
    def features(self) -> Features:
        return self._build_component(self.spec.features, Features)

    @cached_property
    def matcher(self) -> Matcher:
        if isinstance(self.features, Matcher):
            return self.features
        return self._build_component(self.spec.matcher, Matcher)

    @cached_property
    def normalisation(self) -> Normalisation:
        return self._build_component(self.spec.normalisation, Normalisation)

    @cached_property
    def preprocessing_key(self) -> str:
        """A digest that is equal for pipelines that find the same signature in a scan."""
        return self._hash_components(Role.PREPROCESSING)

    @cached_property
    def comparison_key(self) -> str:
        """A digest that is equal for pipelines that turn the same scans into the same dissimilarities."""
        return self._hash_components(Role.PREPROCESSING, Role.FEATURES, Role.MATCHER)

    def preprocess(self, scan: Scan) -> Signature:
        """Find the signature in a scan, or raise an ImageError."""
        return outputs.prepare_signature(self.preprocessing, scan)

    def extract(self, signatures: Sequence[Signature], names: Sequence[str]) -> Array:
        """Return the features (N, ...) of N signatures. `names` are for error messages."""
        needs_mask = self.features.needs == "mask"
        images = [signature.mask if needs_mask else signature for signature in signatures]
        return outputs.extract_features(self.features, images, names)

    def compare(self, references: Array, questioned: Array) -> Array:
        """Return the dissimilarities (K, Q, D) between features (K, ...) and (Q, ...)."""
        table = self.matcher.compare(references, questioned)
        return outputs.validate_table(self.matcher, table, len(references), len(questioned))

    def compare_references(self, references: Array) -> Array:
        """Return the dissimilarities (K, K, D) among features (K, ...)."""
        return outputs.compute_dissimilarities(self.matcher, references, len(references))

    def score(self, table: Array, reference_sets: Sequence[Array], questioned: Array) -> Array:
        """Return the log odds (Q,) of some columns of a table of dissimilarities (G, N, D).

        Each of `reference_sets` holds the rows (K,) of one set of references, and Eq. 5 combines the sets.
        """
        vectors = [
            normalise_table(self.normalisation, table, references, questioned, self.prior)
            for references in reference_sets
        ]
        return self.score_vectors(np.concatenate(vectors, axis=1))

    def score_vectors(self, vectors: Array) -> Array:
        """Return the log odds (Q,) of normalised vectors (Q, P, F), which a grid's pipelines share."""
        return self.learner.score(self.classifier_model, vectors)

    def _hash_components(self, *roles: Role) -> str:
        models = [hash_arrays(self.component_models.get(role, {})) for role in roles]
        return compute_digest(self.spec.model_dump(include={role.value for role in roles}), models)

    def _build_component(self, spec: ComponentSpec | None, base: type[ComponentT]) -> ComponentT:
        assert spec, f"The pipeline has no {base.__name__}."
        component = REGISTRY.build_component(spec, base)
        if isinstance(component, Trainable):
            return component.with_model(self.component_models.get(spec.role, {}))
        return component


@dataclass(frozen=True)
class FittedSystem:
    """A weighted sum of pipelines' scores, plus an offset. A tuned or fused system reduces to one after training."""

    pipelines: tuple[FittedPipeline, ...]
    weights: tuple[float, ...] = (1.0,)
    offset: float = 0.0

    @classmethod
    def from_weighted_sum(cls, systems: Sequence[Self], weights: Sequence[float], offset: float) -> Self:
        """Return the system whose score is `offset` plus the weighted sum of these systems' scores."""
        terms = list(zip(weights, systems, strict=True))
        return cls(
            tuple(pipeline for system in systems for pipeline in system.pipelines),
            tuple(weight * inner_weight for weight, system in terms for inner_weight in system.weights),
            offset + sum(weight * system.offset for weight, system in terms),
        )

    def combine_scores(self, scores: Sequence[Array]) -> Array:
        """Return the system's log odds (Q,) from those (Q,) of each pipeline."""
        return np.dot(self.weights, scores) + self.offset


def hash_arrays(arrays: Arrays) -> str:
    """Return a digest of the names, shapes and values of some arrays."""
    return compute_digest(
        [(name, array.shape, hash_bytes(array.tobytes())) for name, array in arrays.items()]
    )
