"""Rotation of one writer's pages to upright, in quarter turns.

The form cannot settle this alone: people also sign on a sheet that lies upside down. So the signatures decide.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from paraph.shared.records.base import Array
from paraph.shared.records.images import Grey
from paraph.workers.sheets.page import Page

_POSITION_BINS, _DIRECTION_BINS = 16, 8
_MIN_DISTANCE_RATIO = 1.1
"""The factor by which a rotation must reduce a page's distance from the template page."""


def orient_pages(pages: Sequence[Page], explicit_turns: Sequence[int | None]) -> list[Page]:
    """Return the pages upright. `explicit_turns` holds the clockwise quarter turns that the user gave, or None."""
    pages = [
        page.rotate_clockwise(_guess_quarter_turns(page) if turn is None else turn)
        for page, turn in zip(pages, explicit_turns, strict=True)
    ]
    descriptors = [
        np.mean([_compute_descriptor(image) for image in page.signatures], axis=0) for page in pages
    ]
    turns = [
        [_match_quarter_turns(descriptor, template) for descriptor in descriptors] for template in descriptors
    ]

    def rank_template(template: int) -> tuple[bool, int, int, bool]:
        unrotated_count = sum(
            (page.quarter_turns + turn) % 4 == 0 for page, turn in zip(pages, turns[template], strict=True)
        )
        return (
            explicit_turns[template] is not None,
            unrotated_count,
            turns[template].count(0),
            pages[template].margin_ink.argmax() == 0,
        )

    best_turns = turns[max(range(len(pages)), key=rank_template)] if pages else []
    return [
        page.rotate_clockwise(turn if explicit_turn is None else 0)
        for page, turn, explicit_turn in zip(pages, best_turns, explicit_turns, strict=True)
    ]


def _guess_quarter_turns(page: Page) -> int:
    """Return 1 or 3 if the signatures are tall, or if the cells are and the header is beside them. Else 0."""
    cells = np.array([np.ptp(cell.box, axis=0) for cell in page.cells if cell.image is not None])
    width, height = np.median(cells, axis=0) * page.preview.shape[::-1]
    aspect_ratio = np.median([image.shape[0] / image.shape[1] for image in page.signatures])
    has_tall_signatures = height > 0.9 * width and aspect_ratio * height / width > 1.3
    has_side_header = page.margin_ink[1::2].max() > 3 * page.margin_ink[::2].max()
    if not (has_tall_signatures or (height > 1.1 * width and has_side_header)):
        return 0
    return 1 if page.margin_ink[1] >= page.margin_ink[3] else 3


def _compute_descriptor(image: Grey) -> Array:
    """Return a histogram (rows, columns, directions) of the strokes' edges, normalised for size and position."""
    ink = 255 - image > (255 - image.min()) / 3
    points = np.argwhere(ink)
    centre, spread = points.mean(axis=0), np.maximum(points.std(axis=0), 1)
    y_gradient, x_gradient = np.gradient(ndimage.gaussian_filter(ink * 1.0, max(1, spread.mean() / 30)))
    strength = np.hypot(y_gradient, x_gradient)
    is_edge = strength > 0.01
    samples = np.column_stack(
        [
            (np.argwhere(is_edge) - centre) / spread,
            np.arctan2(y_gradient[is_edge], x_gradient[is_edge]) % np.pi,
        ]
    )
    limits = [(-2.5, 2.5), (-2.5, 2.5), (0, np.pi)]
    counts = np.histogramdd(
        samples, (_POSITION_BINS, _POSITION_BINS, _DIRECTION_BINS), limits, weights=strength[is_edge]
    )[0]
    modes = ("constant", "constant", "wrap")
    return np.sqrt(ndimage.gaussian_filter(counts / counts.sum(), (1.3, 1.3, 0.6), mode=modes))


def _match_quarter_turns(descriptor: Array, template: Array) -> int:
    rotations = (
        np.roll(np.rot90(descriptor, -turn), turn * _DIRECTION_BINS // 2, axis=2) for turn in range(4)
    )
    distances = [np.linalg.norm(rotated - template) for rotated in rotations]
    return int(np.argmin(distances)) if _MIN_DISTANCE_RATIO * np.min(distances) < distances[0] else 0
