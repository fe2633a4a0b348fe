"""The second pass of `verify`. The model's thresholds are set by hand, so that each outcome occurs."""

import numpy as np
import pytest

from paraph import Model
from paraph.orchestrator.training.model_file import read_model
from paraph.shared.records.model import RatioCurve
from paraph.shared.store.bundle import Bundle
from tests.verification.conftest import CLEAN, MODEL_FILE, REFERENCES, resize_image

SLIGHTLY_ENLARGED = resize_image(CLEAN, 1.3)
"""It differs from the references by less than the first pass's tolerance, and by more than the second's."""


def enrol_with_thresholds(plain_threshold, adjusted_threshold, adjusted_ratio=20):
    stored = read_model(MODEL_FILE)
    constant_curve = RatioCurve(centre=0, scale=1, slope=0, offset=np.log(adjusted_ratio), bound=np.log(50))
    adjusted_fields = {"threshold": adjusted_threshold, "reject_below": None, "curve": constant_curve}
    card_fields = {
        "calibrations": [
            plain.model_copy(update={"threshold": plain_threshold}) for plain in stored.header.calibrations
        ],
        "adjusted": [
            calibration.model_copy(update=adjusted_fields) for calibration in stored.header.adjusted
        ],
    }
    return Model(Bundle(stored.header.model_copy(update=card_fields), stored.arrays)).enrol(REFERENCES)


def test_an_acceptance_gets_no_second_pass():
    verdict = enrol_with_thresholds(0, 1).verify(SLIGHTLY_ENLARGED)
    assert (verdict.decision, verdict.adjustments, verdict.expected.condition) == ("accepted", (), "plain")


def test_a_rejection_gets_no_second_pass_if_the_scan_is_like_the_references():
    verdict = enrol_with_thresholds(1, 0).verify(CLEAN)
    assert (verdict.decision, verdict.adjustments) == ("rejected", ())


def test_strong_evidence_after_the_adjustment_overturns_a_rejection():
    verdict = enrol_with_thresholds(1, 0, adjusted_ratio=8.1).verify(SLIGHTLY_ENLARGED)
    assert (verdict.decision, verdict.expected.condition) == ("accepted", "resolution")
    assert "so it was scaled by 0.7" in verdict.adjustments[0]


def test_weaker_evidence_makes_the_rejection_inconclusive_and_keeps_the_first_score():
    verdict = enrol_with_thresholds(1, 0, adjusted_ratio=7.9).verify(SLIGHTLY_ENLARGED)
    assert (verdict.decision, verdict.log10_lr) == ("inconclusive", None)
    assert verdict.reason.startswith("It would be rejected, but its resolution may be the cause.")
    assert verdict.score == pytest.approx(enrol_with_thresholds(0, 1).verify(SLIGHTLY_ENLARGED).score)


def test_a_second_rejection_keeps_the_first_verdict():
    verdict = enrol_with_thresholds(1, 1).verify(SLIGHTLY_ENLARGED)
    assert (verdict.decision, verdict.adjustments, verdict.expected.condition) == ("rejected", (), "plain")
