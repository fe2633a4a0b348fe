"""Separation of handwriting from print, stamps and patterns, by a small U-Net.

The network gives each pixel the probability that it lies on a pen stroke.
It was trained only on generated images, by `python -m benchmarks.segmenter.train`.
"""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image

from paraph.shared.records.base import Array
from paraph.shared.records.images import Grey, Scan
from paraph.workers.preprocessing.illumination import estimate_background
from paraph.workers.preprocessing.morphology import dilate
from paraph.workers.preprocessing.stroke_selection import select_strokes
from paraph.workers.preprocessing.unet import compute_stroke_probabilities, load_weights

_WORKING_DPI, _ASSUMED_DPI = 200, 300
"""The resolution at which the network was trained, and that of a scan without a tag."""
_MAX_ENLARGEMENT = 2
_MAX_FIELD_PIXELS, _MAX_PAGE_PIXELS = 300_000, 1_200_000
"""The sizes at which the network sees one signature's field, and a page (A4 at 110 dpi)."""
_MIN_PAGE_PIXELS = 550_000
"""At the working resolution. It is half of a cheque."""
_SURROUNDING_WINDOW, _MAX_PATTERN_DARKNESS = 7, 0.35
_LUMA = np.array([0.299, 0.587, 0.114])
"""The weights of red, green and blue in a scan's grey level."""
_MIN_PEAK_DARKNESS, _MAX_CONTRAST_GAIN = 0.5, 2.5
"""The network has not seen very pale pens, so the contrast of a paler scan is raised."""


@dataclass(frozen=True)
class Segmentation:
    """The handwriting of a scan."""

    handwriting: Grey
    """On white paper, with the scan's shape."""
    overprint_ratio: float
    """See `Strokes`."""
    probabilities: Array
    """The network's output for the whole scan, at the network's resolution."""


def is_page(scan: Scan) -> bool:
    """Return whether `scan` is larger than a field for one signature, and was not cropped to one."""
    return scan.region is None and math.prod(_choose_working_size(scan, _MAX_PAGE_PIXELS)) > _MIN_PAGE_PIXELS


def segment_scan(scan: Scan) -> Segmentation:
    """Separate the handwriting of `scan` from its other ink. The strokes keep their scanned texture and edges."""
    size = scan.grey.shape[::-1]
    working_size = _choose_working_size(scan, _MAX_PAGE_PIXELS if is_page(scan) else _MAX_FIELD_PIXELS)
    background = estimate_background(scan.grey)
    darkness = _compute_network_input(scan, background, working_size)
    probabilities = compute_stroke_probabilities(np.stack(list(darkness), axis=-1), load_weights())
    strokes = select_strokes(darkness, probabilities, has_one_pen=not is_page(scan))

    indices = np.flatnonzero(_resize(strokes.mask * np.uint8(255), size) > 127)
    stroke_darkness = _compute_darkness(
        scan.grey.ravel()[indices], _resize(background, size).ravel()[indices]
    )
    # A pattern also darkens the edges of the strokes, which would make them broader.
    is_surrounding = dilate(strokes.mask, _SURROUNDING_WINDOW) & ~strokes.mask
    surrounding_darkness = np.minimum(_LUMA @ darkness[:, is_surrounding], _MAX_PATTERN_DARKNESS)
    pattern_darkness = surrounding_darkness.sum() / max(len(surrounding_darkness), 1)
    stroke_darkness = np.maximum(stroke_darkness - pattern_darkness, 0) / (1 - pattern_darkness)
    handwriting = np.full(scan.grey.shape, 255, np.uint8)
    handwriting.flat[indices] = np.rint(255 * (1 - stroke_darkness))
    return Segmentation(handwriting, strokes.overprint_ratio, probabilities)


def _choose_working_size(scan: Scan, max_pixels: int) -> tuple[int, int]:
    """Return the width and height at which the network sees `scan`, with square pixels."""
    dpi = np.array(scan.dpi or (_ASSUMED_DPI, _ASSUMED_DPI))
    working_dpi = min(_WORKING_DPI, _MAX_ENLARGEMENT * dpi.max())
    size = scan.grey.shape[::-1] * (working_dpi / dpi)
    size *= min(1, math.sqrt(max_pixels / size.prod()))
    width, height = np.maximum(size, 1).round().astype(int).tolist()
    return width, height


def _compute_network_input(scan: Scan, background: Grey, size: tuple[int, int]) -> Array:
    """Return the darkness (3, height, width) of red, green and blue, relative to the paper around each pixel."""
    grey, shades = _resize(scan.grey, size), _resize(background, size)
    if scan.colour is None:
        channels = [_compute_darkness(grey, shades)] * 3
    else:
        colour = _resize(scan.colour, size)
        tint = _estimate_paper_tint(colour, grey)
        channels = [_compute_darkness(colour[..., index] / tint[index], shades) for index in range(3)]
    darkness = np.stack(channels)
    gain = _MIN_PEAK_DARKNESS / max(darkness.max(), _MIN_PEAK_DARKNESS / _MAX_CONTRAST_GAIN)
    return darkness * np.float32(gain) if gain > 1 else darkness


def _resize(pixels: Array, size: tuple[int, ...]) -> Array:
    if pixels.shape[1::-1] == size:
        return pixels
    image = Image.fromarray(pixels).resize((size[0], size[1]), Image.Resampling.BILINEAR, reducing_gap=1)
    return np.asarray(image)


def _compute_darkness(levels: Array, shades: Grey) -> Array:
    """Return float32 values from 0 for paper to 1 for black. A paper shade of 0 marks a table, which gets 0."""
    return np.maximum(shades - levels.astype(np.float32), 0) / np.maximum(shades, 1)


def _estimate_paper_tint(colour: Array, grey: Grey) -> Array:
    """Return the paper's red, green and blue levels (3,), relative to its grey level."""
    colour, grey = colour[::8, ::8], grey[::8, ::8]
    is_paper = grey >= np.percentile(grey, 70)
    return np.median((colour[is_paper] + np.float32(1)) / (grey[is_paper, None] + np.float32(1)), axis=0)
