"""Base classes that standardise and whiten a classifier's input. The statistics are stored in its model."""

from abc import abstractmethod

import numpy as np
import xxhash
from cachetools import LRUCache, cached
from pydantic import Field

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array, Arrays
from paraph.workers.components import Classifier


def compute_column_scaling(vectors: Array) -> tuple[Array, Array]:
    """Return the centre and spread (F,) that give each column of vectors (N, F) zero mean and unit variance."""
    centre = vectors.mean(axis=0, dtype=np.float64)
    spread = vectors.std(axis=0, dtype=np.float64)
    # The spread of a constant column is rounding error, and dividing by it would magnify noise.
    is_constant = spread <= 1e-12 * np.abs(centre)
    return centre, np.where(is_constant, 1.0, spread)


def compute_whitening_matrix(standardised: Array, strength: float) -> Array:
    """Return the map (F, F) that whitens the covariance strength · C + (1 − strength) · I and keeps total variance.

    Without it, correlated columns such as neighbouring bands of MDF count many times in a distance.
    """
    covariance = standardised.T @ standardised / len(standardised)
    shrunk_covariance = strength * covariance + (1 - strength) * np.eye(len(covariance))
    matrix = np.linalg.inv(np.linalg.cholesky(shrunk_covariance)).T
    total_variance = np.sum(covariance @ matrix * matrix)
    return matrix * np.sqrt(covariance.trace() / total_variance) if total_variance else matrix


def apply_scaling(model: Arrays, vectors: Array) -> Array:
    """Standardise vectors (N, F) with the model's statistics, and whiten them if it has a whitening matrix."""
    standardised = (vectors - model["centre"]) / model["spread"]
    return standardised @ model["whitening"] if "whitening" in model else standardised


def _hash_arguments(vectors: Array, whitening: float) -> tuple[object, ...]:
    return xxhash.xxh3_128_digest(np.ascontiguousarray(vectors).data), vectors.shape, vectors.dtype, whitening


@cached(LRUCache(1), _hash_arguments)
def _fit_scaling(vectors: Array, whitening: float) -> tuple[Arrays, Array]:
    """Return the scaling and the scaled vectors. It is cached, since a grid fits several classifiers to one input."""
    centre, spread = compute_column_scaling(vectors)
    scaling = {"centre": centre, "spread": spread}
    scaled_vectors = apply_scaling(scaling, vectors)
    row_count, column_count = vectors.shape
    if whitening and row_count > column_count:
        scaling["whitening"] = compute_whitening_matrix(scaled_vectors, whitening)
        scaled_vectors = scaled_vectors @ scaling["whitening"]
    scaled_vectors.flags.writeable = False
    return scaling, scaled_vectors


class ScaledClassifier(Classifier):
    """A classifier of standardised float64 vectors, so that a column's unit does not affect its weight."""

    @abstractmethod
    def fit_scaled(self, vectors: Array, genuine: Array, seed: int) -> Arrays:
        """Do the work of `fit` on scaled vectors, which include both classes."""

    @abstractmethod
    def score_scaled(self, model: Arrays, vectors: Array) -> Array:
        """Do the work of `decide` on scaled vectors."""

    def get_whitening_strength(self) -> float:
        return 0

    def fit(self, vectors: Array, genuine: Array, seed: int) -> Arrays:
        genuine = np.asarray(genuine, dtype=bool)
        if genuine.all() or not genuine.any():
            raise InputError(
                f"A classifier needs both genuine signatures and forgeries to train on, "
                f"but got {genuine.sum()} and {(~genuine).sum()}."
            )
        scaling, scaled_vectors = _fit_scaling(vectors, self.get_whitening_strength())
        return scaling | self.fit_scaled(scaled_vectors, genuine, seed)

    def decide(self, model: Arrays, vectors: Array) -> Array:
        return self.score_scaled(model, apply_scaling(model, vectors))


class WhitenedClassifier(ScaledClassifier):
    """A scaled classifier whose columns are also partly decorrelated, if there are more rows than columns."""

    whitening: float = Field(0.3, ge=0, le=0.99)
    """Strength of decorrelation; 0 only standardises."""

    def get_whitening_strength(self) -> float:
        return self.whitening
