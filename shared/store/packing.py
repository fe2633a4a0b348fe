"""Two lossless encodings that make stored arrays smaller.

Triangles. If the lower triangle of an array's leading square mirrors the upper one or is zero, only the upper one is
stored. This saves a quarter of a table of dissimilarities, and half of a discriminant's quadratic form.

Integers. Trailing columns of small integers, such as masks and keypoint descriptors, are compressed with Zstandard.
"""

import numpy as np
import zstandard

from paraph.shared.records.base import Array, Arrays

_MIN_PACKED_BYTES = 4096
_UPPER_SUFFIX = "@upper"
_LAYOUT_SUFFIX = "@layout"
"""Names the array [is_mirrored, row_count, column_count]."""
_COMPRESSED_SUFFIX = "@bytes"


def pack_triangles(arrays: Arrays) -> Arrays:
    """Drop the redundant lower triangle of each float array of shape (rows, columns ≥ rows, ...)."""
    packed = dict(arrays)
    for name, array in arrays.items():
        is_wide = array.ndim > 1 and 1 < len(array) <= array.shape[1]
        if not is_wide or array.dtype.kind != "f" or array.nbytes < _MIN_PACKED_BYTES:
            continue
        square = array[:, : len(array)]
        lower_mask = np.tri(len(array), k=-1, dtype=bool)
        lower = square[lower_mask]
        is_mirrored = lower.any()
        if not is_mirrored or np.array_equal(lower, square.swapaxes(0, 1)[lower_mask]):
            packed[name + _UPPER_SUFFIX] = packed.pop(name)[_get_upper_mask(*array.shape[:2])]
            packed[name + _LAYOUT_SUFFIX] = np.array([is_mirrored, *array.shape[:2]])
    return packed


def unpack_triangles(packed: Arrays) -> Arrays:
    """Invert `pack_triangles`. The restored arrays are read-only."""
    arrays = dict(packed)
    for name in _list_packed_names(packed, _UPPER_SUFFIX):
        values = arrays.pop(name + _UPPER_SUFFIX)
        is_mirrored, row_count, column_count = arrays.pop(name + _LAYOUT_SUFFIX)
        array = np.zeros((row_count, column_count, *values.shape[1:]), values.dtype)
        array[_get_upper_mask(row_count, column_count)] = values
        if is_mirrored:
            square = array[:, :row_count]
            lower_mask = np.tri(row_count, k=-1, dtype=bool)
            square[lower_mask] = square.swapaxes(0, 1)[lower_mask]
        array.flags.writeable = False
        arrays[name] = array
    return arrays


def pack_integers(arrays: Arrays) -> Arrays:
    """Compress each array's trailing integer columns. The columns before them stay under the array's name."""
    packed = dict(arrays)
    for name, array in arrays.items():
        if array.nbytes < _MIN_PACKED_BYTES:
            continue
        integers = _get_trailing_integer_columns(array)
        if integers.size:
            # Low and high bytes have different statistics, so each forms a plane of its own.
            planes = integers.reshape(-1, 1).view(np.uint8).T.copy()
            packed[name] = array[..., : -integers.shape[-1]]
            packed[name + _COMPRESSED_SUFFIX] = np.frombuffer(zstandard.compress(planes.data, 1), np.uint8)
    return packed


def unpack_integers(packed: Arrays) -> Arrays:
    """Invert `pack_integers`. The restored arrays are read-only."""
    arrays = dict(packed)
    for name in _list_packed_names(packed, _COMPRESSED_SUFFIX):
        leading_columns = arrays[name]
        compressed = arrays.pop(name + _COMPRESSED_SUFFIX)
        integers: Array = np.frombuffer(zstandard.decompress(compressed.data), np.uint8)
        if leading_columns.dtype != np.uint8:
            low_bytes, high_bytes = integers.reshape(2, -1)
            integers = high_bytes.astype(np.int16) << 8 | low_bytes
        trailing_columns = integers.reshape(*leading_columns.shape[:-1], -1)
        arrays[name] = np.concatenate([leading_columns, trailing_columns], axis=-1)
        arrays[name].flags.writeable = False
    return arrays


def _list_packed_names(packed: Arrays, suffix: str) -> list[str]:
    return [name.removesuffix(suffix) for name in packed if name.endswith(suffix)]


def _get_upper_mask(row_count: int, column_count: int) -> Array:
    return ~np.tri(row_count, column_count, k=-1, dtype=bool)


def _get_trailing_integer_columns(array: Array) -> Array:
    """Return them as uint8 or little-endian int16, or an empty array if there are none."""
    if array.dtype == np.uint8:
        return array
    if array.dtype != np.float32 or not float(array.flat[-1]).is_integer():
        return np.empty(0)
    with np.errstate(invalid="ignore"):
        integers = array.astype("<i2")
    inexact_columns = np.flatnonzero((integers != array).reshape(-1, array.shape[-1]).any(axis=0))
    start = inexact_columns[-1] + 1 if len(inexact_columns) else 0
    return integers[..., start:]
