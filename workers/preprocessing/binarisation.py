"""A scan's binary mask: its histogram, the paper's level, Otsu's threshold and the test for blank paper.

`counts` is always a histogram (256,) of grey levels.
"""

import threading
from dataclasses import dataclass, replace

import numpy as np
import xxhash
from cachetools import LRUCache, cached

from paraph.shared.errors import NoSignatureError
from paraph.shared.records.base import Array, Mask
from paraph.shared.records.images import Grey
from paraph.workers.io.decoding import read_scan
from paraph.workers.jit import compile_kernel
from paraph.workers.preprocessing.ink import Box, Ink, find_ink

MIN_CONTRAST = 20
"""Ink differs from the paper by at least this many of the 256 levels."""
MIN_STROKE_PIXELS = 30

_LEVELS = np.arange(256.0)
_SPAN_QUANTILES = np.array([0.5, 0.35, 0.65, 0.2, 0.8])[:, None] + (-0.15, 0, 0.15)
"""The start, middle and end of spans that each hold 30% of the pixels, with the central span first."""
_SPAN_WIDTH_IN_DEVIATIONS = 0.77
"""The width of the central span of a normal distribution."""
_MIN_CONTRAST_IN_DEVIATIONS = 3.5
_MAX_INK_FRACTION = 0.7
"""Ink that fills more of its bounding box than this is a sheet or a shadow, not strokes."""
_MIN_COMPONENT_FRACTION = 0.01
"""If the largest component has a smaller fraction of the dark pixels than this, they are noise."""


@dataclass(frozen=True)
class PaperLevels:
    """The distribution of the paper's grey levels."""

    level: int
    grain: float
    """The standard deviation."""
    is_dark: bool
    """Whether the ink is lighter than the paper."""

    @property
    def max_ink_level(self) -> int:
        return int(self.level - max(MIN_CONTRAST, _MIN_CONTRAST_IN_DEVIATIONS * self.grain))


def compute_histogram(grey: Grey) -> Array:
    """Return the number of pixels (256,) at each level."""
    pixels = grey.ravel()
    pixels.flags.writeable = False  # Pillow's arrays are read-only, and each array type compiles separately.
    aligned_size = pixels.size - pixels.size % 8
    tables = np.zeros((8, 256), np.int64)
    _count_levels(pixels[:aligned_size].view(np.uint64), pixels[aligned_size:], tables)
    return tables.sum(axis=0)


@compile_kernel
def _count_levels(words: Array, remainder: Array, tables: Array) -> None:
    """Count eight pixels at a time, because repeated additions to the paper's counter would serialise.

    Eight equal pixels need one addition, and unequal ones go to eight separate tables.
    """
    byte_mask = np.uint64(255)
    for index in range(words.size):
        word = words[index]
        if word == (word & byte_mask) * np.uint64(0x0101010101010101):
            tables[index & 7, word & byte_mask] += 8
        else:
            for lane in range(8):
                tables[lane, (word >> np.uint64(8 * lane)) & byte_mask] += 1
    for index in range(remainder.size):
        tables[0, remainder[index]] += 1


def estimate_paper_levels(counts: Array) -> PaperLevels:
    """Return the densest range of levels. The median could fall between a sheet and a margin of equal area."""
    cumulative_counts = counts.cumsum()
    pixel_count = int(cumulative_counts[-1])
    spans = cumulative_counts.searchsorted(pixel_count * _SPAN_QUANTILES).tolist()
    low, level, high = min(spans, key=lambda span: span[2] - span[0])
    extreme_ranks = MIN_STROKE_PIXELS, pixel_count - MIN_STROKE_PIXELS + 1
    darkest, lightest = cumulative_counts.searchsorted(extreme_ranks).tolist()
    return PaperLevels(level, (high - low) / _SPAN_WIDTH_IN_DEVIATIONS, lightest - level > level - darkest)


def compute_otsu_threshold(counts: Array) -> int:
    """Return the last level of the darker class that maximises the between-class variance (Otsu, 1979)."""
    sizes, sums = counts.cumsum(dtype=np.float64), (counts * _LEVELS).cumsum()
    variances = (sums[-1] * sizes - sums * sizes[-1]) ** 2 / np.maximum(sizes * (sizes[-1] - sizes), 1)
    return int(variances.argmax())


