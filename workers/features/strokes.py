"""Keypoints along the strokes, each with the shape of the ink around it and the weight of the stroke there."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array, Mask
from paraph.workers.components import Features

if TYPE_CHECKING:
    from paraph.workers.features.ink import SmoothInk

# The columns of a keypoint's row. Length and width describe the signature, and are the same in every row.
POSITION = slice(0, 2)
WEIGHT = 2
LOG_LENGTH = 3
LOG_WIDTH = 4
SHAPE = slice(5, None)

SHAPE_NORM = 2048
"""Shapes are integer vectors with this norm. Their dot products stay under 2²⁴, and so are exact in float32."""
MAX_KEYPOINTS = 1024

_LENGTH_IN_SPREADS = 32
_MAX_EXTENT_UNITS = 40
_MIN_SPREAD = 0.001


def compute_frame(points: Array, gradient_magnitudes: Array) -> tuple[Array, float]:
    """Return the centre (2,) and the unit of length of an outline, from its points (M, 2) and their weights (M,).

    The unit is the geometric mean of the outline's spread and a fixed fraction of its length. A stray mark changes
    the spread and a retraced stroke changes the length, so the mean is more stable than either.
    """
    coordinates = points.T.astype(np.float64, order="C")
    total_weight = gradient_magnitudes.sum()
    centre = coordinates @ gradient_magnitudes / total_weight
    variances = (coordinates - centre[:, None]) ** 2 @ gradient_magnitudes / total_weight
    unit = np.sqrt(variances.prod() ** 0.25 * total_weight / 2 / _LENGTH_IN_SPREADS)
    return centre, float(max(unit, np.ptp(coordinates, axis=1).max() / _MAX_EXTENT_UNITS))


@dataclass(frozen=True)
class InkKeypoints:
    """Keypoints along a mask's strokes, with the centre and unit of length from `compute_frame`."""

    ink: "SmoothInk"
    pixels: Array
    """(K, 2), as (x, y) in the pixels of `ink`."""
    centre: Array
    unit: float

    @classmethod
    def from_mask(cls, mask: Mask, count: int) -> Self:
        """Sample `count` keypoints from the ridge of the smoothed mask."""
        from paraph.workers.features.ink import sample_ridge_points, smooth_mask

        ink = smooth_mask(mask)
        return cls(ink, sample_ridge_points(ink, count), *compute_frame(ink.points, ink.gradient_magnitudes))

    @property
    def positions(self) -> Array:
        """(K, 2), relative to `centre`, in multiples of `unit`."""
        return (self.pixels - self.centre) / self.unit


def compute_log_size(features: Array) -> Array:
    """Return the log (N,) of each signature's unit of length in pixels, from features (N, K, ...)."""
    return (
        _compute_log_spreads(features).mean(axis=1) + features[:, 0, LOG_LENGTH] - np.log(_LENGTH_IN_SPREADS)
    )


def compute_style(features: Array) -> Array:
    """Return three scale-invariant measures (N, 3) of each signature, from features (N, K, ...).

    Crowding is how evenly ink fills the cells and directions around a keypoint, from 0 to 1. Aspect is the log of the
    signature's width over its height, and density is the log of its stroke length over its spread.
    """
    x_spread, y_spread = _compute_log_spreads(features).T
    shapes = features[..., SHAPE]
    crowding = shapes.mean(axis=(1, 2), dtype=np.float64) * np.sqrt(shapes.shape[2]) / SHAPE_NORM
    return np.column_stack([crowding, x_spread - y_spread, np.log(_LENGTH_IN_SPREADS) - x_spread - y_spread])


def _compute_log_spreads(features: Array) -> Array:
    """Return the log standard deviation (N, 2) of the keypoints' x and y positions."""
    return np.log(features[..., POSITION].std(axis=1, dtype=np.float64) + _MIN_SPREAD)


def quantise_root_histograms(histograms: Array) -> Array:
    """Return the square roots of the normalised rows (N, D), scaled to SHAPE_NORM and rounded to integers.

    The Euclidean distance between the results is proportional to the Hellinger distance between the histograms.
    """
    totals = np.maximum(histograms.sum(axis=1, keepdims=True), 1e-20)
    return np.rint(SHAPE_NORM * np.sqrt(histograms / totals))


class Strokes(Features):
    """Keypoints spread along the strokes, each with its position, stroke weight and surrounding shape."""

    form = "keypoints"
    default_matcher = "keypoints"

    keypoints: Annotated[int, Field(ge=8, le=MAX_KEYPOINTS)] = 192
    """The number of keypoints of each signature."""
    cells: Annotated[int, Field(ge=1, le=8)] = 4
    """A keypoint's shape consists of cells × cells histograms."""
    cell_size: Annotated[float, Field(ge=0.1, le=2)] = 0.22
    """The distance between cells, in the signature's unit of length."""
    directions: Annotated[int, Field(ge=2, le=32)] = 12
    """Bins of each histogram, over 360°."""

    def extract(self, mask: Mask) -> Array:
        return self.describe_keypoints(mask, InkKeypoints.from_mask(mask, self.keypoints))

    def describe_keypoints(self, mask: Mask, keypoints: InkKeypoints) -> Array:
        """Return the float32 rows (K, 5 + cells² × directions) of the mask's keypoints."""
        from paraph.workers.features.ink import compute_orientation_histograms, compute_stroke_weights

        ink, cell_px = keypoints.ink, keypoints.unit * self.cell_size
        histograms = compute_orientation_histograms(
            ink.points / cell_px, ink.gradients, keypoints.pixels / cell_px, self.cells, self.directions
        )
        # Darkness rises and falls once across a stroke, so the gradient magnitudes sum to twice its length. The blur
        # removes about a fifth of that at any resolution, which cancels when two signatures are compared.
        length_px = ink.factor * ink.gradient_magnitudes.sum() / 2

        rows = np.empty((self.keypoints, SHAPE.start + histograms[0].size), np.float32)
        rows[:, POSITION] = keypoints.positions
        rows[:, WEIGHT] = compute_stroke_weights(ink, keypoints.pixels)
        rows[:, LOG_LENGTH] = np.log(length_px)
        rows[:, LOG_WIDTH] = np.log(np.count_nonzero(mask) / length_px)
        rows[:, SHAPE] = quantise_root_histograms(histograms.reshape(self.keypoints, -1))
        return rows
