import numpy as np
import pytest
from skimage.transform import radon

from paraph.workers.features.radon import Radon, compute_directions
from paraph.workers.features.radon_kernel import compute_sinogram
from paraph.workers.preprocessing.binarisation import read_mask


@pytest.fixture(scope="module")
def mask(corpus):
    return np.ascontiguousarray(read_mask((corpus / "synthetic-001/genuine/1.png").read_bytes(), "1.png"))


def compute_quantiles(projection):
    """Return quantiles of the ink's position relative to its mean, which do not depend on the bins' origin."""
    edges, mass = np.arange(len(projection) + 1), np.r_[0, projection.cumsum()] / projection.sum()
    return np.interp(np.linspace(0.02, 0.98, 49), mass, edges) - np.average(edges[1:], weights=projection)


@pytest.mark.parametrize("angles", [2, 7, 36])
def test_projections_equal_scikit_images(mask, angles):
    expected_sinogram = radon(mask.astype(float), np.arange(angles) * 180 / angles, circle=False).T
    for actual, expected in zip(
        compute_sinogram(mask, compute_directions(angles)), expected_sinogram, strict=True
    ):
        assert np.quantile(np.abs(compute_quantiles(actual) - compute_quantiles(expected)), 0.9) < 0.25
        assert np.linalg.norm(actual) == pytest.approx(np.linalg.norm(expected), rel=0.02)


def test_the_axes_give_column_and_row_sums(mask):
    columns, rows = compute_sinogram(mask, compute_directions(2))
    np.testing.assert_array_equal(columns[: mask.shape[1]], mask.sum(axis=0))
    np.testing.assert_array_equal(rows[: mask.shape[0]], mask.sum(axis=1)[::-1])


@pytest.mark.parametrize("seed", range(20))
def test_every_projection_holds_all_the_ink(seed):
    rng = np.random.default_rng(seed)
    noise = rng.random(rng.integers(1, 60, 2)) < rng.random()
    sinogram = compute_sinogram(noise, compute_directions(int(rng.integers(1, 50))))
    assert (sinogram >= 0).all()
    np.testing.assert_allclose(sinogram.sum(axis=1), noise.sum(), rtol=1e-5)


@pytest.mark.parametrize("length", [2, 100, 256])
def test_a_feature_is_the_occupied_bins_interpolated_to_unit_variance(mask, length):
    features = Radon(angles=7, length=length).extract(mask)
    for feature, projection in zip(features, compute_sinogram(mask, compute_directions(7)), strict=True):
        occupied = projection[projection > 0]
        profile = np.interp(np.linspace(0, len(occupied) - 1, length), np.arange(len(occupied)), occupied)
        if profile.std() > 0:
            np.testing.assert_allclose(feature, profile / profile.std(), rtol=1e-3)


def test_a_flat_projection_stays_finite():
    assert (Radon(angles=2).extract(np.ones((10, 30), bool)) == 1).all()


def test_fewer_angles_are_a_subset_of_more_bit_for_bit(mask):
    coarse, fine = Radon(angles=30), Radon(angles=180)
    np.testing.assert_array_equal(coarse.extract(mask), fine.extract(mask)[coarse.find_rows_in(fine)])
    assert Radon(angles=7).find_rows_in(fine) is None
    assert Radon(angles=30, length=64).find_rows_in(fine) is None
