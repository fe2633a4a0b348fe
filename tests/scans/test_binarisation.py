import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage.filters import threshold_otsu

from paraph.shared.errors import ImageError
from paraph.workers.preprocessing.binarisation import (
    compute_histogram,
    compute_otsu_threshold,
    read_mask,
    separate_ink,
)
from paraph.workers.preprocessing.ink import find_ink
from tests.scans.images import add_noise, compute_overlap, encode_image


@pytest.fixture(scope="module")
def scan(corpus):
    return np.asarray(Image.open(corpus / "synthetic-001" / "genuine" / "1.png"))


def extract_mask(image):
    return read_mask(encode_image(image), "scan.png")


def convert_to_bilevel(scan):
    return Image.fromarray(scan > compute_otsu_threshold(compute_histogram(scan[separate_ink(scan, "").box])))


def encode_rotated(scan, image_format, **options):
    exif = Image.Exif()
    exif[0x0112] = 6
    return encode_image(np.rot90(scan), image_format, exif=exif, **options)


def encode_ink_as_alpha(scan, level):
    return encode_image(np.dstack([np.full_like(scan, level)] * 3 + [scan.max() - scan]))


def encode_with_shuffled_palette(scan):
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    image = Image.fromarray(order[scan])
    image.putpalette(np.repeat(np.argsort(order), 3).tolist())
    return encode_image(image)


def encode_with_preview(scan):
    preview = Image.fromarray(scan[::8, ::8])
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    return encode_image(scan, "TIFF", save_all=True, append_images=[preview])


