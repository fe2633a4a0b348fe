"""Pens and scanners: from a trajectory to a grey image."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter

from paraph.shared.records.base import Array
from paraph.workers.jit import compile_kernel
from paraph.workers.synthesis.writers import Trajectory

_GRAIN_SIDE_PX = 128


@dataclass(frozen=True)
class Pen:
    """A pen and its paper, as one scanner shows them."""

    width_px: float
    width_gain: float
    """The change in the logarithm of the width for each unit of the trajectory's weight."""
    darkness_gain: float
    """The same for the darkness. It is high for a ballpoint or a pencil, whose light strokes break up."""
    grain: float
    """The relative standard deviation of the darkness from pixel to pixel."""
    blur_px: float
    """The distance over which a stroke's edge fades."""


def invent_pen(width_px: float, rng: np.random.Generator) -> Pen:
    """Return a random pen, from a felt tip to a pencil, of about `width_px`."""
    dryness = rng.random()
    return Pen(
        width_px=max(width_px * rng.lognormal(0, 0.14), 1.4),
        width_gain=rng.uniform(0.04, 0.18),
        darkness_gain=dryness * rng.uniform(0.1, 0.35),
        grain=0.03 + dryness * rng.uniform(0, 0.22),
        blur_px=rng.uniform(1.2, 2.4),
    )


def render_ink(
    trajectory: Trajectory, pixels: Array, size: tuple[int, int], pen: Pen, rng: np.random.Generator
) -> Array:
    """Return the darkness (height, width), from 0 to 1, of an image of `size` (width, height).

    `pixels` (M, 2) gives the position (x, y) of each of the trajectory's points in the image.
    """
    radii = pen.width_px / 2 * np.exp(pen.width_gain * trajectory.weight) * trajectory.contact**0.4
    levels = (0.75 * np.exp(pen.darkness_gain * trajectory.weight)).clip(max=1) * trajectory.contact**0.3
    top, left = rng.integers(_GRAIN_SIDE_PX, size=2)
    grain = (
        1 + np.float32(pen.grain) * _make_grain()[top : top + _GRAIN_SIDE_PX, left : left + _GRAIN_SIDE_PX]
    )
    darkness = np.zeros(size[::-1], np.float32)
    _draw_segments(darkness, np.ascontiguousarray(pixels), radii, levels, pen.blur_px, grain)
    return darkness


@cache
def _make_grain() -> Array:
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(2 * _GRAIN_SIDE_PX,) * 2), 0.8)
    return (noise / noise.std()).astype(np.float32)


@compile_kernel
def _draw_segments(
    darkness: Array, pixels: Array, radii: Array, levels: Array, blur_px: float, grain: Array
) -> None:
    """Draw the segments between consecutive `pixels`. The radius and the level change linearly along each."""
    height, width = darkness.shape
    for start in range(len(pixels) - 1):
        end = start + 1
        if levels[start] == 0 and levels[end] == 0:
            continue
        x0, y0, x1, y1 = pixels[start, 0], pixels[start, 1], pixels[end, 0], pixels[end, 1]
        dx, dy = x1 - x0, y1 - y0
        inverse_squared_length = 1 / (dx * dx + dy * dy + 1e-9)
        reach = max(radii[start], radii[end]) + blur_px / 2
        for y in range(max(int(min(y0, y1) - reach), 0), min(int(max(y0, y1) + reach) + 1, height)):
            for x in range(max(int(min(x0, x1) - reach), 0), min(int(max(x0, x1) + reach) + 1, width)):
                fraction = min(max(((x - x0) * dx + (y - y0) * dy) * inverse_squared_length, 0.0), 1.0)
                squared_distance = (x - x0 - fraction * dx) ** 2 + (y - y0 - fraction * dy) ** 2
                if squared_distance >= reach * reach:
                    continue
                radius = radii[start] + fraction * (radii[end] - radii[start])
                coverage = min((radius - np.sqrt(squared_distance)) / blur_px + 0.5, 1.0)
                level = levels[start] + fraction * (levels[end] - levels[start])
                value = coverage * level * grain[y % _GRAIN_SIDE_PX, x % _GRAIN_SIDE_PX]
                darkness[y, x] = max(darkness[y, x], min(value, 1.0))
