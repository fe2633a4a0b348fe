"""Eq. 2 of Swanepoel and Coetzer: a dynamic time warping distance for each pair of projections."""

from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array
from paraph.workers.components import Matcher
from paraph.workers.matchers.distances import build_symmetric_table


class Dtw(Matcher):
    """The square root of the summed squared differences along the cheapest path of the three classic steps."""

    forms = ("sequences",)
    rowwise = True

    band: Annotated[int, Field(ge=0, le=1_000_000)] | None = None
    """The Sakoe-Chiba band: positions i and j may be aligned only if |i − j| <= band."""

    def compare(self, references: Array, questioned: Array) -> Array:
        from paraph.workers.matchers.dtw_kernel import compute_distances

        first, second = np.indices((len(references), len(questioned))).reshape(2, -1)
        sequences = np.concatenate([references, questioned])
        distances = compute_distances(sequences, first, second + len(references), self.band)
        return distances.reshape(len(references), len(questioned), -1)

    def compute_table(self, features: Array, genuine_count: int) -> Array:
        from paraph.workers.matchers.dtw_kernel import compute_distances

        return build_symmetric_table(
            genuine_count, len(features), partial(compute_distances, features, band=self.band)
        )
