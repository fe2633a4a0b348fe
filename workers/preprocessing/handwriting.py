"""Tests of whether a mask shows handwriting, and not print, a pattern or a mere mark."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from paraph.shared.errors import NoSignatureError
from paraph.shared.records.base import Array, Mask
from paraph.shared.records.images import Scan, Signature
from paraph.workers.jit import compile_kernel
from paraph.workers.preprocessing.ink import count_runs, estimate_stroke_width, measure_components

_MIN_PRINT_ALIGNMENT = 5.3
_MIN_STAMP_ALIGNMENT, _MIN_STAMP_CROSSINGS = 4, 4.8
"""A stamp has short, rotated lines of text, but its frame adds crossings."""
_MIN_GLYPH_HEIGHT, _MAX_GLYPH_ASPECT_RATIO, _MIN_GLYPH_FILL = 7, 6, 0.15
_MAX_TEXT_SLOPE = 0.6
_MIN_RELIABLE_GLYPH_HEIGHT, _MAX_SIDE_WITH_SMALL_GLYPHS = 12, 800
_MAX_FRAGMENT_AREA, _MIN_FRAGMENT_COUNT, _MIN_FRAGMENT_FRACTION = 20, 6, 0.2
"""Many small fragments show a granular stroke, as of a pencil."""
_MAX_PEN_WIDTH = 28
"""In pixels. A granular stroke breaks into a row of components as tall as the pen is wide, which are no glyphs."""
_MIN_PATTERN_CROSSINGS, _MIN_PATTERN_COMPONENTS, _MIN_PATTERN_OCCUPANCY = 8, 40, 0.75
_MAX_SIGNATURE_CROSSINGS = 20
_OCCUPANCY_GRID_SIDE = 16
_MIN_SIGNATURE_LENGTH = 15
"""The total length of its strokes, in stroke widths."""
_GLYPH_SIDES, _GLYPH_FILLS, _MIN_COUNTER_FILL = (11, 60), (0.22, 0.8), 0.55
_COUNTER_AREAS = (6, 200)
"""In pixels. A counter is the hole of a letter such as "o"."""
_MIN_BROKEN_FRAGMENT_COUNT = 45
"""So many fragments show pale, broken strokes, whose pieces resemble glyphs and counters."""
_CLUTTER_WEIGHTS = (1.25, 0.2, 0.4)
"""Of the crossings, the glyphs and the counters, relative to the alignment."""


@dataclass(frozen=True)
class MaskStatistics:
    """The measurements of a mask that separate handwriting from print and patterns."""

    alignment: float
    """About the number of components in a row whose tops and bottoms align to a pixel, as printed letters do."""
    crossings: float
    """The mean number of strokes that a row or a column crosses."""
    is_pattern: bool
    components: Array
    """The table of `measure_components`."""

    @classmethod
    def from_mask(cls, mask: Mask) -> Self:
        crossings = count_runs(mask) / sum(mask.shape)
        components = measure_components(mask)
        is_busy = crossings > _MIN_PATTERN_CROSSINGS or len(components) > _MIN_PATTERN_COMPONENTS
        is_pattern = crossings > _MAX_SIGNATURE_CROSSINGS or (
            is_busy and _compute_occupancy(mask) > _MIN_PATTERN_OCCUPANCY
        )
        alignment = 0 if is_pattern else _measure_alignment(components, max(mask.shape))
        return cls(alignment, crossings, is_pattern, components)

    @property
    def has_print(self) -> bool:
        is_stamp = self.alignment >= _MIN_STAMP_ALIGNMENT and self.crossings >= _MIN_STAMP_CROSSINGS
        return is_stamp or self.alignment >= _MIN_PRINT_ALIGNMENT


def measure_clutter(mask: Mask, statistics: MaskStatistics) -> float:
    """Return a quick measure of the weaker signs of print in `mask`, whose `statistics` are known.

    A signature alone has about 5, and rarely over 9. With a caption or a stamp, it rarely has under 9.
    """
    fragment_count = np.count_nonzero(statistics.components[:, 4] <= _MAX_FRAGMENT_AREA)
    if fragment_count >= _MIN_BROKEN_FRAGMENT_COUNT:
        return statistics.alignment
    widths, heights, fills = _measure_boxes(statistics.components)
    is_glyph = _is_between(np.maximum(widths, heights), _GLYPH_SIDES) & _is_between(fills, _GLYPH_FILLS)
    is_glyph &= np.minimum(widths, heights) >= _MIN_GLYPH_HEIGHT
    holes = measure_components(~mask)
    is_counter = _is_between(holes[:, 4], _COUNTER_AREAS) & (_measure_boxes(holes)[2] > _MIN_COUNTER_FILL)
    signs = np.array([statistics.crossings, np.count_nonzero(is_glyph), np.count_nonzero(is_counter)])
    return statistics.alignment + float(np.dot(_CLUTTER_WEIGHTS, signs))


def check_handwriting(scan: Scan, signature: Signature) -> None:
    """Raise NoSignatureError if the mask that preprocessing returned for `scan` holds print or a pattern.

    Print beside a signature is refused too: it is the same on every copy of a form, so it would raise the score
    of any writer.
    """
    statistics = MaskStatistics.from_mask(signature.mask)
    if statistics.is_pattern or statistics.has_print:
        content = "a background pattern or dense print" if statistics.is_pattern else "printed text"
        raise NoSignatureError(
            f"{scan.name} shows {content} in the ink that preprocessing kept: no signature found. "
            "If the scan is signed, give a region with only the signature, with --region LEFT,TOP,WIDTH,HEIGHT "
            "or the manifest's column 'region'."
        )


def is_mere_mark(mask: Mask, min_length: float = 0) -> bool:
    """Return whether the strokes are too short for a signature, as a blot, dust or a printed cross is.

    `min_length` is a further lower limit on their total length, in pixels.
    """
    stroke_width = estimate_stroke_width(mask)
    length = np.count_nonzero(mask) / stroke_width
    return bool(length < max(_MIN_SIGNATURE_LENGTH * stroke_width, min_length))


def is_straight_line(mask: Mask) -> bool:
    """Return whether the ink deviates from one straight line by less than its own width, as a crease does."""
    min_variance = np.linalg.eigvalsh(np.cov(np.nonzero(mask)))[0]
    return bool(min_variance < estimate_stroke_width(mask) ** 2)


def _measure_boxes(components: Array) -> tuple[Array, Array, Array]:
    """Return the width and the height of each component's bounding box, and the fraction of it that is filled."""
    widths, heights = (components[:, 2:4] - components[:, :2]).T
    return widths, heights, components[:, 4] / (widths * heights)


