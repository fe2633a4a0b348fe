"""Image filters that `verify` needs for every scan. Importing scipy.ndimage would add a third to its time."""

import numpy as np

from paraph.shared.records.base import Array, Mask


def compute_distances(mask: Mask, limit: int) -> Array:
    """Return each pixel's Euclidean distance to the nearest false pixel, or `limit` if that is smaller."""
    squares = mask * np.min_scalar_type(2 * limit**2).type(limit**2)
    for axis in (0, 1):
        target = squares.swapaxes(0, axis)
        source, offset = target.copy(order="K"), 1
        while offset**2 < target.max():
            np.minimum(target[offset:], source[:-offset] + offset**2, out=target[offset:])
            np.minimum(target[:-offset], source[offset:] + offset**2, out=target[:-offset])
            offset += 1
    return np.sqrt(squares, dtype=np.float64)


def blur_gaussian(image: Array, sigma: float) -> Array:
    """Blur with a Gaussian that is truncated at 4σ. The image is mirrored at its edges."""
    radius = int(4 * sigma + 0.5)
    taps = np.exp(-0.5 / sigma**2 * np.arange(-radius, radius + 1) ** 2)
    taps /= taps.sum()
    for _ in range(2):
        padded = np.pad(image, ((radius, radius), (0, 0)), mode="symmetric")
        blurred = image * taps[radius]
        for tap in range(radius):
            blurred += (padded[tap:][: len(image)] + padded[2 * radius - tap :][: len(image)]) * taps[tap]
        image = blurred.T
    return image


def filter_minimum(image: Array) -> Array:
    """Return the minimum of each pixel's 3 × 3 neighbourhood."""
    for _ in range(2):
        padded = np.concatenate([image[:1], image, image[-1:]])
        image = np.minimum(np.minimum(padded[:-2], padded[2:]), image).T
    return np.ascontiguousarray(image)
