import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from paraph.shared.errors import ImageError
from paraph.workers.io.decoding import read_scan
from paraph.workers.preprocessing.components import Clean, Otsu
from paraph.workers.preprocessing.morphology import compute_closing
from tests.scans.images import (
    CASES,
    PAPER,
    SIGNATURE,
    add_noise,
    clean_image,
    colourise,
    compute_overlap,
    draw_print,
    encode_image,
    overlay_print,
    read_case,
)

BLANK = np.full_like(SIGNATURE, PAPER)
Y, X = np.indices(SIGNATURE.shape)
BLUE, BLACK, RED, VIOLET = (25, 45, 150), (20, 20, 20), (205, 45, 50), (110, 60, 170)


@pytest.fixture(scope="module")
def mask():
    return Otsu().prepare(read_case("clean.png")).mask


def compress_as_jpeg(image, quality):
    return Image.open(io.BytesIO(encode_image(image, "JPEG", quality=quality)))


def test_clean_scans_keep_the_mask_of_otsu(corpus):
    names = ["clean", "tilted", "600-dpi", "broader-pen", "another-writer", "smaller-no-tag"]
    for path in [*(CASES / f"{name}.png" for name in names), *corpus.rglob("*.png")]:
        scan = read_scan(path.read_bytes(), str(path))
        np.testing.assert_array_equal(Clean().prepare(scan).mask, Otsu().prepare(scan).mask, str(path))


@pytest.mark.slow
def test_real_signers_keep_their_own_straight_strokes(real_corpora):
    paths = sorted((real_corpora / "utsig").rglob("*.tif"))[::41]
    scans = (read_scan(path.read_bytes(), path.name) for path in paths)
    changed = [not np.array_equal(Clean().prepare(scan).mask, Otsu().prepare(scan).mask) for scan in scans]
    assert len(changed) > 200 and np.mean(changed) < 0.01


@pytest.mark.parametrize("name", ["on-a-line.png", "in-a-box.png", "shadow.jpg", "scan.pdf"])
def test_a_case_gives_the_clean_mask(mask, name):
    assert compute_overlap(Clean().prepare(read_case(name)).mask, mask) > 0.95


PRINT = {
    "a hairline": draw_print(lambda draw: draw.line((0, 140, 480, 140))),
    "a thick line": draw_print(lambda draw: draw.line((0, 150, 480, 150), width=7)),
    "a skewed line": draw_print(lambda draw: draw.line((0, 140, 480, 140), width=2), -5),
    "a line with margins": draw_print(lambda draw: draw.line((30, 135, 460, 135), width=3), 1),
    "a line shorter than the signature": draw_print(lambda draw: draw.line((150, 160, 400, 160), width=2)),
    "a line on bent paper": (2 - abs(Y - 150 - 2 * np.sin(X / 80))).clip(0, 1),
    "an upright line": draw_print(lambda draw: draw.line((250, 0, 250, 220), width=2), 2),
    "dots": (abs(Y - 145) <= 1) & (X % 9 < 3),
    "dashes": draw_print(
        lambda draw: [draw.line((x, 150, x + 14, 150), width=2) for x in range(0, 480, 22)], 2
    ),
    "ruled paper": Y % 50 == 20,
    "squared paper": (Y % 45 == 20) | (X % 45 == 20),
    "a box that the strokes cross": draw_print(lambda draw: draw.rectangle((70, 85, 430, 150), width=2)),
    "a skewed box": draw_print(lambda draw: draw.rectangle((15, 20, 470, 200), width=3), 2),
    "a box with round corners": draw_print(
        lambda draw: draw.rounded_rectangle((10, 10, 470, 210), 20, width=3)
    ),
}


@pytest.mark.parametrize("level", [0, 130])
@pytest.mark.parametrize("kind", PRINT)
def test_printed_lines_are_removed_and_crossing_strokes_stay(mask, kind, level):
    actual = clean_image(overlay_print(PRINT[kind], level)).mask
    assert compute_overlap(actual, mask, size_tolerance=3) > 0.9


