"""The keypoints of `strokes`, each with a second shape that a network has learned."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array, Mask
from paraph.workers.features.strokes import SHAPE_NORM, InkKeypoints, Strokes
from paraph.workers.networks.base import RESNET_18, Network

if TYPE_CHECKING:
    from torch import nn

    from paraph.workers.features.pages import Rendering

DIMENSIONS = 64
"""The length of a learned shape, which fills the last columns of a keypoint's row."""
LOCALITY = 0.1
"""The `locality` with which learned shapes are paired, both in training and in matching."""

_STROKES = Strokes()


class Learned(Network):
    """The features of `strokes`, and at each keypoint 64 numbers from the first two layers of a ResNet-18."""

    version = "3"
    form = "learned keypoints"
    default_matcher = "learned-keypoints"
    images_per_batch = 1
    random_layers = ("head",)

    weights: str | None = RESNET_18
    steps: int = Field(1500, ge=0, le=1_000_000)
    learning_rate: float = Field(1e-3, gt=0, le=1)
    unit_px: int = Field(28, ge=8, le=96)
    """The signature's unit of length, as the network sees it."""
    altered: float = Field(0.15, ge=0, le=1)
    """The fraction of training images with another pen or scanner."""

    def module(self) -> "nn.Module":
        from paraph.workers.networks.resnet import KeypointNetwork

        return KeypointNetwork(DIMENSIONS)

    def loss(self) -> "nn.Module":
        from paraph.workers.networks.losses import PairLoss, compute_keypoint_distances

        return PairLoss(compute_keypoint_distances)

    def inputs(self, masks: Sequence[Mask], random: np.random.Generator | None) -> tuple[Array, ...]:
        from paraph.workers.features.pages import Rendering, render_augmented

        if random:
            return _pack_inputs(
                render_augmented(masks, _STROKES.keypoints, self.unit_px, self.altered, random)
            )
        return _pack_inputs(
            [
                Rendering.from_keypoints(InkKeypoints.from_mask(mask, _STROKES.keypoints), self.unit_px)
                for mask in masks
            ]
        )

    def extract_batch(self, masks: Sequence[Mask]) -> Iterable[Array]:
        """Each mask is rendered on its own page, so that its features do not depend on the batch."""
        from paraph.workers.features.pages import Rendering

        for mask in masks:
            keypoints = InkKeypoints.from_mask(mask, _STROKES.keypoints)
            (outputs,) = self.compute_outputs(
                _pack_inputs([Rendering.from_keypoints(keypoints, self.unit_px)])
            )
            yield np.hstack(
                [_STROKES.describe_keypoints(mask, keypoints), np.rint(SHAPE_NORM * outputs[:, -DIMENSIONS:])]
            )


def _pack_inputs(renderings: Sequence["Rendering"]) -> tuple[Array, ...]:
    from paraph.workers.features.pages import pack_page

    return *pack_page(renderings), np.sqrt(LOCALITY) * np.array(
        [rendering.positions for rendering in renderings]
    )
