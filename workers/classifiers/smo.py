"""A solver for an SVM's dual problem, with libsvm's tolerance and with kernel rows from matrix products.

libsvm computes its kernel pair by pair, and passes over all N vectors in each step. Here the steps of sequential
minimal optimisation (Fan, Chen and Lin, 2005) run within a working set of a few hundred vectors (Wen et al., 2018).

A weight is the textbook's α times the vector's sign y, and a residual is Σ weight · kernel − y.
"""

import numpy as np

from paraph.shared.records.base import Array
from paraph.workers.classifiers.kernel_functions import KernelFunction
from paraph.workers.jit import compile_kernel

TOLERANCE = 1e-3
MAX_STEPS = 20_000_000
CACHE_BYTES = 2**28
_RELATIVE_ROUNDING_ERROR = 1e-12
_WORKING_SET_SIZE = 512
_MAX_STEPS_PER_ROUND = 50_000


def solve_dual(kernel: KernelFunction, vectors: Array, bounds: Array) -> tuple[Array, float] | None:
    """Return the weights (N,) and the bias, or None if they do not converge. `bounds` (N,) is each vector's y · C."""
    count = len(vectors)
    lower_bounds, upper_bounds = np.minimum(bounds, 0), np.maximum(bounds, 0)
    weights, residuals = np.zeros(count), -np.sign(bounds)
    cache = _KernelRowCache(kernel, vectors)
    violators, step_count = np.empty(0, np.intp), 0
    while step_count < MAX_STEPS and np.isfinite(residuals).all():
        # A weight that misses its bound only by rounding is not free. As the only free weight, it would set the bias.
        slack = _RELATIVE_ROUNDING_ERROR * np.abs(weights).max()
        can_increase, can_decrease = weights < upper_bounds - slack, weights > lower_bounds + slack
        increase_slopes = np.where(can_increase, residuals, np.inf)
        decrease_slopes = np.where(can_decrease, -residuals, np.inf)
        gap = -decrease_slopes.min() - increase_slopes.min()
        if gap < TOLERANCE:
            is_free = can_increase & can_decrease
            if is_free.any():
                return weights, -residuals[is_free].mean()
            return weights, (decrease_slopes.min() - increase_slopes.min()) / 2

        if count <= _WORKING_SET_SIZE:
            working_set, round_tolerance = np.arange(count), TOLERANCE / 2
        else:
            # The previous round's violators stay for one more round, or else the rounds would undo each other.
            previous_violators, quota = violators, _WORKING_SET_SIZE // 4
            violators = np.concatenate(
                [slopes.argpartition(quota)[:quota] for slopes in (increase_slopes, decrease_slopes)]
            )
            working_set, round_tolerance = (
                np.union1d(previous_violators, violators),
                max(gap / 10, TOLERANCE / 2),
            )
        block = kernel(vectors[working_set], vectors[working_set]).astype(np.float32)
        if not np.isfinite(block.diagonal()).all():
            break
        new_weights = weights[working_set]
        # A round costs about one step for each of its vectors, even if it changes nothing.
        step_count += len(working_set) + _solve_subproblem(
            block,
            new_weights,
            residuals[working_set],
            lower_bounds[working_set],
            upper_bounds[working_set],
            round_tolerance,
        )
        changes = new_weights - weights[working_set]
        weights[working_set] = new_weights
        if count <= _WORKING_SET_SIZE:
            residuals += changes @ block
        else:
            is_changed = changes != 0
            _add_rows(residuals, cache.rows, cache.load_rows(working_set[is_changed]), changes[is_changed])
    return None


class _KernelRowCache:
    """The most recently used rows of the kernel matrix."""

    def __init__(self, kernel: KernelFunction, vectors: Array) -> None:
        self._kernel, self._vectors = kernel, vectors
        count = len(vectors)
        capacity = min(count, max(CACHE_BYTES // (4 * count), _WORKING_SET_SIZE))
        self.rows = np.empty((capacity, count), np.float32)
        self._slot_of_vector, self._vector_in_slot = np.full(count, -1), np.full(capacity, -1)
        self._last_use, self._clock = np.zeros(capacity, int), 0

    def load_rows(self, indices: Array) -> Array:
        """Compute the rows of these vectors unless they are cached, and return their indices in `rows`."""
        self._clock += 1
        is_missing = self._slot_of_vector[indices] < 0
        self._last_use[self._slot_of_vector[indices[~is_missing]]] = self._clock
        missing = indices[is_missing]
        if len(missing):
            slots = self._last_use.argsort(kind="stable")[: len(missing)]
            evicted = self._vector_in_slot[slots]
            self._slot_of_vector[evicted[evicted >= 0]] = -1
            self._slot_of_vector[missing] = slots
            self._vector_in_slot[slots] = missing
            self._last_use[slots] = self._clock
            self.rows[slots] = self._kernel(self._vectors[missing], self._vectors)
        return self._slot_of_vector[indices]


@compile_kernel
def _solve_subproblem(
    block: Array, weights: Array, residuals: Array, lower_bounds: Array, upper_bounds: Array, tolerance: float
) -> int:
    """Update the working set's weights in place until their gap is under `tolerance`, and return the step count."""
    size = len(weights)
    diagonal = np.empty(size)
    for index in range(size):
        diagonal[index] = block[index, index]
    gains, step_count = np.empty(size), 0
    while step_count < _MAX_STEPS_PER_ROUND:
        step_count += 1
        # Weight i increases and weight j decreases.
        for index in range(size):
            gains[index] = -residuals[index] if weights[index] < upper_bounds[index] else -np.inf
        i = _find_argmax(gains)
        row_i, min_residual, violation_count = block[i], residuals[i], 0
        for index in range(size):
            gap = max(residuals[index] - min_residual, 0.0) if weights[index] > lower_bounds[index] else 0.0
            gains[index] = gap * gap / max(diagonal[i] + diagonal[index] - 2 * row_i[index], 1e-12)
            violation_count += gap >= tolerance
        if not violation_count:
            break
        j = _find_argmax(gains)
        row_j, max_increase, max_decrease = (
            block[j],
            upper_bounds[i] - weights[i],
            weights[j] - lower_bounds[j],
        )
        step = min(gains[j] / (residuals[j] - min_residual), max_increase, max_decrease)
        weights[i] = upper_bounds[i] if step == max_increase else weights[i] + step
        weights[j] = lower_bounds[j] if step == max_decrease else weights[j] - step
        for index in range(size):
            residuals[index] += step * (np.float64(row_i[index]) - row_j[index])
    return step_count


@compile_kernel
def _add_rows(residuals: Array, rows: Array, slots: Array, changes: Array) -> None:
    for index in range(len(slots)):
        row, change = rows[slots[index]], changes[index]
        for column in range(len(row)):
            residuals[column] += change * row[column]


@compile_kernel
def _find_argmax(values: Array) -> int:
    """A vectorisable argmax: each value becomes an integer of the same order, with its index in the lowest bits."""
    bits, max_key = values.view(np.int64), -(2**63)
    for index in range(len(bits)):
        sortable = bits[index] ^ (bits[index] >> 63 & (2**63 - 1))
        max_key = max(max_key, sortable & -_WORKING_SET_SIZE | index)
    return max_key & (_WORKING_SET_SIZE - 1)
