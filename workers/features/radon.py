"""The discrete Radon transform as a feature set (Swanepoel and Coetzer, section 3)."""

from functools import cache
from typing import Annotated

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array, Mask
from paraph.workers.components import Features


@cache
def compute_directions(angle_count: int) -> Array:
    """Return (cos θ, sin θ) as (T, 2), for T equally spaced angles in [0°, 180°)."""
    # Dividing first gives an angle the same bits for every T that includes it.
    theta = np.arange(angle_count) / angle_count * np.pi
    return np.column_stack([np.cos(theta), np.sin(theta)])


class Radon(Features):
    """T projections, each without its empty bins, interpolated to length d and scaled to unit variance."""

    form = "sequences"
    default_matcher = "dtw"

    angles: Annotated[int, Field(ge=1, le=1440)] = 30
    """T, the number of projections."""
    length: Annotated[int, Field(ge=2, le=2048)] = 128
    """d, the number of values in a projection."""

    def extract(self, mask: Mask) -> Array:
        from paraph.workers.features.radon_kernel import compute_profiles

        return compute_profiles(np.ascontiguousarray(mask), compute_directions(self.angles), self.length)

    def find_rows_in(self, other: Features) -> slice | None:
        if not isinstance(other, Radon) or other != self.model_copy(update={"angles": other.angles}):
            return None
        stride, remainder = divmod(other.angles, self.angles)
        return None if remainder else slice(None, None, stride)
