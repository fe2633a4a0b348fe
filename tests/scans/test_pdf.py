import zlib

import numpy as np
import pytest

from paraph.shared.errors import ImageError
from paraph.workers.io.decoding import read_scan
from tests.scans.images import SIGNATURE, clean_image, compute_overlap, read_case

FIELD_SIZE = (115.2, 52.8)
"""In points. SIGNATURE covers it at 300 dpi."""
A4_SIZE = (595.2, 841.92)
HALF_SIZE_SIGNATURE = SIGNATURE[::2, ::2]


def make_stream(dictionary, data):
    data = zlib.compress(data, 1)
    return f"<<{dictionary}/Filter/FlateDecode/Length {len(data)}>>stream\n".encode() + data + b"\nendstream"


def make_image(grey, entries=""):
    size = f"/Width {grey.shape[1]}/Height {grey.shape[0]}"
    return make_stream(
        f"/Subtype/Image{size}/ColorSpace/DeviceGray/BitsPerComponent 8{entries}", grey.tobytes()
    )


def draw_image(number, width, height, left=0, bottom=0):
    return f"q {width} 0 0 {height} {left} {bottom} cm /I{number} Do Q "


def render_pdf(content, images=(), size=FIELD_SIZE, page_entries=""):
    """Render a one-page PDF file. Its `images` are the objects numbered from 5, named /I5 and so on."""
    names = "".join(f"/I{number} {number} 0 R" for number in range(5, 5 + len(images)))
    resources = f"<</XObject<<{names}>>/Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    page = f"/MediaBox[0 0 {size[0]} {size[1]}]/Contents 4 0 R/Resources{resources}{page_entries}"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R{page}>>".encode(),
        make_stream("", content.encode()),
        *images,
    ]
    body = b"".join(b"%d 0 obj\n%b\nendobj\n" % numbered for numbered in enumerate(objects, start=1))
    return read_scan(b"%PDF-1.6\n" + body + b"trailer<</Root 1 0 R>>\n%%EOF", "a")


@pytest.mark.parametrize(
    "dpi, expected", [(72, None), (150, (150, 150)), (204, (204, 204)), (600, (600, 600))]
)
def test_a_scanned_page_keeps_its_pixels(dpi, expected):
    size = 480 * 72 / dpi, 220 * 72 / dpi
    scan = render_pdf(draw_image(5, *size), [make_image(SIGNATURE)], size)
    np.testing.assert_array_equal(scan.grey, SIGNATURE)
    assert scan.dpi == expected and scan.colour is None


@pytest.mark.parametrize(
    "before, after, page_entries",
    [
        ("", "BT 3 Tr /F 9 Tf 5 5 Td (recognised text) Tj ET", ""),
        ("1 g 0 0 200 200 re f ", "", ""),
        ("", "", "/Annots[<</Subtype/Link/Rect[0 0 9 9]/Border[0 0 0]>>]"),
    ],
    ids=["OCR text", "a hidden background", "a link"],
)
def test_invisible_content_does_not_resample_a_scan(before, after, page_entries):
    content = before + draw_image(5, *FIELD_SIZE) + after
    scan = render_pdf(content, [make_image(HALF_SIZE_SIGNATURE)], page_entries=page_entries)
    np.testing.assert_array_equal(scan.grey, HALF_SIZE_SIGNATURE)


@pytest.mark.parametrize(
    "after, page_entries",
    [
        ("10 10 m 40 45 70 5 100 40 c S", ""),
        ("BT /F 9 Tf 5 5 Td (Signature) Tj ET", ""),
        ("", "/Annots[<</Subtype/Ink/Rect[0 0 115 52]/InkList[[10 10 50 40 100 10]]/C[0 0 0]>>]"),
    ],
    ids=["a vector stroke", "text", "an ink annotation"],
)
def test_a_coarse_background_does_not_set_the_resolution(after, page_entries):
    tint = make_image(np.full((11, 24), 240, np.uint8))
    scan = render_pdf(draw_image(5, *FIELD_SIZE) + after, [tint], page_entries=page_entries)
    assert (scan.grey.shape, scan.dpi) == (SIGNATURE.shape, (300, 300))
    assert scan.grey.min() < 50


def test_a_coarse_image_keeps_the_detail_of_its_soft_mask():
    images = [
        make_image(np.zeros((11, 24), np.uint8), "/SMask 6 0 R"),
        make_image(SIGNATURE.max() - SIGNATURE),
    ]
    scan = render_pdf(draw_image(5, *FIELD_SIZE), images)
    assert compute_overlap(clean_image(scan.grey).mask, clean_image(SIGNATURE).mask) > 0.95


def test_a_fine_scan_under_other_content_keeps_its_resolution():
    size = FIELD_SIZE[0] / 2, FIELD_SIZE[1] / 2
    assert render_pdf(draw_image(5, *size) + "1 1 m 9 1 l S", [make_image(SIGNATURE)], size).dpi == (600, 600)


def test_a_page_is_rotated_as_a_viewer_shows_it():
    scan = render_pdf(draw_image(5, *FIELD_SIZE), [make_image(SIGNATURE)], page_entries="/Rotate 90")
    np.testing.assert_array_equal(scan.grey, np.rot90(SIGNATURE, -1))


def test_a_page_with_several_small_images_is_drawn_at_300_dpi():
    content = draw_image(5, 48, 22, 10, 10) + draw_image(5, 48, 22, 70, 40)
    scan = render_pdf(content, [make_image(SIGNATURE)], (144, 72))
    assert (scan.grey.shape, scan.dpi) == ((300, 600), (300, 300))


@pytest.mark.parametrize(
    "name, region",
    [
        ("layered-75.pdf", None),
        ("widget-no-acroform.pdf", None),
        ("a4-one-pixel-tint.pdf", (1200, 2800, 480, 220)),
        ("a4-only-signature-1200.pdf", (1200, 2800, 480, 220)),
    ],
)
def test_a_composed_page_shows_its_signature_at_300_dpi(name, region):
    scan = read_case(name, region=region)
    assert scan.dpi == (300, 300)
    assert compute_overlap(clean_image(scan.grey).mask, clean_image(SIGNATURE).mask) > 0.75


def test_a_huge_page_or_image_is_refused_before_it_is_drawn():
    with pytest.raises(ImageError, match=r"^a has .* the limit is 64,000,000"):
        render_pdf("", size=(14_000, 14_000))
    huge_image = make_stream("/Subtype/Image/Width 60000/Height 60000/ImageMask true", b"\0")
    with pytest.raises(ImageError, match=r"^a has an image of 60,000 × 60,000 pixels"):
        render_pdf(draw_image(5, 100, 100), [huge_image], A4_SIZE)
