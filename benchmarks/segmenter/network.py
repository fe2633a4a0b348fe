"""The segmenter's network, and the export of its weights for workers/preprocessing/unet.py."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from paraph.shared.records.base import Arrays
from paraph.workers.preprocessing.unet import DEPTHS

_WIDTHS = (32, 32, 64, 96, 112)
"""The channels at 1/2 to 1/32 of the input's resolution."""
_HEAD_WIDTH, _OUTPUT_COUNT = 16, 2


class Segmenter(nn.Module):
    """A U-Net from RGB darkness (N, 3, H, W) to logits (N, 2, H, W). H and W are multiples of 32.

    The second output is the probability of a stroke. The first, the pen's share of the darkness, only guides training.
    The network works at half resolution and below, which costs about 7,000 multiplications for each input pixel.
    """

    def __init__(self) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(
            nn.Sequential(
                _build_block(inputs, width, kernel=4 if inputs == 3 else 3, stride=2),
                *(_ResidualBlock(width) for _ in range(depth)),
            )
            for (inputs, width), depth in zip(pairwise((3, *_WIDTHS)), DEPTHS, strict=True)
        )
        self.projections = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for fine, coarse in pairwise(_WIDTHS))
        self.decoders = nn.ModuleList(
            [_build_block(_WIDTHS[0], _HEAD_WIDTH), *(_build_block(width, width) for width in _WIDTHS[1:-1])]
        )
        self.head = nn.Conv2d(_HEAD_WIDTH, 4 * _OUTPUT_COUNT, 1)

    def forward(self, darkness: Tensor) -> Tensor:
        features, skips = darkness, []
        for encoder in self.encoders:
            features = encoder(features)
            skips.append(features)
        for level in reversed(range(len(self.decoders))):
            upsampled = functional.interpolate(self.projections[level](features), scale_factor=2.0)
            features = self.decoders[level](functional.relu(skips[level] + upsampled))
        return functional.pixel_shuffle(self.head(features), 2)


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = _build_block(width, width)[:-1]

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.branch(features))


def _build_block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


@torch.no_grad()
def export_weights(network: Segmenter) -> Arrays:
    """Return the float16 arrays that `compute_stroke_probabilities` takes."""
    network.eval()
    layers = {"head": network.head}
    for level, (first_block, *residual_blocks) in enumerate(network.encoders):
        layers[f"encoder {level}"] = fuse_conv_bn_eval(*first_block[:2])
        for index, block in enumerate(residual_blocks):
            layers[f"residual {level} {index}"] = fuse_conv_bn_eval(*block.branch)
    for level, (projection, decoder) in enumerate(zip(network.projections, network.decoders, strict=True)):
        layers[f"projection {level}"] = projection
        layers[f"decoder {level}"] = fuse_conv_bn_eval(*decoder[:2])
    weights = {}
    for name, layer in layers.items():
        outputs = slice(4, None) if name == "head" else slice(None)  # Only the second output's 2 × 2 pixels.
        weights[f"{name} kernel"] = (
            layer.weight[outputs].permute(2, 3, 1, 0).contiguous().half().cpu().numpy()
        )
        weights[f"{name} bias"] = layer.bias[outputs].half().cpu().numpy()
    return weights
