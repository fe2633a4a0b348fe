"""The input of the network of `learned`: signatures rendered at a common scale, and packed onto one page."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image
from scipy import ndimage

from paraph.shared.records.base import Array, Mask
from paraph.workers.features.ink import compute_weight_map
from paraph.workers.features.strokes import InkKeypoints

MAX_AREA_PX = 200_000
MARGIN_PX = 8
_SIZE_STEP_PX = 16
"""PyTorch compiles a kernel for each page size, so sizes are rounded up to a multiple of this."""
_LOG_STRETCH_STD = 0.08
_MAX_LOG_GAMMA = 0.3
_MAX_WEIGHT = 3


@dataclass(frozen=True)
class Rendering:
    """One signature at the network's scale, with its keypoints."""

    image: Array
    """(2, H, W): the darkness, and the darkness times the stroke weight."""
    pixels: Array
    """(K, 2), the keypoints as (x, y) in `image`."""
    positions: Array
    """(K, 2), the keypoints relative to the signature's centre, in its unit of length."""

    @classmethod
    def from_keypoints(cls, keypoints: InkKeypoints, unit_px: float, stretch: Array | float = 1) -> Self:
        """Resize the ink so that its unit of length is `unit_px` pixels, times `stretch` along x and y."""
        darkness = keypoints.ink.darkness
        weights = compute_weight_map(keypoints.ink, keypoints.pixels).clip(-_MAX_WEIGHT, _MAX_WEIGHT)
        old_size = np.array(darkness.shape[::-1])
        scale = min(unit_px / keypoints.unit, np.sqrt(MAX_AREA_PX / old_size.prod())) * stretch
        new_size = np.ceil(old_size * scale).astype(int)
        planes = (Image.fromarray(plane) for plane in (darkness, darkness * weights))
        image = np.array([plane.resize(tuple(new_size), Image.Resampling.BILINEAR) for plane in planes])
        return cls(image, (keypoints.pixels + 0.5) * new_size / old_size - 0.5, keypoints.positions)

    def flip_horizontally(self) -> Self:
        pixels = self.pixels * [-1, 1] + [self.image.shape[2] - 1, 0]
        return type(self)(self.image[..., ::-1], pixels, self.positions * [-1, 1])

    def swap_axes(self) -> Self:
        return type(self)(self.image.swapaxes(1, 2), self.pixels[:, ::-1], self.positions[:, ::-1])


def render_augmented(
    masks: Sequence[Mask],
    keypoint_count: int,
    unit_px: float,
    altered_fraction: float,
    random: np.random.Generator,
) -> list[Rendering]:
    """Render one writer's masks for a training step.

    All get the same stretch, flips and transposition, which simulates a new writer. Each gets its own gamma and
    margin, and with probability `altered_fraction` a broader pen or a coarser scan.
    """
    stretch = np.exp(random.normal(0, _LOG_STRETCH_STD, 2))
    flip_x, flip_y, transpose = random.random(3) < 0.5
    renderings = []
    for mask in masks:
        scanned = _simulate_pen_or_scanner(mask, random) if random.random() < altered_fraction else mask
        rendering = Rendering.from_keypoints(
            InkKeypoints.from_mask(scanned, keypoint_count), unit_px, stretch
        )
        if flip_x:
            rendering = rendering.flip_horizontally()
        if flip_y:
            rendering = rendering.swap_axes().flip_horizontally().swap_axes()
        if transpose:
            rendering = rendering.swap_axes()
        left, top = shift = random.integers(MARGIN_PX, size=2)
        image = np.pad(rendering.image, ((0, 0), (top, 0), (left, 0)))
        image[0] **= np.exp(random.uniform(-_MAX_LOG_GAMMA, _MAX_LOG_GAMMA))
        renderings.append(replace(rendering, image=image, pixels=rendering.pixels + shift))
    return renderings


def _simulate_pen_or_scanner(mask: Mask, random: np.random.Generator) -> Mask:
    if random.random() < 0.5:
        return ndimage.maximum_filter(np.pad(mask, 1), int(random.integers(2, 4)))
    size = np.ceil(np.array(mask.shape[::-1]) * random.uniform(0.5, 0.8)).astype(int)
    coarse = np.asarray(Image.fromarray(mask.astype(np.float32)).resize(tuple(size), Image.Resampling.BOX))
    return coarse >= 0.4 * coarse.max()


def pack_page(renderings: Sequence[Rendering]) -> tuple[Array, Array]:
    """Return one page (2, H, W) that holds all N renderings, and their keypoints (N, K, 2) on it.

    A batch of images that were padded to one size would be mostly paper.
    """
    shapes = np.array([rendering.image.shape[1:] for rendering in renderings]) + 2 * MARGIN_PX
    # Stack along whichever axis gives the smaller page.
    axis = int((shapes.sum(axis=0) * shapes.max(axis=0)[::-1]).argmin())
    corners = np.zeros_like(shapes)
    corners[1:, axis] = shapes[:-1, axis].cumsum()
    page_shape = -(-(corners + shapes).max(axis=0) // _SIZE_STEP_PX) * _SIZE_STEP_PX
    page = np.zeros((2, *page_shape), np.float32)
    pixels = []
    for rendering, (top, left) in zip(renderings, corners + MARGIN_PX, strict=True):
        _, height, width = rendering.image.shape
        page[:, top : top + height, left : left + width] = rendering.image
        pixels.append(rendering.pixels + np.array([left, top]))
    return page, np.array(pixels)
