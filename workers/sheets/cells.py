"""Detection of the cells of a straightened sheet, and of those among them that are meant for signatures."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from paraph.shared.records.base import Array, Mask
from paraph.shared.records.images import Grey
from paraph.workers.preprocessing.ink import Box
from paraph.workers.preprocessing.morphology import dilate, erode, reduce_mask
from paraph.workers.sheets.background import get_strong_threshold

_MIN_RULE_LENGTH_MM, _MAX_RULE_THICKNESS_MM, _SOLID_GAP_MM = 9, 2.5, 0.5
_MIN_CELL_SIDE_MM, _MIN_SIGNATURE_CELL_SIDES_MM = 3, (9, 20)
_MAX_CELL_AREA_MM2 = 0.3 * 210 * 297
_MIN_CELL_FILL = 0.7
"""As a fraction of its bounding box. A space with less, such as the margin around a grid, is not a cell."""
_MAX_SIDE_RATIO = 1.6
"""The ratio by which the sides of two signature cells may differ."""


@dataclass(frozen=True)
class _GridHypothesis:
    """One hypothesis about how the grid is printed."""

    gap_mm: float = _SOLID_GAP_MM
    """Between two dashes."""
    break_mm: float = 0
    """In a faint or damaged rule."""
    is_aligned: bool = True
    """Whether each rule runs across most of the grid, as no signer's stroke does."""
    lacks_frame: bool = False


_GRID_HYPOTHESES = (
    _GridHypothesis(),
    _GridHypothesis(is_aligned=False),
    _GridHypothesis(gap_mm=3),
    _GridHypothesis(gap_mm=3, is_aligned=False),
    _GridHypothesis(gap_mm=3, break_mm=14),
    _GridHypothesis(lacks_frame=True),
)


@dataclass(frozen=True)
class GridCell:
    """A rectangle of paper that rules enclose."""

    window: Box
    """The paper between its rules."""
    edges: tuple[Array, Array, Array, Array]
    """Where that paper ends, since rules may curve: top and bottom row by column, left and right column by row."""
    is_signature_cell: bool


def find_cells(whitened: Grey, threshold: int, px_per_mm: float) -> list[GridCell]:
    """Return the cells under the hypothesis that gives the most regular grid."""
    factor = max(1, round(px_per_mm / 4))
    faint_ink = reduce_mask(whitened <= threshold, factor)
    strong_ink = reduce_mask(whitened <= get_strong_threshold(threshold), factor)
    px_per_mm /= factor
    best_cells: list[GridCell] = []
    best_regularity = 0.0
    for hypothesis in _GRID_HYPOTHESES:
        is_solid = hypothesis.gap_mm == _SOLID_GAP_MM
        rules = _detect_rules(faint_ink if is_solid else strong_ink, px_per_mm, hypothesis)
        spaces = _find_enclosed_spaces(_add_frame(rules) if hypothesis.lacks_frame else rules, px_per_mm)
        sizes = np.array([space.shape for _, space in spaces]).reshape(-1, 2) / px_per_mm
        is_signature_cell, regularity = _select_signature_cells(sizes)
        is_plain = is_solid and not hypothesis.lacks_frame
        if regularity > 1.02 * best_regularity and (is_plain or is_signature_cell.sum() >= 3):
            best_regularity = regularity
            best_cells = [
                _build_cell(*space, factor, bool(is_selected))
                for space, is_selected in zip(spaces, is_signature_cell, strict=True)
            ]
    # A signer's straight strokes may enclose a space too. It is no cell, and they are no rules.
    signature_cells = [cell for cell in best_cells if cell.is_signature_cell]
    return [
        cell
        for cell in best_cells
        if not any(cell is not outer and _is_within(cell, outer) for outer in signature_cells)
    ]


def _is_within(cell: GridCell, outer: GridCell) -> bool:
    spans = zip(cell.window, outer.window, strict=True)
    return all(
        outer_span.start < (inner_span.start + inner_span.stop) / 2 < outer_span.stop
        and inner_span.stop - inner_span.start <= outer_span.stop - outer_span.start
        for inner_span, outer_span in spans
    )


