"""The kernel functions of the SVMs and the RBF network, and their expansions over a set of centres."""

from collections.abc import Callable, Iterator

import numpy as np

from paraph.shared.records.base import Array

KernelFunction = Callable[[Array, Array], Array]
"""Takes vectors (N, F) and centres (M, F), and returns the kernel matrix (N, M)."""

_PAIRS_PER_BLOCK = 1 << 19


def compute_gaussian_kernel(vectors: Array, centres: Array, gamma: float) -> Array:
    """Return exp(−γ ‖x − c‖²) as (N, M), for vectors (N, F) and centres (M, F)."""
    exponent = (2 * gamma * vectors) @ centres.T
    exponent -= gamma * np.vecdot(vectors, vectors)[:, None]
    exponent -= gamma * np.vecdot(centres, centres)
    # Rounding can make the squared distance between equal vectors slightly negative.
    return np.exp(np.minimum(exponent, 0, out=exponent), out=exponent)


def compute_polynomial_kernel(
    vectors: Array, centres: Array, gamma: float, coef0: float, degree: int
) -> Array:
    """Return (γ x·c + coef0) ** degree as (N, M), for vectors (N, F) and centres (M, F)."""
    base = gamma * (vectors @ centres.T) + coef0
    # np.power is many times slower than a few multiplications.
    power = base.copy()
    for _ in range(degree - 1):
        power *= base
    return power


def iter_row_blocks(row_count: int, centre_count: int) -> Iterator[slice]:
    """Yield slices of the rows, each short enough that its block of the kernel matrix takes at most 4 MiB."""
    block_size = max(1, _PAIRS_PER_BLOCK // centre_count)
    for start in range(0, row_count, block_size):
        yield slice(start, start + block_size)


def evaluate_expansion(kernel: KernelFunction, vectors: Array, centres: Array, weights: Array) -> Array:
    """Return Σ weight · kernel(vector, centre) as (N,), for vectors (N, F), centres (M, F) and weights (M,)."""
    weights = weights.astype(centres.dtype)
    sums = np.empty(len(vectors))
    for block in iter_row_blocks(len(vectors), len(centres)):
        sums[block] = kernel(vectors[block], centres) @ weights
    return sums
