"""The generator of synthetic signatures."""

import numpy as np
import pytest

from paraph.workers.features.strokes import Strokes
from paraph.workers.matchers.keypoints import Cue, Keypoints
from paraph.workers.synthesis.masks import draw_writer_masks
from paraph.workers.synthesis.rendering import Pen, render_ink
from paraph.workers.synthesis.scripts import Script
from paraph.workers.synthesis.writers import Trajectory, invent_forger, invent_writer


def count_strokes(script, seed):
    rng = np.random.default_rng(seed)
    return len(invent_writer(rng, script).sign(rng).split_strokes())


@pytest.mark.parametrize("script", Script)
def test_every_writer_and_forger_leaves_finite_ink(script):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        writer = invent_writer(rng, script)
        for person in (writer, invent_forger(writer, rng, error=3)):
            trajectory = person.sign(rng)
            assert np.isfinite(trajectory.points).all() and np.isfinite(trajectory.weight).all()
            assert trajectory.split_strokes()


def test_block_characters_have_many_more_strokes_than_flourishes():
    block, flourish = (
        np.mean([count_strokes(script, seed) for seed in range(15)])
        for script in (Script.BLOCK, Script.FLOURISH)
    )
    assert block > 2.5 * flourish


def test_a_straight_stroke_has_the_pens_width():
    pixels = np.column_stack([np.linspace(10, 90, 9), np.full(9, 15.0)])
    trajectory = Trajectory(pixels, contact=np.ones(9), weight=np.zeros(9))
    pen = Pen(width_px=5, width_gain=0.1, darkness_gain=0.1, grain=0, blur_px=2)
    darkness = render_ink(trajectory, pixels, (100, 30), pen, np.random.default_rng(0))
    assert darkness[:, 50].sum() / darkness.max() == pytest.approx(5)


def test_the_seed_determines_the_masks():
    first, again, other = (draw_writer_masks(1, np.random.default_rng(seed)) for seed in (0, 0, 1))
    assert all(map(np.array_equal, first, again))
    assert not any(map(np.array_equal, first, other))


def test_forgeries_lie_between_genuine_signatures_and_other_writers():
    features = np.array(
        [
            list(map(Strokes().extract, draw_writer_masks(2, np.random.default_rng(seed))[:3]))
            for seed in range(12)
        ]
    )
    distances = [
        Keypoints().compare(rows[:1], np.array([rows[1], rows[2], other_rows[0]]))[0, :, Cue.SHAPE]
        for rows, other_rows in zip(features, np.roll(features, 1, axis=0), strict=True)
    ]
    genuine, forged, other_writer = np.mean(distances, axis=0)
    assert 1.1 * genuine < forged < other_writer / 1.1
