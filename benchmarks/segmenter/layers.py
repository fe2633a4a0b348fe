"""The geometry and noise that all ink layers share.

A layer is a (SIDE, SIDE) array of the fraction of each pixel that its ink covers. Points are (N, 2) x and y.
Sizes are in pixels, and span scans from about 120 to 400 dpi.
"""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import interpolate, ndimage

Array = NDArray[np.floating]
Rng = np.random.Generator
Stroke = tuple[Array, Array]
"""Points (N, 2), and the amount of ink (N,) at each."""

SIDE = 448


def sample_log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def rotate_points(points: Array, angle: float) -> Array:
    return points @ np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def generate_noise(wavelength: float, rng: Rng) -> Array:
    """Return a smooth (SIDE, SIDE) field with about unit variance."""
    knots = rng.standard_normal((int(SIDE / wavelength) + 2,) * 2, np.float32)
    return np.asarray(Image.fromarray(knots).resize((SIDE, SIDE), Image.Resampling.BICUBIC))


def generate_curve(length: int, wavelength: float, rng: Rng) -> Array:
    """Return `length` smooth values with about unit variance."""
    knots = rng.standard_normal(int(length / wavelength) + 4)
    return interpolate.CubicSpline(np.arange(len(knots)), knots)(np.arange(length) / wavelength)


def resample_path(path: Array, rng: Rng | None = None) -> Stroke:
    """Return points half a pixel apart and the ink at each. With `rng`, the pen's pressure varies and tapers."""
    distances = np.concatenate([[0], np.hypot(*np.diff(path, axis=0).T).cumsum()])
    positions = np.arange(0, distances[-1] + 0.5, 0.5)
    points = np.column_stack([np.interp(positions, distances, axis) for axis in path.T])
    weights = np.full(len(points), 0.5)
    if rng is not None:
        weights *= np.exp(rng.uniform(0, 0.3) * generate_curve(len(points), rng.uniform(40, 300), rng))
        weights *= np.clip(0.35 + positions[::-1] / rng.uniform(1, 60), 0, 1)
        points += rng.choice([0, 0.2, 0.5]) * generate_curve(len(points), rng.uniform(15, 60), rng)[:, None]
    return points, weights


def compute_density(strokes: list[Stroke], sigma: float | tuple[float, float]) -> Array:
    """Return the blurred ink of `strokes`, which is 1 at the centre of a stroke of unit pressure."""
    points, weights = (np.concatenate(arrays) for arrays in zip(*strokes, strict=True))
    is_inside = ((points >= 0) & (points < SIDE + 15)).all(axis=1)
    corners, fractions = np.divmod(points[is_inside], 1)
    side = SIDE + 16
    density = np.zeros(side * side)
    for offset in ((0, 0), (0, 1), (1, 0), (1, 1)):
        shares = np.where(offset, fractions, 1 - fractions).prod(axis=1) * weights[is_inside]
        density += np.bincount(((corners + offset) @ (1, side)).astype(int), shares, side * side)
    blurred = ndimage.gaussian_filter(density.reshape(side, side).astype(np.float32), sigma, truncate=3)
    return blurred[8:-8, 8:-8] * float(np.mean(sigma) * np.sqrt(2 * np.pi))
