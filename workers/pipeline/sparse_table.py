"""Dissimilarity tables that hold only the pairs that some claims need, for matchers that are slow per pair."""

from collections.abc import Iterable

import numpy as np

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array
from paraph.workers.components import Matcher


def mark_needed_pairs(shape: tuple[int, int], enrolments: Iterable[tuple[Array, Array]]) -> Array:
    """Return booleans (G, N) that are true for the entries of a writer's table that normalisation reads.

    Each enrolment is the rows (K,) of its references and the columns (Q,) of its questioned signatures.
    """
    needed = np.zeros(shape, bool)
    for references, questioned in enrolments:
        needed[np.ix_(references, np.concatenate([references, questioned]))] = True
    return needed


def compute_sparse_table(matcher: Matcher, features: Array, needed: Array) -> Array:
    """Return a table (G, N, D) with the dissimilarities of the `needed` (G, N) pairs of `features` (N, ...).

    The other entries are NaN, so that a trial that read one would fail instead of giving a wrong score.
    """
    rows, columns = np.nonzero(needed)
    if not len(rows):
        return np.empty((*needed.shape, 0), np.float32)
    pairs = np.column_stack([rows, columns])
    if matcher.symmetric:
        pairs.sort(axis=1)
    distinct_pairs, inverse = np.unique(pairs, axis=0, return_inverse=True)
    batches = np.split(distinct_pairs, range(matcher.pairs_per_batch, len(pairs), matcher.pairs_per_batch))
    vectors = np.concatenate([_compare_batch(matcher, features, batch) for batch in batches if len(batch)])
    table = np.full((*needed.shape, vectors.shape[1]), np.nan, np.float32)
    table[rows, columns] = vectors[inverse]
    return table


def _compare_batch(matcher: Matcher, features: Array, pairs: Array) -> Array:
    vectors = np.asarray(matcher.compare_pairs(features, *pairs.T.copy()), np.float32)
    if vectors.ndim != 2 or len(vectors) != len(pairs) or not np.isfinite(vectors).all():
        raise InputError(
            f"{type(matcher).__name__}.compare_pairs must return finite numbers of shape ({len(pairs)}, D). "
            f"It returned shape {vectors.shape}, with {np.count_nonzero(~np.isfinite(vectors))} non-finite values."
        )
    return vectors
