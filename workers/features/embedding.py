"""One vector for the whole signature, from a backbone that was trained on photographs. It is the usual baseline."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array, Mask
from paraph.workers.features.pixels import make_thumbnail
from paraph.workers.networks.base import RESNET_18, Network

if TYPE_CHECKING:
    from torch import nn


class Embedding(Network):
    """The pooled last layer of the backbone that `weights` names. It is frozen unless `steps` is set."""

    weights: str | None = RESNET_18
    steps: int = Field(0, ge=0, le=1_000_000)
    height: int = Field(96, ge=32, le=512)
    """The height of the input image, which is twice as wide."""

    def module(self) -> "nn.Module":
        return self.backbone()

    def inputs(self, masks: Sequence[Mask], random: np.random.Generator | None) -> Array:
        images = np.stack([make_thumbnail(mask, self.height) for mask in masks])[:, None]
        if random is None:
            return images
        # Flipping all of a writer's images alike makes a new writer.
        return np.flip(images, tuple(2 + np.flatnonzero(random.random(2) < 0.5)))
