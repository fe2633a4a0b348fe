"""From the scan of one sheet to its signatures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
from PIL import Image

from paraph.shared.errors import ImageError
from paraph.shared.records.base import Array
from paraph.shared.records.images import Grey, Region, Scan
from paraph.workers.preprocessing.cleaning import make_pixels_square
from paraph.workers.preprocessing.ink import Box
from paraph.workers.preprocessing.morphology import dilate
from paraph.workers.sheets.background import estimate_ink_threshold, get_strong_threshold, remove_background
from paraph.workers.sheets.cells import GridCell, find_cells
from paraph.workers.sheets.perspective import estimate_rectification
from paraph.workers.sheets.rules import erase_rules, find_rules
from paraph.workers.sheets.strokes import Writing, assign_strokes

_A4_MM2 = 210 * 297
_MARGIN_MM, _HALO_MM = 3, 0.3
_PREVIEW_SIDE = 640
_MIN_PIXELS = 400 * 400


class CellContent(StrEnum):
    """What a cell was found to hold."""

    SIGNATURE = "signature"
    TOUCHING = "signature that runs into its neighbour"
    EMPTY = "empty"
    PRINT = "print only"
    OTHER_SIZE = "cell of another size"


@dataclass(frozen=True)
class CellCut:
    """One cell of a page, and its signature if it has one."""

    content: CellContent
    box: Array
    """(2, 2), the x and y of the cell's first and last corner, as fractions of the page's preview."""
    image: Grey | None = None
    """The signature on white paper."""
    region: Region | None = None
    """The bounding box of its ink in the scan."""


@dataclass(frozen=True)
class Page:
    """A sheet that has been cut, with its cells in reading order."""

    cells: Sequence[CellCut]
    preview: Grey
    dpi: float | None
    margin_ink: Array
    """(4,), the number of dark pixels above, left of, below and right of the grid."""
    quarter_turns: int = 0
    """Quarter turns clockwise, from the scan."""

    @property
    def signatures(self) -> list[Grey]:
        return [cell.image for cell in self.cells if cell.image is not None]

    def rotate_clockwise(self, quarter_turns: int) -> "Page":
        """Return the page with its preview, cells and signatures rotated."""
        if not quarter_turns % 4:
            return self
        cells = [
            replace(
                cell,
                box=np.sort(cell.box[:, ::-1] * (-1, 1) + (1, 0), axis=0),
                image=None if cell.image is None else np.rot90(cell.image, -1),
            )
            for cell in self.cells
        ]
        preview, margin_ink = np.rot90(self.preview, -1), np.roll(self.margin_ink, -1)
        return Page(
            _sort_in_reading_order(cells), preview, self.dpi, margin_ink, (self.quarter_turns + 1) % 4
        ).rotate_clockwise(quarter_turns - 1)


def cut_page(scan: Scan) -> Page:
    """Cut the signatures out of a sheet. Raise an ImageError if it shows no grid, or no signature in it."""
    grey, dpi, stretch = _get_square_pixels(scan)
    if grey.size < _MIN_PIXELS:
        raise ImageError(
            f"{scan.name} has {grey.shape[1]} × {grey.shape[0]} pixels, too few for a sheet. Scan it at 300 dpi."
        )
    px_per_mm = math.sqrt(grey.size / _A4_MM2)
    whitened, without_watermarks = remove_background(grey, px_per_mm)
    threshold = estimate_ink_threshold(whitened)
    if whitened.min() > get_strong_threshold(threshold):
        raise ImageError(f"{scan.name} is blank. Scan it again, or leave it out.")
    rectification = estimate_rectification(whitened, threshold)
    whitened = rectification.warp_image(whitened, Image.Resampling.BILINEAR)
    cells = find_cells(whitened, threshold, px_per_mm)
    if not cells:
        raise ImageError(
            f"{scan.name} shows no ruled grid or boxes. Scan it again, whole and flat, or leave it out."
        )
    without_rules = erase_rules(
        rectification.warp_image(without_watermarks, Image.Resampling.BICUBIC),
        threshold,
        find_rules(whitened, threshold, cells, px_per_mm),
        px_per_mm,
    )
    cuts = []
    for cell, writing in zip(
        cells,
        assign_strokes(without_rules, threshold, [cell.window for cell in cells], px_per_mm),
        strict=True,
    ):
        rows, columns = cell.window
        box = np.array([[columns.start, rows.start], [columns.stop, rows.stop]]) / whitened.shape[::-1]
        cut = CellCut(_classify_content(cell, writing), box)
        if cut.content in (CellContent.SIGNATURE, CellContent.TOUCHING):
            points = np.concatenate(writing.strokes)
            scan_points = rectification.to_scan(points[:, ::-1]) / stretch
            left, top, width, height = map(
                round, (*scan_points.min(axis=0), *np.ptp(scan_points, axis=0) + 1)
            )
            cut = replace(
                cut,
                image=_crop_signature(without_rules, points, px_per_mm),
                region=(left, top, width, height),
            )
        if cell.is_signature_cell or writing.strokes:
            cuts.append(cut)
    preview = Image.fromarray(whitened)
    preview.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    margin_ink = _measure_margin_ink(
        without_rules < 128, [cell.window for cell in cells if cell.is_signature_cell]
    )
    page = Page(_sort_in_reading_order(cuts), np.asarray(preview), dpi, margin_ink)
    if not page.signatures:
        raise ImageError(
            f"{scan.name} shows no signature in its {len(cuts)} cells. Scan it darker, or leave it out."
        )
    return page


def _get_square_pixels(scan: Scan) -> tuple[Grey, float | None, Array]:
    if scan.dpi is None:
        return scan.grey, None, np.ones(2)
    return (
        make_pixels_square(scan.grey, scan.dpi, scan.name),
        max(scan.dpi),
        max(scan.dpi) / np.array(scan.dpi),
    )


def _classify_content(cell: GridCell, writing: Writing) -> CellContent:
    if not cell.is_signature_cell:
        return CellContent.OTHER_SIZE
    if writing.strokes:
        return CellContent.TOUCHING if writing.touches_neighbour else CellContent.SIGNATURE
    return CellContent.PRINT if writing.printed_character_count > 3 else CellContent.EMPTY


def _crop_signature(without_rules: Grey, points: Array, px_per_mm: float) -> Grey:
    """Return the pixels at `points` (N, 2) and their soft edges, with a margin of white paper."""
    low, high = points.min(axis=0), points.max(axis=0) + 1
    is_signature = np.zeros(high - low, bool)
    is_signature[tuple((points - low).T)] = True
    image = np.where(
        dilate(is_signature, max(3, 2 * _HALO_MM * px_per_mm)),
        without_rules[low[0] : high[0], low[1] : high[1]],
        np.uint8(255),
    )
    return np.pad(image, round(_MARGIN_MM * px_per_mm), constant_values=255)


def _measure_margin_ink(is_dark: Array, windows: Sequence[Box]) -> Array:
    top, left = (min(window[axis].start for window in windows) for axis in (0, 1))
    bottom, right = (max(window[axis].stop for window in windows) for axis in (0, 1))
    return np.array(
        [
            np.count_nonzero(margin)
            for margin in (is_dark[:top], is_dark[:, :left], is_dark[bottom:], is_dark[:, right:])
        ]
    )


def _sort_in_reading_order(cells: Sequence[CellCut]) -> list[CellCut]:
    rows: list[list[CellCut]] = []
    for cell in sorted(cells, key=lambda cell: cell.box[0, 1]):
        if not rows or cell.box[0, 1] > rows[-1][0].box[:, 1].mean():
            rows.append([])
        rows[-1].append(cell)
    return [cell for row in rows for cell in sorted(row, key=lambda cell: cell.box[0, 0])]
