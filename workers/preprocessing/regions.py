"""Grouping of handwriting into regions, each of which could be one signature."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from paraph.shared.records.base import Array, Mask
from paraph.shared.records.images import Grey, Region, Scan
from paraph.workers.preprocessing.handwriting import is_straight_line
from paraph.workers.preprocessing.ink import estimate_stroke_width, find_ink, measure_components

_MAX_WORD_GAP, _MAX_LINE_GAP, _MAX_ACCENT_GAP = 3.0, 0.35, 0.7
"""In heights of the writing: between words, between lines, and from a signature to its dot or underline."""
_MAX_PAGE_WORD_GAP = 1.3
"""A page has several fields side by side, so a smaller gap separates them."""
_MAX_ACCENT_FRACTION = 0.25
"""A group with less than this fraction of another's ink is a dot, an accent or a flourish of it."""
_MIN_UNDERLINE_ASPECT_RATIO = 9
_MIN_REGION_LENGTH = 30
"""The total length of a region's strokes, in stroke widths."""
_MIN_STROKE_EXTENT = 13
"""Of its longest connected component, in stroke widths. A printed letter that the network kept has less."""
_MIN_UNJOINED_LENGTH = 100
"""The total length, in stroke widths, with which a name in small and separate letters is a region too."""
_MIN_SECOND_REGION_FRACTION, _MIN_SECOND_REGION_LENGTH = 0.3, 150
"""In a field, a further region needs this fraction of the largest one's ink, and this length."""
_MARGIN_FRACTION = 0.25
"""The paper around a region, as a fraction of its shorter side."""
_HANDWRITING_THRESHOLD = 220
"""The lightest level of separated handwriting that counts towards a region."""


def find_regions(handwriting: Grey, is_page: bool) -> list[Region]:
    """Return the region of each separate piece of `handwriting`, which has white paper, from top to bottom.

    A page lists even a short piece, such as an amount. Specks and lone straight lines are never regions.
    """
    ink = find_ink(handwriting, _HANDWRITING_THRESHOLD)
    if not ink.pixel_count:
        return []
    regions = []
    for box in _find_pieces(ink.mask, is_page):
        left, top, right, bottom = box
        if _could_be_signature(ink.mask[top:bottom, left:right]):
            regions.append(_add_margin(box + (ink.box[1].start, ink.box[0].start) * 2, handwriting.shape))
    return regions


def has_several_regions(mask: Mask) -> bool:
    """Return whether the cropped `mask` holds separate pieces of writing. This is quick if it has no wide gap."""
    height, width = mask.shape
    blank_row_count = height - np.count_nonzero(mask.any(axis=1))
    blank_column_count = width - np.count_nonzero(mask.any(axis=0))
    has_gap = blank_row_count > _MAX_LINE_GAP * height / 4 or blank_column_count > _MAX_WORD_GAP * height / 2
    return bool(has_gap) and len(_find_pieces(mask, is_page=False)) > 1


def join_regions(regions: Sequence[Region]) -> Region:
    """Return the smallest region that holds all of `regions`."""
    origins, sizes = np.hsplit(np.array(regions), 2)
    origin = origins.min(axis=0)
    left, top, width, height = np.concatenate([origin, (origins + sizes).max(axis=0) - origin]).tolist()
    return left, top, width, height


def crop_scan(scan: Scan, region: Region) -> Scan:
    """Return the part of `scan` in `region`."""
    left, top, width, height = region
    box = slice(top, top + height), slice(left, left + width)
    return replace(
        scan, grey=scan.grey[box], colour=None if scan.colour is None else scan.colour[box], region=region
    )