def test_a_stroke_is_not_cut_where_it_crosses_a_line(mask):
    actual = clean_image(overlay_print(draw_print(lambda draw: draw.line((0, 100, 480, 100), width=3)))).mask
    assert ndimage.label(actual, np.ones((3, 3)))[1] <= ndimage.label(mask, np.ones((3, 3)))[1]


def test_a_black_box_does_not_hide_a_pencil_signature(mask):
    pencil = PAPER - (PAPER - SIGNATURE) // 4
    assert compute_overlap(clean_image(overlay_print(PRINT["a skewed box"], 0, pencil)).mask, mask) > 0.9


@pytest.mark.parametrize("sag", [2, 5])
def test_an_underline_drawn_by_hand_stays(mask, sag):
    underline = (2 - abs(Y - 190 - sag * ((X - 250) / 200) ** 2)).clip(0, 1) * (abs(X - 250) < 200)
    assert clean_image(overlay_print(underline)).mask.sum() > mask.sum() + 1000


LIGHT = {
    "falling across": 1 - 0.5 * X / 480,
    "falling down": 1 - 0.6 * Y / 220,
    "a sharp shadow": 1 - 0.45 * (X + Y > 330),
    "a round shadow": 1 - 0.5 * np.exp(-((X - 200) ** 2 + (Y - 110) ** 2) / 12_000),
    "dark corners": 1 - (X / 480 - 0.5) ** 2 - (Y / 220 - 0.5) ** 2,
    "a dim room": 0.5 - 0.2 * X / 480,
}


@pytest.mark.parametrize("kind", LIGHT)
def test_light_is_evened_out(mask, kind):
    assert compute_overlap(clean_image(add_noise(SIGNATURE * LIGHT[kind], 2)).mask, mask) > 0.9


@pytest.mark.parametrize("shade", [1, LIGHT["falling across"]])
def test_light_ink_on_dark_paper_is_inverted(mask, shade):
    assert (
        compute_overlap(clean_image(~add_noise(overlay_print(PRINT["a hairline"]) * shade, 1)).mask, mask)
        > 0.9
    )


@pytest.mark.parametrize("pattern", [0, 150])
def test_the_table_around_a_sheet_is_not_ink(mask, pattern):
    table = 90 + pattern * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(420, 700)), (1, 25))
    table[100:320, 100:580] = SIGNATURE
    assert compute_overlap(clean_image(add_noise(table, 1)).mask, mask) > 0.9


@pytest.mark.parametrize("window", [1, 3, 7, 25])
def test_the_closing_is_scipys(window):
    grey = add_noise(SIGNATURE[60:130, 40:150], 20)
    expected = ndimage.grey_closing(np.pad(grey, window, mode="edge"), window)[window:-window, window:-window]
    np.testing.assert_array_equal(compute_closing(grey, window), expected)


STAMPS = {
    "ring": draw_print(
        lambda draw: (draw.ellipse((140, 15, 330, 205), width=5), draw.text((205, 40), "PAID"))
    ),
    "frame": draw_print(
        lambda draw: (draw.rectangle((150, 70, 330, 150), width=4), draw.text((180, 95), "RECEIVED")), 20
    ),
    "words": draw_print(
        lambda draw: draw.text((40, 140), "Signature of the applicant\nPlease sign above this text")
    ),
}


@pytest.mark.parametrize("kind", STAMPS)
@pytest.mark.parametrize("pen, colour", [(BLUE, RED), (BLACK, BLUE), (BLUE, BLACK), (BLUE, VIOLET)])
def test_a_stamp_or_print_of_another_colour_is_removed(mask, kind, pen, colour):
    assert (
        compute_overlap(clean_image(colourise(pen, STAMPS[kind], colour)).mask, mask, size_tolerance=3) > 0.85
    )


@pytest.mark.parametrize("pen", [BLUE, BLACK, RED])
def test_the_shades_of_one_pen_all_stay(mask, pen):
    fringed = colourise(pen)
    fringed[..., 0] = np.roll(fringed[..., 0], 1, axis=0)
    assert clean_image(compress_as_jpeg(add_noise(fringed, 3), 50)).mask.sum() > 0.93 * mask.sum()


