"""Separation of thin marks, in pen, pencil or print, from paper, shading and watermarks."""

import numpy as np
from PIL import Image, ImageFilter

from paraph.shared.records.images import Grey
from paraph.workers.preprocessing.binarisation import MIN_CONTRAST
from paraph.workers.preprocessing.illumination import correct_illumination, divide_by_background
from paraph.workers.preprocessing.morphology import dilate, erode

_MIN_TINT_WIDTH_MM, _MIN_TINT_RATIO = 1.8, 0.5
"""An area at least this wide, with at least this fraction of the paper's level, is a tint and not a stroke."""
_MIN_WATERMARK_WIDTH_MM, _MIN_WATERMARK_RATIO, _MAX_WATERMARK_VARIATION = 0.7, 0.65, 0.25
"""A narrower area is a watermark if it varies by less than this fraction of its contrast. Pencil varies more."""
_MIN_CONTRAST_IN_DEVIATIONS = 4


def remove_background(grey: Grey, px_per_mm: float) -> tuple[Grey, Grey]:
    """Return the marks as they would look on white paper in even light, and the same without a watermark.

    Pale, broad rules look like a watermark, so the grid must be found in the first image.
    """
    grey = correct_illumination(grey)
    smoothed = np.asarray(Image.fromarray(grey).filter(ImageFilter.BoxBlur(px_per_mm / 12)))
    paper_level = int(np.median(smoothed[::8, ::8]))
    tint_window = max(5, _MIN_TINT_WIDTH_MM * px_per_mm)
    closing = erode(dilate(smoothed, tint_window), tint_window)
    tints = np.where(closing >= int(_MIN_TINT_RATIO * paper_level), closing, np.uint8(paper_level))

    window = max(5, _MIN_WATERMARK_WIDTH_MM * px_per_mm)
    maxima, minima = dilate(smoothed, window), erode(smoothed, window)
    contrast = np.float32(paper_level - MIN_CONTRAST / 2) - maxima
    is_watermark = maxima - minima < _MAX_WATERMARK_VARIATION * contrast
    is_watermark &= minima >= int(_MIN_WATERMARK_RATIO * paper_level)
    watermarks = np.where(dilate(is_watermark, 2 * window + 2), erode(maxima, window), tints)
    return _whiten_background(grey, tints), _whiten_background(grey, watermarks)


def estimate_ink_threshold(whitened: Grey) -> int:
    """Return the lightest level that differs from the grain of white paper."""
    grain = 255 - np.percentile(whitened[::4, ::4], 16)
    return int(255 - max(MIN_CONTRAST, _MIN_CONTRAST_IN_DEVIATIONS * grain))


def get_strong_threshold(threshold: int) -> int:
    """Return the level with twice the contrast. Grain, creases and writing on the back do not reach it."""
    return 2 * threshold - 255


def _whiten_background(grey: Grey, background: Grey) -> Grey:
    # A closing follows the peaks of the grain, so the paper is a little darker than `background`.
    paper_ratio = float(np.median(grey[::8, ::8] / np.maximum(erode(background, 3)[::8, ::8], 1)))
    return divide_by_background(grey, background, white_level=255 / max(paper_ratio, 0.5))
