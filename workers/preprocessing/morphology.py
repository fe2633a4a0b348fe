"""Grey-level morphology with rectangular windows.

The sliding maximum doubles its span at each step, which is many times faster on a whole page than scipy's filter.
"""

import numpy as np

from paraph.shared.records.base import Array

_BOTH_AXES = (0, 1)


def compute_sliding_maximum(image: Array, window: int, axes: tuple[int, ...] = _BOTH_AXES) -> Array:
    """Return the maximum of each window that lies within `image`, so `axes` become `window - 1` shorter."""
    for axis in axes:
        image, span = image.swapaxes(0, axis), 1
        while span < window:
            step = min(span, window - span)
            image, span = np.maximum(image[step:], image[:-step]), span + step
        image = image.swapaxes(0, axis)
    return image


def dilate(image: Array, window: float, axes: tuple[int, ...] = _BOTH_AXES) -> Array:
    """Return scipy's `maximum_filter` of an unsigned or boolean image, for the nearest odd `window`."""
    radius = int(window) // 2
    padded = np.pad(image, [(radius, radius) if axis in axes else (0, 0) for axis in _BOTH_AXES], "edge")
    return compute_sliding_maximum(padded, 2 * radius + 1, axes)


def erode(image: Array, window: float, axes: tuple[int, ...] = _BOTH_AXES) -> Array:
    """Return scipy's `minimum_filter` of an unsigned or boolean image, for the nearest odd `window`."""
    return ~dilate(~image, window, axes)


def compute_closing(image: Array, window: int) -> Array:
    """Return the closing of `image`, extended at its edges. It fills dark marks narrower than `window`."""
    padded = np.pad(image, window - 1, mode="edge")
    return ~compute_sliding_maximum(~compute_sliding_maximum(padded, window), window)


def reduce_mask(mask: Array, factor: int) -> Array:
    """Return `mask` reduced by `factor` with max pooling, so that no thin line is lost."""
    return dilate(mask, factor + 1)[factor // 2 :: factor, factor // 2 :: factor]
