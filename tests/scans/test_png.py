import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from paraph.shared.errors import ImageError
from paraph.workers.io.decoding import read_scan
from paraph.workers.io.png import select_decoder

COLOUR_TYPES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
"""The number of channels of each."""


def encode_png(stream, width, height, colour_type=0, chunk_bytes=50):
    chunks = [(b"IHDR", struct.pack(">2I5B", width, height, 8, colour_type, 0, 0, 0))]
    chunks += [(b"PLTE", bytes(range(256)) * 3)] * (colour_type == 3)
    chunks += [(b"IDAT", stream[start : start + chunk_bytes]) for start in range(0, len(stream), chunk_bytes)]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(data).to_bytes(4) + name + data + zlib.crc32(name + data).to_bytes(4)
        for name, data in [*chunks, (b"IEND", b"")]
    )


@pytest.mark.parametrize("colour_type", COLOUR_TYPES)
@pytest.mark.parametrize("max_residual", [2, 256])
def test_random_filters_give_pillows_pixels(colour_type, max_residual):
    generator = np.random.default_rng(colour_type)
    for width, height in [(1, 1), (1, 20), (37, 40), (300, 90)]:
        rows = generator.integers(0, max_residual, (height, 1 + width * COLOUR_TYPES[colour_type]), np.uint8)
        rows[:, 0] = generator.integers(0, 5, height)
        data = encode_png(zlib.compress(rows), width, height, colour_type, chunk_bytes=width + 20)
        image = Image.open(io.BytesIO(data))
        select_decoder(image)
        assert image.tile[0].codec_name != "zip"
        np.testing.assert_array_equal(image, Image.open(io.BytesIO(data)))


@pytest.mark.parametrize(
    "stream",
    [
        zlib.compress(bytes(11 * 9)),
        zlib.compress(bytes(11 * 10))[:-12],
        zlib.compress(bytes(11 * 10))[:-1] + b"?",
        zlib.compress(b"\5" * 11 * 10),
    ],
    ids=["missing row", "truncated", "wrong checksum", "unknown filter"],
)
def test_damaged_pixel_data_is_refused(stream):
    with pytest.raises(ImageError, match=r"a\.png is truncated or damaged"):
        read_scan(encode_png(stream, 10, 10), "a.png")


def test_data_beyond_the_last_row_is_ignored():
    assert read_scan(encode_png(zlib.compress(bytes(10**6)), 10, 10), "a.png").grey.shape == (10, 10)
