"""Projections of a binary image, computed from the endpoints of its runs of ink.

A run of ink is a line of uniform density, so it projects to a box. Only the box's two edges are recorded, and one
cumulative sum for each angle fills all the boxes. Runs are taken along rows or along columns, whichever is closer to
perpendicular to the rays. Fixed-point sums keep empty bins exactly zero.
"""

import numpy as np
from numba import uintp

from paraph.shared.records.base import Array, Mask
from paraph.workers.jit import compile_kernel

FRACTION_BITS = 20
FIXED_ONE = 1 << FRACTION_BITS
EDGE_BITS = 42
"""A bin's accumulator holds its count of edges above this bit, and the sum of their fractional positions below."""


@compile_kernel
def _find_runs(mask: Mask) -> tuple[Array, Array]:
    """Return the runs along rows and along columns, each (R, 3): the line, the start and the exclusive end."""
    height, width = mask.shape
    ink_count = 0
    for y in range(height):
        for x in range(width):
            ink_count += mask[y, x]
    row_runs, column_runs = np.empty((ink_count, 3), np.int32), np.empty((ink_count, 3), np.int32)
    open_runs = np.empty(width, np.int64)
    row_run_count = column_run_count = 0
    for y in range(height):
        for x in range(width):
            if not mask[y, x]:
                continue
            if x == 0 or not mask[y, x - 1]:
                row_runs[row_run_count, 0], row_runs[row_run_count, 1] = y, x
                row_run_count += 1
            row_runs[row_run_count - 1, 2] = x + 1
            if y == 0 or not mask[y - 1, x]:
                column_runs[column_run_count, 0], column_runs[column_run_count, 1] = x, y
                open_runs[x] = column_run_count
                column_run_count += 1
            column_runs[open_runs[x], 2] = y + 1
    return row_runs[:row_run_count], column_runs[:column_run_count]


@compile_kernel
def _project_runs(
    runs: Array, pixel_step: int, line_step: int, origin: int, accumulators: Array, projection: Array
) -> None:
    """Fill `projection` with each bin's ink. t advances by `pixel_step` within a run and `line_step` between lines."""
    for position in range(len(projection)):
        accumulators[position] = 0
    for run in range(len(runs)):
        line = origin + runs[run, 0] * line_step + line_step // 2
        start, end = line + runs[run, 1] * pixel_step, line + runs[run, 2] * pixel_step
        accumulators[uintp(start >> FRACTION_BITS)] += (1 << EDGE_BITS) + (start & (FIXED_ONE - 1))
        accumulators[uintp(end >> FRACTION_BITS)] -= (1 << EDGE_BITS) + (end & (FIXED_ONE - 1))
    open_boxes, density = 0, 1 / pixel_step
    for position in range(len(projection)):
        edge_count = (accumulators[position] + (1 << (EDGE_BITS - 1))) >> EDGE_BITS
        open_boxes += edge_count
        fractions = accumulators[position] - (edge_count << EDGE_BITS)
        projection[position] = (open_boxes * FIXED_ONE - fractions) * density


@compile_kernel
def compute_sinogram(mask: Mask, directions: Array) -> Array:
    """Return the Radon transform (T, bins): ink in unit bins of t = x cos θ − y sin θ, from the image's minimum t."""
    height, width = mask.shape
    row_runs, column_runs = _find_runs(mask)
    bin_count = int(np.hypot(height, width)) + 2
    sinogram, accumulators = np.empty((len(directions), bin_count), np.float32), np.empty(bin_count, np.int64)
    for angle in range(len(directions)):
        dx, dy = round(directions[angle, 0] * FIXED_ONE), round(-directions[angle, 1] * FIXED_ONE)
        origin = -min(0, dx * width) - min(0, dy * height)
        if abs(dx) >= abs(dy):
            _project_runs(row_runs, dx, dy, origin, accumulators, sinogram[angle])
        else:
            _project_runs(column_runs, dy, dx, origin, accumulators, sinogram[angle])
    return sinogram


@compile_kernel
def compute_profiles(mask: Mask, directions: Array, length: int) -> Array:
    """Return the feature set (T, length): each projection's non-empty bins, interpolated, with unit variance."""
    sinogram = compute_sinogram(mask, directions)
    features = np.empty((len(directions), length), np.float32)
    occupied = np.zeros(sinogram.shape[1] + 1, np.float32)
    for angle in range(len(directions)):
        count = 0
        for position in range(sinogram.shape[1]):
            occupied[uintp(count)] = sinogram[angle, position]
            count += sinogram[angle, position] > 0
        total, squares, step = 0.0, 0.0, max(count - 1, 0) / (length - 1)
        for position in range(length):
            index = int(position * step)
            lower, upper = occupied[uintp(index)], occupied[uintp(index + 1)]
            value = lower + (upper - lower) * (position * step - index)
            features[angle, position] = value
            total += value
            squares += value * value
        mean = total / length
        variance = squares / length - mean * mean
        # A constant projection has zero variance, so it is scaled to all ones.
        scale = np.float32(1 / (np.sqrt(variance) if variance > 1e-10 * mean * mean else mean))
        for position in range(length):
            features[angle, position] *= scale
    return features
