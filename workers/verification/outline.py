"""A coarse description of a signature's size, stroke width and layout, which does not depend on the model.

It shows whether a scan differs from the references in resolution, pen or tilt. The descriptors are those of
`strokes`, with fewer keypoints. Points and gradients are rotated in place of the image, so that one angle costs a
fraction of a millisecond.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from paraph.shared.records.base import Array, Mask
from paraph.workers.features.ink import compute_orientation_histograms, sample_ridge_points, smooth_mask
from paraph.workers.features.strokes import SHAPE_NORM, compute_frame, quantise_root_histograms
from paraph.workers.jit import compile_kernel

TILT_STEP_DEGREES = 10
TILT_DEGREES = np.arange(-30, 31, TILT_STEP_DEGREES)
"""A parabola through the best three of these angles locates a tilt to about one degree."""
QUARTER_TURN_DISTANCE_RATIO = 0.93
"""A quarter turn must reduce the distance to this fraction. No upright signature, even a forgery, gains so much."""
DPI_TAG_MARGIN = 0.15
"""A resolution tag is trusted unless it increases the absolute log ratio of sizes by more than this."""
MIN_PEN_DEVIATIONS = 3
"""The stroke width of another pen differs by at least so many of the references' standard deviations."""

_KEYPOINT_COUNT = 48
_CELLS_PER_SIDE = 3
_CELL_SIZE = 0.35
_DIRECTION_COUNT = 8
_LOCALITY = 0.05
_MAX_POINTS = 2500
_MAX_KEY = 2**31 - 1