def _detect_rules(ink: Mask, px_per_mm: float, hypothesis: _GridHypothesis) -> Mask:
    rules = np.zeros_like(ink)
    for line_axis, cross_axis in ((0, 1), (1, 0)):
        thin_ink = (
            ink
            if hypothesis.gap_mm == _SOLID_GAP_MM
            else ink & ~_keep_long_runs(ink, _MAX_RULE_THICKNESS_MM * px_per_mm, cross_axis)
        )
        lines = _keep_long_runs(
            _close_gaps(dilate(thin_ink, 3, (cross_axis,)), hypothesis.gap_mm * px_per_mm, line_axis),
            _MIN_RULE_LENGTH_MM * px_per_mm,
            line_axis,
        )
        if hypothesis.is_aligned:
            coverage = dilate(lines, 2 * px_per_mm, (cross_axis,)).sum(axis=line_axis, keepdims=True)
            lines &= dilate(coverage > 0.55 * coverage.max(), 2 * px_per_mm, (cross_axis,))
        rules |= dilate(
            _close_gaps(lines, hypothesis.break_mm * px_per_mm, line_axis),
            3 + hypothesis.gap_mm * px_per_mm,
            (line_axis,),
        )
    return rules


def _keep_long_runs(mask: Mask, length: float, axis: int) -> Mask:
    return dilate(erode(mask, length, (axis,)), length, (axis,))


def _close_gaps(mask: Mask, gap: float, axis: int) -> Mask:
    return ~_keep_long_runs(~mask, gap, axis)


def _add_frame(rules: Mask) -> Mask:
    windows = ndimage.find_objects(ndimage.label(rules)[0])
    framed = rules.copy()
    if windows:
        grid = framed[max(windows, key=lambda window: rules[window].size)]
        grid[:3] = grid[-3:] = grid[:, :3] = grid[:, -3:] = True
    return framed


def _find_enclosed_spaces(rules: Mask, px_per_mm: float) -> list[tuple[Box, Mask]]:
    """Return the bounding box and the mask of each rectangle of paper that rules enclose."""
    labels = ndimage.label(~rules)[0]
    spaces = []
    for label, window in enumerate(ndimage.find_objects(labels), start=1):
        is_enclosed = all(
            0 < span.start < span.stop < side for span, side in zip(window, rules.shape, strict=True)
        )
        space = labels[window] == label
        is_sized = (
            min(space.shape) >= _MIN_CELL_SIDE_MM * px_per_mm
            and space.size <= _MAX_CELL_AREA_MM2 * px_per_mm**2
        )
        if is_enclosed and is_sized and (space | rules[window]).mean() >= _MIN_CELL_FILL:
            spaces.append((window, space))
    return spaces


def _select_signature_cells(sizes: Array) -> tuple[Array, float]:
    """Return which of `sizes` (N, 2) resemble the commonest large cell, and that size's weight on the sheet."""
    is_large = (np.sort(sizes) >= _MIN_SIGNATURE_CELL_SIDES_MM).all(axis=1)
    if not is_large.any():
        return np.zeros(len(sizes), bool), 0
    ratios = np.exp(np.abs(np.log(sizes[:, None] / sizes)).max(axis=2))
    support = (ratios < 1.15) @ (is_large * sizes.prod(axis=1) ** 0.75) * is_large
    return is_large & (ratios[support.argmax()] < _MAX_SIDE_RATIO), float(support.max())


def _build_cell(window: Box, space: Mask, factor: int, is_signature_cell: bool) -> GridCell:
    edges = []
    for axis, span in enumerate(window):
        edges += [span.start + space.argmax(axis), span.stop - 1 - np.flip(space, axis).argmax(axis)]
    top, bottom, left, right = (np.repeat(edge * factor + factor // 2, factor) for edge in edges)
    rows, columns = (slice(span.start * factor, span.stop * factor) for span in window)
    return GridCell((rows, columns), (top, bottom, left, right), is_signature_cell)
