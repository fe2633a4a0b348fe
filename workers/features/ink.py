"""Measurements of a smoothed mask: its ridge, its stroke weights and its gradient histograms.

Every filter is sized in stroke widths, so the results depend little on the scanner's resolution and noise.
"""

import math
import threading
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash
from cachetools import LRUCache, cached

from paraph.shared.records.base import Array, Mask
from paraph.workers.features import ink_kernel

SMOOTHING_WIDTHS = 0.35
"""σ of the blur, in stroke widths. It hides pinholes, and leaves a thin stroke paler than a thick one."""
MIN_SMOOTHING_PX = 0.7
WORKING_WIDTH_PX = 3
"""A mask is downsampled by the largest integer factor that leaves its strokes at least this wide."""
MAX_AREA_PX = 1_000_000
MAX_SIDE_PX = 4096
MAX_RIDGE_POINTS = 8192
STEPS_PER_CELL = 2.5
"""The resolution of the grid on which gradient histograms are accumulated."""
CELL_SIGMA = 0.45
"""σ of a histogram cell's Gaussian window, as a fraction of the distance between cells."""
_DARKNESS_OFFSET = 0.05
"""Added to the darkness before its logarithm is taken."""


@dataclass(frozen=True)
class SmoothInk:
    """A downsampled, blurred mask. Lengths and (x, y) positions are in its own pixels."""

    factor: int
    """The downsampling factor: scan pixels for each pixel here."""
    stroke_width: float
    """A first estimate, which sets the size of every filter."""
    darkness: Array
    """(H, W), from 0 on paper to 1 within a wide stroke."""
    points: Array
    """(M, 2), the pixels on or beside a stroke. Each column is contiguous, since numpy is slow on short rows."""
    gradients: Array
    """(M, 2), of the darkness at those points."""
    ridge: Array
    """(L, 2), the pixels along the middle of the strokes."""

    @cached_property
    def gradient_magnitudes(self) -> Array:
        """(M,), in float64."""
        dx, dy = self.gradients.T
        return np.sqrt(dx * dx + dy * dy).astype(np.float64)


def make_gaussian_taps(sigma: float) -> Array:
    """Return a one-dimensional Gaussian filter that is truncated at 3σ and sums to 1."""
    radius = round(3 * sigma)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return (taps / taps.sum()).astype(np.float32)


def estimate_stroke_width_px(mask: Mask) -> float:
    """Return twice the ink's area over its perimeter."""
    run_count = sum(
        np.count_nonzero(lines[0]) + np.count_nonzero(lines[1:] > lines[:-1]) for lines in (mask, mask.T)
    )
    return float(np.count_nonzero(mask) / run_count)


def _hash_mask(mask: Mask) -> object:
    return mask.shape, xxhash.xxh3_128_digest(np.packbits(mask).data)


@cached(LRUCache(16), key=_hash_mask, lock=threading.Lock())
def smooth_mask(mask: Mask) -> SmoothInk:
    """Downsample and blur a mask that has some ink, and find its gradients and its ridge.

    The result is cached, because `verify` derives both an outline and features from each mask. Do not modify it.
    """
    stroke_width = estimate_stroke_width_px(mask)
    factor = max(
        int(stroke_width / WORKING_WIDTH_PX),
        math.ceil(math.sqrt(mask.size / MAX_AREA_PX)),
        math.ceil(max(mask.shape) / MAX_SIDE_PX),
    )
    stroke_width /= factor
    taps = make_gaussian_taps(max(SMOOTHING_WIDTHS * stroke_width, MIN_SMOOTHING_PX))
    coverage = ink_kernel.downsample_mask(np.ascontiguousarray(mask), factor, len(taps) // 2 + 1)
    darkness = ink_kernel.blur_image(coverage, taps, 1)
    points, gradients, is_ridge = ink_kernel.find_ink_points(darkness, darkness.max())
    ridge = points.compress(is_ridge, axis=1).T
    ridge = np.ascontiguousarray(ridge[:: math.ceil(len(ridge) / MAX_RIDGE_POINTS)])
    return SmoothInk(factor, stroke_width, darkness, points.T, gradients.T, ridge)


def sample_ridge_points(ink: SmoothInk, count: int) -> Array:
    """Return ridge points (count, 2) by farthest-point sampling. A shorter ridge repeats its points."""
    order = ink_kernel.sample_farthest_points(ink.ridge, min(count, len(ink.ridge)))
    return ink.ridge[np.resize(order, count)]


def compute_stroke_weights(ink: SmoothInk, points: Array, window_widths: float = 1) -> Array:
    """Return the log darkness (N,) of the stroke around each point (N, 2), standardised over these points.

    Standardising removes the pen's effect, and leaves where the writer presses harder and where the stroke thins.
    `window_widths` is the standard deviation of the window, in stroke widths.
    """
    local_darkness = ink_kernel.compute_local_darkness(
        ink.darkness, points, _make_pen_window(ink, window_widths)
    )
    weights = np.log(local_darkness + _DARKNESS_OFFSET)
    return _normalise_weights(weights, weights)


def compute_weight_map(ink: SmoothInk, points: Array) -> Array:
    """Return `compute_stroke_weights` for every pixel (H, W), standardised over the given points (N, 2)."""
    window = _make_pen_window(ink)
    squares, totals = (ink_kernel.blur_image(image, window, 1) for image in (ink.darkness**2, ink.darkness))
    weights = np.log(squares / (totals + 1e-6) + _DARKNESS_OFFSET)
    return _normalise_weights(weights, weights[points[:, 1], points[:, 0]])


def _make_pen_window(ink: SmoothInk, window_widths: float = 1) -> Array:
    return make_gaussian_taps(window_widths * max(ink.stroke_width, 1))


def _normalise_weights(weights: Array, sample: Array) -> Array:
    return (weights - sample.mean()) / max(sample.std(), 1e-3)


_CELL_TAPS = make_gaussian_taps(CELL_SIGMA * STEPS_PER_CELL)


def compute_orientation_histograms(
    points: Array, gradients: Array, keypoints: Array, cells: int, directions: int
) -> Array:
    """Return the gradient energy (N, cells², directions) in a square of cells around each keypoint.

    `points` (M, 2) and `keypoints` (N, 2) are in units of one cell, and `gradients` is (M, 2). All keypoints share one
    coarse plane for each direction, so a pixel is processed once however many cells cover it. Both writing and reading
    the planes interpolate, so a small shift makes a small change.
    """
    coordinates = points.T.astype(np.float32, order="C")
    dx, dy = gradients.T.copy()
    origin = coordinates.min(axis=1) - 1
    width, height = ((coordinates.max(axis=1) + 1 - origin) * STEPS_PER_CELL + 2).astype(int)
    bins = np.arctan2(dy, dx) * (directions / (2 * np.pi)) + directions
    planes = np.zeros((height, width, directions), np.float32)
    ink_kernel.accumulate_votes(planes, (coordinates - origin[:, None]) * STEPS_PER_CELL, bins, dx**2 + dy**2)
    planes = ink_kernel.blur_image(planes.reshape(height, -1), _CELL_TAPS, directions).reshape(planes.shape)
    cell_offsets = (np.arange(cells) - (cells - 1) / 2) * STEPS_PER_CELL
    return ink_kernel.interpolate_cells(planes, (keypoints - origin) * STEPS_PER_CELL, cell_offsets)