class Outline:
    """The size, stroke width and keypoint descriptors of one mask."""

    def __init__(self, mask: Mask) -> None:
        ink = smooth_mask(mask)
        weights = ink.gradient_magnitudes
        coordinates = ink.points.T.astype(np.float64)
        centre = coordinates @ weights / weights.sum()
        coordinates -= centre[:, None]
        variances, axes = np.linalg.eigh(
            np.einsum("im,jm->ij", coordinates * weights, coordinates) / weights.sum()
        )
        # Measured along the principal axes, the unit of length does not depend on the tilt.
        _, self._unit = compute_frame((axes.T @ coordinates).T, weights)
        self.radius_px = float(ink.factor * np.sqrt(variances.sum()))
        """The root-mean-square distance of the ink from its centre."""
        self.length_px = float(ink.factor * weights.sum() / 2)
        """The total length of the strokes."""
        self.width_px = np.count_nonzero(mask) / self.length_px
        """The mean width of the strokes."""
        stride = len(weights) // _MAX_POINTS | 1
        self._coordinates = coordinates[:, ::stride].copy()
        self._gradients = ink.gradients.T[:, ::stride].copy()
        self._keypoints = sample_ridge_points(ink, _KEYPOINT_COUNT) - centre

    def compute_descriptors(self, degrees: float) -> Array:
        """Return each keypoint's shape and position (keypoints, D) after an anticlockwise rotation."""
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        rotation = np.array([[cos, -sin], [sin, cos]], np.float32)
        keypoints = self._keypoints @ rotation
        cell_size = self._unit * _CELL_SIZE
        histograms = compute_orientation_histograms(
            (rotation.T @ self._coordinates).T / cell_size,
            (rotation.T @ self._gradients).T,
            keypoints / cell_size,
            _CELLS_PER_SIDE,
            _DIRECTION_COUNT,
        )
        shapes = quantise_root_histograms(histograms.reshape(_KEYPOINT_COUNT, -1)) / SHAPE_NORM
        positions = keypoints * np.sqrt(_LOCALITY) / self._unit
        return np.hstack([shapes, positions], dtype=np.float32)

    @cached_property
    def upright_descriptors(self) -> Array:
        return self.compute_descriptors(0)

    @cached_property
    def rotated_descriptors(self) -> Array:
        """Shape (4 quarter turns, tilts, keypoints, D). A quarter turn only permutes cells and directions."""
        quarter_turns = [np.array([self.compute_descriptors(tilt) for tilt in TILT_DEGREES.tolist()])]
        for _ in range(3):
            previous = quarter_turns[-1]
            leading_shape = previous.shape[:2]
            cells = previous[..., :-2].reshape(*leading_shape, _CELLS_PER_SIDE, _CELLS_PER_SIDE, -1)
            shapes = np.roll(np.rot90(cells, axes=(2, 3)), -_DIRECTION_COUNT // 4, axis=-1)
            x, y = previous[..., -2:-1], previous[..., -1:]
            quarter_turns.append(np.concatenate([shapes.reshape(*leading_shape, -1), y, -x], axis=-1))
        return np.array(quarter_turns)


def compute_rotation_distances(outline: Outline, references: Sequence[Outline]) -> Array:
    """Return the distances (4 quarter turns, tilts, references) between a rotated outline and upright ones.

    A distance is the mean, over the keypoints of both, of the distance to the nearest keypoint of the other.
    """
    rotated = outline.rotated_descriptors
    rows = rotated.reshape(-1, rotated.shape[-1])
    row_norms = np.einsum("nd,nd->n", rows, rows)
    distances = np.empty((len(rows) // _KEYPOINT_COUNT, len(references)), np.float32)
    for index, reference in enumerate(references):
        columns = reference.upright_descriptors
        distances[:, index] = _average_nearest(rows @ columns.T, row_norms, np.square(columns).sum(axis=1))
    return distances.reshape(*rotated.shape[:2], -1)


@compile_kernel
def _average_nearest(products: Array, row_norms: Array, column_norms: Array) -> Array:
    """Return the mean distance (B,) to the nearest neighbour in each square block of dot products (B × K, K).

    Non-negative floats sort as their bit patterns do, and only a minimum of integers vectorises.
    """
    count = products.shape[1]
    means, column_keys = np.empty(len(products) // count, np.float32), np.empty(count, np.int32)
    for block in range(len(means)):
        total = 0.0
        for column in range(count):
            column_keys[column] = _MAX_KEY
        for row in range(block * count, (block + 1) * count):
            line, row_norm, row_key = products[row], row_norms[row], np.int32(_MAX_KEY)
            for column in range(count):
                key = np.float32(row_norm + column_norms[column] - (line[column] + line[column])).view(
                    np.int32
                )
                row_key, column_keys[column] = min(row_key, key), min(column_keys[column], key)
            total += np.sqrt(np.int32(max(int(row_key), 0)).view(np.float32))
        for column in range(count):
            total += np.sqrt(np.int32(max(column_keys[column], 0)).view(np.float32))
        means[block] = total / (2 * count)
    return means


def estimate_rotation(outline: Outline, references: Sequence[Outline]) -> float:
    """Return the anticlockwise rotation, from −180 to 180 degrees, that best aligns an outline with the references."""
    costs = compute_rotation_distances(outline, references).mean(axis=2)
    quarter_turns = int((costs.min(axis=1) * [QUARTER_TURN_DISTANCE_RATIO, 1, 1, 1]).argmin())
    best_index = int(np.clip(costs[quarter_turns].argmin(), 1, len(TILT_DEGREES) - 2))
    left, middle, right = costs[quarter_turns, best_index - 1 : best_index + 2]
    vertex = np.clip((left - right) / 2 / max(left + right - 2 * middle, 1e-9), -1, 1)
    degrees = 90 * quarter_turns + TILT_DEGREES[best_index] + TILT_STEP_DEGREES * vertex
    return float((degrees + 180) % 360 - 180)


def measure_distinct_lines(mask: Mask) -> Array:
    """Return the fractions (2,) of inked columns and of inked rows that differ from the previous one."""
    fractions = []
    for lines in (mask.T, mask):
        distinct_count = 1 + (lines[1:] != lines[:-1]).any(axis=1).sum()
        fractions.append(distinct_count / lines.any(axis=1).sum())
    return np.clip(fractions, None, 1)


@dataclass(frozen=True)
class ScanDifference:
    """Natural logarithms of the ratios between one signature's measurements and the references' medians."""

    radius: float
    length: float
    width: float
    width_deviation: float
    """The standard deviation of the references' log stroke widths."""

    @classmethod
    def from_outlines(cls, outline: Outline, references: Sequence[Outline]) -> Self:
        sizes = np.log([(item.radius_px, item.length_px, item.width_px) for item in (outline, *references)])
        radius, length, width = (sizes[0] - np.median(sizes[1:], axis=0)).tolist()
        return cls(radius, length, width, width_deviation=float(sizes[1:, 2].std()))

    @property
    def size(self) -> float:
        """The mean of `radius` and `length`, which varies less than either."""
        return (self.radius + self.length) / 2

    def matches_dpi_ratio(self, ratio: float) -> bool:
        """Return whether the scan can have `ratio` times the references' resolution. Resizing often keeps a tag."""
        observed = (self.size + self.width) / 2
        return bool(abs(observed - np.log(ratio)) <= abs(observed) + DPI_TAG_MARGIN)


@dataclass(frozen=True)
class Tolerance:
    """The differences beyond which a scanner or a pen is taken to be the cause. All but the tilt are log ratios."""

    tilt_degrees: float = np.inf
    resolution: float = np.inf
    """For size and stroke width together. A finer scan increases both, and a forger who writes larger only the size."""
    size: float = np.inf
    pen: float = np.inf

    def detects_resolution_change(self, difference: ScanDifference) -> bool:
        has_same_sign = difference.size * difference.width > 0
        common_change = min(abs(difference.size), abs(difference.width)) if has_same_sign else 0
        return common_change > self.resolution or abs(difference.size) > self.size

    def detects_pen_change(self, difference: ScanDifference) -> bool:
        return abs(difference.width) > max(self.pen, MIN_PEN_DEVIATIONS * difference.width_deviation)

    def detects_change(self, difference: ScanDifference) -> bool:
        """Return whether the resolution or the pen differs."""
        return self.detects_resolution_change(difference) or self.detects_pen_change(difference)


FIRST_PASS_TOLERANCE = Tolerance(tilt_degrees=7, resolution=0.25, pen=0.4)
"""Beyond this, a signature is adjusted before it is scored."""
SECOND_PASS_TOLERANCE = Tolerance(tilt_degrees=7, resolution=0.09, size=0.45, pen=0.15)
"""Beyond this, a rejected signature is adjusted and scored again. A quarter of skilled forgeries differ so much."""
