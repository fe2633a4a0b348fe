"""A pixel decoder for the common kinds of PNG file, which takes about 60% of the time of Pillow's.

Pillow still parses the chunks and converts the pixels. This decoder inflates with ISA-L, and reverses the filters in a
kernel.
"""

from typing import Any

import numpy as np
from isal import isal_zlib
from PIL import Image, ImageFile, PngImagePlugin

from paraph.shared.records.base import Array
from paraph.workers.jit import compile_kernel

_DECODER_NAME = "paraph-png"
_PIXEL_BYTES = {"L": 1, "P": 1, "LA": 2, "RGB": 3, "RGBA": 4}
"""By Pillow's raw mode. These are the formats with 8 bits for each sample."""
_SUB, _UP, _AVERAGE, _PAETH = 1, 2, 3, 4


def select_decoder(image: PngImagePlugin.PngImageFile) -> None:
    """Make `image.load` use this module's decoder, unless the file is interlaced, animated or not of 8 bits."""
    if not image.info.get("interlace") and "bbox" not in image.info:
        image.tile = [
            tile._replace(codec_name=_DECODER_NAME, args=(tile.args,)) if tile.args in _PIXEL_BYTES else tile
            for tile in image.tile
        ]


class _Decoder(ImageFile.PyDecoder):
    def init(self, args: tuple[Any, ...]) -> None:
        (self._raw_mode,) = args
        self._inflater = isal_zlib.decompressobj()
        self._parts: list[bytes] = []
        self._inflated_bytes = 0

    def decode(self, buffer: Any) -> tuple[int, int]:
        pixel_bytes, row_count = _PIXEL_BYTES[self._raw_mode], self.state.ysize
        row_bytes = self.state.xsize * pixel_bytes
        expected_bytes = row_count * (1 + row_bytes)
        # The limit bounds the memory. Its extra byte lets the inflater reach the stream's checksum.
        self._parts.append(self._inflater.decompress(buffer, expected_bytes - self._inflated_bytes + 1))
        self._inflated_bytes += len(self._parts[-1])
        if self._inflated_bytes < expected_bytes:
            return len(buffer), 0
        filtered = np.frombuffer(b"".join(self._parts), np.uint8, expected_bytes).reshape(row_count, -1)
        self._parts.clear()
        if filtered[:, 0].max() > _PAETH:
            raise ValueError(f"a row has the unknown filter type {filtered[:, 0].max()}")
        rows = np.zeros((1 + row_count, row_bytes), np.uint8)
        _reverse_filters(filtered, pixel_bytes, rows)
        self.set_as_raw(rows[1:].data, self._raw_mode)  # type: ignore[arg-type]
        return -1, 0


Image.register_decoder(_DECODER_NAME, _Decoder)


@compile_kernel
def _reverse_filters(filtered: Array, pixel_bytes: int, rows: Array) -> None:
    """Fill `rows[1:]` from rows (H, 1 + W) that each start with their filter type. `rows[0]` must be zero."""
    width = rows.shape[1]
    for y in range(len(filtered)):
        filter_type, residuals, above, row = filtered[y, 0], filtered[y, 1:], rows[y], rows[y + 1]
        if filter_type in (0, _UP):
            weight = np.uint8(filter_type == _UP)
            for x in range(width):
                row[x] = residuals[x] + weight * above[x]
            continue
        # The other filters depend on the pixel to the left. Taking one channel at a time keeps it in a register.
        for channel in range(pixel_bytes):
            indices = range(channel, width, pixel_bytes)
            left: Any = (
                0  # A signed integer. numba's `int` would keep a byte unsigned, so bytes use np.int64.
            )
            corner: Any = 0
            if filter_type == _SUB:
                for x in indices:
                    left += np.int64(residuals[np.uintp(x)])
                    row[np.uintp(x)] = left
            elif filter_type == _AVERAGE:
                for x in indices:
                    left = (
                        np.int64(residuals[np.uintp(x)]) + ((left + np.int64(above[np.uintp(x)])) >> 1)
                    ) & 255
                    row[np.uintp(x)] = left
            else:
                for x in indices:
                    # Paeth's predictor is whichever of the three is nearest to left + upper − corner.
                    upper: Any = np.int64(above[np.uintp(x)])
                    low, high, pivot = min(left, upper), max(left, upper), 3 * corner - upper - left
                    prediction = high if pivot <= low else (low if high <= pivot else corner)
                    left, corner = (np.int64(residuals[np.uintp(x)]) + prediction) & 255, upper
                    row[np.uintp(x)] = left
