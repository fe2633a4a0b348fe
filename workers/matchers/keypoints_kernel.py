"""Nearest keypoints in both directions, from the dot products of their shapes.

Shapes are small integers. A processor multiplies twice as many int16 as float32 in a cycle, and exactly.

An argmin does not vectorise, but a minimum of integers does. Non-negative floats sort as their bit patterns do, so the
lowest bits of each cost are replaced by an index, and the minimum of those keys identifies the nearest keypoint.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from paraph.shared.records.base import Array
from paraph.workers import simd
from paraph.workers.features.strokes import MAX_KEYPOINTS, POSITION, SHAPE, SHAPE_NORM, WEIGHT
from paraph.workers.jit import compile_kernel

_LANES = simd.get_register_bytes() // 4
_TILE_ROWS, _TILE_VECTORS = (6, 4) if _LANES == 16 else (4, 2)
"""A tile of products fills most of the registers."""
_TILE_COLUMNS = _TILE_VECTORS * _LANES
_INDEX_MASK = MAX_KEYPOINTS - 1
_MAX_KEY = 2**31 - 1


def compute_paired_differences(features: Array, first: Array, second: Array, locality: float) -> Array:
    """Return three means (P, 3) over the keypoints of each pair `features[first]` and `features[second]`.

    They are the distance between the shapes of a keypoint and its nearest neighbour, the absolute difference between
    their weights, and the fraction of neighbours that are not mutual. Swapping the signatures gives the same bits.
    """
    sample_count, keypoint_count, dimensions = features[..., SHAPE].shape
    tile_multiple = np.lcm(_TILE_ROWS, _TILE_COLUMNS)
    padded_count = -(-keypoint_count // tile_multiple) * tile_multiple
    shapes = simd.allocate_aligned((sample_count, padded_count, dimensions + dimensions % 2), np.int16)
    shapes[:, :keypoint_count, :dimensions] = features[..., SHAPE]
    norms = np.einsum("nkd,nkd->nk", features[..., SHAPE], features[..., SHAPE])
    points = np.stack([*features[..., POSITION].transpose(2, 0, 1), norms, features[..., WEIGHT]], axis=1)
    order = np.argsort(second, kind="stable")
    means = np.empty((len(first), 3))
    means[order] = _match_pairs(
        shapes.view(np.int32),
        np.ascontiguousarray(points, np.float32),
        first[order],
        second[order],
        np.float32(locality * SHAPE_NORM**2),
        simd.allocate_aligned((padded_count // _TILE_COLUMNS, shapes.shape[2] // 2, _TILE_COLUMNS), np.int32),
        simd.allocate_aligned((padded_count, padded_count), np.int32),
    )
    return means / [SHAPE_NORM, 1, 1]


@compile_kernel
def _match_pairs(
    shapes: Array,
    points: Array,
    first: Array,
    second: Array,
    locality: np.float32,
    panels: Array,
    products: Array,
) -> Array:
    """Each int32 of `shapes` is two int16. `points` (N, 4, K) holds x, y, the squared norm and the weight."""
    means = np.empty((len(first), 3))
    for pair in range(len(first)):
        if pair == 0 or second[pair] != second[pair - 1]:
            for column, shape in enumerate(shapes[second[pair]]):
                for dimension in range(len(shape)):
                    panels[column // _TILE_COLUMNS, dimension, column % _TILE_COLUMNS] = shape[dimension]
        row_points, column_points, rows = points[first[pair]], points[second[pair]], shapes[first[pair]]
        for panel in range(-(-points.shape[2] // _TILE_COLUMNS)):
            for row in range(0, points.shape[2], _TILE_ROWS):
                _fill_tile(rows, panels, products, row, panel)
        nearest_columns, nearest_rows = _find_neighbours(products, row_points, column_points, locality)
        forward = _accumulate_differences(products, row_points, column_points, nearest_columns, nearest_rows)
        backward = _accumulate_differences(
            products.T, column_points, row_points, nearest_rows, nearest_columns
        )
        for cue in range(3):
            means[pair, cue] = (forward[cue] + backward[cue]) / (2 * points.shape[2])
    return means


@intrinsic
def _fill_tile(_: Any, rows: Any, panels: Any, products: Any, row: Any, panel: Any) -> Any:
    """Fill one tile of `products` with the dot products of _TILE_ROWS rows and the columns of one panel."""

    def emit_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        rows, panels, products = simd.unpack_arrays(context, builder, signature, arguments, 3)
        row, panel = arguments[3:]
        intp, vector_type = row.type, ir.VectorType(ir.IntType(32), _LANES)
        depth, width = (builder.extract_value(array.shape, 1) for array in (rows, products))

        def get_pointer(array: Any, line: Any, line_offset: int, line_length: Any, column: Any) -> Any:
            line_start = builder.mul(builder.add(line, intp(line_offset)), line_length)
            return builder.gep(array.data, [builder.add(line_start, column)])

        def list_vector_pointers(start: Any) -> list[Any]:
            first = builder.bitcast(start, vector_type.as_pointer())
            return [builder.gep(first, [intp(index)]) for index in range(_TILE_VECTORS)]

        tile = [
            [cgutils.alloca_once_value(builder, vector_type(None)) for _ in range(_TILE_VECTORS)]
            for _ in range(_TILE_ROWS)
        ]
        with cgutils.for_range(builder, depth) as loop:
            line = builder.add(builder.mul(panel, depth), loop.index)
            panel_line = get_pointer(panels, line, 0, intp(_TILE_COLUMNS), intp(0))
            column_vectors = list(map(builder.load, list_vector_pointers(panel_line)))
            for row_offset, totals in enumerate(tile):
                row_value = builder.load(get_pointer(rows, row, row_offset, depth, loop.index))
                row_vector = simd.emit_broadcast(builder, row_value, vector_type)
                for total, column_vector in zip(totals, column_vectors, strict=True):
                    product = simd.emit_pair_dot_products(builder, row_vector, column_vector)
                    builder.store(builder.add(builder.load(total), product), total)
        first_column = builder.mul(panel, intp(_TILE_COLUMNS))
        for row_offset, totals in enumerate(tile):
            targets = list_vector_pointers(get_pointer(products, row, row_offset, width, first_column))
            for total, target in zip(totals, targets, strict=True):
                builder.store(builder.load(total), target)

    return numba.void(rows, panels, products, numba.intp, numba.intp), emit_code


@compile_kernel
def _find_neighbours(
    products: Array, row_points: Array, column_points: Array, locality: np.float32
) -> tuple[Array, Array]:
    """Return the nearest column (K,) of each row, and the nearest row (K,) of each column."""
    count = row_points.shape[1]
    row_keys, column_keys = np.empty(count, np.int32), np.full(count, _MAX_KEY, np.int32)
    xs, ys, norms = column_points[0], column_points[1], column_points[2]
    for row in range(count):
        x, y, norm, line = row_points[0, row], row_points[1, row], row_points[2, row], products[row]
        min_key = np.int32(_MAX_KEY)
        for column in range(count):
            dx, dy, product = xs[column] - x, ys[column] - y, np.float32(line[column])
            cost = norm + norms[column] - (product + product) + locality * (dx * dx + dy * dy)
            key = np.float32(cost).view(np.int32) & ~_INDEX_MASK
            min_key = min(min_key, np.int32(key | column))
            column_keys[column] = min(column_keys[column], np.int32(key | row))
        row_keys[row] = min_key
    return row_keys & _INDEX_MASK, column_keys & _INDEX_MASK


@compile_kernel
def _accumulate_differences(
    products: Array, sources: Array, targets: Array, neighbours: Array, reverse_neighbours: Array
) -> tuple[float, float, float]:
    shape_sum = weight_sum = non_mutual_count = 0.0
    for point, neighbour in enumerate(neighbours):
        shape_sum += np.sqrt(sources[2, point] + targets[2, neighbour] - 2.0 * products[point, neighbour])
        weight_sum += abs(sources[3, point] - targets[3, neighbour])
        non_mutual_count += reverse_neighbours[neighbour] != point
    return shape_sum, weight_sum, non_mutual_count
