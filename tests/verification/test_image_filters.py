import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy import ndimage

from paraph.workers.verification.filters import blur_gaussian, compute_distances, filter_minimum
from paraph.workers.verification.resampling import resize_lanczos, rotate_bicubic


def draw_noise(seed, *channels):
    generator = np.random.default_rng(seed)
    return generator.integers(0, 256, (*generator.integers(1, 90, 2), *channels), np.uint8)


@pytest.mark.parametrize("channels", [(), (3,)])
def test_resizing_gives_pillows_pixels(channels):
    for seed in range(40):
        pixels, size = draw_noise(seed, *channels), draw_noise(seed + 100).shape
        expected = Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS)
        np.testing.assert_array_equal(resize_lanczos(pixels, *size), expected)


def test_rotation_gives_pillows_pixels():
    for seed, degrees in enumerate(
        [0, 90, -90, 180, 12, -22, *np.random.default_rng(0).uniform(-180, 180, 30)]
    ):
        grey = draw_noise(seed)
        expected = Image.fromarray(grey).rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor=77)
        differences = np.abs(rotate_bicubic(grey, degrees, 77).astype(int) - expected)
        assert differences.max() <= 1 and np.count_nonzero(differences) <= 3


@pytest.mark.parametrize("limit", [1, 5, 11, 12, 200])
def test_distances_are_scipys_up_to_the_limit(limit):
    for seed in range(10):
        mask = draw_noise(seed) > 1
        mask[0, 0] = False
        expected = np.minimum(ndimage.distance_transform_edt(mask), limit)
        np.testing.assert_array_equal(compute_distances(mask, limit), expected)


def test_blur_and_minimum_match_their_peers():
    for seed in range(10):
        grey = draw_noise(seed)
        np.testing.assert_allclose(blur_gaussian(grey / 255, 0.7), ndimage.gaussian_filter(grey / 255, 0.7))
        np.testing.assert_array_equal(
            filter_minimum(grey), Image.fromarray(grey).filter(ImageFilter.MinFilter(3))
        )
