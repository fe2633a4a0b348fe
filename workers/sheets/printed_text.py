"""Detection of print among the small components of ink on a sheet.

A box is a row (top, left, bottom, right) in pixels.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from paraph.shared.records.base import Array
from paraph.workers.preprocessing.ink import Box

_LETTER_HEIGHTS_MM = (1.2, 6.5)
_MIN_LETTER_COUNT, _MIN_ALIGNED_FRACTION = 4, 0.7
_MAX_LABEL_SIZE_MM, _MARGIN_FRACTION = 5, 0.25


def find_print(boxes: Array, cell_indices: Array, windows: Sequence[Box], px_per_mm: float) -> Array:
    """Return which `boxes` hold print. `cell_indices` has the index of the window that each lies in, or -1."""
    cell_boxes = np.array([[rows.start, columns.start, rows.stop, columns.stop] for rows, columns in windows])
    cells = cell_boxes[cell_indices]
    sizes = cells[:, 2:] - cells[:, :2]
    offsets = (boxes[:, :2] + boxes[:, 2:] - cells[:, :2] - cells[:, 2:]) / 2
    is_in_margin = np.abs(offsets) > (0.5 - _MARGIN_FRACTION) * sizes
    extents = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)

    # Neat handwriting may pass for print, so a line in the middle of a signed cell stays.
    is_text = _find_text_line_members(boxes, px_per_mm)
    is_signed = np.isin(
        cell_indices,
        cell_indices[~is_text & (extents > _MAX_LABEL_SIZE_MM * px_per_mm) & (cell_indices >= 0)],
    )
    is_printed = is_text & (~is_signed | is_in_margin[np.arange(len(boxes)), sizes.argmin(axis=1)])

    # A cell's number is small, near a rule, and at the same position in most cells.
    is_small = (extents >= _LETTER_HEIGHTS_MM[0] * px_per_mm) & (extents <= _MAX_LABEL_SIZE_MM * px_per_mm)
    marks = np.flatnonzero((cell_indices >= 0) & is_small & is_in_margin.any(axis=1))
    tree = KDTree(offsets[marks])
    for mark, neighbours in zip(marks, tree.query_ball_tree(tree, 2.5 * px_per_mm), strict=True):
        is_printed[mark] |= len(set(cell_indices[marks[neighbours]])) >= max(3, 0.6 * len(windows))
    return is_printed


def _find_text_line_members(boxes: Array, px_per_mm: float) -> Array:
    """Return which boxes lie in a row of letters that share a baseline more exactly than handwriting does."""
    is_printed = np.zeros(len(boxes), bool)
    for oriented_boxes in (boxes, boxes[:, [1, 0, 3, 2]]):
        heights, widths = (oriented_boxes[:, 2:] - oriented_boxes[:, :2]).T
        is_letter = (
            (heights >= _LETTER_HEIGHTS_MM[0] * px_per_mm)
            & (heights <= _LETTER_HEIGHTS_MM[1] * px_per_mm)
            & (widths < 3 * heights)
        )
        letters = np.flatnonzero(is_letter)
        for line in _group_letters(oriented_boxes[letters], px_per_mm):
            members = oriented_boxes[letters[line]]
            # The baseline is at the top if the sheet is upside down.
            aligned_count = max(
                (np.abs(side - np.median(side)) <= max(1, 0.1 * px_per_mm)).sum() for side in members.T[::2]
            )
            if aligned_count >= max(_MIN_LETTER_COUNT, _MIN_ALIGNED_FRACTION * len(line)):
                padding = np.array([0.5, 1]) * np.median(heights[letters[line]])
                low, high = members[:, :2].min(axis=0) - padding, members[:, 2:].max(axis=0) + padding
                is_printed |= ((oriented_boxes[:, :2] >= low) & (oriented_boxes[:, 2:] <= high)).all(axis=1)
    return is_printed


def _group_letters(letters: Array, px_per_mm: float) -> list[Array]:
    """Return the groups of letters that follow each other from left to right."""
    pairs = KDTree(letters[:, :2]).query_pairs(3 * _LETTER_HEIGHTS_MM[1] * px_per_mm, output_type="ndarray")
    first, second = letters[pairs.T]
    overlap = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])
    height = np.maximum(first[:, 2] - first[:, 0], second[:, 2] - second[:, 0])
    pairs = pairs[(overlap[:, 0] > 0.45 * height) & (-overlap[:, 1] < height)]
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(letters),) * 2)
    groups = csgraph.connected_components(links, directed=False)[1]
    return [
        np.flatnonzero(groups == group) for group in np.flatnonzero(np.bincount(groups) >= _MIN_LETTER_COUNT)
    ]
