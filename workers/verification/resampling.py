"""Lanczos resizing and bicubic rotation of 8-bit images, which give the pixels of Pillow 13 up to rounding.

`train` resamples thousands of scans. Pillow's loops are scalar and took a fifth of its time, so these loops are
arranged for LLVM to vectorise.
"""

import math

import numpy as np

from paraph.shared.records.base import Array
from paraph.shared.records.images import Grey
from paraph.workers.jit import compile_kernel

_LANCZOS_LOBES = 3
_FRACTION_BITS = 22
_BORDER = 2
"""A bicubic filter reads this many pixels beyond the image."""


def resize_lanczos(pixels: Array, width: int, height: int) -> Array:
    """Return grey levels (H, W) or colours (H, W, 3) at another size."""
    # Each pass rounds to 8 bits, so their order matters. This is Pillow's rule.
    if len(pixels) - height > max(0, 2 * (pixels.shape[1] - width)):
        pixels = _resize_rows(pixels, height)
    return _resize_rows(_resize_rows(pixels.swapaxes(0, 1), width).swapaxes(0, 1), height)


def _resize_rows(pixels: Array, row_count: int) -> Array:
    """Resample along the first axis. The result is a new C-contiguous array."""
    source = np.array(pixels, order="C")
    if row_count == len(source):
        return source
    scale = len(source) / row_count
    stretch = max(scale, 1)
    resized = np.empty((row_count, *source.shape[1:]), np.uint8)
    _filter_rows(source.reshape(len(source), -1), scale, stretch, resized.reshape(row_count, -1))
    return resized


@compile_kernel
def _filter_rows(source: Array, scale: float, stretch: float, target: Array) -> None:
    """Fill `target` with weighted sums of the rows of `source`, in fixed point."""
    support = _LANCZOS_LOBES * stretch
    weights, sums = np.empty(2 * int(support) + 3), np.empty(source.shape[1], np.int32)
    for row in range(len(target)):
        centre = (row + 0.5) * scale
        first, stop = max(int(centre - support + 0.5), 0), min(int(centre + support + 0.5), len(source))
        total = 0.0
        for tap in range(stop - first):
            angle = (first + tap - centre + 0.5) / stretch * math.pi
            lobe_angle = angle / _LANCZOS_LOBES
            weights[tap] = math.sin(angle) / angle * (math.sin(lobe_angle) / lobe_angle) if angle else 1.0
            total += weights[tap]
        for x in range(len(sums)):
            sums[x] = 1 << (_FRACTION_BITS - 1)
        for tap in range(stop - first):
            scaled = weights[tap] / total * (1 << _FRACTION_BITS)
            line, weight = source[first + tap], np.int32(scaled + math.copysign(0.5, scaled))
            for x in range(len(sums)):
                sums[x] += weight * line[x]
        line = target[row]
        for x in range(len(sums)):
            line[x] = min(max(sums[x] >> _FRACTION_BITS, 0), 255)


def rotate_bicubic(grey: Grey, degrees: float, fill_level: int) -> Grey:
    """Rotate anticlockwise onto the smallest canvas that holds the image, whose corners get `fill_level`."""
    if degrees % 90 == 0:
        return np.rot90(grey, int(degrees // 90)).copy()
    angle = -math.radians(degrees % 360)
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    linear, size = np.array([[cos, sin], [-sin, cos]]), np.array(grey.shape[::-1])
    corners = (size * [[0, 0], [1, 0], [1, 1], [0, 1]] - size / 2) @ linear.T + size / 2
    canvas_size = (np.ceil(corners.max(axis=0)) - np.floor(corners.min(axis=0))).astype(int)
    offset_x, offset_y = size / 2 - linear @ canvas_size / 2
    rotated = np.empty(canvas_size[::-1], np.uint8)
    padded = np.pad(np.ascontiguousarray(grey), _BORDER, mode="edge")
    # Element i of `windows` holds the four pixels from i of the flattened image, so one load reads a row of a patch.
    windows = np.ndarray(padded.size - 3, "<u4", padded, strides=1).copy()
    _sample_bicubic(windows, size[0], size[1], cos, sin, offset_x, offset_y, fill_level, rotated)
    return rotated


@compile_kernel
def _sample_bicubic(
    windows: Array,
    width: int,
    height: int,
    cos: float,
    sin: float,
    offset_x: float,
    offset_y: float,
    fill_level: int,
    target: Grey,
) -> None:
    """Fill `target` from an image of `width` × `height` pixels. The other numbers map its pixels into that image."""
    stride, column_count = width + 2 * _BORDER, target.shape[1]
    patches, fractions = np.empty((4, column_count), np.uint32), np.empty((2, column_count))
    for row in range(len(target)):
        first, count = 0, 0
        for column in range(column_count):
            x = cos * (column + 0.5) + sin * (row + 0.5) + offset_x
            y = -sin * (column + 0.5) + cos * (row + 0.5) + offset_y
            target[row, column] = fill_level
            if 0 <= x < width and 0 <= y < height:
                left, top = np.floor(x - 0.5), np.floor(y - 0.5)
                corner = (int(top) + _BORDER - 1) * stride + int(left) + _BORDER - 1
                for line in range(4):
                    patches[line, np.uintp(count)] = windows[np.uintp(corner + line * stride)]
                fractions[0, np.uintp(count)], fractions[1, np.uintp(count)] = x - 0.5 - left, y - 0.5 - top
                first, count = column - count, count + 1
        inside = target[row, first:]
        for index in range(count):
            dx = fractions[0, index]
            level = _interpolate_cubic(
                _interpolate_window(patches[0, index], dx),
                _interpolate_window(patches[1, index], dx),
                _interpolate_window(patches[2, index], dx),
                _interpolate_window(patches[3, index], dx),
                fractions[1, index],
            )
            inside[index] = np.int32(min(max(level, 0.0), 255.0))


@compile_kernel
def _interpolate_window(window: int, fraction: float) -> float:
    a, b = np.float64(np.uint8(window)), np.float64(np.uint8(window >> 8))
    c, d = np.float64(np.uint8(window >> 16)), np.float64(np.uint8(window >> 24))
    return _interpolate_cubic(a, b, c, d, fraction)


@compile_kernel
def _interpolate_cubic(a: float, b: float, c: float, d: float, fraction: float) -> float:
    """Return the value at `fraction` of the way from `b` to `c`, by cubic convolution with a = −1 (Keys, 1981)."""
    return b + fraction * (c - a + fraction * (2 * (a - b) + c - d + fraction * (b - a - c + d)))
