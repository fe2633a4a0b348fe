"""Correction of shadows and uneven light, by dividing each pixel by the brightness of the paper around it."""

import math

import numpy as np
from PIL import Image, ImageFilter

from paraph.shared.records.base import Mask
from paraph.shared.records.images import Grey
from paraph.workers.preprocessing.morphology import compute_closing, erode

_BLOCKS_PER_SIDE, _SAMPLES_PER_BLOCK_SIDE = 8, 6
_MIN_EVEN_RATIO = 0.94
"""Light is even if the paper in the darkest block has this fraction of the brightest block's level."""
_MIN_SHADOW_RATIO = 0.2
"""As a fraction of the brightest paper. Anything darker is a table or a scanner's lid."""
_PATTERN_CONTRAST, _MIN_PATTERN_FRACTION = 6, 0.3
"""An area is patterned if this fraction of it is this many levels darker than its surroundings."""
_DIM_RATIO = 0.75
_MAX_WORKING_PIXELS = 1_000_000
_WINDOW_FRACTION, _MIN_WINDOW = 0.08, 25
"""A dark area that is wider than the window is a shadow. A narrower one is ink."""


def is_unevenly_lit(grey: Grey) -> bool:
    """Return whether the paper's level differs between blocks of the scan, from a sparse sample of pixels."""
    half_steps = 2 * _BLOCKS_PER_SIDE * _SAMPLES_PER_BLOCK_SIDE
    rows, columns = (np.arange(1, half_steps, 2) * side // half_steps for side in grey.shape)
    blocks = grey[rows][:, columns].reshape((_BLOCKS_PER_SIDE, _SAMPLES_PER_BLOCK_SIDE) * 2)
    paper_levels = blocks.max(axis=1).max(axis=2)
    return bool(paper_levels.min() < _MIN_EVEN_RATIO * paper_levels.max())


def has_light_ink(grey: Grey) -> bool:
    """Return whether thin light marks outweigh thin dark ones. Shadows and margins are not thin."""
    reduced = _reduce_image(grey, _MAX_WORKING_PIXELS // 32)
    if np.median(reduced) >= 128:
        return False
    background = np.asarray(Image.fromarray(reduced).filter(ImageFilter.MedianFilter(7)))
    return bool(((reduced - background.astype(float)) ** 3).sum() > 0)


def correct_illumination(grey: Grey) -> Grey:
    """Return the scan as it would look if all of its paper were as bright as the brightest part."""
    smoothed, background = _close_marks(grey, _MAX_WORKING_PIXELS)
    shades, contrasts = background[::3, ::3], (background - smoothed)[::3, ::3]
    max_shade = int(shades.max())
    # A closing follows the peaks of the grain, so it lies a little above the paper.
    grain = int(np.median(contrasts[shades >= _DIM_RATIO * max_shade]))
    surround_shade = _find_surround_shade(shades, contrasts > _PATTERN_CONTRAST + 2 * grain)
    min_paper_shade = max(_MIN_SHADOW_RATIO * max_shade, surround_shade)
    return divide_by_background(grey, background, max_shade - grain, grain, min_paper_shade)


def estimate_background(grey: Grey) -> Grey:
    """Return the paper's level around each pixel, at a reduced size. It is 0 for a table or a scanner's lid."""
    background = erode(_close_marks(grey, _MAX_WORKING_PIXELS // 4)[1], 3)
    return np.where(background > _MIN_SHADOW_RATIO * background.max(), background, np.uint8(0))


def divide_by_background(
    grey: Grey, background: Grey, white_level: float, bias: int = 0, min_paper_shade: float = 0
) -> Grey:
    """Return `grey` scaled at each pixel so that `background`, less `bias`, becomes `white_level`.

    `background` may have a lower resolution. Where it is at most `min_paper_shade`, the result is `white_level`.
    """
    # At a sharp edge the darker side counts, so that the edge does not become a stroke.
    eroded = Image.fromarray(erode(background, 3))
    shades = np.asarray(eroded.resize(grey.shape[::-1], Image.Resampling.BILINEAR))
    shade, level = np.ogrid[:256, :256]
    quotients = np.where(
        shade > min_paper_shade, level * white_level / np.maximum(shade - bias, 1), white_level
    )
    lookup_table = np.rint(quotients.clip(0, min(white_level, 255))).astype(np.uint8)
    return lookup_table.ravel()[(shades.astype(np.uint16) << 8) | grey]


def _close_marks(grey: Grey, max_pixels: int) -> tuple[Grey, Grey]:
    """Return the scan reduced to `max_pixels` and smoothed, and the same with its thin dark marks filled."""
    smoothed = np.asarray(Image.fromarray(_reduce_image(grey, max_pixels)).filter(ImageFilter.BoxBlur(1)))
    return smoothed, compute_closing(
        smoothed, max(_MIN_WINDOW, int(_WINDOW_FRACTION * math.sqrt(smoothed.size)))
    )


def _find_surround_shade(shades: Grey, is_pattern: Mask) -> int:
    """Return the lightest shade of a dim, patterned table or cloth along the edges, or 0 if there is none."""
    height, width = shades.shape
    is_surround = shades < _DIM_RATIO * shades.max()
    is_surround[height // 10 : height - height // 10, width // 10 : width - width // 10] = False
    if is_surround.mean() < 0.1 or is_pattern[is_surround].mean() < _MIN_PATTERN_FRACTION:
        return 0
    return int(np.percentile(shades[is_surround], 98)) + _PATTERN_CONTRAST


def _reduce_image(grey: Grey, max_pixels: int) -> Grey:
    return np.asarray(Image.fromarray(grey).reduce(math.ceil(math.sqrt(grey.size / max_pixels))))
