"""Removal of a grid's rules, and restoration of the strokes that cross them.

The line eraser of `clean` does not serve here: it loses a stroke that meets a broad rule at less than 26°.
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from paraph.shared.records.base import Array, Mask
from paraph.shared.records.images import Grey
from paraph.workers.preprocessing.morphology import dilate
from paraph.workers.sheets.background import get_strong_threshold
from paraph.workers.sheets.cells import GridCell

_MAX_RULE_DISTANCE_MM = 3
"""How far outside a cell's paper its rule may lie."""
_SMOOTHING_WINDOW_MM = 24
_MIN_RULE_COVERAGE, _MIN_BASELINE_COVERAGE = 0.3, 0.4
"""The fraction of its length that is ink, for a rule (which may be dotted) and for a line to sign on."""
_DIRECTION_COUNT = 60
_MAX_HIDDEN_LENGTH_MM, _MIN_APPROACH_LENGTH_MM = 9, 1
"""How far a stroke may run under a rule, and how far it must keep its direction on each side."""


def find_rules(whitened: Grey, threshold: int, cells: Sequence[GridCell], px_per_mm: float) -> Mask:
    """Return the mask of the rules around `cells`, and of the lines to sign on within them."""
    ink = whitened <= threshold
    rules = np.zeros_like(ink)
    for cell in cells:
        rows, columns = cell.window
        for edge, outward_sign in zip(cell.edges[:2], (-1, 1), strict=True):
            _mark_rule(whitened, threshold, columns.start, edge, outward_sign, px_per_mm, rules)
        for edge, outward_sign in zip(cell.edges[2:], (-1, 1), strict=True):
            _mark_rule(whitened.T, threshold, rows.start, edge, outward_sign, px_per_mm, rules.T)
    windows = [cell.window for cell in cells if cell.is_signature_cell]
    _mark_baselines([ink[window] for window in windows], [rules[window] for window in windows], px_per_mm)
    _mark_baselines([ink[window].T for window in windows], [rules[window].T for window in windows], px_per_mm)
    return dilate(rules, max(3, 0.4 * px_per_mm))


def _mark_rule(
    whitened: Grey, threshold: int, start: int, edge: Array, outward_sign: int, px_per_mm: float, rules: Mask
) -> None:
    """Mark in `rules` the rule that runs from left to right along this edge of a cell, and into its corners."""
    depth = round(_MAX_RULE_DISTANCE_MM * px_per_mm)
    columns = np.arange(start - depth, start + len(edge) + depth).clip(0, whitened.shape[1] - 1)
    offsets = outward_sign * np.arange(-depth // 3, depth)[:, None]

    def get_strip_indices(path: Array) -> tuple[Array, Array]:
        return (np.rint(path).astype(int) + offsets).clip(0, len(whitened) - 1), columns[None]

    path = ndimage.uniform_filter1d(np.pad(_smooth_path(edge, px_per_mm), depth, "edge"), depth)
    darkness = np.maximum(threshold + 1.0 - whitened[get_strip_indices(path)], 0)
    # The rule of the next box may lie in the strip too.
    coverage = (darkness > 0).mean(axis=1)
    bands = ndimage.label(coverage > _MIN_RULE_COVERAGE / 2)[0]
    rule_band = bands[
        np.argmax((coverage > _MIN_RULE_COVERAGE / 2) * (1 + coverage - np.abs(offsets[:, 0]) / depth))
    ]
    darkness[~ndimage.binary_dilation((bands == rule_band) & (bands > 0), iterations=2)] = 0
    ink_indices = np.flatnonzero(darkness.any(axis=0))
    if not ink_indices.size:
        return
    centres = (
        path[ink_indices] + (offsets * darkness).sum(axis=0)[ink_indices] / darkness.sum(axis=0)[ink_indices]
    )
    centre_path = _smooth_path(np.interp(np.arange(len(columns)), ink_indices, centres), px_per_mm)
    rows, _ = get_strip_indices(centre_path + np.median(path - centre_path))
    rules[rows[(whitened[rows, columns] <= threshold).mean(axis=1) > _MIN_RULE_COVERAGE], columns] = True


def _smooth_path(path: Array, px_per_mm: float) -> Array:
    """Remove the bumps that strokes cause. The slope is subtracted first, or a median would flatten the ends."""
    half = len(path) // 2
    trend = np.arange(len(path)) * np.median(path[-half:] - path[:half]) / (len(path) - half)
    return trend + ndimage.median_filter(
        path - trend, int(_SMOOTHING_WINDOW_MM * px_per_mm) | 1, mode="reflect"
    )


def _mark_baselines(cell_inks: Sequence[Mask], rules: Sequence[Mask], px_per_mm: float) -> None:
    """Mark in `rules` each thin, level line that lies at the same height in nearly all cells."""
    if len(cell_inks) < 3:
        return
    candidate_rows = []
    for ink, cell_rules in zip(cell_inks, rules, strict=True):
        coverage = dilate(ink & ~dilate(cell_rules, px_per_mm), 3, (0,)).mean(axis=1)
        candidate_rows.append(
            np.flatnonzero(
                coverage - ndimage.median_filter(coverage, int(3 * px_per_mm)) > _MIN_BASELINE_COVERAGE
            )
        )
    for cell_rules, rows in zip(rules, candidate_rows, strict=True):
        repeat_fractions = np.mean(
            [(np.abs(rows[:, None] - other_rows) < px_per_mm).any(axis=1) for other_rows in candidate_rows],
            axis=0,
        )
        cell_rules[rows[repeat_fractions > 0.7]] = True


def erase_rules(whitened: Grey, threshold: int, rules: Mask, px_per_mm: float) -> Grey:
    """Erase `rules`, except for pixels that a stroke heads towards from two opposite sides."""
    erased = np.where(rules, np.uint8(255), whitened)
    near_ink = dilate(erased <= threshold, 3)
    contacts = rules & dilate(erased <= get_strong_threshold(threshold), 5)
    points = np.array(
        np.divmod(
            np.flatnonzero(rules & dilate(contacts, _MAX_HIDDEN_LENGTH_MM * px_per_mm)), whitened.shape[1]
        )
    )
    limits = np.array(whitened.shape)[:, None] - 1

    def sample_pixels(image: Array, positions: Array) -> Array:
        return image[tuple(np.rint(positions).astype(int).clip(0, limits))]

    def sample_past_rule(starts: Array, step: Array) -> Array:
        positions, active = starts.astype(float), np.arange(starts.shape[1])
        for _ in range(round(_MAX_HIDDEN_LENGTH_MM * px_per_mm)):
            positions[:, active] += step
            active = active[sample_pixels(rules, positions[:, active])]
            if not active.size:
                break
        edge = ndimage.map_coordinates(erased, positions + step, order=1, mode="nearest")
        return np.where(
            sample_pixels(near_ink, positions + step * _MIN_APPROACH_LENGTH_MM * px_per_mm), edge, 255
        )

    angles = np.arange(_DIRECTION_COUNT) * np.pi / _DIRECTION_COUNT
    steps = np.stack([np.sin(angles), np.cos(angles)], axis=1)[..., None]
    levels = np.full(points.shape[1], 255, np.uint8)
    for step in steps:
        levels_ahead = sample_past_rule(points, step)
        contact_indices = np.flatnonzero(levels_ahead < levels)
        levels[contact_indices] = np.clip(
            sample_past_rule(points[:, contact_indices], -step),
            levels_ahead[contact_indices],
            levels[contact_indices],
        )
    erased[tuple(points)] = levels
    return erased
