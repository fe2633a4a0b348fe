import pickle
from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import paraph
from benchmarks.documents import Document, DocumentKind
from paraph.shared.errors import NoSignatureError
from paraph.workers.io.decoding import read_scan
from paraph.workers.io.validation import RegionRequiredError
from paraph.workers.preprocessing.components import Clean
from paraph.workers.preprocessing.regions import find_regions
from paraph.workers.preprocessing.stroke_selection import select_strokes
from paraph.workers.preprocessing.unet import compute_stroke_probabilities
from paraph.workers.verification import verifier
from tests.scans.images import (
    CASES,
    PAPER,
    SIGNATURE,
    clean_image,
    compute_overlap,
    draw_print,
    overlay_print,
    read_case,
)
from tests.verification.conftest import model as model
from tests.verification.conftest import writer as writer

OTHER_SIGNATURE = np.asarray(Image.open(CASES / "another-writer.png"))
CROSSING_KINDS = [DocumentKind.OVERPRINT, DocumentKind.STAMP]


@pytest.fixture(scope="module")
def clean_mask():
    return clean_image(SIGNATURE).mask


def draw_cheque(*placements):
    """Return a cheque with printed text and lines, and with each (signature, left, top)."""
    image = Image.new("L", (1900, 850), PAPER)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(34)
    for top, text in (
        (50, "Northern Trading Bank"),
        (270, "Pay to the order of"),
        (760, "Account 0042 7719 3058"),
    ):
        draw.text((60, top), text, 30, font)
    draw.line((1200, 740, 1800, 740), 30, 3)
    draw.text((1330, 770), "Authorised signatory", 30, font)
    pixels = np.array(image)
    for signature, left, top in placements:
        window = pixels[top : top + signature.shape[0], left : left + signature.shape[1]]
        np.minimum(window, signature, out=window)
    return pixels


@pytest.mark.parametrize("form", ["caption", "guilloche"])
def test_a_signature_on_security_paper_gives_the_clean_mask(clean_mask, form):
    assert (
        compute_overlap(Clean().prepare(read_case(f"{form}-genuine.jpg")).mask, clean_mask, size_tolerance=4)
        > 0.8
    )


@pytest.mark.parametrize("kind", [kind for kind in DocumentKind if kind not in CROSSING_KINDS])
@pytest.mark.parametrize("seed", range(2))
def test_a_signature_on_a_generated_form_gives_the_clean_mask(clean_mask, kind, seed):
    scan = read_scan(Document(kind, seed, (560, 330)).draw_field(SIGNATURE), "field")
    scan = replace(scan, expects_print=True)
    assert compute_overlap(Clean().prepare(scan).mask, clean_mask, size_tolerance=4) > 0.7


@pytest.mark.parametrize("seed", range(3))
def test_a_stamp_across_a_genuine_signature_is_named_unless_it_is_accepted(writer, seed):
    (verdict,) = writer.verify_all(Document(DocumentKind.STAMP, seed, (560, 330)).draw_field(SIGNATURE))
    assert verdict.accepted or "stamp" in verdict.reason


@pytest.mark.parametrize("kind", CROSSING_KINDS)
def test_an_overprinted_signature_is_rejected_only_with_strong_evidence(writer, kind, monkeypatch):
    scan = Document(kind, 0, (560, 330)).draw_field(OTHER_SIGNATURE)
    verdict = writer.verify(scan)
    assert verdict.decision == "inconclusive" and "print or a stamp crosses it" in verdict.reason
    # This model has too few writers to support the default ratio.
    monkeypatch.setattr(verifier, "MIN_OVERPRINTED_RATIO", 0.99 * np.exp(writer.expected.curve.bound))
    assert writer.verify(scan).decision == "rejected"


def test_the_isolated_scan_gives_the_same_mask_again():
    signature = Clean().prepare(read_case("caption-genuine.jpg"))
    np.testing.assert_array_equal(Clean().prepare(signature.isolated_scan).mask, signature.mask)


def test_two_signatures_are_listed_and_each_region_gives_one():
    with pytest.raises(RegionRequiredError, match=r"^two-signatures\.png shows 2 .* --region \d+,") as raised:
        Clean().prepare(read_case("two-signatures.png"))
    upper, lower = pickle.loads(pickle.dumps(raised.value)).regions
    assert upper[1] + upper[3] <= lower[1]
    for region in upper, lower:
        mask = Clean().prepare(read_case("two-signatures.png", region=region)).mask
        assert 380 < mask.shape[1] < region[2] and 100 < mask.shape[0] < region[3]


def test_an_explicit_region_is_never_split():
    assert Clean().prepare(read_case("two-signatures.png", region=(0, 0, 480, 440))).mask.shape[0] > 300


@pytest.mark.slow
def test_the_only_signature_on_a_cheque_is_found(clean_mask):
    signature = clean_image(draw_cheque((SIGNATURE, 1260, 510)))
    assert compute_overlap(signature.mask, clean_mask) > 0.95
    left, top, width, height = signature.isolated_scan.region
    assert 1200 < left < left + width < 1800 and 500 < top < top + height < 760


@pytest.mark.slow
def test_a_cheque_with_two_pieces_of_handwriting_needs_a_region(clean_mask):
    cheque = draw_cheque((OTHER_SIGNATURE, 420, 140), (SIGNATURE, 1260, 510))
    with pytest.raises(RegionRequiredError) as raised:
        clean_image(cheque)
    _, signature_region = raised.value.regions
    assert compute_overlap(clean_image(cheque, region=signature_region).mask, clean_mask) > 0.95


