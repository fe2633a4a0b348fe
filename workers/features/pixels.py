"""Baseline features of a fixed-size thumbnail: HOG, and the principal components of its pixels."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array, Arrays, Mask
from paraph.shared.records.images import Signature
from paraph.workers.components import Features, TrainableFeatures

_HOG_CELL_PX = 16


def make_thumbnail(image: Array, height: int) -> Array:
    """Resize an image to float32 (height, 2 × height), with antialiasing and without keeping its aspect ratio."""
    from PIL import Image

    thumbnail = Image.fromarray(image.astype(np.float32)).resize(
        (2 * height, height), Image.Resampling.BILINEAR
    )
    return np.asarray(thumbnail)


class Hog(Features):
    """Histograms of oriented gradients (Dalal and Triggs, 2005) of the grey levels, on cells × (2 × cells) cells."""

    needs = "signature"

    cells: int = Field(4, ge=2, le=16)
    """Rows of cells."""
    directions: int = Field(9, ge=2, le=36)
    """Bins of each histogram, over 180°."""

    def extract(self, signature: Signature) -> Array:
        from skimage.feature import hog

        thumbnail = make_thumbnail(signature.grey, self.cells * _HOG_CELL_PX)
        return hog(thumbnail, self.directions, (_HOG_CELL_PX, _HOG_CELL_PX), cells_per_block=(2, 2))


class PixelPca(TrainableFeatures):
    """Principal components of a thumbnail of the mask, fitted on each split's training signatures."""

    height: int = Field(12, ge=2, le=64)
    """Rows of the thumbnail, which is twice as wide."""
    components: int = Field(40, ge=1, le=1024)
    """The maximum number of components."""

    def fit(self, masks: Sequence[Mask], writers: Array, genuine: Array, seed: int) -> Arrays:
        from sklearn.decomposition import PCA

        pixels = np.array([self._flatten_mask(mask) for mask in masks], np.float64)
        pca = PCA(min(self.components, *pixels.shape), random_state=seed).fit(pixels)
        return {"centre": pca.mean_, "axes": pca.components_}

    def extract(self, mask: Mask) -> Array:
        return self.model["axes"] @ (self._flatten_mask(mask) - self.model["centre"])

    def _flatten_mask(self, mask: Mask) -> Array:
        """Return the square root of each pixel's fraction of the ink, which does not depend on the pen's width."""
        ink = make_thumbnail(mask, self.height).ravel()
        return np.sqrt(ink / ink.sum())
