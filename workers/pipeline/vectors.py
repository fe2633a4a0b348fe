"""Turns a writer's table of dissimilarities (G, N, D) into the vectors that a classifier reads."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from paraph.shared.records.base import Array
from paraph.workers.components import Normalisation, Prior

_BATCH_VALUE_COUNT = 200_000
"""Large enough to amortise the cost of a call, and small enough to stay in the processor's cache."""

TagT = TypeVar("TagT")


def normalise_table(
    normalisation: Normalisation, table: Array, references: Array, questioned: Array, prior: Prior | None
) -> Array:
    """Return the vectors (Q, P, F) of the table's columns `questioned` (Q,) against its rows `references` (K,)."""
    reference_count = len(references)
    flat_indices = references * table.shape[1] + np.concatenate([references, questioned])[:, None]
    dissimilarities = table.reshape(-1, table.shape[2]).take(flat_indices, axis=0)
    prior = prior if normalisation.needs_prior(reference_count) else None
    return normalisation.apply(dissimilarities[reference_count:], dissimilarities[:reference_count], prior)


def estimate_prior(genuine_dissimilarities: Iterable[Array]) -> Prior:
    """Return μ⁺ and σ⁺ from each training writer's dissimilarities (Q, K, D) of genuine signatures to references."""
    count, total, total_squares = 0, np.zeros(1), np.zeros(1)
    for dissimilarities in genuine_dissimilarities:
        values = dissimilarities.astype(np.float64)
        count += values.shape[0] * values.shape[1]
        total = total + values.sum(axis=(0, 1))
        total_squares = total_squares + np.square(values).sum(axis=(0, 1))
    mean = total / max(count, 1)
    return Prior(mean, np.sqrt(np.maximum(total_squares / max(count, 1) - mean**2, 0)))


def batch_vectors(tagged_vectors: Iterable[tuple[Array, TagT]]) -> Iterator[list[tuple[Array, TagT]]]:
    """Group consecutive arrays of vectors (Q, P, F) that have the same P into batches for one call."""
    batch: list[tuple[Array, TagT]] = []
    value_count = 0
    for vectors, tag in tagged_vectors:
        if batch and (value_count > _BATCH_VALUE_COUNT or batch[0][0].shape[1:] != vectors.shape[1:]):
            yield batch
            batch, value_count = [], 0
        batch.append((vectors, tag))
        value_count += vectors.size
    if batch:
        yield batch
