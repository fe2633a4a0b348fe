"""Scanned documents composed from ink layers, with the share of each pixel's darkness that is handwriting.

Images are (batch, channels, height, width) tensors of reflectance from 0 to 1.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

_LUMA = (0.299, 0.587, 0.114)
_JPEG_BLOCK = 8


class CompositeSampler:
    """Draws random composites from banks (count, SIDE, SIDE) of uint8 layers, on the banks' device."""

    def __init__(self, banks: dict[str, Tensor], batch_size: int, side: int) -> None:
        self._banks, self._batch_size, self._side = banks, batch_size, side
        self._device = banks["handwriting"].device
        self._luma = torch.tensor(_LUMA, device=self._device).view(1, 3, 1, 1)
        # Black, blue-black, blue, bright blue, violet, red and green, as absorption of red, green and blue.
        colours = [(1, 1, 1)] * 5 + [(1, 1, 0.8), (1, 0.92, 0.5), (1, 0.92, 0.5), (1, 0.85, 0.3)]
        colours += [(0.75, 1, 0.45), (0.25, 1, 0.95), (1, 0.55, 0.85)]
        self._ink_colours = torch.tensor(colours, device=self._device)
        indices = torch.arange(_JPEG_BLOCK, device=self._device)
        self._dct = torch.cos((indices + 0.5) * indices[:, None] * math.pi / _JPEG_BLOCK) / 2
        self._dct[0] /= math.sqrt(2)
        self._quantisation = (10 + 7 * (indices + indices[:, None])) / 255

    def sample_batch(self) -> tuple[Tensor, Tensor]:
        """Return the RGB darkness (N, 3, side, side) and the network's two targets (N, 2, side, side).

        The targets are the fraction of the grey darkness that is due to handwriting, and the mask of its strokes.
        """
        pen_colour = self._draw_ink_colour() * self._draw_uniform(0.12, 1.2).clamp(max=1).sqrt()
        pen_layer = self._draw_layer("handwriting", 0.9)
        background = self._draw_background(pen_colour)
        pen = 1 - pen_layer * pen_colour
        # Wet inks multiply, and opaque ones hide each other.
        opacity = self._draw_uniform(-0.7, 1).clamp(0)
        image = torch.lerp(pen * background, torch.minimum(pen, background), opacity)
        blurred = self._blur(torch.cat([image, pen_layer], dim=1))
        image, pen_layer = blurred[:, :3], blurred[:, 3:]
        pen_darkness = self._convert_to_grey(pen_colour)
        fraction = pen_layer * pen_darkness / (1 - self._convert_to_grey(image)).clamp(min=0.02)

        darkness = self._simulate_scanner(image)
        is_bilevel = self._draw_bernoulli(0.14)
        min_coverage = self._draw_uniform(0.25, 0.65)
        bilevel = self._binarise(darkness, min_coverage * pen_darkness)
        # A two-level scan gets grey edges when it is reduced to the network's resolution.
        smoothing = self._draw_uniform(-0.3, 0.8).clamp(min=0)
        bilevel = torch.lerp(bilevel, _smooth(bilevel), smoothing)
        darkness = torch.where(is_bilevel, bilevel, darkness)
        stroke_mask = 4 * (pen_layer - torch.where(is_bilevel, 0.8 * min_coverage, 0.28)) + 0.5
        fraction = torch.where(is_bilevel, stroke_mask, fraction)
        return darkness, torch.cat([fraction, stroke_mask], dim=1).clamp(0, 1)

    def _draw_background(self, pen_colour: Tensor) -> Tensor:
        """Return the reflectance of all that is printed or stamped."""
        has_print = self._draw_bernoulli(0.92)
        background = torch.ones(self._batch_size, 3, self._side, self._side, device=self._device)
        for kind, probability in (("form", 0.55), ("form", 0.1), ("stamp", 0.48)):
            colour = self._draw_ink_colour() * self._draw_uniform(0.1, 1).sqrt()
            is_black = self._draw_bernoulli(0.55 if kind == "form" else 0)
            colour = torch.where(is_black, self._draw_uniform(0.7, 1), colour)
            colour = torch.where(self._draw_bernoulli(0.45), pen_colour, colour)
            background *= 1 - self._draw_layer(kind, probability) * (has_print * colour)
        for kind, probability in (("pattern", 0.36), ("pattern", 0.06)):
            # A few patterns are as dark as the pen, which they all are in a two-level scan.
            strength = self._draw_uniform(0.08, 0.52) + self._draw_bernoulli(0.1) * self._draw_uniform(0, 0.4)
            hue = 1 - self._draw_uniform(0, 0.9) * self._draw_uniform(0, 1, channels=3)
            colour = torch.where(
                self._draw_bernoulli(0.2), pen_colour, hue * pen_colour.amax(1, keepdim=True)
            )
            background *= 1 - self._draw_layer(kind, probability) * (has_print * strength * colour)
        show_through = _smooth(self._draw_layer("form", 0.06).flip(3))
        return background * (1 - show_through * self._draw_uniform(0.05, 0.25))

    def _binarise(self, darkness: Tensor, threshold: Tensor) -> Tensor:
        """Threshold the darkness, or dither it with high-pass noise, which resembles error diffusion."""
        grey = self._convert_to_grey(darkness)
        noise = torch.randn_like(grey)
        dither = torch.sigmoid(1.8 * (noise - _smooth(noise)))
        return (grey > torch.where(self._draw_bernoulli(0.15), 2 * threshold * dither, threshold)).float()

    def _draw_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self._batch_size, channels, 1, 1, device=self._device)

    def _draw_bernoulli(self, probability: float) -> Tensor:
        return self._draw_uniform(0, 1) < probability

    def _draw_ink_colour(self) -> Tensor:
        indices = torch.randint(len(self._ink_colours), (self._batch_size,), device=self._device)
        jitter = self._draw_uniform(0, 0.15) * self._draw_uniform(0, 1, channels=3)
        return self._ink_colours[indices][..., None, None] * (1 - jitter)

    def _draw_layer(self, kind: str, probability: float) -> Tensor:
        """Return a random crop of a layer, slightly scaled and rotated, or zeros with 1 - `probability`."""
        bank = self._banks[kind]
        layers = bank[torch.randint(len(bank), (self._batch_size,), device=self._device)][:, None] / 255
        scale = self._side / bank.shape[-1] * self._draw_uniform(0.7, 1.3)
        shift_x, shift_y = (0.8 * (1 - scale) * self._draw_uniform(-1, 1, channels=2)).split(1, dim=1)
        angle, mirror = self._draw_uniform(-0.02, 0.02), 1 - 2 * self._draw_bernoulli(0.03)
        axis = scale * torch.linspace(-1, 1, self._side, device=self._device)
        x, y = mirror * axis, axis.mT
        grid = torch.stack([x + (shift_x - angle * y), y + (shift_y + angle * x)], dim=-1)[:, 0]
        return functional.grid_sample(layers, grid, align_corners=False) * self._draw_bernoulli(probability)

    def _convert_to_grey(self, image: Tensor) -> Tensor:
        return (image * self._luma).sum(dim=1, keepdim=True)

    def _blur(self, image: Tensor) -> Tensor:
        """Blur or, like some scanners, sharpen. A few images are as blurred as an enlarged scan or a photograph."""
        for weight in (self._draw_uniform(-0.4, 0.7), self._draw_bernoulli(0.1) * self._draw_uniform(0.3, 1)):
            image = torch.lerp(image, _smooth(image), weight).clamp(0, 1)
        return image

    def _simulate_scanner(self, image: Tensor) -> Tensor:
        """Add tint, shading, colour fringes, noise and JPEG artefacts. Return the darkness relative to the paper."""
        paper = self._draw_uniform(0.7, 1) * (1 - self._draw_uniform(0, 0.25, channels=3))
        shading = torch.rand(self._batch_size, 3, 3, 3, device=self._device)
        shading = (
            functional.interpolate(shading, self._side, mode="bilinear") * self._draw_uniform(0, 0.45) ** 2
        )
        image = image * paper * (1 - shading)
        fringed = torch.cat([image[:, :1].roll(1, 2), image[:, 1:2], image[:, 2:].roll(-1, 2)], dim=1)
        image = torch.lerp(image, fringed, self._draw_uniform(-0.8, 0.4).clamp(min=0))
        noise = torch.randn_like(image[:, :1]) + 0.5 * torch.randn_like(image)
        image = image + noise * self._draw_uniform(-0.05, 0.17).clamp(min=0) ** 2
        image = torch.where(self._draw_bernoulli(0.6), self._compress(image), image)
        is_grey = self._draw_bernoulli(0.4)
        image, paper = (torch.where(is_grey, self._convert_to_grey(part), part) for part in (image, paper))
        return (1 - image / (paper * self._draw_uniform(0.94, 1.04))).clamp(0, 1)

    def _compress(self, image: Tensor) -> Tensor:
        """Quantise the luma's cosine transform and subsample the chroma, as JPEG does."""
        luma = self._convert_to_grey(image)
        chroma = functional.interpolate(
            functional.avg_pool2d(image - luma, 2), scale_factor=2, mode="bilinear"
        )
        count = self._side // _JPEG_BLOCK
        blocks = luma.view(-1, count, _JPEG_BLOCK, count, _JPEG_BLOCK).transpose(2, 3)
        steps = self._draw_uniform(0.1, 1)[..., None] * self._quantisation
        blocks = self._dct.T @ ((self._dct @ blocks @ self._dct.T / steps).round() * steps) @ self._dct
        return blocks.transpose(2, 3).reshape(luma.shape) + chroma


def _smooth(image: Tensor) -> Tensor:
    """Return the mean of each 3 × 3 window. On a CPU, sums of slices are much quicker than `avg_pool2d`."""
    padded = functional.pad(image, (1, 1, 1, 1), "replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