def _find_pieces(mask: Mask, is_page: bool) -> Array:
    """Return (N, 4), the left, top, right and bottom of each piece of writing, from top to bottom."""
    # Lines are completed first, or each word of a second signature would pass as an accent of the first.
    lines, line_count = measure_components(mask), 0
    while len(lines) != line_count:
        line_count = len(lines)
        lines = _join_words(lines, _MAX_PAGE_WORD_GAP if is_page else _MAX_WORD_GAP)
    groups = _join_lines(lines)
    areas, unit_area = groups[:, 4], estimate_stroke_width(mask) ** 2
    is_kept = areas >= _MIN_REGION_LENGTH * unit_area
    if not is_page:
        min_area = max(_MIN_SECOND_REGION_FRACTION * areas.max(), _MIN_SECOND_REGION_LENGTH * unit_area)
        is_kept &= areas >= min(min_area, areas.max())
    boxes = groups[is_kept, :4]
    return boxes[boxes[:, 1].argsort()]


def _could_be_signature(mask: Mask) -> bool:
    components = measure_components(mask)
    extent = (components[:, 2:4] - components[:, :2]).max()
    stroke_width = estimate_stroke_width(mask)
    has_many_letters = np.count_nonzero(mask) >= _MIN_UNJOINED_LENGTH * stroke_width**2
    has_long_stroke = extent >= _MIN_STROKE_EXTENT * stroke_width
    return bool(has_many_letters or has_long_stroke) and not is_straight_line(mask)


def _add_margin(box: Array, shape: tuple[int, ...]) -> Region:
    margin = _MARGIN_FRACTION * (box[2:] - box[:2]).min()
    left, top = np.maximum(box[:2] - margin, 0).astype(int).tolist()
    right, bottom = np.minimum(box[2:] + margin, shape[::-1]).astype(int).tolist()
    return left, top, right - left, bottom - top


def _join_words(words: Array, max_word_gap: float) -> Array:
    """Merge each row of the component table (N, 5) into the largest one that it follows on a line."""
    remaining, lines = _sort_by_area(words), []
    while len(remaining):
        x_gaps, y_gaps = _measure_gaps(remaining, remaining[0])
        heights = remaining[:, 3] - remaining[:, 1]
        is_near = (x_gaps <= max_word_gap * np.maximum(heights, heights[0])) & (y_gaps <= 0)
        lines.append(_merge_rows(remaining[is_near]))
        remaining = remaining[~is_near]
    return np.array(lines, np.int64).reshape(-1, 5)


def _join_lines(lines: Array) -> Array:
    """Merge each row of the table (N, 5) into the nearest larger one of which it is an accent or the next line.

    Distances are measured between single lines. A group's box grows with each speck, and would reach the whole page.
    """
    lines = _sort_by_area(lines)
    widths, heights = (lines[:, 2:4] - lines[:, :2]).T
    is_underline, areas = widths > _MIN_UNDERLINE_ASPECT_RATIO * heights, lines[:, 4]
    roots = np.arange(len(lines))
    for index in range(1, len(lines)):
        x_gaps, y_gaps = _measure_gaps(lines[:index], lines[index])
        gaps, larger_heights = np.maximum(x_gaps, y_gaps), heights[:index]
        max_y_gaps = _MAX_LINE_GAP * np.minimum(larger_heights, heights[index])
        is_minor = is_underline[index] | (areas[index] < _MAX_ACCENT_FRACTION * areas[:index])
        is_near = (x_gaps <= larger_heights) & (y_gaps <= max_y_gaps)
        is_near |= is_minor & (gaps <= _MAX_ACCENT_GAP * larger_heights)
        if is_near.any():
            roots[index] = roots[:index][is_near][gaps[is_near].argmin()]
    return np.array([_merge_rows(lines[roots == root]) for root in np.unique(roots)], np.int64)


def _sort_by_area(table: Array) -> Array:
    return table[table[:, 4].argsort()[::-1]]


def _measure_gaps(table: Array, row: Array) -> Array:
    """Return (2, N), the gaps along x and y between the boxes of `table` and `row`. An overlap is negative."""
    return np.maximum(table[:, :2] - row[2:4], row[:2] - table[:, 2:4]).T


def _merge_rows(table: Array) -> list[int]:
    return [*table[:, :2].min(axis=0), *table[:, 2:4].max(axis=0), table[:, 4].sum()]
