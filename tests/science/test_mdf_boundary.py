import numpy as np
import pytest
from scipy import ndimage

from paraph.workers.features.mdf_kernel import (
    HORIZONTAL,
    LEFT_DIAGONAL,
    RIGHT_DIAGONAL,
    VERTICAL,
    find_transitions,
    label_boundary_directions,
    normalise_segments,
)


def draw_random_mask(seed):
    random = np.random.default_rng(seed)
    return random.random(random.integers(1, 30, 2)) < random.uniform(0.2, 0.9)


@pytest.mark.parametrize("seed", range(20))
def test_tracing_reaches_exactly_the_ink_that_touches_paper(seed):
    mask = draw_random_mask(seed)
    assert np.array_equal(label_boundary_directions(mask) > 0, mask & ~ndimage.binary_erosion(mask))


@pytest.mark.parametrize(
    ("line", "label"),
    [
        (np.ones((9, 1), bool), VERTICAL),
        (np.ones((1, 9), bool), HORIZONTAL),
        (np.eye(9, dtype=bool), LEFT_DIAGONAL),
        (np.eye(9, dtype=bool)[::-1], RIGHT_DIAGONAL),
    ],
)
def test_a_straight_line_has_its_own_direction(line, label):
    assert np.array_equal(label_boundary_directions(line), line * label)


def test_a_rectangle_is_traced_clockwise_so_each_corner_starts_a_side():
    expected = np.zeros((6, 8), np.uint8)
    expected[1:, 0] = expected[:-1, -1] = VERTICAL
    expected[0, :-1] = expected[-1, 1:] = HORIZONTAL
    assert np.array_equal(label_boundary_directions(np.ones((6, 8), bool)), expected)


def test_a_hole_is_traced_as_well_as_the_outline():
    rows, columns = np.ogrid[-12:13, -12:13]
    labels = label_boundary_directions(abs(rows) + abs(columns) > 7)
    assert labels[8, 8] == labels[16, 16] == RIGHT_DIAGONAL
    assert labels[8, 16] == labels[16, 8] == LEFT_DIAGONAL


def test_the_stairs_of_a_shallow_line_are_normalised_away():
    line = np.zeros((20, 60), bool)
    line[np.arange(60) // 3, np.arange(60)] = True
    assert set(label_boundary_directions(line)[line]) == {HORIZONTAL}


@pytest.mark.parametrize(
    ("steps", "normalised"),
    [
        pytest.param("44344", "44444", id="a wobble is absorbed"),
        pytest.param("33355", "33355", id="one diagonal turns into the other"),
        pytest.param("444422", "444422", id="a run of four ends"),
        pytest.param("44422", "44444", id="a run of three does not"),
        pytest.param("4434432", "4444442", id="the fourth change starts a segment"),
    ],
)
def test_each_segment_takes_its_most_frequent_label(steps, normalised):
    labels = np.array([int(step) for step in steps], np.uint8)
    normalise_segments(labels)
    assert "".join(map(str, labels)) == normalised


@pytest.mark.parametrize("seed", range(10))
def test_transitions_equal_a_pixel_by_pixel_scan(seed):
    labels = label_boundary_directions(draw_random_mask(seed))
    views = labels, labels[:, ::-1], labels.T, labels.T[:, ::-1]
    for scan, view in zip(find_transitions(labels, 3), views, strict=True):
        for transitions, line in zip(scan, view, strict=True):
            positions = [
                index for index, label in enumerate(line) if label and (index == 0 or not line[index - 1])
            ][:3]
            padding = [0] * (3 - len(positions))
            assert transitions[0] == pytest.approx([1 - index / len(line) for index in positions] + padding)
            assert transitions[1] == pytest.approx([line[index] / 10 for index in positions] + padding)
