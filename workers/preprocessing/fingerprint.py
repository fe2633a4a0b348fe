"""The fingerprint of a signature, which survives recompression, resizing and a second scan.

It is a SimHash (Charikar, 2002) of a map of the ink: the fraction of bits in which two fingerprints differ estimates
the angle between the two maps, divided by π. `near_duplicates.py` compares fingerprints.
"""

import hashlib
from functools import cache

import numpy as np

from paraph.shared.records.base import Array, Mask
from paraph.shared.records.images import Grey, Signature
from paraph.workers.jit import compile_kernel

_ROW_COUNT, _COLUMN_COUNT = 32, 64
_GRAIN_FRACTION = 0.1
"""Darkness below this fraction of the ink's contrast is paper grain or a compression artefact."""
_GRID_SCALE = 1.6
"""The central 76% of the cells span this many mean absolute deviations on each side of the ink's centroid."""
_BLUR_RADIUS = 2
"""In cells. Subtracting the blurred map removes the overall shape, which a writer's signatures have in common."""
_RANDOM_SIGNS = np.where(
    np.frombuffer(hashlib.shake_128(b"fingerprint").digest(_ROW_COUNT * _COLUMN_COUNT), np.uint8) & 1,
    1.0,
    -1.0,
)


def compute_fingerprint(signature: Signature) -> str:
    """Return the 2,048-bit fingerprint of `signature`, in hexadecimal."""
    # `np.array` copies, because each memory layout and write flag would compile the kernel again.
    ink_map = _compute_ink_map(np.array(signature.grey, order="C"), np.array(signature.mask, order="C"))
    detail = ink_map - _build_blur_matrix(_ROW_COUNT) @ ink_map @ _build_blur_matrix(_COLUMN_COUNT).T
    # Random signs and a Fourier transform act as a random rotation, in O(n log n) operations.
    projections = np.fft.rfft(detail.ravel() * _RANDOM_SIGNS)[1:].view(np.float64)
    return np.packbits(projections > 0).tobytes().hex()


@cache
def _build_blur_matrix(cell_count: int) -> Array:
    """Return the (cell_count, cell_count) matrix of a moving average."""
    cells = np.arange(cell_count)
    is_neighbour = np.abs(cells - cells[:, None]) <= _BLUR_RADIUS
    return is_neighbour / is_neighbour.sum(axis=1, keepdims=True)


@compile_kernel
def _compute_ink_map(grey: Grey, mask: Mask) -> Array:
    """Return the darkness in each cell of a (32, 64) grid that follows the position and the size of the ink.

    Grey levels are used instead of the mask because resizing conserves darkness, whereas it changes which pixels pass
    a threshold.
    """
    height, width = grey.shape
    cutoff = np.uint8(_estimate_cutoff(grey, mask))
    row_sums = np.zeros(height)
    column_sums = np.zeros(width, np.int32)
    for y in range(height):
        row_sum = np.int32(0)
        for x in range(width):
            darkness = np.uint8(cutoff - min(grey[y, x], cutoff))
            row_sum = np.int32(row_sum + darkness)
            column_sums[x] += darkness
        row_sums[y] = row_sum

    strips = np.zeros((_ROW_COUNT + 1, width), np.float32)
    for y, coordinate in enumerate(_map_to_cells(row_sums, _ROW_COUNT)):
        upper_strip, lower_strip = strips[int(coordinate)], strips[int(coordinate) + 1]
        fraction = np.float32(coordinate % 1)
        for x in range(width):
            level = np.float32(np.uint8(cutoff - min(grey[y, x], cutoff)))
            upper_strip[x] += level - fraction * level
            lower_strip[x] += fraction * level

    ink_map = np.zeros((_ROW_COUNT, _COLUMN_COUNT + 1))
    for x, coordinate in enumerate(_map_to_cells(column_sums.astype(np.float64), _COLUMN_COUNT)):
        column, right_fraction = int(coordinate), coordinate % 1
        for row in range(_ROW_COUNT):
            ink_map[row, column] += (1 - right_fraction) * strips[row, x]
            ink_map[row, column + 1] += right_fraction * strips[row, x]
    return ink_map[:, :_COLUMN_COUNT]


@compile_kernel
def _estimate_cutoff(grey: Grey, mask: Mask) -> int:
    """Return the grey level below which a pixel counts as dark."""
    level_sum = ink_level_sum = ink_count = 0
    for y in range(grey.shape[0]):
        # 32-bit sums within a row fill twice as many SIMD lanes.
        row_level_sum = row_ink_level_sum = row_ink_count = np.int32(0)
        for x in range(grey.shape[1]):
            row_level_sum = np.int32(row_level_sum + grey[y, x])
            row_ink_level_sum = np.int32(row_ink_level_sum + grey[y, x] * mask[y, x])
            row_ink_count = np.int32(row_ink_count + mask[y, x])
        level_sum += int(row_level_sum)
        ink_level_sum += int(row_ink_level_sum)
        ink_count += int(row_ink_count)
    paper_level = (level_sum - ink_level_sum) / max(grey.size - ink_count, 1)
    ink_level = ink_level_sum / max(ink_count, 1)
    return int(paper_level - _GRAIN_FRACTION * (paper_level - ink_level))


@compile_kernel
def _map_to_cells(profile: Array, cell_count: int) -> Array:
    """Return each pixel's coordinate, from 0 to `cell_count - 1`, along an axis whose darkness is `profile`.

    The scale comes from the mean absolute deviation, which a distant dot barely changes, unlike a bounding box.
    """
    total = moment = absolute_moment = 0.0
    for index in range(profile.size):
        total += profile[index]
        moment += index * profile[index]
    centroid = moment / max(total, 1.0)
    for index in range(profile.size):
        absolute_moment += abs(index - centroid) * profile[index]
    scale = _GRID_SCALE * max(absolute_moment / max(total, 1.0), 0.5)
    coordinates = np.empty(profile.size)
    for index in range(profile.size):
        coordinates[index] = (cell_count - 1) * (1 + np.tanh((index - centroid) / scale)) / 2
    return coordinates