def test_a_photograph_with_everything_in_it(mask):
    photograph = colourise(BLUE, STAMPS["ring"], RED) * (1 - 0.9 * PRINT["a skewed box"][..., None])
    photograph *= LIGHT["falling across"][..., None] * (1, 0.95, 0.8)
    large = Image.fromarray(add_noise(photograph, 2)).resize((2400, 1100), Image.Resampling.BICUBIC)
    actual = Image.fromarray(clean_image(compress_as_jpeg(large, 85)).mask).convert("L").reduce(5)
    assert compute_overlap(np.asarray(actual) > 127, mask) > 0.75


def test_pixels_are_made_square_and_nothing_else_is_resampled(mask):
    fax, fine = Clean().prepare(read_case("fax-204x98.tif")), Clean().prepare(read_case("600-dpi.png"))
    assert (fax.dpi, fine.dpi) == (204, 600)
    np.testing.assert_allclose(fax.mask.shape, np.multiply(mask.shape, 204 / 300), atol=2)
    np.testing.assert_allclose(fine.mask.shape, np.multiply(mask.shape, 2), atol=2)


def test_the_grey_image_tells_nothing_of_the_paper_or_the_pen():
    bright, dull = clean_image(SIGNATURE), clean_image(add_noise(SIGNATURE * 0.6 + 70, 1))
    for signature in (bright, dull):
        assert (signature.grey[~signature.mask] == 255).all()
        assert signature.grey[signature.mask].mean() == pytest.approx(95, abs=2)
    assert np.abs(bright.grey.astype(int) - dull.grey)[bright.mask].mean() < 6


@pytest.mark.parametrize(
    "mark",
    [
        0,
        draw_print(lambda draw: draw.text((30, 120), "x")),
        draw_print(lambda draw: draw.circle((99, 99), 9, 255)),
    ],
)
@pytest.mark.parametrize("kind", ["a thick line", "dashes", "a skewed box", "a box with round corners"])
def test_print_alone_is_no_signature(kind, mark):
    with pytest.raises(ImageError, match=r"^scan is blank: no signature found"):
        clean_image(overlay_print(np.maximum(PRINT[kind], mark), grey=BLANK))


def test_an_empty_box_is_no_signature():
    with pytest.raises(ImageError, match=r"^empty-box\.png .* no signature found"):
        Clean().prepare(read_case("empty-box.png"))


@pytest.mark.parametrize("region", [None, (1200, 2600, 800, 500)])
def test_a_whole_page_gives_the_clean_mask_with_or_without_a_region(mask, region):
    assert compute_overlap(Clean().prepare(read_case("whole-page.png", region=region)).mask, mask) > 0.99


def test_a_page_with_only_a_signature_needs_no_region(mask):
    assert (
        compute_overlap(
            clean_image(add_noise(np.pad(SIGNATURE, ((1200, 330), (600, 160)), mode="edge"), 3)).mask, mask
        )
        > 0.95
    )


@pytest.mark.parametrize("seed", range(40))
def test_any_image_gives_a_signature_or_a_message(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.choice([1, 2, 9, 50, 130, 400], 2)
    coarse = rng.integers(0, 256, (*rng.integers(1, 60, 2), 3), dtype=np.uint8)
    image = Image.fromarray(coarse if seed % 2 else (coarse > 40) * np.uint8(255)).resize(
        (width, height), seed % 3
    )
    try:
        signature = clean_image(image)
    except ImageError as error:
        assert str(error).startswith("scan ")
    else:
        assert signature.mask.any() and signature.mask.shape == signature.grey.shape


@pytest.mark.slow
def test_a_clean_scan_does_not_import_scipy_or_other_decoders():
    program = (
        "import sys; from tests.scans.images import *; clean_image(SIGNATURE); clean_image(colourise((25, 45, 150)));"
        "print({'scipy.ndimage', 'skimage', 'pypdfium2', 'pillow_heif'} & set(sys.modules))"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", program], cwd=CASES.parents[1], text=True) == "set()\n"
    )
