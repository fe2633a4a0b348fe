"""Assignment of each stroke on a sheet to the cell of its signature, even where it leaves that cell."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from paraph.shared.records.base import Array
from paraph.shared.records.images import Grey
from paraph.workers.preprocessing.ink import Box
from paraph.workers.preprocessing.morphology import dilate
from paraph.workers.sheets.background import get_strong_threshold
from paraph.workers.sheets.printed_text import find_print

_MAX_STROKE_GAP_MM = 0.5
"""Pencil leaves gaps in a stroke."""
_MAX_DUST_AREA_MM2 = 0.04
_MIN_STROKE_EXTENT_MM, _MIN_SIGNATURE_EXTENT_MM = 5, 7
"""The minimum extent of a stroke that needs no neighbour, and of a whole signature."""
_MAX_SHALLOW_DEPTH, _MAX_LETTER_GAP_MM = 0.125, 4
_FULL_DOT_AREA_MM2 = 0.3
_MAX_DOT_DISTANCE_MM, _MAX_OUTSIDE_DOT_DISTANCE_MM = 12, 2.5
"""How far from its signature a full dot may lie, in the same cell and elsewhere. A smaller one must lie nearer."""


@dataclass
class Writing:
    """The contents of one cell."""

    strokes: list[Array] = field(default_factory=list)
    """Each is (N, 2), the rows and columns of its pixels."""
    printed_character_count: int = 0
    touches_neighbour: bool = False


def assign_strokes(whitened: Grey, threshold: int, windows: Sequence[Box], px_per_mm: float) -> list[Writing]:
    """Return the writing of each cell in `windows`. `whitened` has no rules. An unsigned cell gets no strokes."""
    cell_map = np.full(whitened.shape, -1, np.int16)
    for cell_index, window in enumerate(windows):
        cell_map[window] = cell_index
    writings = [Writing() for _ in windows]
    ink = whitened <= threshold
    components = [
        component
        for component in _list_components(ink, 1)
        if len(component) >= _MAX_DUST_AREA_MM2 * px_per_mm**2
    ]
    if not components:
        return writings
    boxes = np.array([[*component.min(axis=0), *component.max(axis=0)] for component in components])
    cell_indices = cell_map[tuple((boxes[:, :2] + boxes[:, 2:]).T // 2)]
    for index in np.flatnonzero(find_print(boxes, cell_indices, windows, px_per_mm)):
        ink[tuple(components[index].T)] = False
        if cell_indices[index] >= 0:
            writings[cell_indices[index]].printed_character_count += 1

    cell_ink_areas = np.bincount(cell_map[ink] + 1, minlength=len(windows) + 1)[1:]
    dots = []
    for component in _list_components(ink, max(3, _MAX_STROKE_GAP_MM * px_per_mm)):
        if len(component) < _MAX_DUST_AREA_MM2 * px_per_mm**2 or whitened[
            tuple(component.T)
        ].min() > get_strong_threshold(threshold):
            continue
        cells = cell_map[tuple(component.T)]
        if np.ptp(component, axis=0).max() < _MIN_STROKE_EXTENT_MM * px_per_mm or (cells >= 0).mean() < 0.25:
            dots.append(component)
        else:
            _assign_component(component, cells, cell_ink_areas, windows, writings)
    _reassign_shallow_strokes(windows, writings, px_per_mm)
    for writing in writings:
        if not _is_signature(writing.strokes, px_per_mm):
            dots += writing.strokes
            writing.strokes = []
    _attach_dots(dots, whitened, cell_map, writings, px_per_mm)
    return writings


def _list_components(ink: Array, max_gap: float) -> list[Array]:
    labels = ndimage.label(dilate(ink, max_gap), np.ones((3, 3)))[0].ravel()
    pixels = np.flatnonzero(ink)
    pixels = pixels[np.argsort(labels[pixels], kind="stable")]
    points = np.column_stack(np.divmod(pixels, ink.shape[1]))
    return np.split(points, np.flatnonzero(np.diff(labels[pixels])) + 1)


def _assign_component(
    component: Array, cells: Array, cell_ink_areas: Array, windows: Sequence[Box], writings: list[Writing]
) -> None:
    """Assign `component` to the cell that holds most of it. If it lies deep in several cells, split it."""
    areas = np.bincount(cells[cells >= 0])
    owners = [int(areas.argmax())]
    for cell in set(np.flatnonzero(areas > 0.25 * areas.max()).tolist()) - set(owners):
        has_other_ink = cell_ink_areas[cell] > 1.5 * areas[cell]
        if _compute_depth(component[cells == cell], windows[cell]) > (
            _MAX_SHALLOW_DEPTH if has_other_ink else 2 * _MAX_SHALLOW_DEPTH
        ):
            owners.append(cell)
        elif has_other_ink:
            writings[cell].touches_neighbour = writings[owners[0]].touches_neighbour = True
    if len(owners) == 1:
        writings[owners[0]].strokes.append(component)
        return
    is_owned = np.isin(cells, owners)
    nearest = cells[is_owned][KDTree(component[is_owned]).query(component)[1]]
    for owner in owners:
        writings[owner].strokes.append(component[nearest == owner])
        writings[owner].touches_neighbour = True


def _compute_depth(points: Array, window: Box) -> float:
    """Return the distance from the points' centre to the nearest rule, as a fraction of the cell's side."""
    low, high = np.array([(span.start, span.stop) for span in window]).T
    return 0.5 - np.abs((points.mean(axis=0) - low) / (high - low) - 0.5).max()


def _reassign_shallow_strokes(windows: Sequence[Box], writings: list[Writing], px_per_mm: float) -> None:
    """Move a letter just beyond a rule to the signature that it follows, if that is clearly the nearest."""
    core_trees, shallow_strokes = {}, []
    for cell_index, (window, writing) in enumerate(zip(windows, writings, strict=True)):
        deep_strokes = [
            stroke for stroke in writing.strokes if _compute_depth(stroke, window) > _MAX_SHALLOW_DEPTH
        ]
        shallow_strokes += [
            (cell_index, stroke)
            for stroke in writing.strokes
            if _compute_depth(stroke, window) <= _MAX_SHALLOW_DEPTH
        ]
        writing.strokes = deep_strokes
        if deep_strokes:
            core_trees[cell_index] = KDTree(np.concatenate(deep_strokes))
    for home_index, stroke in shallow_strokes:
        gaps = {
            cell_index: core.query(stroke, distance_upper_bound=_MAX_DOT_DISTANCE_MM * px_per_mm)[0].min()
            for cell_index, core in core_trees.items()
            if cell_index == home_index or core.n > (3 if home_index in core_trees else 1.5) * len(stroke)
        }
        gaps[home_index] = min(gaps.get(home_index, np.inf) / 2, _MAX_LETTER_GAP_MM * px_per_mm)
        writings[min(gaps, key=gaps.__getitem__)].strokes.append(stroke)


def _is_signature(strokes: list[Array], px_per_mm: float) -> bool:
    """Return False for a tick, a crease, or a dash through an unused cell."""
    if not strokes:
        return False
    points = np.concatenate(strokes)
    breadth = np.sqrt(max(np.linalg.eigvalsh(np.cov(points.T))[0], 0))
    return bool(
        np.ptp(points, axis=0).max() >= _MIN_SIGNATURE_EXTENT_MM * px_per_mm and breadth > 0.4 * px_per_mm
    )


def _attach_dots(
    dots: list[Array], whitened: Grey, cell_map: Array, writings: list[Writing], px_per_mm: float
) -> None:
    """Assign each dot to the nearest signature in range. The other dots are dust, or print around the grid."""
    signed_indices = [cell_index for cell_index, writing in enumerate(writings) if writing.strokes]
    if not (dots and signed_indices):
        return
    points = tuple(np.concatenate(dots).T)
    starts = np.cumsum([0, *map(len, dots[:-1])])
    weights = np.add.reduceat(255.0 - whitened[points], starts) / (_FULL_DOT_AREA_MM2 * px_per_mm**2)
    relative_distances = []
    for cell_index in signed_indices:
        strokes = np.concatenate(writings[cell_index].strokes)
        pen_darkness = 255 - np.percentile(whitened[tuple(strokes.T)], 25)
        distances = KDTree(strokes[::2]).query(
            np.transpose(points), distance_upper_bound=_MAX_DOT_DISTANCE_MM * px_per_mm
        )[0]
        distances /= (
            np.where(cell_map[points] == cell_index, _MAX_DOT_DISTANCE_MM, _MAX_OUTSIDE_DOT_DISTANCE_MM)
            * px_per_mm
        )
        relative_distances.append(
            np.minimum.reduceat(distances, starts) / np.minimum(weights / pen_darkness, 1) ** 2
        )
    for dot, column in zip(dots, np.transpose(relative_distances), strict=True):
        if column.min() <= 1:
            writings[signed_indices[column.argmin()]].strokes.append(dot)
