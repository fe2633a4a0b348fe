"""Decoding of an image file, or of an image in memory, to a scan. The bytes determine the format, not the name."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from paraph.shared.errors import ImageError
from paraph.shared.files import read_file
from paraph.shared.records.images import Grey, Region, Scan
from paraph.workers.io.libtiff import decode_tiff
from paraph.workers.io.validation import (
    check_region,
    check_size,
    get_page_index,
    make_size_error,
    resolve_dpi,
)

ImageSource = Path | bytes | Image.Image | NDArray[Any]
"""A file's path, a file's bytes, a Pillow image or an array of levels."""

_PILLOW_FORMATS = ("PNG", "TIFF", "JPEG", "BMP", "WEBP", "GIF", "PPM")
_EXIF_MARKER = b"Exif\0\0"
_MAX_PAGES = 2000
_MAX_THUMBNAIL_SIDE = 256
_COLOUR_SAMPLES_PER_SIDE = 256
"""The sampling grid that distinguishes a colour image from a grey one that is stored as colour."""

# Pillow's warnings about metadata and size name no file. This module checks damage and size, with the name.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.(Tiff|Jpeg)ImagePlugin")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def load_scan(
    source: ImageSource,
    name: str,
    page: int | None = None,
    region: Region | None = None,
    dpi: float | None = None,
) -> Scan:
    """Return the scan in any kind of source. The other parameters are those of `read_scan`."""
    if isinstance(source, Path):
        source = read_file(source, name)
    if isinstance(source, bytes):
        return read_scan(source, name, page, region, dpi)
    if page is not None:
        raise ImageError("An image in memory has no pages. Give the file's path, or leave out the page.")
    return convert_to_scan(source, name, region, dpi)


def read_scan(
    data: bytes, name: str, page: int | None = None, region: Region | None = None, dpi: float | None = None
) -> Scan:
    """Decode an image file or a PDF. Raise an ImageError that starts with `name` if that fails.

    Parameters
    ----------
    page : counted from 1. It is required if the file has several pages.
    region : the part to keep, in pixels of the upright page. `pdf.render_page` defines a PDF's pixels.
    dpi : the horizontal resolution. It replaces the file's tag.
    """
    try:
        return _build_scan(_open_page(data, name, page), name, region, dpi)
    except (ImageError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise make_size_error(name, "too many pixels") from None
    except UnidentifiedImageError:
        raise ImageError(
            f"{name} is truncated, or is not a PNG, TIFF, JPEG, HEIC, PDF, BMP, WebP, GIF or PNM file "
            f"({len(data):,} bytes). Copy it again, or save it in one of those formats."
        ) from None
    except Exception as error:  # Decoders raise many exception types for damaged bytes.
        cause = " ".join(str(error).split()).rstrip(".")
        raise ImageError(f"{name} is truncated or damaged ({cause}). Copy or scan it again.") from error


def convert_to_scan(
    image: Image.Image | NDArray[np.generic],
    name: str,
    region: Region | None = None,
    dpi: float | None = None,
) -> Scan:
    """Return the scan in a Pillow image, or in an array of grey, RGB or RGBA levels. `image` is not modified."""
    try:
        if not isinstance(image, Image.Image):
            image = _convert_array(image, name)
        elif isinstance(image, TiffImagePlugin.TiffImageFile) and image.tile and image.fp:  # Not yet decoded.
            check_size(name, *image.size)
            image.fp.seek(0)
            image = decode_tiff(image, image.fp.read())
        return _build_scan(image, name, region, dpi)
    except (OSError, ValueError) as error:  # Pillow reads a file only when its pixels are first needed.
        raise ImageError(f"{name} cannot be read ({error}). Open it again, or give its path.") from error


def _open_page(data: bytes, name: str, page: int | None) -> Image.Image:
    if data[4:8] == b"ftyp":
        return _open_heic(data, name, page)
    try:
        image = Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS)
    except UnidentifiedImageError:
        if data.startswith(b"\xff\xd8") and _EXIF_MARKER in data:
            return _open_jpeg_with_malformed_exif(data, name, page)
        if b"%PDF-" not in data[:1024]:
            raise
        from paraph.workers.io.pdf import render_page

        return render_page(data, name, page)
    _seek_page(image, name, page)
    if isinstance(image, PngImagePlugin.PngImageFile):
        from paraph.workers.io.png import select_decoder

        select_decoder(image)
    return decode_tiff(image, data) if isinstance(image, TiffImagePlugin.TiffImageFile) else image


def _open_jpeg_with_malformed_exif(data: bytes, name: str, page: int | None) -> Image.Image:
    """Open a JPEG whose EXIF segment Pillow rejects, by hiding that segment until the file is open."""
    header, start_of_scan, pixel_data = data.rpartition(b"\xff\xda")
    if _EXIF_MARKER not in header:
        raise UnidentifiedImageError
    image = _open_page(header.replace(_EXIF_MARKER, b"Hidden") + start_of_scan + pixel_data, name, page)
    image.info["exif"] = header[header.index(_EXIF_MARKER) :]
    return image


def _open_heic(data: bytes, name: str, page: int | None) -> Image.Image:
    import pillow_heif

    pillow_heif.register_heif_opener()
    image = Image.open(io.BytesIO(data), formats=["HEIF"])
    _seek_page(image, name, page)
    image.format = "HEIC"
    # libheif applies the container's rotation, and pillow-heif resets the EXIF tag even if there is none.
    exif_orientation = image.info.get("original_orientation")
    if exif_orientation and not _has_heic_transform(data):
        image.getexif()[ExifTags.Base.Orientation] = exif_orientation
    return image


def _has_heic_transform(data: bytes) -> bool:
    """Return whether the item property box (`ipco`) holds a rotation (`irot`) or a reflection (`imir`)."""
    start = data.index(b"ipco") - 4
    properties = data[start : start + int.from_bytes(data[start : start + 4])]
    return b"irot" in properties or b"imir" in properties


def _seek_page(image: Image.Image, name: str, page: int | None) -> None:
    frames = _list_page_frames(image, name)
    image.seek(frames[get_page_index(name, page, len(frames))])
    check_size(name, *image.size)


def _list_page_frames(image: Image.Image, name: str) -> list[int]:
    """Return the frames that are pages. Cameras add previews to a JPEG (an MPO file), and scanners to a TIFF."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return [0]
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return list(range(getattr(image, "n_frames", 1)))
    frame_sides = {}
    for frame in range(_MAX_PAGES + 1):
        try:
            image.seek(frame)
        except EOFError:
            break
        is_preview = image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1
        if not is_preview and image.tag_v2.get(ExifTags.Base.SubfileType) != 2:
            frame_sides[frame] = max(image.size), min(image.size)
    else:
        raise ImageError(f"{name} has more than {_MAX_PAGES:,} pages. Save the page as a separate file.")
    page_length, page_width = max(frame_sides.values(), default=(0, 0))
    page_frames = []
    for frame, (length, width) in frame_sides.items():
        # An unmarked thumbnail is small, and has the page's aspect ratio.
        is_small = length <= min(_MAX_THUMBNAIL_SIDE, page_length / 2)
        if not is_small or abs(width - page_width * length / page_length) > 1.5:
            page_frames.append(frame)
    return page_frames or [0]


