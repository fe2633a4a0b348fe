"""The Modified Direction Feature (MDF) and its geometric extensions (Nguyen et al., sections 2.2 and 2.3).

The paper leaves the constants to other articles. Those here are Paraph's own reading: see docs/methods.md.
Every geometric feature lies in [0, 1].
"""

import math
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array, Mask
from paraph.workers.components import Features


class Mdf(Features):
    """The location and direction of the boundary where scan lines from four sides cross it: 120 values."""

    transitions: int = Field(3, ge=1, le=16)
    """Transitions kept from each scan line."""
    bands: int = Field(5, ge=1, le=64)
    """Bands that the scan lines are averaged into."""

    def extract(self, mask: Mask) -> Array:
        return compute_mdf(mask, self.transitions, self.bands).ravel()

    def find_rows_in(self, other: Features) -> slice | None:
        is_extension = (type(self), type(other)) in {(Mdf, MdfR), (Mdf, Emdf), (MdfR, Emdf)}
        if not is_extension or self.model_dump() != other.model_dump():
            return None
        return slice(8 * self.bands * self.transitions + (type(self) is MdfR))


class MdfR(Mdf):
    """MDF, then Ratio: 121 values."""

    def extract(self, mask: Mask) -> Array:
        return np.append(super().extract(mask), compute_ratio(mask))


class Emdf(MdfR):
    """MDF-R, then Centroid, triSurface, Length, Best-Fit and Sixfold-Surface: 135 values.

    Length is the width in pixels. It is left to the classifier to scale it, from training data.
    """

    def extract(self, mask: Mask) -> Array:
        ink = InkPixels.from_mask(mask)
        tri_surface, sixfold_surface = compute_surfaces(ink)
        return np.concatenate(
            [
                super().extract(mask),
                [compute_centroid(ink)],
                tri_surface,
                [ink.width],
                compute_best_fit(ink),
                sixfold_surface,
            ]
        )


def compute_mdf(mask: Mask, transition_count: int, band_count: int) -> Array:
    """Return LT and DT, averaged over bands of scan lines, as (4 scan directions, bands, 2, transitions)."""
    from paraph.workers.features.mdf_kernel import find_transitions, label_boundary_directions

    scans = find_transitions(label_boundary_directions(mask), transition_count)
    weights = {line_count: compute_band_weights(line_count, band_count) for line_count in mask.shape}
    averages = [weights[len(scan)] @ scan.reshape(len(scan), -1) for scan in scans]
    return np.reshape(averages, (4, band_count, 2, transition_count))


def compute_band_weights(line_count: int, band_count: int) -> Array:
    """Return the fraction (bands, lines) of each equal band that each line covers.

    A line that straddles two bands counts in both, so no band is empty even if there are fewer lines than bands.
    """
    edges = np.arange(line_count + 1) * (band_count / line_count)
    cumulative_cover = np.clip(edges - np.arange(band_count)[:, None], 0, 1)
    return np.diff(cumulative_cover)


def compute_ratio(mask: Mask) -> float:
    """Return the angle of the diagonal from the vertical, in right angles: ½ for a square, more for a wide mask."""
    height, width = mask.shape
    return math.atan2(width, height) / (math.pi / 2)


class InkPixels(NamedTuple):
    """The coordinates of a mask's ink. The geometric features are faster on these than on the mask."""

    ys: Array
    xs: Array
    height: int
    width: int

    @classmethod
    def from_mask(cls, mask: Mask) -> Self:
        # This is several times faster than np.nonzero in two dimensions.
        height, width = mask.shape
        indices = np.flatnonzero(mask)
        ys = indices // width
        return cls(ys, indices - ys * width, height, width)


def compute_centroid(ink: InkPixels) -> float:
    """Return the angle of the line from the left half's centre of gravity to the right half's."""
    counts = np.bincount(ink.xs, minlength=ink.width)
    moments = np.array([counts, counts * np.arange(ink.width), np.bincount(ink.xs, ink.ys, ink.width)])
    left, right = (half.sum(axis=1) for half in np.split(moments, [ink.width // 2], axis=1))
    if not (left[0] and right[0]):
        return _encode_slope(0)
    _, dx, dy = right / right[0] - left / left[0]
    return _encode_slope(-dy / dx)


def compute_surfaces(ink: InkPixels) -> tuple[Array, Array]:
    """Return triSurface (3,) and Sixfold-Surface (6,), which are the fractions of some regions that ink covers.

    triSurface has three equal vertical strips. Sixfold-Surface has the part above, then below, each strip's centre
    of gravity.
    """
    column_strips = (2 * np.arange(ink.width) + 1) * 3 // (2 * ink.width)
    strip_widths = np.bincount(column_strips, minlength=3)
    profiles = np.bincount((column_strips * ink.height)[ink.xs] + ink.ys, minlength=3 * ink.height).reshape(
        3, -1
    )
    totals, ys = profiles.sum(axis=1), np.arange(ink.height)
    centre_ys = _compute_fraction(profiles @ (ys + 0.5), totals)
    # The row that contains the centre of gravity is divided between the two parts.
    ink_above = (profiles * (centre_ys[:, None] - ys).clip(0, 1)).sum(axis=1)
    areas = np.array([centre_ys, ink.height - centre_ys]) * strip_widths
    sixfold_surface = _compute_fraction(np.array([ink_above, totals - ink_above]), areas).T.ravel()
    return _compute_fraction(totals, strip_widths * ink.height), sixfold_surface


def compute_best_fit(ink: InkPixels) -> Array:
    """Return (3,): the angles of lines fitted to the columns' top and bottom ink, and the fraction of ink between."""
    tops, bottoms = np.full(ink.width, ink.height), np.full(ink.width, -1)
    np.minimum.at(tops, ink.xs, ink.ys)
    np.maximum.at(bottoms, ink.xs, ink.ys)
    inked_columns = np.flatnonzero(bottoms >= 0)
    envelopes = np.array([tops[inked_columns], bottoms[inked_columns]], np.float64)
    x_offsets = np.arange(ink.width) - inked_columns.mean()
    inked_offsets = x_offsets[inked_columns]
    slopes = (
        envelopes @ inked_offsets / (inked_offsets @ inked_offsets) if len(inked_columns) > 1 else np.zeros(2)
    )
    top, bottom = envelopes.mean(axis=1, keepdims=True) + slopes[:, None] * x_offsets
    # A pixel that a line passes through counts as enclosed.
    is_enclosed = ((top - 0.5)[ink.xs] <= ink.ys) & (ink.ys <= (bottom + 0.5)[ink.xs])
    enclosed_fraction = np.count_nonzero(is_enclosed) / len(is_enclosed)
    return np.array([_encode_slope(-slopes[0]), _encode_slope(-slopes[1]), enclosed_fraction])


def _encode_slope(slope: float) -> float:
    """Map a slope to angle / π + ½, which is ½ for a horizontal line and more for one that rises to the right."""
    return math.atan(slope) / math.pi + 0.5


def _compute_fraction(numerator: Array, denominator: Array) -> Array:
    return np.divide(numerator, denominator, out=np.zeros(denominator.shape), where=denominator > 0)
