"""The features of the recommended system, on drawn shapes."""

import numpy as np
import pytest
from scipy import ndimage

from paraph.workers.features import ink, ink_kernel
from paraph.workers.features.ink import compute_orientation_histograms
from paraph.workers.features.strokes import (
    LOG_LENGTH,
    LOG_WIDTH,
    POSITION,
    SHAPE,
    SHAPE_NORM,
    WEIGHT,
    Strokes,
)


def draw_ring(radius, width):
    ys, xs = np.indices((2 * (radius + width) + 1,) * 2) - radius - width
    return np.abs(np.hypot(xs, ys) - radius) <= width / 2


def draw_distant_dots():
    mask = np.zeros((1400, 3000), bool)
    mask[0, 0] = mask[-1, -1] = True
    return mask


@pytest.mark.parametrize("shape", [(30, 41), (3, 2)])
def test_the_blur_agrees_with_scipy(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    expected = ndimage.gaussian_filter(image, 1.3, mode="constant", truncate=3)
    np.testing.assert_allclose(
        ink_kernel.blur_image(image, ink.make_gaussian_taps(1.3), 1), expected, atol=1e-6
    )


def test_downsampling_counts_the_ink_of_partial_blocks():
    coverage = ink_kernel.downsample_mask(np.ones((3, 4), bool), 2, 1)
    np.testing.assert_array_equal(coverage, np.pad([[1, 1], [0.5, 0.5]], 1))


def test_each_keypoint_is_the_farthest_from_those_before_it():
    line = np.column_stack([np.arange(9), np.zeros(9)]).astype(np.int32)
    assert ink_kernel.sample_farthest_points(line, 5).tolist() == [0, 8, 4, 2, 6]


@pytest.mark.parametrize(("radius", "width"), [(60, 4), (120, 8), (400, 14)])
def test_a_ring_of_any_size_is_measured_in_proportion_and_along_its_middle(radius, width):
    rows = Strokes().extract(draw_ring(radius, width))
    assert np.exp(rows[0, LOG_LENGTH]) == pytest.approx(0.8 * 2 * np.pi * radius, rel=0.05)
    assert np.exp(rows[0, LOG_WIDTH]) == pytest.approx(width / 0.8, rel=0.05)
    radii = np.hypot(*rows[:, POSITION].T)
    np.testing.assert_allclose(radii, radii.mean(), rtol=0.03)


def test_the_thick_half_of_a_stroke_is_the_heavy_one():
    mask = np.zeros((6, 400), bool)
    mask[2:4], mask[:, 200:] = True, True
    rows = Strokes().extract(mask)
    order = np.argsort(rows[:, 0])
    assert (rows[order[:60], WEIGHT] < 0).all() and (rows[order[-60:], WEIGHT] > 0).all()
    assert (rows[:, WEIGHT].mean(), rows[:, WEIGHT].std()) == pytest.approx((0, 1), abs=1e-5)


def test_a_gradient_votes_for_its_direction_in_the_cell_that_holds_it():
    to_the_right_and_above, downwards = np.array([[1.0, -1.0]]), np.array([[0, 1]], np.float32)
    (histograms,) = compute_orientation_histograms(
        to_the_right_and_above, downwards, np.zeros((1, 2)), cells=3, directions=4
    )
    assert np.unravel_index(histograms.argmax(), histograms.shape) == (2, 1)
    assert histograms[:, 1].sum() == pytest.approx(histograms.sum(), rel=1e-5)


def test_shapes_are_integers_of_one_norm():
    shapes = Strokes().extract(draw_ring(50, 4))[:, SHAPE]
    np.testing.assert_array_equal(shapes, np.rint(shapes))
    np.testing.assert_allclose(np.linalg.norm(shapes, axis=1), SHAPE_NORM, rtol=0.005)


@pytest.mark.parametrize(
    "mask",
    [
        np.ones((1, 1), bool),
        np.ones((1, 50_000), bool),
        np.ones((300, 1), bool),
        np.ones((200, 300), bool),
        np.eye(300, dtype=bool),
        np.random.default_rng(0).random((300, 400)) < 0.5,
        draw_distant_dots(),
    ],
    ids=["dot", "row", "column", "block", "diagonal", "noise", "far apart"],
)
def test_any_mask_gives_finite_features_of_the_same_shape(mask):
    rows = Strokes(keypoints=32, cells=3, directions=8).extract(mask)
    assert (rows.shape, rows.dtype) == ((32, 5 + 72), np.float32)
    assert np.isfinite(rows).all()
