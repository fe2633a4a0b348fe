"""Detects a questioned signature that has lost ink: it was cropped or partly erased, or its pale strokes broke up."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from paraph.shared.records.base import Mask
from paraph.workers.preprocessing.ink import measure_components
from paraph.workers.verification.outline import Outline, compute_rotation_distances
from paraph.workers.verification.references import ScanComparison
from paraph.workers.verification.scorer import PreparedScan

PART_SIDES = ("left", "right", "upper", "lower")
PART_INK_FRACTIONS = (0.35, 0.5, 0.7)
"""A reference is cut from each side so that these fractions of its ink remain."""
MAX_CUT_REFERENCES = 3
SHORT_LENGTH_RATIO = 0.85
"""A signature is short below this fraction of the references' stroke length, in pixels or in stroke widths."""
SHORT_DISTANCE_RATIO = 0.95
"""A short signature is partial if its distance to a part is under this fraction of its distance to the whole."""
RESCALED_DISTANCE_RATIO = 0.9
"""The same limit for a signature whose length is unknown, because its scale or its pen was adjusted."""
BROKEN_LENGTH_RATIO = 0.6
"""Strokes are broken if the connected components are shorter than this fraction of any reference's."""


class PartDetector:
    """Tests whether a signature resembles a part of the references more than it resembles the whole."""

    def __init__(self, references: Sequence[PreparedScan]) -> None:
        self._references = references[:MAX_CUT_REFERENCES]

    def find_part(self, comparison: ScanComparison) -> str | None:
        """Return the side of the references that the questioned signature shows, or None if it is complete."""
        difference = comparison.references.measure_difference(comparison.questioned)
        is_short = min(difference.length, difference.length - difference.width) < np.log(SHORT_LENGTH_RATIO)
        if not is_short and comparison.condition.preserves_size:
            return None
        distances = compute_rotation_distances(comparison.questioned.outline, self._outlines)
        # Axis 1 holds each reference's whole outline and then its parts. Every one is taken at its best rotation.
        distances = distances.reshape(-1, len(self._outlines) // len(self._references), len(self._references))
        whole_distance, *part_distances = distances.mean(axis=2).min(axis=0)
        best_part = int(np.argmin(part_distances))
        max_ratio = SHORT_DISTANCE_RATIO if is_short else RESCALED_DISTANCE_RATIO
        if part_distances[best_part] >= max_ratio * whole_distance:
            return None
        return PART_SIDES[best_part // len(PART_INK_FRACTIONS)]

    @cached_property
    def _outlines(self) -> list[Outline]:
        parts = [
            Outline(cut_part(reference.signature.mask, side, fraction))
            for side in PART_SIDES
            for fraction in PART_INK_FRACTIONS
            for reference in self._references
        ]
        return [reference.outline for reference in self._references] + parts


def cut_part(mask: Mask, side: str, ink_fraction: float) -> Mask:
    """Return the part of a mask on one of `PART_SIDES` that holds `ink_fraction` of its ink."""
    axis = 1 if side in ("left", "right") else 0
    indices = np.arange(mask.shape[axis])
    if side in ("right", "lower"):
        indices = indices[::-1]
    cumulative_ink = mask.sum(axis=1 - axis)[indices].cumsum()
    kept_count = np.searchsorted(cumulative_ink, ink_fraction * cumulative_ink[-1]) + 1
    return mask.take(np.sort(indices[:kept_count]), axis=axis)


def has_broken_strokes(comparison: ScanComparison) -> bool:
    """Return whether the questioned signature's connected components are much shorter than every reference's."""
    shortest = min(map(_measure_component_length, comparison.references.scans))
    return _measure_component_length(comparison.questioned) < BROKEN_LENGTH_RATIO * shortest


def _measure_component_length(prepared: PreparedScan) -> float:
    """Return the mean stroke length of the connected components, in units of the signature's radius."""
    component_count = len(measure_components(prepared.signature.mask))
    return prepared.outline.length_px / prepared.outline.radius_px / component_count