def _convert_array(array: NDArray[np.generic], name: str) -> Image.Image:
    array = np.asarray(array)
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))
    if not has_image_shape or not array.size or array.dtype.kind not in "buif":
        raise ImageError(
            f"{name} is an array of {array.dtype} with shape {array.shape}. "
            "Give numbers with shape (height, width), or (height, width, 3) for red, green and blue."
        )
    check_size(name, array.shape[1], array.shape[0])
    if array.dtype.kind in "if" and not (array.min() >= 0 and np.isfinite(array.max())):
        raise ImageError(
            f"{name} has levels from {array.min():g} to {array.max():g}. Give levels from 0 to 1, or 0 to 255."
        )
    return Image.fromarray(array if array.dtype == np.uint8 else _convert_to_uint8(array))


def _build_scan(image: Image.Image, name: str, region: Region | None, explicit_dpi: float | None) -> Scan:
    check_size(name, *image.size)
    image.load()
    mode = f"{image.format or 'image'} {image.info.get('mode', image.mode)}"
    orientation, is_photograph = _read_camera_tags(image)
    dpi = resolve_dpi(name, None if is_photograph else image.info.get("dpi"), explicit_dpi)
    if orientation in range(2, 9):
        image = _apply_orientation(image, orientation)
        if orientation >= 5 and dpi:
            dpi = dpi[::-1]
    if region is not None:
        check_region(name, region, *image.size)
        left, top, width, height = region
        image = image.crop((left, top, left + width, top + height))
    return Scan(name, *_extract_grey_and_colour(image), dpi, mode, region)


