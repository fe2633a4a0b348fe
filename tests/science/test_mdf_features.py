import math

import numpy as np
import pytest

from paraph.workers.features import mdf
from paraph.workers.features.mdf import Emdf, InkPixels, Mdf, MdfR, compute_band_weights, compute_mdf

RISING = np.eye(30, dtype=bool)[::-1]
BLOCK = np.ones((20, 30), bool)


def test_a_block_is_met_at_its_near_and_far_sides():
    rightwards, leftwards, downwards, upwards = compute_mdf(BLOCK, 3, 5)[:, 2]
    for horizontal in (rightwards, leftwards):
        assert horizontal == pytest.approx(np.array([[1, 1 / 30, 0], [0.2, 0.2, 0]]))
    for vertical in (downwards, upwards):
        assert vertical == pytest.approx(np.array([[1, 1 / 20, 0], [0.4, 0.4, 0]]))


def test_a_rising_line_is_met_sooner_in_each_lower_band():
    rightwards = compute_mdf(RISING, 3, 5)[0]
    assert rightwards[:, 0, 0] == pytest.approx((np.arange(5) * 6 + 3.5) / 30)
    assert rightwards[:, 1, 0] == pytest.approx(0.3)
    assert not rightwards[:, :, 1:].any()


@pytest.mark.parametrize("lines", [1, 3, 5, 7, 128])
def test_every_band_is_an_average_and_every_line_counts_the_same(lines):
    weights = compute_band_weights(lines, 5)
    assert weights.sum(axis=1) == pytest.approx(1)
    assert weights.sum(axis=0) == pytest.approx(5 / lines)


def test_ratio_is_the_angle_of_the_diagonal():
    assert mdf.compute_ratio(RISING) == pytest.approx(1 / 2)
    assert mdf.compute_ratio(np.ones((1000, 1732), bool)) == pytest.approx(2 / 3, abs=1e-4)


@pytest.mark.parametrize(("mask", "angle"), [(BLOCK, 0.5), (RISING, 0.75), (RISING[::-1], 0.25)])
def test_centroid_and_best_fit_follow_the_slope(mask, angle):
    assert mdf.compute_centroid(InkPixels.from_mask(mask)) == pytest.approx(angle)
    assert mdf.compute_best_fit(InkPixels.from_mask(mask)) == pytest.approx([angle, angle, 1])


def test_best_fit_follows_the_top_and_the_bottom_apart():
    wedge = np.tri(30, dtype=bool)
    assert mdf.compute_best_fit(InkPixels.from_mask(wedge)) == pytest.approx([0.25, 0.5, 1])


def test_best_fit_leaves_a_spike_outside():
    spiked = np.zeros((20, 101), bool)
    spiked[10:] = spiked[:, 50] = True
    assert mdf.compute_best_fit(InkPixels.from_mask(spiked)) == pytest.approx([0.5, 0.5, 1010 / 1020])


def test_best_fit_passes_over_empty_columns():
    dots = np.zeros((11, 21), bool)
    dots[10, 0] = dots[0, 20] = True
    assert mdf.compute_best_fit(InkPixels.from_mask(dots))[:2] == pytest.approx(
        0.5 + math.atan(0.5) / math.pi
    )


def test_surfaces_are_the_fractions_that_ink_covers():
    mask = BLOCK.copy()
    mask[:, 10:20] = mask[:10, 20:] = False
    tri_surface, sixfold_surface = mdf.compute_surfaces(InkPixels.from_mask(mask))
    assert tri_surface == pytest.approx([1, 0, 1 / 2])
    assert sixfold_surface == pytest.approx([1, 1, 0, 0, 1 / 3, 1])


def test_a_dividing_line_shares_the_row_that_it_crosses():
    _, sixfold_surface = mdf.compute_surfaces(InkPixels.from_mask(np.ones((3, 6), bool)))
    assert sixfold_surface == pytest.approx(1)


def test_each_feature_set_extends_the_one_before():
    basic, with_ratio, enhanced = (features.extract(BLOCK) for features in (Mdf(), MdfR(), Emdf()))
    assert (len(basic), len(with_ratio), len(enhanced)) == (120, 121, 135)
    assert np.array_equal(enhanced[:121], with_ratio)
    assert np.array_equal(with_ratio[:120], basic)
    assert enhanced[121:] == pytest.approx([0.5, 1, 1, 1, 30, 0.5, 0.5, 1, 1, 1, 1, 1, 1, 1])


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (2, 1), (1, 40), (40, 1), (2, 2)])
def test_the_smallest_masks_give_a_complete_vector_within_bounds(shape):
    vector = Emdf(transitions=2, bands=4).extract(np.ones(shape, bool))
    bounded = np.delete(vector, -10)
    assert vector.shape == (4 * 4 * 2 * 2 + 15,)
    assert ((bounded >= 0) & (bounded <= 1 + 1e-12)).all()
