"""Connected components of ink: speck removal, bounding boxes, stroke width and stray marks.

Ink covers only a few percent of a scan, so components are built from horizontal runs of ink and not from pixels.
Each row gets a blank first column. A run is then two positions in the flattened image, and the runs above it
lie exactly one row stride back. Runs are found 64 pixels at a time, in packed bits.
"""

from dataclasses import dataclass, replace

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from paraph.shared.records.base import Array, Mask
from paraph.shared.records.images import Grey
from paraph.workers.jit import compile_kernel

MIN_COMPONENT_AREA = 8
"""A component with fewer pixels is a speck. Pixels that touch at a corner are connected."""

Box = tuple[slice, slice]
"""The rows and columns of a rectangle."""

_MAX_STRAY_FRACTION, _MAX_CLIPPED_STRAY_FRACTION = 0.05, 0.2
"""The fraction of all ink in a stray mark, and in one that the scan's edge cuts through."""


@dataclass(frozen=True)
class Ink:
    """The ink of a scan, without specks."""

    mask: Mask
    """Cropped to `box`. It is empty if there are only specks."""
    box: Box
    pixel_count: int
    component_count: int
    max_component_area: int
    is_light: bool = False
    """Whether the scan has light ink on dark paper."""

    def offset_by(self, outer_box: Box) -> "Ink":
        """Return the same ink in the coordinates of the image from which `outer_box` was cropped."""
        rows, columns = (
            slice(outer.start + inner.start, outer.start + inner.stop)
            for outer, inner in zip(outer_box, self.box, strict=True)
        )
        return replace(self, box=(rows, columns))


def find_ink(grey: Grey, threshold: int) -> Ink:
    """Return the pixels at or below `threshold`, without specks."""
    flat, mask = _pad_rows(grey <= threshold)
    stride = grey.shape[1] + 1
    runs, parents, areas = _label_runs(flat, stride)
    pixel_count, top, bottom, left, right = _erase_specks(runs, stride, parents, areas, flat)
    box = slice(top, bottom), slice(left - 1, right - 1)
    component_count = np.count_nonzero(areas[parents == np.arange(len(runs))] >= MIN_COMPONENT_AREA)
    return Ink(mask[box], box, pixel_count, int(component_count), int(areas.max(initial=0)))


def find_mask_ink(mask: Mask) -> Ink:
    """Return `find_ink` for a boolean mask."""
    return find_ink((~mask).view(np.uint8), 0)


def measure_components(mask: Mask) -> Array:
    """Return (N, 5) integers: each component's left, top, right, bottom and area."""
    stride = mask.shape[1] + 1
    runs, parents, _ = _label_runs(_pad_rows(mask)[0], stride)
    table = np.zeros((len(runs), 5), np.int64)
    _accumulate_components(runs, stride, parents, table)
    return table[parents == np.arange(len(runs))]


def label_components(mask: Mask) -> Array:
    """Return the index of each ink pixel's component, for the pixels in the order of `image[mask]`."""
    runs, parents, _ = _label_runs(_pad_rows(mask)[0], mask.shape[1] + 1)
    while not np.array_equal(parents[parents], parents):
        parents = parents[parents]
    indices = np.cumsum(parents == np.arange(len(runs))) - 1
    return np.repeat(indices[parents], runs[:, 1] - runs[:, 0])


def count_runs(mask: Mask) -> int:
    """Return the number of horizontal runs of ink plus the number of vertical ones."""
    return sum(
        int(np.count_nonzero(rows[0]) + np.count_nonzero(rows[1:] > rows[:-1])) for rows in (mask, mask.T)
    )


def estimate_stroke_width(mask: Mask) -> float:
    """Return the strokes' width in pixels, from their area and the number of runs that cross them."""
    return float(1.3 * np.count_nonzero(mask) / max(count_runs(mask), 1))


def remove_stray_marks(ink: Ink, scan_shape: tuple[int, ...]) -> Ink:
    """Remove small marks far from the writing, such as the remains of a box. Return `ink` if there are none.

    A mark is far if the gap is about a third of the writing's length.
    """
    rows, columns = np.divmod(np.flatnonzero(ink.mask), ink.mask.shape[1])
    low, high = np.percentile([rows[::3], columns[::3]], (15, 85), axis=1)
    min_gap = max((high - low).max() / 2, max(ink.mask.shape) / 32)
    row_bands, column_bands = _label_bands(ink.mask, min_gap), _label_bands(ink.mask.T, min_gap)
    groups = row_bands[rows] * (column_bands[-1] + 1) + column_bands[columns]
    is_at_edge = np.isin(ink.box[0].start + rows, (0, scan_shape[0] - 1))
    is_at_edge |= np.isin(ink.box[1].start + columns, (0, scan_shape[1] - 1))
    is_clipped = np.bincount(groups, is_at_edge) > 0
    max_areas = np.where(is_clipped, _MAX_CLIPPED_STRAY_FRACTION, _MAX_STRAY_FRACTION) * len(groups)
    is_stray = (np.bincount(groups) < max_areas)[groups]
    if not is_stray.any() or is_stray.all():
        return ink
    mask = ink.mask.copy()
    mask[rows[is_stray], columns[is_stray]] = False
    return replace(find_mask_ink(mask).offset_by(ink.box), is_light=ink.is_light)


