"""Correction of skew and perspective, so that a sheet's rules run along the rows and columns of its image."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from PIL import Image
from skimage.transform import ProjectiveTransform

from paraph.shared.records.base import Array
from paraph.shared.records.images import Grey

_MAX_SLOPE, _MAX_CONVERGENCE = 0.6, 0.45
_SEARCH_STEPS = (0.02, 0.007, 0.002, 0.0005)
_FOCAL_LENGTH = 0.8
"""A phone's, as a fraction of the image's longer side. It only sets the ratio of a tilted sheet's sides."""
_SAMPLE_COUNT = 5000


@dataclass(frozen=True)
class Rectification:
    """The transform between a scan and its sheet as seen from straight above, at the scan's scale."""

    to_scan: ProjectiveTransform
    size: tuple[int, int]

    def warp_image(self, whitened: Grey, resampling: Image.Resampling) -> Grey:
        """Return the rectified image, with white wherever the scan has no pixels."""
        matrix = (self.to_scan.params / self.to_scan.params[2, 2]).ravel()[:8].tolist()
        image = Image.fromarray(whitened)
        return np.asarray(
            image.transform(self.size, Image.Transform.PERSPECTIVE, matrix, resampling, fillcolor=255)
        )


def estimate_rectification(whitened: Grey, threshold: int) -> Rectification:
    """Return the rectification that makes a sample of the ink line up along rows and columns."""
    side = max(whitened.shape)
    ink_indices = np.flatnonzero(whitened <= threshold)
    darkness = threshold + 1.0 - whitened.ravel()[ink_indices]
    sample_indices = np.random.default_rng(0).choice(ink_indices, _SAMPLE_COUNT, p=darkness / darkness.sum())
    points = np.column_stack(np.divmod(sample_indices, whitened.shape[1])[::-1])
    centre = points.mean(axis=0)
    x, y = ((points - centre) / side).T
    vanishing = np.array([_find_vanishing_point(x, y), _find_vanishing_point(y, x)[[1, 0, 2]]]).T
    # Each vanishing point is the direction of one of the sheet's axes, as the camera sees it.
    axes = vanishing / np.linalg.norm(vanishing * [[1], [1], [_FOCAL_LENGTH]], axis=0)
    axes /= np.sqrt(np.linalg.det(axes[:2])) * side
    to_pixels = np.array([[side, 0, centre[0]], [0, side, centre[1]], [0, 0, 1]])
    matrix = to_pixels @ np.column_stack([axes, (0, 0, 1)])

    rectified_points = ProjectiveTransform(matrix).inverse(points)
    low = np.maximum(rectified_points.min(axis=0) - 0.05 * side, -0.75 * side)
    high = np.minimum(rectified_points.max(axis=0) + 0.05 * side, 0.75 * side)
    matrix = matrix @ [[1, 0, low[0]], [0, 1, low[1]], [0, 0, 1]]
    width, height = map(int, high - low)
    return Rectification(ProjectiveTransform(matrix), (width, height))


def _find_vanishing_point(x: Array, y: Array) -> Array:
    """Return the point where the left-to-right lines meet, in homogeneous coordinates.

    The line through (0, u) has the slope `slope + convergence * u`. With the right pair of values, the points
    concentrate on a few values of u.
    """
    parallel, parallel_sharpness = _search_slopes(x, y, 0)
    converging, sharpness = _search_slopes(x, y, _MAX_CONVERGENCE)
    # A single rule fits any convergence.
    slope, convergence = converging if sharpness > 1.15 * parallel_sharpness else parallel
    return np.array([1, slope, -convergence])


def _search_slopes(x: Array, y: Array, max_convergence: float) -> tuple[Array, float]:
    best_pair, search_radius = np.zeros(2), np.array([_MAX_SLOPE, max_convergence])
    for step in _SEARCH_STEPS:
        steps = np.array([step, 3 * step])
        counts = np.rint(search_radius / steps).astype(int)
        pairs = best_pair + steps * list(product(*(range(-count, count + 1) for count in counts)))
        sharpness = [
            _compute_sharpness((y - slope * x) / (1 + convergence * x), max(step / 4, 0.001))
            for slope, convergence in pairs
        ]
        best_pair, search_radius = pairs[np.argmax(sharpness)], np.minimum(search_radius, 2 * steps)
    return best_pair, max(sharpness)


def _compute_sharpness(heights: Array, blur: float) -> float:
    counts = np.bincount(((heights - heights.min()) * (2 / blur)).astype(int))
    return float(np.square(np.convolve(counts, (1, 3, 3, 2, 0, -2, -3, -3, -1))).sum())