@pytest.mark.slow
def test_a_cheque_lists_the_handwriting_of_every_pen():
    black = draw_cheque((OTHER_SIGNATURE, 420, 140))
    both = draw_cheque((OTHER_SIGNATURE, 420, 140), (SIGNATURE, 1260, 510))
    with pytest.raises(RegionRequiredError, match="2 separate pieces"):
        clean_image(np.dstack([both, both, black]))


@pytest.mark.slow
def test_an_unsigned_cheque_has_no_signature():
    with pytest.raises(NoSignatureError, match="no signature found"):
        clean_image(draw_cheque())


@pytest.mark.slow
def test_a_photographed_sheet_of_signatures_is_never_read_as_one(real_corpora):
    findings = paraph.check(real_corpora / "ssbi-sheets" / "017_G2.jpg")
    assert not findings.ok and "--region" in findings.error


def test_words_and_an_underline_form_one_region():
    handwriting = np.pad(np.where(SIGNATURE < 128, 0, 255), ((0, 60), (0, 0)), constant_values=255).astype(
        np.uint8
    )
    handwriting[230:234, 60:440] = 0
    assert len(find_regions(handwriting, is_page=False)) == 1
    assert len(find_regions(np.vstack([handwriting, handwriting | 255, handwriting]), is_page=False)) == 2


def test_specks_do_not_join_the_signatures_of_a_page():
    ink = np.where(SIGNATURE < 128, 0, 255).astype(np.uint8)
    cell = np.pad(ink, ((0, 100), (0, 160)), constant_values=255)
    cell[245:250, 200:205] = 0
    regions = find_regions(np.tile(cell, (3, 2)), is_page=True)
    assert len(regions) == 6 and all(width < 640 and height < 320 for _, _, width, height in regions)


def test_a_stroke_stays_whole_where_it_crosses_print_of_another_colour():
    darkness, probabilities = np.zeros((3, 60, 200), np.float32), np.zeros((60, 200), np.float32)
    darkness[:, 28:32, 10:190], probabilities[28:32, 10:190] = np.array([0.9, 0.8, 0.4])[:, None, None], 0.95
    darkness[:, 15:45, 96:106] = 0.9
    mask = select_strokes(darkness, probabilities, has_one_pen=True).mask
    assert mask[28:32, 10:190].all() and not mask[:26].any() and not mask[34:].any()


def test_small_separate_letters_are_a_region_only_if_there_are_many():
    y, x = np.indices((60, 40))
    letter = np.where(abs(np.hypot(y - 30, x - 20) - 12) < 2, 0, 255).astype(np.uint8)
    assert [len(find_regions(np.tile(letter, count), is_page=False)) for count in (3, 9)] == [0, 1]


def test_a_lone_straight_line_is_no_region():
    handwriting = np.full((100, 600), 255, np.uint8)
    handwriting[50:53, 20:580] = 0
    assert find_regions(handwriting, is_page=True) == []


@pytest.mark.parametrize("sag", [2, 5])
def test_an_underline_drawn_by_hand_stays_beside_a_caption(clean_mask, sag):
    y, x = np.indices((300, 480))
    underline = (2 - abs(y - 180 - sag * ((x - 250) / 200) ** 2)).clip(0, 1) * (abs(x - 250) < 200)
    caption = draw_print(lambda draw: draw.text((100, 250), "Authorised signatory"), shape=y.shape)
    signed = overlay_print(underline, int(SIGNATURE.min()), np.pad(SIGNATURE, ((0, 80), (0, 0)), mode="edge"))
    expected = clean_image(signed).mask
    assert expected.sum() > 1.2 * clean_mask.sum()
    assert compute_overlap(clean_image(overlay_print(caption, grey=signed)).mask, expected) > 0.9


def test_a_signature_with_very_uneven_ink_keeps_its_pale_strokes(real_corpora):
    scan = read_scan((real_corpora / "utsig/Forgery/Simple/15/15.tif").read_bytes(), "scan")
    assert Clean().prepare(scan).mask.shape == (392, 342)


def test_a_short_caption_is_removed_where_print_is_expected(clean_mask):
    scan = overlay_print(
        draw_print(lambda draw: (draw.text((30, 190), "Date"), draw.line((0, 185, 480, 185), width=2)))
    )
    assert paraph.check(scan).ink_size == pytest.approx(clean_mask.shape[::-1], abs=2)


@pytest.mark.slow
def test_the_forward_pass_is_that_of_pytorch():
    torch = pytest.importorskip("torch")
    from benchmarks.segmenter.network import Segmenter, export_weights

    torch.manual_seed(0)
    network, darkness = Segmenter(), torch.rand(1, 3, 64, 96)
    torch.optim.swa_utils.update_bn([darkness], network)
    weights = {name: array.astype(np.float32) for name, array in export_weights(network).items()}
    expected = network(darkness).sigmoid()[0, 1].detach().numpy()
    assert expected.std() > 0.05
    actual = compute_stroke_probabilities(darkness[0].permute(1, 2, 0).numpy(), weights)
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_the_weights_are_small():
    assert len(files("paraph.workers.preprocessing").joinpath("segmenter.npz").read_bytes()) < 2_000_000
