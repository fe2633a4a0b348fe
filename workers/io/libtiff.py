"""Decoding of compressed TIFF files such that damage raises an exception, and libtiff prints nothing.

Pillow lets libtiff print its errors, with no file name, and disables its warnings. For fax compression (Group 3
and 4), either one means that libtiff continued and produced a different image. So this module calls the libtiff
that Pillow has loaded: it collects the errors, and decodes fax data itself to receive the warnings too.
"""

import ctypes
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_char_p, c_int, c_ssize_t, c_uint32, c_uint64, c_void_p

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, _imaging

_FAX_COMPRESSIONS = ("group3", "group4", "tiff_ccitt")
_SENTINEL_BYTE = 0b10110010
"""Fills the buffer before decoding. Where the data ends early, libtiff leaves rows unwritten, with no error."""

_library = ctypes.CDLL(_imaging.__file__)
_HAS_LIBTIFF_SYMBOLS = hasattr(_library, "TIFFClientOpenExt")
"""False on Windows, where Pillow hides its libtiff. There, only damage that stops the decoder is detected."""
_ErrorHandler = CFUNCTYPE(None, c_char_p, c_char_p, c_void_p)


class _DecoderState(threading.local):
    """The state of this thread's decoder. libtiff calls back on the thread that called it."""

    decoder_errors: list[str] | None = None
    stream = io.BytesIO()


_decoder_state = _DecoderState()


def decode_tiff(image: TiffImagePlugin.TiffImageFile, data: bytes) -> Image.Image:
    """Decode the current page of `image`, which was opened from `data`. Raise OSError if it is damaged."""
    if _HAS_LIBTIFF_SYMBOLS and image.info.get("compression") in _FAX_COMPRESSIONS and image.mode == "1":
        return _decode_fax(image, data)
    if image.tag_v2.get(ExifTags.Base.Orientation) in (5, 6, 7, 8) and "dpi" in image.info:
        # Pillow rotates a TIFF as it loads, but does not swap its resolutions.
        image.info["dpi"] = image.info["dpi"][::-1]
    with _collect_decoder_errors() as decoder_errors:
        image.load()
        # Errors in metadata do not affect the pixels.
        decoder_errors[:] = [text for text in decoder_errors if "Decode" in text or "JPEG" in text]
    return image


@contextmanager
def _collect_decoder_errors() -> Iterator[list[str]]:
    decoder_errors: list[str] = []
    _decoder_state.decoder_errors = decoder_errors
    try:
        yield decoder_errors
    except OSError:
        if not decoder_errors:
            raise
    finally:
        _decoder_state.decoder_errors = None
    if decoder_errors:
        raise OSError(f"the decoder reports: {decoder_errors[0]}")


def _decode_fax(image: TiffImagePlugin.TiffImageFile, data: bytes) -> Image.Image:
    tags = image.tag_v2
    width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
    is_tiled = ExifTags.Base.TileWidth in tags
    block_width = tags.get(ExifTags.Base.TileWidth, width)
    block_height = tags.get(ExifTags.Base.TileLength) or min(
        tags.get(ExifTags.Base.RowsPerStrip, height), height
    )
    column_count, row_count = -(-width // block_width), -(-height // block_height)
    if block_width * block_height > 4 * width * height + 2**22:
        raise OSError("its tiles are far larger than the image")
    blocks = np.full((row_count, column_count, block_height, -(-block_width // 8)), _SENTINEL_BYTE, np.uint8)
    read_block = _library.TIFFReadEncodedTile if is_tiled else _library.TIFFReadEncodedStrip
    with _collect_decoder_errors() as decoder_errors, _open_tiff(data, tags.offset) as tiff:
        decoder_errors.clear()
        for block_index, block in enumerate(blocks.reshape(row_count * column_count, -1)):
            if (
                read_block(tiff, c_uint32(block_index), c_void_p(block.ctypes.data), c_ssize_t(block.size))
                < 0
            ):
                raise OSError("its data cannot be decoded")
    rows = blocks.swapaxes(1, 2).reshape(row_count * block_height, -1)[:height]
    if rows.shape[1] > 3 and (rows == _SENTINEL_BYTE).all(axis=1).any():
        raise OSError("its data ends before its last row")
    black_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 1
    bits = np.unpackbits(rows if black_is_zero else ~rows, axis=1, count=width)
    page = Image.fromarray(bits * np.uint8(255))
    page.format, page.info = image.format, {**image.info, "mode": image.mode}
    if (orientation := tags.get(ExifTags.Base.Orientation, 1)) != 1:
        page.getexif()[ExifTags.Base.Orientation] = orientation
    return page


@contextmanager
def _open_tiff(data: bytes, directory_offset: int) -> Iterator[c_void_p]:
    _decoder_state.stream = io.BytesIO(data)
    options = c_void_p(_library.TIFFOpenOptionsAlloc())
    _library.TIFFOpenOptionsSetWarningHandlerExtR(options, _handle_warning, None)
    # "h" reads only the header. "m" and "c" turn off memory mapping and the splitting of strips.
    callbacks = _read_stream, _read_stream, _seek_stream, _close_stream, _get_stream_size, None, None
    tiff = c_void_p(_library.TIFFClientOpenExt(b"scan", b"rhmc", None, *callbacks, options))
    _library.TIFFOpenOptionsFree(options)
    try:
        if not tiff or not _library.TIFFSetSubDirectory(tiff, c_uint64(directory_offset)):
            raise OSError("its header cannot be read")
        yield tiff
    finally:
        _decoder_state.stream = _DecoderState.stream
        if tiff:
            _library.TIFFCleanup(tiff)


@_ErrorHandler
def _handle_error(module: bytes | None, template: bytes, arguments: int) -> None:
    if _decoder_state.decoder_errors is None:  # Other code in this process is using Pillow.
        if _previous_handler:
            _ErrorHandler(_previous_handler)(module, template, arguments)
        return
    text = ctypes.create_string_buffer(200)
    ctypes.pythonapi.PyOS_vsnprintf(text, c_ssize_t(len(text)), template, c_void_p(arguments))
    source = (module or b"").replace(b"tempfile.tif", b"libtiff")  # Pillow's name for every file.
    _decoder_state.decoder_errors.append((source + b": " + text.value).decode(errors="replace"))


@CFUNCTYPE(c_int, c_void_p, c_void_p, c_char_p, c_char_p, c_void_p)
def _handle_warning(tiff: int, user: int, module: bytes | None, template: bytes, arguments: int) -> int:
    _handle_error(module, template, arguments)
    return 1


@CFUNCTYPE(c_ssize_t, c_void_p, c_void_p, c_ssize_t)
def _read_stream(handle: int, buffer: int, size: int) -> int:
    chunk = _decoder_state.stream.read(size)
    ctypes.memmove(buffer, chunk, len(chunk))
    return len(chunk)


@CFUNCTYPE(c_uint64, c_void_p, c_uint64, c_int)
def _seek_stream(handle: int, offset: int, whence: int) -> int:
    return _decoder_state.stream.seek(min(offset, 2**62), whence)


@CFUNCTYPE(c_int, c_void_p)
def _close_stream(handle: int) -> int:
    return 0


@CFUNCTYPE(c_uint64, c_void_p)
def _get_stream_size(handle: int) -> int:
    return len(_decoder_state.stream.getvalue())


if _HAS_LIBTIFF_SYMBOLS:
    _library.TIFFClientOpenExt.restype = _library.TIFFOpenOptionsAlloc.restype = c_void_p
    _library.TIFFSetErrorHandler.restype = c_void_p
    _previous_handler = _library.TIFFSetErrorHandler(_handle_error)
