"""Dynamic time warping of many pairs at a time.

One pair cannot be vectorised, since each cell depends on its neighbours. So every SIMD lane holds a different pair.
A stripe of rows stays in registers, and each group of rows lags one column behind the group above, so that the groups
of a step are independent. LLVM's loop vectoriser does not find this schedule.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from paraph.shared.records.base import Array
from paraph.workers import simd
from paraph.workers.jit import compile_kernel

LANES = simd.get_register_bytes() // 4
STRIPE_ROWS = max(LANES, 8)
"""Processors with 16 lanes also have twice the registers."""
GROUP_ROWS = 2
PADDING_VALUE = 1e19
"""Pads sequences to a multiple of STRIPE_ROWS. It costs nothing against itself, and excludes every other path."""


def compute_distances(sequences: Array, first: Array, second: Array, band: int | None) -> Array:
    """Return the DTW distances (P, T) between the rows of `sequences[first]` and `sequences[second]`.

    `sequences` is (N, T, d), `first` and `second` are indices (P,), and `band=None` leaves the warping unconstrained.
    """
    sample_count, row_count, length = sequences.shape
    padded_length = -(-length // STRIPE_ROWS) * STRIPE_ROWS
    buffers = simd.allocate_aligned((3, padded_length + 2 * STRIPE_ROWS, LANES), np.float32)
    buffers[:] = PADDING_VALUE
    order = np.lexsort((first, second - first))
    diagonals = first[order], second[order]
    if band is None:
        band = 2 * padded_length + 2 * STRIPE_ROWS
    distances = np.empty((len(first), row_count), np.float32)
    # LANES rows at a time, so that the columns stay in the L2 cache.
    for start in range(0, row_count, LANES):
        block = sequences[:, start : start + LANES]
        width = block.shape[1]
        columns = simd.allocate_aligned((length, sample_count * width + LANES), np.float32)
        columns[:, :-LANES] = block.reshape(-1, length).T
        costs = np.empty(len(first) * width, np.float32)
        warp_pairs(columns, width, *diagonals, band, buffers, costs)
        distances[order, start : start + width] = costs.reshape(-1, width)
    return np.sqrt(distances, out=distances)


@compile_kernel
def warp_pairs(
    columns: Array, width: int, first: Array, second: Array, band: int, buffers: Array, costs: Array
) -> None:
    """Fill `costs` with the squared DTW distances of pairs of signatures.

    Parameters
    ----------
    columns : (d, N * width + LANES) float32. Each signature's sequences are `width` adjacent columns.
    first, second : (P,) the signatures of each pair. A run in which both increase by one shares SIMD vectors.
    buffers : (3, STRIPE_ROWS + padded d + STRIPE_ROWS, LANES) float32, the first two filled with PADDING_VALUE.
    costs : (P * width,)
    """
    left, right, above = buffers[0], buffers[1], buffers[2]
    length, stride = columns.shape
    padded_length = len(left) - 2 * STRIPE_ROWS
    zero, infinity = np.zeros(LANES, np.float32), np.full(LANES, np.inf, np.float32)
    pair = 0
    while pair < len(first):
        run_length = 1
        while (
            pair + run_length < len(first)
            and first[pair + run_length] - first[pair]
            == run_length
            == second[pair + run_length] - second[pair]
        ):
            run_length += 1
        for offset in range(0, run_length * width, LANES):
            left_column, right_column = first[pair] * width + offset, second[pair] * width + offset
            for position in range(length):
                _copy_vector(left, columns, STRIPE_ROWS + position, position * stride + left_column)
                _copy_vector(right, columns, STRIPE_ROWS + position, position * stride + right_column)
            for position in range(len(above)):
                _copy_vector(above, infinity, position, 0)
            _copy_vector(above, zero, STRIPE_ROWS - 1, 0)
            for top in range(0, padded_length, STRIPE_ROWS):
                _warp_stripe(left, right, above, top, band)
                _copy_vector(above, infinity, STRIPE_ROWS - 1, 0)
            for lane in range(min(LANES, run_length * width - offset)):
                costs[pair * width + offset + lane] = above[STRIPE_ROWS + padded_length - 1, lane]
        pair += run_length


@intrinsic
def _warp_stripe(_: Any, left: Any, right: Any, above: Any, top: Any, band: Any) -> Any:
    """Advance `above`, the cumulative costs of row `top` − 1, to those of row `top` + STRIPE_ROWS − 1.

    All three arrays are (STRIPE_ROWS + length + STRIPE_ROWS, LANES), with position 0 at index STRIPE_ROWS.
    """

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        floats, integers = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)
        arrays = simd.unpack_arrays(context, builder, signature, arguments, 3)
        left, right, above = (builder.bitcast(array.data, floats.as_pointer()) for array in arrays)
        top, band = arguments[3:]
        intp, infinity = top.type, ir.Constant(floats, [float("inf")] * LANES)

        def get_pointer(array: Any, position: Any, shift: int) -> Any:
            return builder.gep(array, [builder.add(position, intp(STRIPE_ROWS + shift))])

        def load_vector(array: Any, position: Any, shift: int) -> Any:
            return builder.load(get_pointer(array, position, shift), align=4)

        def select_min(a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_signed("<", a, b), a, b)

        def select_max(a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_signed(">", a, b), a, b)

        def select_min_cost(a: Any, b: Any, c: Any) -> Any:
            # Non-negative floats sort as their bit patterns do, and the integer units are otherwise idle.
            a, b = builder.bitcast(a, integers), builder.bitcast(b, integers)
            lesser = builder.bitcast(select_min(a, b), floats)
            return builder.select(builder.fcmp_ordered("<", lesser, c), lesser, c)

        length = builder.sub(builder.extract_value(arrays[0].shape, 0), intp(2 * STRIPE_ROWS))
        group_count = STRIPE_ROWS // GROUP_ROWS
        start = select_max(builder.sub(top, band), intp(0))
        stop = select_min(builder.add(builder.add(top, band), intp(STRIPE_ROWS)), length)
        stop = builder.add(stop, intp(group_count - 1))
        row_costs = [cgutils.alloca_once_value(builder, infinity) for _ in range(STRIPE_ROWS)]
        corner_costs = [cgutils.alloca_once_value(builder, infinity) for _ in range(group_count)]
        builder.store(load_vector(above, start, -1), corner_costs[0])

        def emit_step(column: Any, is_inside: Callable[[int], Any]) -> None:
            """`is_inside(n)` is true if the cell n diagonals behind the first row's cell lies in the band."""
            for lag in reversed(range(group_count)):
                upper = (
                    builder.load(row_costs[lag * GROUP_ROWS - 1]) if lag else load_vector(above, column, 0)
                )
                diagonal, value = builder.load(corner_costs[lag]), load_vector(right, column, -lag)
                builder.store(upper, corner_costs[lag])
                for row in range(lag * GROUP_ROWS, (lag + 1) * GROUP_ROWS):
                    difference = builder.fsub(value, load_vector(left, top, row))
                    previous = builder.load(row_costs[row])
                    min_cost = select_min_cost(previous, diagonal, upper)
                    cost = simd.emit_multiply_add(builder, difference, difference, min_cost)
                    diagonal, upper = previous, builder.select(is_inside(row + lag), cost, infinity)
                    builder.store(upper, row_costs[row])
            builder.store(builder.load(row_costs[-1]), get_pointer(above, column, 1 - group_count), align=4)

        def is_in_band(column: Any, delay: int) -> Any:
            offset = builder.add(builder.sub(column, top), builder.sub(band, intp(delay)))
            return builder.icmp_unsigned("<=", offset, builder.add(band, band))

        def emit_edge(first: Any, last: Any, is_inside: Callable[[int, int], Any]) -> None:
            """A complete edge is a known triangle. When it is unrolled, the cells outside compile to nothing."""
            is_complete = builder.icmp_signed("==", builder.sub(last, first), intp(edge_length))
            is_wide = builder.icmp_signed(">=", band, intp(edge_length // 2))
            with builder.if_else(builder.and_(is_complete, is_wide)) as (unrolled, looped):
                with unrolled:
                    for step in range(edge_length):
                        emit_step(builder.add(first, intp(step)), partial(is_inside, step))
                with looped, cgutils.for_range_slice(builder, first, last, intp(1)) as (column, _):
                    emit_step(column, partial(is_in_band, column))

        # Rows of the stripe lie outside the band only near its two edges.
        edge_length, boolean = STRIPE_ROWS + group_count - 2, ir.IntType(1)
        interior_start = select_min(
            select_max(builder.add(builder.sub(top, band), intp(edge_length)), start), stop
        )
        interior_stop = select_min(
            select_max(builder.add(builder.add(top, band), intp(1)), interior_start), stop
        )
        emit_edge(start, interior_start, lambda step, delay: boolean(step >= delay))
        with cgutils.for_range_slice(builder, interior_start, interior_stop, intp(1)) as (column, _):
            emit_step(column, lambda _: boolean(True))
        emit_edge(interior_stop, stop, lambda step, delay: boolean(step < delay))

    return numba.void(left, right, above, numba.intp, numba.intp), emit_code


@intrinsic
def _copy_vector(_: Any, target: Any, source: Any, row: Any, start: Any) -> Any:
    """Do `target[row] = source.flat[start : start + LANES]` in one load and one store."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = simd.unpack_arrays(context, builder, signature, arguments, 2)
        pointer_type = ir.VectorType(ir.FloatType(), LANES).as_pointer()
        vector = builder.load(
            builder.bitcast(builder.gep(source.data, [arguments[3]]), pointer_type), align=4
        )
        builder.store(
            vector, builder.gep(builder.bitcast(target.data, pointer_type), [arguments[2]]), align=4
        )

    return numba.void(target, source, numba.intp, numba.intp), emit_code