def _is_between(values: Array, limits: tuple[float, float]) -> Array:
    return (limits[0] <= values) & (values <= limits[1])


def _compute_occupancy(mask: Mask) -> float:
    """Return the fraction of the cells of a coarse grid that hold ink."""
    for axis, side in enumerate(mask.shape):
        starts = np.arange(_OCCUPANCY_GRID_SIDE) * side // _OCCUPANCY_GRID_SIDE
        mask = np.logical_or.reduceat(mask, starts, axis)
    return float(mask.mean())


def _measure_alignment(components: Array, mask_side: int) -> float:
    """Return the best score of a line of glyphs, among the lines that are nearer to either axis."""
    if len(components) < 3:
        return 0
    fragment_count = np.count_nonzero(components[:, 4] <= _MAX_FRAGMENT_AREA)
    is_granular = fragment_count >= max(_MIN_FRAGMENT_COUNT, _MIN_FRAGMENT_FRACTION * len(components))
    min_height = _MAX_PEN_WIDTH if is_granular else _MIN_GLYPH_HEIGHT
    if mask_side > _MAX_SIDE_WITH_SMALL_GLYPHS:
        min_height = max(min_height, _MIN_RELIABLE_GLYPH_HEIGHT)
    tables = components, components.take([1, 0, 3, 2, 4], axis=1)
    return max(_score_best_line(table[(table[:, 0] + table[:, 2]).argsort()], min_height) for table in tables)


@compile_kernel
def _score_best_line(components: Array, min_height: int) -> float:
    """Return the best score of a line that starts at two glyphs of equal height. Stop at one that proves print.

    `components` is the table of `measure_components`, sorted by the horizontal centre.
    """
    best_score = 0.0
    for first in range(len(components)):
        left, top, right, bottom, area = components[first]
        width, height = right - left, bottom - top
        if height < min_height or width > _MAX_GLYPH_ASPECT_RATIO * height:
            continue
        if area < _MIN_GLYPH_FILL * width * height:
            continue
        for second in range(first + 1, len(components)):
            dx = (components[second, 0] + components[second, 2] - left - right) / 2
            dy = components[second, 3] - bottom
            if dx > 4 * height:
                break
            has_equal_height = abs(components[second, 1] - top - dy) <= 1 + height / 25
            if has_equal_height and dx >= 0.3 * height and abs(dy) <= _MAX_TEXT_SLOPE * dx:
                score = _score_line(components, first, dy / dx if abs(dy) > 1 else 0.0)
                if score >= _MIN_PRINT_ALIGNMENT:
                    return score
                if score > best_score:
                    best_score = score
    return best_score


@compile_kernel
def _score_line(components: Array, first: int, slope: float) -> float:
    """Return the best running score along the line that leaves component `first` with this slope.

    A component adds 1 if both its top and its bottom align with the first one's, and 0.4 if one does. Any other
    component on the line subtracts 0.6, which keeps the fragments of a pale stroke from passing as letters.
    """
    left, top, line_end, bottom, _ = components[first]
    x, height = (left + line_end) / 2, bottom - top
    # The bounding box of a rotated letter depends on its shape, so a slope widens the tolerance.
    tolerance = 1.01 + height / 50 + abs(slope) * height / 8
    score = best_score = 1.0
    for index in range(first + 1, len(components)):
        left, glyph_top, right, glyph_bottom, area = components[index]
        distance = (left + right) / 2 - x
        if x + distance - line_end > 8 * height:
            break
        top_error, bottom_error = glyph_top - top - slope * distance, glyph_bottom - bottom - slope * distance
        if left - line_end > 2 * height or abs(top_error + bottom_error) > 1.2 * height:
            continue
        is_letter = (
            glyph_bottom - glyph_top >= 0.55 * height
            and left >= line_end - 0.3 * height
            and area >= _MIN_GLYPH_FILL * (right - left) * (glyph_bottom - glyph_top)
        )
        if is_letter and abs(top_error) <= tolerance and abs(bottom_error) <= tolerance:
            score += 1
            slope += (top_error + bottom_error) / 2 / max(distance, 3 * height)
        elif is_letter and (abs(top_error) <= tolerance or abs(bottom_error) <= tolerance):
            score += 0.4
        else:
            score -= 0.6
        line_end = max(line_end, right)
        best_score = max(best_score, score)
    # Small components align by chance more often.
    return best_score * min(1.0, height / _MIN_RELIABLE_GLYPH_HEIGHT)
