"""The forward pass of the handwriting segmenter, as matrix products, so that it needs neither PyTorch nor a runtime.

`benchmarks/segmenter/network.py` defines the same network for training. Images are (height, width, channels).
"""

from functools import cache
from importlib.resources import files

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from paraph.shared.records.base import Array, Arrays

DEPTHS = (0, 1, 2, 2, 2)
"""The residual blocks at each level. Every level halves the resolution."""
_BLOCK_VALUES = 150_000
"""Windows are copied for the matrix product in blocks of this size, which fit in the processor's cache."""


def compute_stroke_probabilities(darkness: Array, weights: Arrays) -> Array:
    """Return the probability (height, width) of a pen stroke, for RGB `darkness` from 0 to 1."""
    height, width, _ = darkness.shape
    multiple = 2 ** len(DEPTHS)
    # Blank padding would make the lines of a pattern end, as pen strokes do.
    features = np.pad(darkness, [(0, -height % multiple), (0, -width % multiple), (0, 0)], "symmetric")
    skips = []
    for level, depth in enumerate(DEPTHS):
        features = _rectify(_convolve(features, weights, f"encoder {level}", stride=2))
        for block in range(depth):
            features = _rectify(features + _convolve(features, weights, f"residual {level} {block}"))
        skips.append(features)
    for level in reversed(range(len(DEPTHS) - 1)):
        coarse = _convolve(features, weights, f"projection {level}")
        rows, columns, channels = coarse.shape
        merged = skips[level].reshape(rows, 2, columns, 2, channels)
        merged += coarse[:, None, :, None]
        features = _rectify(_convolve(_rectify(skips[level]), weights, f"decoder {level}"))
    # The head gives the 2 × 2 pixels at each position.
    rows, columns, _ = features.shape
    logits = _convolve(features, weights, "head").reshape(rows, columns, 2, 2).swapaxes(1, 2)
    return 0.5 + 0.5 * np.tanh(logits.reshape(2 * rows, 2 * columns)[:height, :width] / 2)


@cache
def load_weights() -> Arrays:
    """Return the shipped kernels (side, side, inputs, outputs) and biases, with batch normalisation folded in."""
    with files(__package__).joinpath("segmenter.npz").open("rb") as file, np.load(file) as stored:
        return {name: stored[name].astype(np.float32) for name in stored}


def _convolve(image: Array, weights: Arrays, name: str, stride: int = 1) -> Array:
    kernel, bias = weights[f"{name} kernel"], weights[f"{name} bias"]
    side, matrix = len(kernel), kernel.reshape(-1, len(bias))
    if side > 1:
        image = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    windows = sliding_window_view(image, kernel.shape[:3])[::stride, ::stride, 0]
    height, width = windows.shape[:2]
    output = np.empty((height * width, len(bias)), np.float32)
    row_count = max(1, _BLOCK_VALUES // (width * len(matrix)))
    for top in range(0, height, row_count):
        block = output[top * width : (top + row_count) * width]
        np.matmul(windows[top : top + row_count].reshape(-1, len(matrix)), matrix, out=block)
        block += bias
    return output.reshape(height, width, -1)


def _rectify(features: Array) -> Array:
    """Apply ReLU in place."""
    return np.maximum(features, 0, out=features)
