"""Scans as people make them. Unless its name says otherwise, each case shows the genuine signature of clean.png."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter

from paraph import InputError
from paraph.workers.io.validation import format_region
from tests.verification.conftest import (
    CASES,
    CLEAN,
    MODEL_FILES,
    OTHER_WRITER,
    REFERENCES,
    load_stored_model,
    resize_image,
    rotate_image,
)

RESTORABLE_CASES = ["600-dpi.png", "on-a-line.png", "in-a-box.png", "tilted.png", "shadow.jpg", "scan.pdf"]
DEGRADED_CASES = {"smaller-no-tag.png": "resolution", "fax-204x98.tif": "coarse", "broader-pen.png": "pen"}


@pytest.mark.parametrize("case", RESTORABLE_CASES)
def test_a_restorable_scan_is_accepted_with_nearly_the_clean_score(writer, case):
    verdict = writer.verify(CASES / case)
    assert (verdict.decision, verdict.accepted, verdict.reason) == ("accepted", True, None)
    assert verdict.score == pytest.approx(writer.verify(CLEAN).score, abs=0.06)


@pytest.mark.parametrize("name", MODEL_FILES)
def test_every_model_accepts_the_genuine_signature_and_rejects_another_writer(name):
    writer = load_stored_model(name).enrol(REFERENCES)
    restorable = writer.verify_all([CLEAN, *(CASES / case for case in RESTORABLE_CASES)])
    assert {verdict.decision for verdict in restorable} == {"accepted"}
    for verdict in writer.verify_all(CASES / case for case in DEGRADED_CASES):
        assert verdict.accepted or (verdict.decision == "inconclusive" and verdict.reason), verdict
        assert verdict.score is not None
    assert writer.verify(OTHER_WRITER).decision == "rejected"
    broadened = OTHER_WRITER.filter(ImageFilter.MinFilter(3))
    altered = writer.verify_all([resize_image(OTHER_WRITER, 0.6), rotate_image(OTHER_WRITER, 90), broadened])
    assert not any(verdict.accepted for verdict in altered)


@pytest.mark.parametrize(("case", "condition"), DEGRADED_CASES.items())
def test_a_degraded_scan_is_accepted_at_the_threshold_of_its_condition(writer, case, condition):
    verdict = writer.verify(CASES / case)
    assert (verdict.decision, verdict.expected.condition) == ("accepted", condition)
    assert verdict.expected.references == writer.expected.references
    assert verdict.expected.threshold != writer.expected.threshold


@pytest.mark.parametrize("degrees", [-25, 90, 180, 255])
def test_any_quarter_turn_and_tilt_is_undone(writer, degrees):
    verdict = writer.verify(rotate_image(CLEAN, degrees))
    assert verdict.accepted
    assert verdict.score == pytest.approx(writer.verify(CLEAN).score, abs=0.08)


def test_a_tilted_signature_on_a_level_line_is_accepted(writer):
    image = rotate_image(CLEAN, 15)
    ImageDraw.Draw(image).line([(0, 200), (image.width, 200)], fill=40, width=2)
    assert writer.verify(image).accepted


def test_a_tag_is_ignored_if_the_signature_contradicts_it(writer):
    assert writer.verify(CLEAN, dpi=600).score == writer.verify(CLEAN).score
    verdict = writer.verify(resize_image(CLEAN, 2, dpi=300))
    assert (verdict.accepted, verdict.expected.condition) == (True, "resolution")


def test_a_given_resolution_keeps_the_usual_threshold(writer):
    assert writer.verify(resize_image(CLEAN, 1.5), dpi=450).expected == writer.expected


def test_a_thumbnail_is_too_coarse_to_judge(writer):
    with pytest.raises(InputError, match="too little to compare"):
        writer.verify(resize_image(CLEAN, 0.25, dpi=75), dpi=75)


def test_files_bytes_images_and_arrays_give_one_score(model, writer):
    path = CASES / "clean.png"
    verdicts = writer.verify_all([path, path.read_bytes(), CLEAN, np.asarray(CLEAN.convert("RGB"))])
    reference_stack = np.array([Image.open(reference) for reference in REFERENCES])
    assert {verdict.score for verdict in verdicts} == {
        model.enrol(reference_stack).verify(np.asarray(CLEAN)).score
    }
    assert model.enrol(reference_stack[0]).expected.references == 1


@pytest.mark.parametrize("name", ["recommended 2", "recommended 1"])
@pytest.mark.parametrize("reference_count", [1, 5])
@pytest.mark.parametrize(("side", "box"), [("left", (0, 0, 240, 220)), ("right", (240, 0, 480, 220))])
def test_half_a_signature_is_inconclusive_because_ink_is_missing(name, reference_count, side, box):
    writer = load_stored_model(name).enrol(REFERENCES[:reference_count])
    erased = Image.new("L", CLEAN.size, CLEAN.getpixel((0, 0)))
    erased.paste(CLEAN.crop(box), box)
    for verdict in writer.verify_all([CLEAN.crop(box), erased, resize_image(erased, 2)]):
        assert verdict.decision == "inconclusive"
        assert verdict.reason.startswith(f"Ink is missing: it resembles the {side} part")
        assert verdict.log10_lr is None


@pytest.mark.parametrize("scale", [0.6, 0.8])
def test_a_small_complete_signature_is_not_taken_for_a_part(model, scale):
    assert model.enrol(REFERENCES[0]).verify(resize_image(CLEAN, scale)).accepted


def compress_image(image, quality):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["recommended 2", "radon-dtw 1"])
@pytest.mark.parametrize("references", [REFERENCES, REFERENCES[2:3]])
def test_a_copy_of_a_reference_is_inconclusive(name, references):
    writer, reference = load_stored_model(name).enrol(references), Image.open(REFERENCES[2])
    copies = [
        REFERENCES[2],
        compress_image(reference, 40),
        resize_image(reference, 0.7),
        resize_image(reference, 1.9),
    ]
    copies += [rotate_image(reference, 90), rotate_image(reference, 15)]
    for verdict in writer.verify_all(copies):
        assert (verdict.decision, verdict.accepted, verdict.same_as) == (
            "inconclusive",
            False,
            str(REFERENCES[2]),
        )
        assert f"copy of the reference {REFERENCES[2]}" in verdict.reason
        assert verdict.log10_lr is None
    assert writer.verify(CLEAN).same_as is None


@pytest.mark.parametrize("name", MODEL_FILES)
@pytest.mark.parametrize("form", ["caption", "guilloche"])
def test_print_and_patterns_are_never_enrolled_or_scored_as_a_signature(name, form):
    model, unsigned = load_stored_model(name), CASES / f"{form}-unsigned.jpg"
    with pytest.raises(InputError, match="no signature"):
        model.enrol([*REFERENCES[:2], unsigned])
    (verdict,) = model.enrol(REFERENCES).verify_all(unsigned)
    assert (verdict.decision, verdict.score) == ("inconclusive", None)
    writer = model.enrol(sorted(CASES.glob(f"{form}-reference-*.jpg")))
    verdicts = writer.verify_all([unsigned, CASES / f"{form}-other-writer.jpg"])
    assert [verdict.decision for verdict in verdicts] == ["inconclusive", "rejected"]
    assert verdicts[0].score is None and "no signature found" in verdicts[0].reason


@pytest.mark.parametrize(
    ("case", "region"),
    [
        ("caption-genuine.jpg", None),
        ("guilloche-genuine.jpg", None),
        ("layered-75.pdf", None),
        ("widget-no-acroform.pdf", None),
        ("exif-only.heic", None),
        ("a4-one-pixel-tint.pdf", (1200, 2800, 480, 220)),
        ("a4-only-signature-1200.pdf", (1200, 2800, 480, 220)),
    ],
)
def test_a_signature_on_a_document_is_accepted_with_nearly_the_clean_score(writer, case, region):
    verdict = writer.verify(CASES / case, region=region)
    assert (verdict.decision, verdict.regions) == ("accepted", ())
    assert verdict.score == pytest.approx(writer.verify(CLEAN).score, abs=0.08)


@pytest.mark.parametrize("form", ["caption", "guilloche"])
def test_a_genuine_signature_is_accepted_against_references_on_the_same_form(model, form):
    writer = model.enrol(sorted(CASES.glob(f"{form}-reference-*.jpg")))
    assert writer.verify(CASES / f"{form}-genuine.jpg").accepted


def test_the_verdict_on_a_whole_page_names_the_region_that_was_scored(writer):
    verdict = writer.verify(CASES / "whole-page.png")
    (region,) = verdict.regions
    assert verdict.accepted
    assert (
        f"whole page, and its only handwriting is at --region {format_region(region)}"
        in verdict.adjustments[0]
    )
    assert writer.verify(CASES / "whole-page.png", region=region).score == verdict.score


def test_two_signatures_are_inconclusive_until_a_region_is_given(writer):
    verdict = writer.verify(CASES / "two-signatures.png")
    assert (verdict.decision, verdict.score) == ("inconclusive", None)
    assert all(f"--region {format_region(region)}" in verdict.reason for region in verdict.regions)
    decisions = [
        writer.verify(CASES / "two-signatures.png", region=region).decision for region in verdict.regions
    ]
    assert decisions == ["accepted", "rejected"]
