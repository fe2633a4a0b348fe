"""The Euclidean and cosine matchers, and the table of any symmetric distance."""

from collections.abc import Callable

import numpy as np

from paraph.shared.records.base import Array
from paraph.workers.components import Matcher


class Euclidean(Matcher):
    """The Euclidean distance of each row (Eq. 1 of Swanepoel and Coetzer). For a vector, that is |a − b|."""

    forms = ("vector", "sequences")
    rowwise = True

    def compare(self, references: Array, questioned: Array) -> Array:
        rows = questioned.reshape(*questioned.shape[:2], -1)
        return np.stack(
            [np.linalg.norm(rows - reference.reshape(rows.shape[1:]), axis=-1) for reference in references]
        )


class Cosine(Matcher):
    """1 − cos of the angle between two vectors, from 0 to 2. Sequences get one such distance for each row.

    A vector of zeros has no direction, and is at distance 1 from every vector.
    """

    forms = ("vector", "sequences")

    def compare(self, references: Array, questioned: Array) -> Array:
        cosines = _normalise_rows(references) @ _normalise_rows(questioned).transpose(0, 2, 1)
        return (1 - cosines).clip(0, 2).transpose(1, 2, 0)


def _normalise_rows(features: Array) -> Array:
    """Return unit vectors (T, N, d) for features (N, T, d) or (N, d)."""
    rows = features.reshape(len(features), -1, features.shape[-1]).transpose(1, 0, 2).astype(np.float64)
    norms = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.where(norms, norms, 1)


def build_symmetric_table(
    genuine_count: int, sample_count: int, compare_pairs: Callable[[Array, Array], Array]
) -> Array:
    """Return a writer's table (G, N, D) of a symmetric distance, comparing each unordered pair once.

    `compare_pairs` takes two arrays of sample indices (P,) and returns distances (P, D). The diagonal is zero.
    """
    first, second = np.triu_indices(genuine_count, 1, sample_count)
    distances = compare_pairs(first, second)
    table = np.zeros((genuine_count, sample_count, distances.shape[1]), np.float32)
    table[first, second] = distances
    table[:, :genuine_count] += table[:, :genuine_count].transpose(1, 0, 2)
    return table
