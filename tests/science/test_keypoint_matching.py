"""The matcher and the normalisation of the recommended system, on drawn strokes and known numbers."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from paraph.workers.features.strokes import POSITION, SHAPE, SHAPE_NORM, WEIGHT, Strokes
from paraph.workers.matchers.keypoints import Cue, Keypoints
from paraph.workers.normalisations import MIN_DISTANCE, ReferenceSet, compute_surprisal
from paraph.workers.pipeline.vectors import normalise_table


def draw_scribble(writer, attempt=0, scale=1.0, pressure=1):
    """Draw a looping stroke whose width varies along it. `pressure` = -1 swaps thick and thin."""
    writer_random, attempt_random = np.random.default_rng(writer), np.random.default_rng([writer, attempt])
    t = np.linspace(0, 1, 3000)
    phases = writer_random.uniform(0, 6, (2, 3, 1)) + attempt_random.normal(0, 0.08, (2, 3, 1))
    loops = 12 * np.sin(writer_random.uniform(10, 45, (2, 3, 1)) * t + phases).sum(axis=1)
    centres = scale * (loops + 50 + np.outer([300, 0], t))
    radii = scale * (2.2 + 0.8 * pressure * np.sin(25 * t))
    mask = np.zeros((round(105 * scale), round(405 * scale)), bool)
    max_radius = int(radii.max()) + 1
    for offset in np.indices((2 * max_radius + 1,) * 2).reshape(2, -1).T - max_radius:
        pixels = np.rint(centres).astype(int) + offset[:, None]
        xs, ys = pixels[:, np.hypot(*(pixels - centres)) <= radii]
        mask[ys, xs] = True
    return mask


def compare_masks(first, second):
    return Keypoints().compare(Strokes().extract(first)[None], Strokes().extract(second)[None])[0, 0]


@pytest.fixture(scope="module")
def features():
    return np.stack(
        [Strokes().extract(draw_scribble(writer, attempt)) for writer in (1, 2) for attempt in range(3)]
    )


@pytest.mark.parametrize("strokes", [Strokes(), Strokes(keypoints=77, cells=3, directions=5)])
def test_the_kernel_agrees_with_a_brute_force_search(strokes):
    features = np.stack([strokes.extract(draw_scribble(1)), strokes.extract(draw_scribble(2, 1))])
    first, second = features.astype(np.float64)
    shapes = cdist(first[:, SHAPE], second[:, SHAPE]) / SHAPE_NORM
    costs = shapes**2 + 0.3 * cdist(first[:, POSITION], second[:, POSITION]) ** 2
    indices = np.arange(len(first))
    rows, columns = np.r_[indices, costs.argmin(axis=0)], np.r_[costs.argmin(axis=1), indices]
    actual = Keypoints(locality=0.3, cues="all").compare(features[:1], features[1:])[0, 0]
    assert actual[Cue.SHAPE] == pytest.approx(shapes[rows, columns].mean(), rel=1e-3)
    weights = np.abs(first[rows, WEIGHT] - second[columns, WEIGHT])
    assert actual[Cue.WEIGHT] == pytest.approx(weights.mean(), rel=1e-2)
    mutual = costs.argmin(axis=0)[costs.argmin(axis=1)] == indices
    assert actual[Cue.PAIRING] == pytest.approx(1 - mutual.mean(), abs=0.02)


def test_a_pair_has_the_same_bits_in_any_batch_and_either_order(features):
    all_pairs = Keypoints().compare(features, features)
    np.testing.assert_array_equal(all_pairs, all_pairs.transpose(1, 0, 2))
    np.testing.assert_array_equal(Keypoints().compute_table(features, 4), all_pairs[:4])
    np.testing.assert_array_equal(Keypoints().compare(features[2:3], features[5:]), all_pairs[2:3, 5:])


def test_a_writer_is_nearer_to_their_own_signatures_than_to_anothers(features):
    table = Keypoints().compute_table(features, 3)[..., [Cue.SHAPE, Cue.WEIGHT]]
    assert (table[:, :3].max(axis=(0, 1)) < table[:, 3:].min(axis=(0, 1))).all()


def test_the_right_shape_with_the_wrong_pressure_shows_in_the_weight():
    genuine = compare_masks(draw_scribble(1), draw_scribble(1, attempt=1))
    traced = compare_masks(draw_scribble(1), draw_scribble(1, pressure=-1))
    assert traced[Cue.WEIGHT] > 2 * genuine[Cue.WEIGHT]


@pytest.mark.parametrize("scale", [1.5, 2, 4])
def test_dissimilarities_hardly_depend_on_the_resolution(scale):
    expected = compare_masks(draw_scribble(1), draw_scribble(2))
    actual = compare_masks(draw_scribble(1, scale=scale), draw_scribble(2, scale=scale))
    np.testing.assert_allclose(actual, expected, rtol=0.1, atol=0.02)


def test_size_has_a_sign_and_style_does_not_depend_on_it():
    masks = [draw_scribble(1), draw_scribble(1, scale=2), draw_scribble(1).repeat(2, axis=1)]
    table = Keypoints(cues="all").compute_table(np.stack([Strokes().extract(mask) for mask in masks]), 2)
    assert table[[0, 1], [1, 0], Cue.SIZE] == pytest.approx([np.log(2), -np.log(2)], abs=0.05)
    same, larger, wider = table[0, :, Cue.CROWDING : Cue.PAIRING]
    np.testing.assert_allclose(larger, same, atol=0.06)
    assert wider[1] - same[1] == pytest.approx(np.log(2), abs=0.15)
    ys, xs = masks[0].nonzero()
    assert same[1] == pytest.approx(np.log(xs.std() / ys.std()), abs=0.1)


def test_all_cues_start_with_the_basic_ones(features):
    table = Keypoints(cues="all").compute_table(features, 4)
    np.testing.assert_array_equal(table[..., :6], Keypoints(cues="standard").compute_table(features, 4))
    np.testing.assert_array_equal(table[..., :4], Keypoints().compute_table(features, 4))
    np.testing.assert_array_equal(table[2:3, 5:], Keypoints(cues="all").compare(features[2:3], features[5:]))


def test_a_vector_does_not_depend_on_the_order_of_the_references(features):
    table = Keypoints(cues="all").compute_table(features, 4)
    vectors, reordered_vectors = (
        normalise_table(ReferenceSet(), table, np.array(order), np.array([4, 5]), None)
        for order in ([0, 1, 3], [3, 0, 1])
    )
    np.testing.assert_allclose(vectors, reordered_vectors, atol=1e-12)
    crowding = table[0, :, Cue.CROWDING]
    mean_crowding = crowding[[0, 1, 3]].mean()
    assert vectors[0, 0, 11:13] == pytest.approx([crowding[4] - mean_crowding, mean_crowding], abs=1e-6)


def test_an_odd_size_or_style_has_a_limited_effect():
    def normalise_styles(reference_style, questioned_style):
        questioned, among = np.zeros((1, 2, 9)), np.zeros((2, 2, 9))
        questioned[..., Cue.SIZE : Cue.PAIRING], among[..., Cue.CROWDING : Cue.PAIRING] = (
            questioned_style,
            reference_style,
        )
        return ReferenceSet().apply(questioned, among, None)

    np.testing.assert_array_equal(
        normalise_styles(reference_style=5, questioned_style=-1),
        normalise_styles(reference_style=50, questioned_style=-10),
    )
    assert not np.array_equal(
        normalise_styles(reference_style=0.6, questioned_style=0.7),
        normalise_styles(reference_style=0.6, questioned_style=0.8),
    )


def test_set_statistics_are_logs_of_the_minimum_and_mean_distances():
    among = np.array([[0, 1, 3], [1, 0, 5], [3, 5, 0]])[..., None].repeat(4, axis=2)
    questioned = np.array([[2, 4, 9]])[..., None].repeat(4, axis=2)
    logs = np.log(np.array([[2, 5], [1, 2], [1, 3], [3, 4]]) + MIN_DISTANCE)
    vectors = ReferenceSet().apply(questioned, among, None)
    np.testing.assert_allclose(vectors[0, 0, :4], [*logs[0], *logs[1:].mean(axis=0)])


def test_surprisal_grows_with_the_distance_from_the_references_mean():
    references, questioned = np.array([1.0, 1.2, 1.4]), np.array([1.2, 0.9, 1.5])
    shrunk_variance = (3 * references.var() + 2 * 0.1**2) / 4
    actual = compute_surprisal(
        np.abs(questioned[:, None] - references), np.abs(references[:, None] - references)
    )
    np.testing.assert_allclose(actual, np.log1p(np.array([0, 0.09, 0.09]) / shrunk_variance / 4), atol=1e-12)


@pytest.mark.parametrize("references", [1, 2, 10])
@pytest.mark.parametrize(("without", "width"), [("nothing", 10), ("shape", 6), ("length", 9), ("spread", 6)])
def test_even_identical_signatures_give_finite_vectors(references, without, width):
    questioned, among = np.zeros((5, references, 4)), np.zeros((references, references, 4))
    vectors = ReferenceSet(without=without).apply(questioned, among, None)
    assert vectors.shape == (5, 1, width)
    assert np.isfinite(vectors).all()