def _label_bands(mask: Mask, min_gap: float) -> Array:
    """Return a label for each row, which increases after each blank stretch of more than `min_gap` rows."""
    ink_rows = np.flatnonzero(mask.any(axis=1))
    return np.searchsorted(ink_rows[1:][np.diff(ink_rows) > min_gap], np.arange(len(mask)), side="right")


def _pad_rows(mask: Mask) -> tuple[Array, Mask]:
    """Return a flat copy with a blank first column and a multiple of 64 pixels, and a view of `mask` in it."""
    height, width = mask.shape
    padded_size = height * (width + 1)
    flat = np.zeros((padded_size // 64 + 1) * 64, np.bool_)
    view = flat[:padded_size].reshape(height, width + 1)[:, 1:]
    view[:] = mask
    return flat, view


def _label_runs(flat: Array, stride: int) -> tuple[Array, Array, Array]:
    """Return each run's start and stop (N, 2), its union-find parent, and the area of its component at roots."""
    words = np.packbits(flat, bitorder="little").view("<u8")
    edges = words << 1
    edges[1:] |= words[:-1] >> 63
    edges ^= words
    positions = np.empty(np.bitwise_count(edges).sum(), np.int64)
    _list_set_bits(edges, positions)
    runs = positions.reshape(-1, 2)
    parents, areas = np.arange(len(runs)), runs[:, 1] - runs[:, 0]
    _join_runs(runs, stride, parents, areas)
    return runs, parents, areas


@compile_kernel
def _list_set_bits(words: Array, positions: Array) -> None:
    count = 0
    for index in range(words.size):
        word = words[index]
        while word:
            positions[count] = 64 * index + np.int64(trailing_zeros(word))
            count += 1
            word &= word - np.uint64(1)


@compile_kernel
def _join_runs(runs: Array, stride: int, parents: Array, areas: Array) -> None:
    """Join touching runs by union-find. A parent is always an earlier run, and a root holds the area."""
    first_above = 0
    for run in range(len(runs)):
        while runs[first_above, 1] + stride < runs[run, 0]:
            first_above += 1
        above, root = first_above, run
        while above < run and runs[above, 0] + stride <= runs[run, 1]:
            above_root = above
            while parents[above_root] != above_root:
                parents[above_root] = parents[parents[above_root]]
                above_root = parents[above_root]
            if above_root != root:
                if above_root < root:
                    root, above_root = above_root, root
                parents[above_root] = root
                areas[root] += areas[above_root]
            above += 1


@compile_kernel
def _erase_specks(
    runs: Array, stride: int, parents: Array, areas: Array, flat: Array
) -> tuple[int, int, int, int, int]:
    """Return the pixel count and the top, bottom, left and right of the remaining ink."""
    top, bottom, left, right = -1, -1, stride, 0
    pixel_count, row = 0, 0
    for run in range(len(runs)):
        parents[run] = parents[parents[run]]
        start, stop = runs[run, 0], runs[run, 1]
        if areas[parents[run]] < MIN_COMPONENT_AREA:
            for position in range(start, stop):
                flat[position] = False
            continue
        pixel_count += stop - start
        while (row + 1) * stride <= start:
            row += 1
        if top < 0:
            top = row
        bottom = row + 1
        if start - row * stride < left:
            left = start - row * stride
        if stop - row * stride > right:
            right = stop - row * stride
    return pixel_count, top, bottom, left, right


@compile_kernel
def _accumulate_components(runs: Array, stride: int, parents: Array, table: Array) -> None:
    """Fill the row of `table` at each root with the columns of `measure_components`."""
    for run in range(len(runs)):
        root = parents[parents[run]]
        parents[run] = root
        row = runs[run, 0] // stride
        left, right = runs[run, 0] - row * stride - 1, runs[run, 1] - row * stride - 1
        if root == run:
            table[root, 1] = row
        if root == run or left < table[root, 0]:
            table[root, 0] = left
        if right > table[root, 2]:
            table[root, 2] = right
        table[root, 3] = row + 1
        table[root, 4] += right - left
