import shutil

import numpy as np
import pytest
from PIL import Image

from paraph.shared.records.images import Scan
from paraph.workers.features.strokes import Strokes
from paraph.workers.matchers.keypoints import Cue, Keypoints
from paraph.workers.preprocessing.components import Otsu
from paraph.workers.verification import alterations, evidence
from paraph.workers.verification.missing_ink import cut_part
from paraph.workers.verification.outline import Outline, estimate_rotation
from tests.verification.conftest import REFERENCES, resize_image

FIRST, SECOND = (Otsu().prepare(Scan("", np.asarray(Image.open(path)))) for path in REFERENCES[:2])


@pytest.mark.parametrize("degrees", [0, 4, -13, 25, 90, 170, -105])
def test_a_rotation_is_estimated_to_within_two_degrees(degrees):
    rotated = alterations.rotate_signature(FIRST, degrees)
    assert rotated.mask.sum() == pytest.approx(FIRST.mask.sum(), rel=0.01)
    assert estimate_rotation(Outline(rotated.mask), [Outline(FIRST.mask)]) == pytest.approx(-degrees, abs=2)


@pytest.mark.parametrize("ratio", [0.7, 1.3, 2])
def test_another_pen_changes_the_amount_of_ink_and_not_the_size(ratio):
    scaled = alterations.scale_stroke_width(FIRST, ratio)
    assert scaled.mask.sum() == pytest.approx(ratio * FIRST.mask.sum(), rel=0.03)
    assert Outline(scaled.mask).radius_px == pytest.approx(Outline(FIRST.mask).radius_px, rel=0.04)


@pytest.mark.parametrize(
    ("side", "expected"),
    [("left", np.s_[:, :2]), ("right", np.s_[:, 1:]), ("upper", np.s_[:1]), ("lower", np.s_[1:])],
)
def test_a_part_holds_the_fraction_of_the_ink_on_its_side(side, expected):
    mask = np.array([[1, 1, 1], [1, 1, 0], [0, 1, 0]], bool)
    np.testing.assert_array_equal(cut_part(mask, side, 0.5), mask[expected])


def test_the_evidence_shows_the_matchers_own_differences_on_the_ink():
    first, second = (Strokes().extract(signature.mask) for signature in (FIRST, SECOND))
    directions = [
        evidence.pair_keypoints(*pair, Keypoints().locality) for pair in ((first, second), (second, first))
    ]
    cues = Keypoints().compare(first[None], second[None])[0, 0]
    assert np.mean([differences.shape for differences in directions]) == pytest.approx(
        cues[Cue.SHAPE], rel=1e-3
    )
    assert np.mean([differences.weight for differences in directions]) == pytest.approx(
        cues[Cue.WEIGHT], rel=1e-2
    )
    x, y = np.rint(evidence.locate_keypoints(first, FIRST.mask)).astype(int).T + 2
    assert np.pad(FIRST.mask, 2)[y, x].mean() > 0.95


@pytest.mark.slow
def test_a_run_follows_true_resolution_tags_and_ignores_false_ones(lab, corpus, unseen_corpus, tmp_path):
    def compute_scores(directory):
        overrides = {"protocol.references": 3, "protocol.repetitions": 1}
        results = lab.run(
            "recommended", directory, overrides=overrides, train_corpus=corpus, train_writers="1-4"
        )
        ((_, scores),) = results.iter_scores()
        return scores.score

    def score_with_every_third_scan_changed(scale, dpi):
        directory = shutil.copytree(unseen_corpus, tmp_path / f"{scale}-{dpi}")
        for index, path in enumerate(sorted(directory.glob("*/*/*.png"))):
            scan_scale, scan_dpi = (1, 300) if index % 3 else (scale, dpi)
            resize_image(Image.open(path), scan_scale).save(path, dpi=(scan_dpi, scan_dpi))
        return compute_scores(directory)

    original = compute_scores(unseen_corpus)
    np.testing.assert_array_equal(score_with_every_third_scan_changed(1, 600), original)
    tagged, untagged = (
        np.abs(score_with_every_third_scan_changed(2, dpi) - original).mean() for dpi in (600, 72)
    )
    assert tagged < untagged / 3
