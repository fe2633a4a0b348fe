import numpy as np
import pytest
from scipy.spatial.distance import cdist

from paraph.workers.verification.outline import Outline, compute_rotation_distances


def test_rotation_distances_are_mean_nearest_neighbour_distances():
    masks = np.random.default_rng(0).random((2, 12, 30)).repeat(4, axis=1).repeat(4, axis=2) < 0.2
    outlines = list(map(Outline, masks))
    distances = compute_rotation_distances(outlines[0], outlines)
    for quarter_turns, tilt, reference in np.ndindex(distances.shape):
        pairs = cdist(
            outlines[0].rotated_descriptors[quarter_turns, tilt], outlines[reference].upright_descriptors
        )
        expected = (pairs.min(axis=0).mean() + pairs.min(axis=1).mean()) / 2
        assert distances[quarter_turns, tilt, reference] == pytest.approx(expected, abs=1e-3)
