"""Eq. 4 of Swanepoel and Coetzer for many vectors.

BLAS needs the vectors copied to float64, then a matrix product, then two more passes, and takes about four times as
long at F = 180. Here each SIMD lane holds a different vector, and each value that is loaded serves six rows of Q.
"""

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
"""Two registers of float64, so that twelve independent sums are in flight."""
BLOCK_ROWS = 6


def evaluate_discriminant(
    vectors: Array, constant: Array, linear: Array, quadratic: Array | None = None
) -> Array:
    """Return C + Lx + xᵀQx (N,) in float64 for vectors (N, F), with L (F,) and an upper triangular Q (F, F)."""
    dimensions = vectors.shape[1]
    if linear.shape != (dimensions,) or (
        quadratic is not None and quadratic.shape != (dimensions, dimensions)
    ):
        raise ValueError(f"The model has {linear.size} dimensions, but the vectors have {dimensions}.")
    linear = _as_read_only(np.asarray(linear, np.float64, "C"))
    if quadratic is None:
        return _evaluate_linear(_as_read_only(np.ascontiguousarray(vectors)), linear) + constant
    quadratic = _as_read_only(np.asarray(quadratic, np.float64, "C"))
    return _evaluate_quadratic(_as_read_only(vectors), float(constant), linear, quadratic)


def _as_read_only(array: Array) -> Array:
    """numba compiles separate versions for read-only and writable arrays, so every argument is made read-only."""
    view = array.view()
    view.flags.writeable = False
    return view


@partial(compile_kernel, reorder=True)
def _evaluate_linear(vectors: Array, weights: Array) -> Array:
    """Lx alone needs no tile, which would take five times as long to fill."""
    scores = np.empty(len(vectors))
    for row in range(len(vectors)):
        total = 0.0
        for dimension in range(len(weights)):
            total += vectors[row, dimension] * weights[dimension]
        scores[row] = total
    return scores


@compile_kernel
def _evaluate_quadratic(vectors: Array, constant: float, linear: Array, quadratic: Array) -> Array:
    count, dimensions = vectors.shape
    tile, totals, scores = np.zeros((dimensions + BLOCK_ROWS, LANES)), np.empty(LANES), np.empty(count)
    for start in range(0, count, LANES):
        lane_count = min(LANES, count - start)
        for lane in range(lane_count):
            totals[lane] = constant
            for dimension in range(dimensions):
                tile[dimension, lane] = vectors[numba.uintp(start + lane), dimension]
        for top in range(0, dimensions, BLOCK_ROWS):
            _add_rows(tile, linear, quadratic, totals, top)
        for lane in range(lane_count):
            scores[start + lane] = totals[lane]
    return scores


@intrinsic
def _add_rows(_: Any, tile: Any, linear: Any, quadratic: Any, totals: Any, top: Any) -> Any:
    """Do `totals += tile[i] * (linear[i] + quadratic[i, top:] @ tile[top:])` for BLOCK_ROWS rows i from `top`."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tile, linear, quadratic, totals = simd.unpack_arrays(context, builder, signature, arguments, 4)
        top, vector_type = arguments[4], ir.VectorType(ir.DoubleType(), LANES)
        intp, width = top.type, builder.extract_value(quadratic.shape, 1)
        last_row = builder.sub(builder.extract_value(linear.shape, 0), intp(1))

        def get_pointer(array: Any, index: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, vector_type.as_pointer()), [index])

        def broadcast_coefficient(array: Any, index: Any) -> Any:
            return simd.emit_broadcast(builder, builder.load(builder.gep(array.data, [index])), vector_type)

        # Past the last row the tile holds zeros, so the coefficients of any row give the same result.
        rows = [builder.add(top, intp(offset)) for offset in range(BLOCK_ROWS)]
        clamped_rows = [
            builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in rows
        ]
        row_sums = [
            cgutils.alloca_once_value(builder, broadcast_coefficient(linear, row)) for row in clamped_rows
        ]
        with cgutils.for_range_slice(builder, top, width, intp(1)) as (column, _):
            values = builder.load(get_pointer(tile, column), align=8)
            for row, row_sum in zip(clamped_rows, row_sums, strict=True):
                weight = broadcast_coefficient(quadratic, builder.add(builder.mul(row, width), column))
                builder.store(simd.emit_multiply_add(builder, weight, values, builder.load(row_sum)), row_sum)
        total = builder.load(get_pointer(totals, intp(0)), align=8)
        for row, row_sum in zip(rows, row_sums, strict=True):
            values = builder.load(get_pointer(tile, row), align=8)
            total = simd.emit_multiply_add(builder, builder.load(row_sum), values, total)
        builder.store(total, get_pointer(totals, intp(0)), align=8)

    return numba.void(tile, linear, quadratic, totals, numba.intp), emit_code
