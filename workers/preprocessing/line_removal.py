"""Removal of printed lines from a scan, which keeps the strokes that cross them."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from paraph.shared.records.base import Array
from paraph.shared.records.images import Grey
from paraph.workers.preprocessing.line_tracing import TracedLine

_CROSSING_SLANTS = (0, 0.5, -0.5, 1, -1, 1.5, -1.5, 2, -2)
"""The directions in which a stroke may cross a line, in columns for each row."""


def erase_lines(grey: Grey, lines: Sequence[TracedLine], threshold: int, paper_level: int) -> Grey:
    """Return a copy of `grey` in which `lines` and the round corners between them have `paper_level`."""
    erased = grey.copy()
    for line in lines:
        _erase_line(erased.T if line.is_vertical else erased, line, threshold, paper_level)
    for horizontal, vertical in product(lines, lines):
        if vertical.is_vertical and not horizontal.is_vertical:
            _erase_corners(erased, horizontal, vertical, threshold, paper_level)
    return erased


def _erase_corners(
    grey: Grey, horizontal: TracedLine, vertical: TracedLine, threshold: int, paper_level: int
) -> None:
    """Erase the arc between two sides of a box with round corners, unless a stroke is there too."""
    thickness = max(horizontal.thickness, vertical.thickness)
    for horizontal_end, vertical_end in product(horizontal.endpoints, vertical.endpoints):
        gap = np.abs(horizontal_end - vertical_end)
        if (
            gap.max() < min(horizontal.length, vertical.length) / 3
            and gap.max() < 2 * gap.min() + 2 * thickness
        ):
            left, top = (np.minimum(horizontal_end, vertical_end) - thickness).clip(0).astype(int)
            right, bottom = (np.maximum(horizontal_end, vertical_end) + thickness + 2).astype(int)
            corner = grey[top:bottom, left:right]
            if np.count_nonzero(corner <= threshold) < (gap.sum() + thickness) * (thickness + 0.5):
                corner[:] = paper_level


def _erase_line(grey: Grey, line: TracedLine, threshold: int, paper_level: int) -> None:
    """Erase in place. A pixel stays dark only if there is ink on both sides of the line, in some direction."""
    height, width = grey.shape
    columns = line.start + np.arange(line.length)
    top = np.floor(line.path - line.thickness / 2 + 1).astype(int)
    bottom = np.ceil(line.path + line.thickness / 2).astype(int)
    # The edge of a printed line is ragged, so ink that ends close to it belongs to the line.
    tolerance = 1 + line.thickness // 4
    top = np.where(top - line.runs[0] <= tolerance, np.minimum(top, line.runs[0]), top)
    bottom = np.where(line.runs[1] - bottom <= tolerance, np.maximum(bottom, line.runs[1]), bottom)
    # Its blurred edge is lighter than `threshold`, but may be as dark as a pencil stroke.
    for distance in range(1, 2 + int(tolerance)):
        for edge_rows, is_edge in (
            (top - distance, line.runs[0] >= top),
            (bottom - 1 + distance, line.runs[1] <= bottom),
        ):
            edge = edge_rows.clip(0, height - 1)[is_edge], columns[is_edge]
            grey[edge] = np.where(grey[edge] > threshold, paper_level, grey[edge])
    rows = top + np.arange((bottom - top).max())[:, None]
    is_line = (rows < bottom) & (rows >= 0) & (rows < height)
    # A stroke that is darker than the line shows through it.
    heights = line.runs[1] - line.runs[0]
    is_isolated = (heights > 0) & (heights <= line.thickness + 1)
    band = np.where(is_line, grey[rows.clip(0, height - 1), columns], paper_level)
    is_line &= band >= np.percentile(band.min(axis=0)[is_isolated], 10) - paper_level / 8
    rows, columns, rows_above, rows_below = (
        np.broadcast_to(values, is_line.shape)[is_line] for values in (rows, columns, top - 1, bottom)
    )

    def sample_side(side_rows: Array, slant: float) -> Array:
        side_columns = np.rint(columns + slant * (side_rows - rows)).astype(int)
        levels = grey[side_rows.clip(0, height - 1), side_columns.clip(0, width - 1)]
        return np.where((side_rows >= 0) & (side_rows < height), levels, paper_level)

    restored = np.full(len(rows), paper_level, np.uint8)
    for slant in _CROSSING_SLANTS:
        restored = np.minimum(
            restored, np.maximum(sample_side(rows_above, slant), sample_side(rows_below, slant))
        )
    grey[rows, columns] = np.maximum(grey[rows, columns], restored)
