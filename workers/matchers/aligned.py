"""The pair network `aligned`, which aligns the keypoints of two signatures and then judges how they differ."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array, Mask
from paraph.workers.features.strokes import (
    LOG_WIDTH,
    POSITION,
    SHAPE,
    SHAPE_NORM,
    InkKeypoints,
    Strokes,
    compute_log_size,
    compute_style,
    quantise_root_histograms,
)
from paraph.workers.networks.base import PRETRAINED, PairNetwork

if TYPE_CHECKING:
    from torch import Tensor, nn

WEIGHT_WINDOWS = (1, 0.5, 3)
"""The stroke's weight is measured over Gaussian windows of these standard deviations, in stroke widths."""
DETAIL_CELLS, DETAIL_CELL_SIZE, DETAIL_DIRECTIONS = 2, 0.11, 12
"""A second, finer set of orientation histograms. The size is in the signature's unit of length."""
MAX_SIZE_DIFFERENCE = 0.5
_PAIRS_PER_PASS = 16
"""Larger batches do not fit in a CPU's cache."""
_STROKES = Strokes()


class Aligned(PairNetwork):
    """A pair network on the keypoints of `strokes`. It reads masks, and starts from the weights that Paraph ships.

    The network sees neither the size in pixels nor the pen's width. The dissimilarity vector has the network's score,
    the absolute differences in size and in width, and the signed difference in size. So `verify` can ignore the last
    three when the scanner or the pen differs.
    """

    size_cues = (1, 2, 3)
    cache_inputs = True
    images_per_batch = 256
    pairs_per_batch = 4096

    weights: str | None = PRETRAINED
    steps: int = Field(300, ge=0, le=1_000_000)
    writers_per_step: int = Field(4, ge=1, le=1024)
    learning_rate: float = Field(1e-3, gt=0, le=1)

    def module(self) -> "nn.Module":
        from paraph.workers.networks.alignment import AlignmentNetwork

        return AlignmentNetwork(_FLIPPED_COLUMNS.shape[1], len(WEIGHT_WINDOWS))

    def inputs(self, masks: Sequence[Mask], random: np.random.Generator | None) -> tuple[Array, ...]:
        return tuple(map(np.stack, zip(*map(describe_mask, masks), strict=True)))

    def augment(self, inputs: list["Tensor"], writers: "Tensor") -> list["Tensor"]:
        """Flip all of a writer's signatures alike, which makes a new writer."""
        import torch

        flips = torch.randint(len(_FLIP_SIGNS), writers.shape, device=writers.device)[writers]
        return flip_inputs(inputs, flips)

    def compare_pairs(self, features: Array, reference_indices: Array, questioned_indices: Array) -> Array:
        # The network is symmetric, so it scores each pair in one order only.
        pairs = np.sort(np.column_stack([reference_indices, questioned_indices]), axis=1)
        distinct_pairs, inverse = np.unique(pairs, axis=0, return_inverse=True)
        scores = -self.compute_log_odds(features, distinct_pairs, _PAIRS_PER_PASS)[inverse]
        sizes = features[:, -1, :2]
        size_changes = sizes[questioned_indices] - sizes[reference_indices]
        size_changes = size_changes.clip(-MAX_SIZE_DIFFERENCE, MAX_SIZE_DIFFERENCE)
        return np.hstack([scores, np.abs(size_changes), size_changes[:, :1]])


def describe_mask(mask: Mask) -> tuple[Array, Array, Array, Array]:
    """Return the network's inputs for one signature with K keypoints.

    Returns
    -------
    positions : (K, 2), from the signature's centre, in its unit of length.
    weights : (K, 3), the standardised stroke weight in each of `WEIGHT_WINDOWS`.
    shapes : (K, 240) bytes, two vectors of root histograms with norm 255: those of `strokes`, and the finer ones.
    measures : (5,), the log size and log stroke width in pixels, and the crowding, aspect and density of `strokes`.
    """
    from paraph.workers.features.ink import compute_orientation_histograms, compute_stroke_weights

    keypoints = InkKeypoints.from_mask(mask, _STROKES.keypoints)
    rows, ink = _STROKES.describe_keypoints(mask, keypoints), keypoints.ink
    cell_px = keypoints.unit * DETAIL_CELL_SIZE
    histograms = compute_orientation_histograms(
        ink.points / cell_px, ink.gradients, keypoints.pixels / cell_px, DETAIL_CELLS, DETAIL_DIRECTIONS
    )
    shapes = np.hstack([rows[:, SHAPE], quantise_root_histograms(histograms.reshape(len(rows), -1))])
    weights = np.column_stack(
        [compute_stroke_weights(ink, keypoints.pixels, window) for window in WEIGHT_WINDOWS]
    )
    measures = [*compute_log_size(rows[None]), rows[0, LOG_WIDTH], *compute_style(rows[None])[0]]
    shapes = np.rint(shapes * (255 / SHAPE_NORM)).astype(np.uint8)
    return rows[:, POSITION].copy(), weights.astype(np.float32), shapes, np.array(measures, np.float32)


def flip_inputs(inputs: list["Tensor"], flips: "Tensor") -> list["Tensor"]:
    """Return the inputs of N signatures as if their masks were flipped. `flips` (N,) are rows of `_FLIP_SIGNS`."""
    from paraph.workers.networks.devices import move_to_device

    positions, weights, shapes, measures = inputs
    signs, columns = (move_to_device(table)[flips, None] for table in (_FLIP_SIGNS, _FLIPPED_COLUMNS))
    return [positions * signs, weights, shapes.gather(2, columns.expand_as(shapes)), measures]


def _list_flipped_columns(x_sign: int, y_sign: int) -> Array:
    """Return, for each column of a flipped signature's shapes, the column of the original that it equals."""
    flipped_columns, offset = [], 0
    for cells, directions in [(_STROKES.cells, _STROKES.directions), (DETAIL_CELLS, DETAIL_DIRECTIONS)]:
        columns = offset + np.arange(cells**2 * directions).reshape(cells, cells, directions)
        bins = x_sign * y_sign * np.arange(directions) + (directions // 2 if x_sign < 0 else 0)
        flipped_columns.append(columns[::y_sign, ::x_sign, bins % directions].ravel())
        offset += columns.size
    return np.concatenate(flipped_columns)


_FLIP_SIGNS = np.array([[1, 1], [-1, 1], [1, -1], [-1, -1]], np.int8)
_FLIPPED_COLUMNS = np.array([_list_flipped_columns(*signs) for signs in _FLIP_SIGNS.tolist()])
