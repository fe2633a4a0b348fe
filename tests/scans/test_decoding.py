import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from paraph.shared.errors import ImageError
from paraph.workers.io.decoding import convert_to_scan, read_scan
from tests.scans.images import CASES, SIGNATURE, colourise, encode_image, read_case

BILEVEL = Image.fromarray(SIGNATURE > 150)
UPSIDE_DOWN = Image.fromarray(SIGNATURE[::-1])


def decode_bytes(data, **options):
    return read_scan(data, "a", **options)


def make_exif(orientation=1, focal_length=None):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    if focal_length:
        tags.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.FocalLength] = focal_length
    return tags


def test_heic_with_only_an_exif_orientation_is_read_upright():
    assert np.abs(read_case("exif-only.heic").grey.astype(int) - SIGNATURE).mean() < 2


def test_heic_is_read_upright_and_in_colour():
    scan = read_case("turned.heic")
    assert scan.mode == "HEIC RGB" and scan.dpi is None
    assert np.abs(scan.colour.astype(int) - colourise((25, 45, 150))).mean() < 2


@pytest.mark.parametrize("name", ["scan.pdf", "turned.heic"])
@pytest.mark.parametrize("kept_fraction", [0.01, 0.5, 0.9])
def test_a_truncated_pdf_or_heic_is_refused_by_name(name, kept_fraction):
    data = (CASES / name).read_bytes()
    with pytest.raises(ImageError, match=r"^a is truncated"):
        decode_bytes(data[: int(kept_fraction * len(data))])


@pytest.mark.parametrize("image_format", ["TIFF", "PDF", "PNG"])
def test_pages_count_from_one(image_format):
    data = encode_image(SIGNATURE, image_format, save_all=True, append_images=[UPSIDE_DOWN])
    for page, expected in ((1, SIGNATURE), (2, SIGNATURE[::-1])):
        assert np.abs(decode_bytes(data, page=page).grey.astype(int) - expected).mean() < 1.5
    with pytest.raises(ImageError, match=r"^a has several pages .*\(2\).* --page"):
        decode_bytes(data)
    for page in (0, 3, -1):
        with pytest.raises(ImageError, match=rf"^a has no page {page}\. It has pages 1 to 2"):
            decode_bytes(data, page=page)


@pytest.mark.parametrize("thumbnail_tags", [{254: 1}, {}])
def test_a_thumbnail_before_the_scan_is_not_a_page(thumbnail_tags):
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream) as tiff:
        tiff.write(SIGNATURE[::4, ::4], subfiletype=thumbnail_tags.get(254, 0), resolution=(75, 75))
        tiff.write(SIGNATURE, resolution=(300, 300))
    for page in (None, 1):
        scan = decode_bytes(stream.getvalue(), page=page)
        np.testing.assert_array_equal(scan.grey, SIGNATURE)
        assert scan.dpi == (300, 300)


def test_a_region_is_in_pixels_of_the_upright_page():
    data = encode_image(np.rot90(SIGNATURE), exif=make_exif(6))
    np.testing.assert_array_equal(decode_bytes(data, region=(10, 20, 470, 100)).grey, SIGNATURE[20:120, 10:])


@pytest.mark.parametrize(
    "region", [(-1, 0, 9, 9), (0, 0, 481, 9), (0, 219, 9, 2), (5, 5, 0, 9), (1, 2, 3), (0.5, 0, 9, 9)]
)
def test_a_wrong_region_is_refused_and_never_trimmed(region):
    with pytest.raises(ImageError, match=r"^a has .*region .* left, top, width and height"):
        decode_bytes(encode_image(SIGNATURE), region=region)


@pytest.mark.parametrize(
    "tag, dpi",
    [
        ((300, 300), (300, 300)),
        ((100, 100), (100, 100)),
        ((204, 98), (204, 98)),
        *(((dpi, dpi), None) for dpi in (1, 72, 96, 144, 30_000)),
        ((3000, 100), None),
    ],
)
@pytest.mark.parametrize("image_format", ["PNG", "TIFF", "JPEG", "BMP"])
def test_only_a_credible_resolution_tag_is_used(image_format, tag, dpi):
    assert decode_bytes(encode_image(SIGNATURE, image_format, dpi=tag)).dpi == dpi


def test_a_cameras_resolution_tag_is_not_used():
    assert (
        decode_bytes(encode_image(SIGNATURE, "JPEG", dpi=(300, 300), exif=make_exif(focal_length=4.2))).dpi
        is None
    )


@pytest.mark.parametrize(
    "image, image_format, options",
    [
        (SIGNATURE, "PNG", {}),
        (SIGNATURE, "TIFF", {"compression": "tiff_lzw"}),
        (BILEVEL, "TIFF", {"compression": "group4"}),
    ],
)
def test_the_resolution_rotates_with_the_image(image, image_format, options):
    scan = decode_bytes(encode_image(image, image_format, dpi=(204, 98), exif=make_exif(6), **options))
    assert (scan.grey.shape, scan.dpi) == ((480, 220), (98, 204))