def estimate_threshold(counts: Array, paper: PaperLevels) -> int | None:
    """Return a variant of Otsu's threshold that does not depend on the amount of background.

    As the background grows, Otsu's criterion tends to (ink pixels) × (their mean distance from the paper)².
    Return None if nothing is darker than the paper's grain.
    """
    level_count = paper.max_ink_level + 1
    if level_count < 1:
        return None
    sizes = counts[:level_count].cumsum()
    distances = (counts[:level_count] * (paper.level - _LEVELS[:level_count])).cumsum()
    return int((distances**2 / np.maximum(sizes, 1)).argmax()) if sizes[-1] else None


def read_mask(data: bytes, name: str) -> Mask:
    """Return the `otsu` mask of the image file in `data`, or raise an ImageError that starts with `name`."""
    return np.ascontiguousarray(separate_ink(read_scan(data, name).grey, name).mask)


def _hash_pixels(grey: Grey, *_: object) -> object:
    return grey.shape, xxhash.xxh3_128_digest(np.ascontiguousarray(grey).data)


@cached(LRUCache(1), key=_hash_pixels, lock=threading.Lock())
def separate_ink(grey: Grey, name: str, counts: Array | None = None) -> Ink:
    """Return the ink in `grey`, dark or light, or raise NoSignatureError if the scan is blank.

    Otsu's threshold depends on the amount of paper, so it is computed inside the ink's bounding box. The last
    result is cached, because identification applies both `clean` and `otsu` to a scan. Do not modify it.
    """
    counts = compute_histogram(grey) if counts is None else counts
    paper = estimate_paper_levels(counts)
    if not paper.is_dark:
        return _separate_dark_ink(grey, counts, paper, name)
    ink = _separate_dark_ink(~grey, counts[::-1], estimate_paper_levels(counts[::-1]), name)
    return replace(ink, is_light=not ink.is_light)


def _separate_dark_ink(grey: Grey, counts: Array, paper: PaperLevels, name: str) -> Ink:
    estimate = estimate_threshold(counts, paper)
    if estimate is None:
        cause = f"no strokes differ from the paper's grain by {MIN_CONTRAST} grey levels or more"
        raise _make_blank_error(name, cause)
    ink = _find_strokes(grey, counts, estimate, name)
    sheet_box = _find_sheet_box(ink, grey)
    if sheet_box:
        if grey[sheet_box].size == grey.size:
            raise _make_blank_error(name, "it shows shading, but no strokes")
        return separate_ink(grey[sheet_box], name).offset_by(sheet_box)
    threshold = compute_otsu_threshold(compute_histogram(grey[ink.box]))
    if threshold > paper.level - 2 * paper.grain:
        # Otsu's threshold splits the paper itself. Use the estimate, unless that also lies in the paper's grain.
        if estimate == paper.max_ink_level:
            raise _make_blank_error(name, "its paper varies in shade as much as any strokes differ from it")
        return ink
    changes_mask = counts[min(estimate, threshold) + 1 : max(estimate, threshold) + 1].any()
    return _find_strokes(grey, counts, threshold, name) if changes_mask else ink


def _find_sheet_box(ink: Ink, grey: Grey) -> Box | None:
    """Return the paper's box, if a margin of another shade made the paper or the margin look like ink."""
    mask = ink.mask
    if mask.size == grey.size and mask[[0, -1]].all() and mask[:, [0, -1]].all():
        rows, columns = (np.flatnonzero(~mask.all(axis=axis)) for axis in (1, 0))
        return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    return ink.box if ink.pixel_count > _MAX_INK_FRACTION * mask.size else None


def _find_strokes(grey: Grey, counts: Array, threshold: int, name: str) -> Ink:
    ink = find_ink(grey, threshold)
    dark_pixel_count = counts[: threshold + 1].sum()
    if ink.max_component_area < max(MIN_STROKE_PIXELS, _MIN_COMPONENT_FRACTION * dark_pixel_count):
        raise _make_blank_error(name, "it shows specks, but no strokes")
    return ink


def _make_blank_error(name: str, cause: str) -> NoSignatureError:
    return NoSignatureError(
        f"{name} is blank, or too faint or unevenly lit to read: {cause}. Scan it again, or leave it out."
    )