LOSSLESS = {
    "bmp": lambda scan: encode_image(scan, "BMP"),
    "gif": lambda scan: encode_image(scan, "GIF"),
    "pgm": lambda scan: encode_image(scan, "PPM"),
    "lzw tiff": lambda scan: encode_image(scan, "TIFF", compression="tiff_lzw"),
    "lossless webp": lambda scan: encode_image(scan, "WEBP", lossless=True),
    "1-bit png": lambda scan: encode_image(convert_to_bilevel(scan)),
    "group 4": lambda scan: encode_image(convert_to_bilevel(scan), "TIFF", compression="group4"),
    "white is zero": lambda scan: encode_image(
        convert_to_bilevel(scan), "TIFF", compression="group4", tiffinfo={262: 0}
    ),
    "16-bit png": lambda scan: encode_image(scan.astype(np.uint16) * 257),
    "big-endian 16-bit tiff": lambda scan: encode_image((scan.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
    "12 bits in 16": lambda scan: encode_image(scan.astype(np.uint16) * 16, "TIFF"),
    "floating point": lambda scan: encode_image(scan.astype(np.float32) / 255, "TIFF"),
    "palette": encode_with_shuffled_palette,
    "rgb": lambda scan: encode_image(Image.fromarray(scan).convert("RGB")),
    "opaque rgba": lambda scan: encode_image(Image.fromarray(scan).convert("RGBA")),
    "cmyk": lambda scan: encode_image(Image.fromarray(scan).convert("CMYK"), "TIFF"),
    "black on transparent": lambda scan: encode_ink_as_alpha(scan, 0),
    "white on transparent": lambda scan: encode_ink_as_alpha(scan, 255),
    "transparent margin": lambda scan: encode_image(
        np.pad(np.dstack([scan, scan | 255]), [(90, 90), (90, 90), (0, 0)])
    ),
    "rotated png": lambda scan: encode_rotated(scan, "PNG"),
    "rotated tiff": lambda scan: encode_rotated(scan, "TIFF"),
    "rotated webp": lambda scan: encode_rotated(scan, "WEBP", lossless=True),
    "light on dark": lambda scan: encode_image(~scan),
    "tiff with a preview": encode_with_preview,
}
LOSSY = {
    "jpeg": lambda scan: encode_image(scan, "JPEG", quality=85),
    "rotated jpeg": lambda scan: encode_rotated(scan, "JPEG", quality=85),
    "cmyk jpeg": lambda scan: encode_image(Image.fromarray(scan).convert("CMYK"), "JPEG", quality=85),
    "camera jpeg": lambda scan: encode_image(
        scan, "MPO", save_all=True, append_images=[Image.new("L", (8, 8))]
    ),
    "webp": lambda scan: encode_image(scan, "WEBP", quality=85),
    "transparent colour": lambda scan: encode_image(scan, transparency=int(scan.max())),
    "faint pencil": lambda scan: encode_image(scan // 4 + 180),
    "dim photograph": lambda scan: encode_image(add_noise(scan // 3, 2)),
}


@pytest.mark.parametrize("variant", LOSSLESS)
def test_a_lossless_encoding_gives_the_same_mask(scan, variant):
    np.testing.assert_array_equal(read_mask(LOSSLESS[variant](scan), "any.png"), extract_mask(scan))


@pytest.mark.parametrize("variant", LOSSY)
def test_a_lossy_encoding_gives_nearly_the_same_mask(scan, variant):
    assert compute_overlap(read_mask(LOSSY[variant](scan), "any.png"), extract_mask(scan)) > 0.9


@pytest.mark.parametrize("margin", [3, 60, 600])
@pytest.mark.parametrize("shade", ["paper", "white", "black"])
@pytest.mark.parametrize("dimming", [1, 0.75])
def test_the_mask_does_not_depend_on_the_margin(scan, margin, shade, dimming):
    sheet = add_noise(scan * dimming, 2)
    level = {"paper": int(np.median(sheet)), "white": 255, "black": 0}[shade]
    np.testing.assert_array_equal(
        extract_mask(np.pad(sheet, margin, constant_values=level)), extract_mask(sheet)
    )


def test_a_small_signature_is_found_on_a_large_grainy_page(scan):
    page = add_noise(np.pad(scan, 700, mode="edge") * 0.8, 12)
    assert compute_overlap(extract_mask(page), extract_mask(scan)) > 0.8


def test_uneven_light_is_refused_before_it_can_hide_part_of_a_signature(scan):
    with pytest.raises(ImageError, match="unevenly lit"):
        extract_mask(add_noise((scan // 2 + 125) * np.linspace(1, 0.65, scan.shape[1]), 2))


def test_the_box_says_where_the_mask_lies_even_on_a_sheet_within_a_margin(scan):
    page = np.pad(scan, 400)
    ink = separate_ink(page, "")
    assert page[ink.box][ink.mask].max() < page[ink.box][~ink.mask].max()
    assert page[ink.box].shape == ink.mask.shape and ink.box[0].start > 400


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (70, 1), (8, 7), (9, 63), (33, 64), (90, 131)])
@pytest.mark.parametrize("threshold", [0, 50, 100, 160, 255])
def test_specks_are_removed_as_scipy_would(shape, threshold):
    grey = np.random.default_rng(threshold).integers(0, 256, shape, dtype=np.uint8)
    labels, _ = ndimage.label(grey <= threshold, np.ones((3, 3)))
    areas = np.bincount(labels.ravel())
    expected = (areas[labels] >= 8) & (labels > 0)
    ink = find_ink(grey, threshold)
    assert (ink.pixel_count, ink.max_component_area) == (expected.sum(), areas[1:].max(initial=0))
    if expected.any():
        assert [ink.box] == ndimage.find_objects(expected.astype(int))
        np.testing.assert_array_equal(ink.mask, expected[ink.box])


def test_the_threshold_is_scikit_images(scan):
    for grey in (scan, add_noise(scan, 9), scan[3:-2, 5:]):
        np.testing.assert_array_equal(compute_histogram(grey), np.bincount(grey.ravel(), minlength=256))
        assert compute_otsu_threshold(compute_histogram(grey)) == threshold_otsu(grey)


PAGE = np.full((220, 480), 235, np.uint8)
BLANKS = {
    "white": lambda: PAGE | 255,
    "black": lambda: PAGE & 0,
    "one pixel": lambda: PAGE[:1, :1],
    "transparent": lambda: np.zeros((50, 90, 4), np.uint8),
    "grain": lambda: add_noise(PAGE, 4),
    "coarse grain": lambda: add_noise(PAGE - 60, 25),
    "clipped grain": lambda: add_noise(PAGE | 255, 25),
    "blurred grain": lambda: ndimage.gaussian_filter(add_noise(PAGE - 60, 40), 1.5),
    "static": lambda: np.random.default_rng(0).integers(0, 256, PAGE.shape, dtype=np.uint8),
    "pepper": lambda: np.random.default_rng(0).random(PAGE.shape) > 0.02,
    "heavy pepper": lambda: np.random.default_rng(0).random(PAGE.shape) > 0.15,
    "shading": lambda: add_noise(PAGE - np.linspace(0, 90, 480), 2),
    "a sheet on white": lambda: np.pad(add_noise(PAGE - 30, 3), 300, constant_values=255),
    "a sheet on black": lambda: np.pad(add_noise(PAGE, 3), 10),
}


@pytest.mark.parametrize("page", BLANKS)
def test_a_page_without_strokes_is_refused_as_blank(page):
    with pytest.raises(ImageError, match=r"^scan\.png is blank"):
        extract_mask(BLANKS[page]())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.5, 0.9])
@pytest.mark.parametrize("variant", ["rgb", "bmp", "jpeg", "webp", "group 4", "lzw tiff", "12 bits in 16"])
def test_a_truncated_file_is_refused_by_name(scan, variant, kept_fraction):
    data = (LOSSLESS | LOSSY)[variant](scan)
    with pytest.raises(ImageError, match=r"^7/a\.png is truncated"):
        read_mask(data[: int(len(data) * kept_fraction)], "7/a.png")


@pytest.mark.parametrize("image_format", ["TIFF", "PNG", "WEBP", "GIF"])
def test_a_file_with_several_pages_is_refused(scan, image_format):
    data = encode_image(scan, image_format, save_all=True, append_images=[Image.fromarray(scan[::-1])])
    with pytest.raises(ImageError, match=r"^a\.tif has several pages"):
        read_mask(data, "a.tif")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [8_001, 10_000, 100_000])
def test_an_oversized_image_is_refused_from_its_header(side):
    data = encode_image(PAGE)
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    data = data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    with pytest.raises(ImageError, match=r"^huge\.png has .* the limit is 64,000,000"):
        read_mask(data, "huge.png")