def test_a_given_resolution_replaces_the_tag_but_not_the_pixels_shape():
    assert read_case("clean.png", dpi=96).dpi == (96, 96)
    assert read_case("fax-204x98.tif", dpi=408).dpi == pytest.approx((408, 196))
    for dpi in (0, -300, float("nan"), 1e9):
        with pytest.raises(ImageError, match=r"^clean\.png was given dpi="):
            read_case("clean.png", dpi=dpi)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations_are_pillows(orientation):
    data = encode_image(SIGNATURE, exif=make_exif(orientation))
    np.testing.assert_array_equal(
        decode_bytes(data).grey, ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_malformed_exif_does_not_affect_valid_pixels(image_format):
    tags = make_exif(6, 4.2)
    tags.update(
        {ExifTags.Base.XResolution: 300, ExifTags.Base.ResolutionUnit: 2, ExifTags.Base.Make: "Phone"}
    )
    valid_exif, crop = tags.tobytes(), SIGNATURE[90:110, 90:120]
    expected = np.sort(decode_bytes(encode_image(crop, image_format)).grey, axis=None)
    for offset in range(6, len(valid_exif)):
        for malformed_exif in (
            valid_exif[:offset],
            *(valid_exif[:offset] + bytes([b]) + valid_exif[offset + 1 :] for b in (1, 2, 7, 255)),
        ):
            np.testing.assert_array_equal(
                np.sort(decode_bytes(encode_image(crop, image_format, exif=malformed_exif)).grey, axis=None),
                expected,
            )


@pytest.mark.parametrize("compression", ["group3", "group4", "tiff_ccitt"])
@pytest.mark.parametrize(
    "options", [{}, {"strip_size": 1000}, {"tiffinfo": {262: 0}}, {"tiffinfo": {266: 2}}]
)
def test_fax_data_is_decoded_as_pillow_does(compression, options):
    page = BILEVEL.crop((0, 0, 475, 220))
    data = encode_image(
        page, "TIFF", compression=compression, save_all=True, append_images=[page.rotate(180)], **options
    )
    expected = Image.open(io.BytesIO(data))
    for page in (1, 2):
        expected.seek(page - 1)
        np.testing.assert_array_equal(decode_bytes(data, page=page).grey, expected.convert("L"))


def flip_random_bit(data, seed):
    tags, rng = Image.open(io.BytesIO(data)).tag_v2, np.random.default_rng(seed)
    damaged = bytearray(data)
    damaged[tags[273][0] + rng.integers(tags[279][0])] ^= 1 << rng.integers(8)
    return bytes(damaged)


def decode_or_get_error(data):
    try:
        return decode_bytes(data).grey
    except ImageError as error:
        return str(error)


def test_a_damaged_group_4_file_is_refused_by_name_and_nothing_is_printed(capfd):
    with pytest.raises(ImageError, match=r"^damaged-group-4\.tif is .* damaged .*Fax4Decode"):
        read_case("damaged-group-4.tif")
    data = encode_image(BILEVEL, "TIFF", compression="group4")
    ink = ~np.asarray(BILEVEL)
    outcomes = [decode_or_get_error(flip_random_bit(data, seed)) for seed in range(200)]
    # The format has no checksum, so a few flips give valid data.
    assert (
        sum(((grey == 0) ^ ink).sum() > ink.sum() / 4 for grey in outcomes if not isinstance(grey, str)) <= 2
    )
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("compression", ["tiff_lzw", "tiff_adobe_deflate"])
def test_other_damaged_tiff_files_print_nothing(capfd, compression):
    data = encode_image(SIGNATURE, "TIFF", compression=compression)
    outcomes = [decode_or_get_error(flip_random_bit(data, seed)) for seed in range(40)]
    assert any(isinstance(text, str) and "the decoder reports" in text for text in outcomes)
    assert capfd.readouterr().err == ""


def test_threads_do_not_mix_up_their_files():
    names = ["damaged-group-4.tif", "fax-204x98.tif", "scan.pdf"]
    files = [(CASES / name).read_bytes() for name in names]
    with ThreadPoolExecutor(6) as threads:
        outcomes = list(threads.map(decode_or_get_error, files * 40))
    np.testing.assert_equal(outcomes, [decode_or_get_error(data) for data in files] * 40)


IN_MEMORY = {
    "pillow": Image.fromarray(SIGNATURE),
    "bytes": SIGNATURE,
    "columns first": np.asfortranarray(SIGNATURE),
    "integers": SIGNATURE.astype(int),
    "0 to 1": SIGNATURE / 255,
    "0 to 255": SIGNATURE.astype(np.float32),
    "16 bits": SIGNATURE.astype(np.uint16) * 257,
    "one channel": SIGNATURE[..., None],
    "rgb from 0 to 1": np.dstack([SIGNATURE / 255] * 3),
    "rgba": np.dstack([SIGNATURE] * 3 + [SIGNATURE | 255]),
}


@pytest.mark.parametrize("variant", IN_MEMORY)
def test_an_image_in_memory_gives_the_same_scan(variant):
    scan = convert_to_scan(IN_MEMORY[variant], "a", region=(0, 10, 480, 200), dpi=200)
    np.testing.assert_array_equal(scan.grey, SIGNATURE[10:210])
    assert scan.colour is None and scan.dpi == (200, 200)


def test_a_pillow_image_keeps_its_tags_and_is_not_changed():
    image = Image.open(io.BytesIO(encode_image(np.rot90(SIGNATURE), dpi=(300, 300), exif=make_exif(6))))
    scan = convert_to_scan(image, "a")
    np.testing.assert_array_equal(scan.grey, SIGNATURE)
    assert scan.dpi == (300, 300) and image.size == (220, 480)


def test_a_damaged_tiff_that_pillow_opened_is_refused():
    with (
        Image.open(CASES / "damaged-group-4.tif") as image,
        pytest.raises(ImageError, match=r"^a cannot be read"),
    ):
        convert_to_scan(image, "a")


@pytest.mark.parametrize(
    "array",
    [
        np.zeros(9),
        np.zeros((3, 9, 9)),
        np.zeros((0, 9)),
        np.array([["a"]]),
        SIGNATURE - 300.0,
        SIGNATURE * np.nan,
    ],
)
def test_an_array_that_is_no_image_is_refused(array):
    with pytest.raises(ImageError, match=r"^a (is an array|has levels) .* Give"):
        convert_to_scan(array, "a")