def _read_camera_tags(image: Image.Image) -> tuple[int, bool]:
    """Return the EXIF orientation, and whether a camera took the image. A camera's dpi tag is meaningless."""
    orientation = 1
    try:
        exif = image.getexif()
        orientation = int(exif.get(ExifTags.Base.Orientation, 1))
        return orientation, ExifTags.Base.FocalLength in exif.get_ifd(ExifTags.IFD.Exif)
    except Exception:  # Malformed EXIF data does not affect the pixels.
        return orientation, False


def _apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Return an upright copy. It has no metadata, because `exif_transpose` fails to rewrite malformed EXIF."""
    upright = image.copy()
    upright.info = {key: value for key, value in image.info.items() if key == "transparency"}
    upright.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(upright, in_place=True)
    return upright


def _extract_grey_and_colour(image: Image.Image) -> tuple[Grey, NDArray[np.uint8] | None]:
    """Return grey levels (height, width), and RGB levels (height, width, 3) if the image has colour."""
    if image.mode.startswith(("I", "F")):
        return _convert_to_uint8(np.asarray(image)), None
    if image.mode == "LAB":
        return np.asarray(image.getchannel("L")), None
    if image.has_transparency_data:
        image = _flatten_alpha(image if image.mode in ("RGBA", "LA") else image.convert("RGBA"))
    grey = np.asarray(image if image.mode == "L" else image.convert("L"))
    if not _has_colour(image):
        return grey, None
    return grey, np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _has_colour(image: Image.Image) -> bool:
    if image.mode in ("1", "L", "LA"):
        return False
    size = min(image.width, _COLOUR_SAMPLES_PER_SIDE), min(image.height, _COLOUR_SAMPLES_PER_SIDE)
    red, green, blue = image.resize(size, Image.Resampling.NEAREST).convert("RGB").split()
    return not red.tobytes() == green.tobytes() == blue.tobytes()


def _convert_to_uint8(array: NDArray[np.generic]) -> Grey:
    """Keep the top eight of the bits in use, because scanners store 10 or 12 bits in a 16-bit file."""
    levels = np.nan_to_num(array, posinf=0).clip(0, None)
    max_level = float(levels.max())
    if max_level <= 1:
        return np.rint(levels * 255).astype(np.uint8)
    return (levels // 2 ** max(int(max_level).bit_length() - 8, 0)).astype(np.uint8)


def _flatten_alpha(image: Image.Image) -> Image.Image:
    """Composite the image over paper of a level that keeps its ink visible."""
    alpha = image.getchannel("A")
    if alpha.getextrema() == (255, 255):
        return image
    box = alpha.getbbox() or (0, 0, 1, 1)
    opaque_levels = np.asarray(image.convert("L").crop(box))[np.asarray(alpha.crop(box)) >= 128]
    if 2 * opaque_levels.size > (box[2] - box[0]) * (box[3] - box[1]):
        paper_level = int(np.median(opaque_levels))  # The opaque part is itself a sheet of paper.
    else:
        has_light_ink = opaque_levels.size > 0 and np.percentile(opaque_levels, 5) >= 192
        paper_level = 0 if has_light_ink else 255
    return Image.composite(image, Image.new("L", image.size, paper_level).convert(image.mode), alpha)
