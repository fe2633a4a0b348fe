"""ResNet-18 (He et al., 2016) for grey images, and the keypoint network of `learned`.

Tensors have timm's and torchvision's names. Unlike theirs, this ResNet folds each batch norm into its convolution.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

STEM_CHANNELS = 64
_PAPER_LEVEL, _INK_LEVEL = 2.2, -2.2
"""White and black, standardised as ImageNet's images are."""
_PLANE_COLOURS = [[1, 1, 1], [1.5, 0, -1.5]]
"""The red, green and blue of an image's planes. A second plane tints the ink, to which ImageNet's filters respond."""
_CENTRING_STEPS = 10


def _convolve(
    images: Tensor, convolution: nn.Conv2d, norm: nn.BatchNorm2d, colours: Tensor | None = None
) -> Tensor:
    """Apply `convolution` and `norm` as one. The norm keeps its stored statistics, as a batch may be one writer's."""
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    weight = convolution.weight * scale[:, None, None, None]
    if colours is not None:
        weight = torch.einsum("ocyx,ic->oiyx", weight, colours)
    bias = norm.bias - norm.running_mean * scale
    # Channels last is the faster layout, except for the weights' gradients in float32, which take three times as long.
    has_float32_gradients = weight.requires_grad and not torch.is_autocast_enabled(images.device.type)
    layout = torch.contiguous_format if has_float32_gradients else torch.channels_last
    images, weight = (tensor.contiguous(memory_format=layout) for tensor in (images, weight))
    return functional.conv2d(images, weight, bias, convolution.stride, convolution.padding)


class ResidualBlock(nn.Module):
    """Two convolutions and a shortcut. A block that doubles the channels halves the resolution."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.conv1 = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        shortcut = nn.Conv2d(in_channels, out_channels, 1, stride, bias=False), nn.BatchNorm2d(out_channels)
        self.downsample = nn.ModuleList(shortcut if stride > 1 else ())

    def forward(self, maps: Tensor) -> Tensor:
        residual = _convolve(_convolve(maps, self.conv1, self.bn1).relu_(), self.conv2, self.bn2)
        return (residual + (_convolve(maps, *self.downsample) if self.downsample else maps)).relu_()


class ResNet(nn.Module):
    """The first layers of ResNet-18. `block_counts` gives each layer's blocks, and is (2, 2, 2, 2) for all of it."""

    colours: Tensor

    def __init__(self, block_counts: Sequence[int]) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, STEM_CHANNELS, 7, 2, 3, bias=False), nn.BatchNorm2d(STEM_CHANNELS)
        # ImageNet's edge filters suit ink, and training them would take a fifth of the time.
        nn.ModuleList([self.conv1, self.bn1]).requires_grad_(False)
        self.register_buffer("colours", torch.tensor(_PLANE_COLOURS), persistent=False)
        self.channels, self.stride = STEM_CHANNELS, 2
        self._layers = []
        for depth, block_count in enumerate(block_counts):
            channels = STEM_CHANNELS << depth
            layer = nn.Sequential(
                ResidualBlock(self.channels, channels),
                *(ResidualBlock(channels, channels) for _ in range(block_count - 1)),
            )
            self.add_module(f"layer{depth + 1}", layer)
            self._layers.append(layer)
            self.channels, self.stride = channels, 2 * self.stride

    def compute_feature_maps(self, images: Tensor) -> Tensor:
        """Return maps (N, channels, H / stride, W / stride) for images (N, 1 or 2, H, W).

        The first plane is the darkness, from 0 for paper to 1 for ink.
        """
        planes = torch.cat([_PAPER_LEVEL + (_INK_LEVEL - _PAPER_LEVEL) * images[:, :1], images[:, 1:]], dim=1)
        stem = _convolve(planes, self.conv1, self.bn1, self.colours[: planes.shape[1]])
        maps = functional.max_pool2d(stem, 3, 2, 1).relu()
        for layer in self._layers:
            maps = layer(maps)
        return maps

    def forward(self, darkness: Tensor) -> Tensor:
        return self.compute_feature_maps(darkness).mean(dim=(2, 3))


class KeypointNetwork(ResNet):
    """The features of two ResNet layers at each keypoint, projected to a unit vector of `dimensions` numbers."""

    centre: Tensor
    steps: Tensor

    def __init__(self, dimensions: int) -> None:
        super().__init__((2, 2))
        self.head = nn.Linear(self.channels, dimensions, bias=False)
        nn.init.orthogonal_(self.head.weight)
        self.register_buffer("centre", torch.zeros(self.channels))
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, page: Tensor, pixels: Tensor, positions: Tensor) -> Tensor:  # type: ignore[override]
        """Return each keypoint's position and shape (N, K, 2 + dimensions).

        `page` (2, H, W) holds N signatures, and `pixels` (N, K, 2) gives their keypoints on it.
        """
        maps = self.compute_feature_maps(page[None]).float()
        with torch.autocast(page.device.type, enabled=False):
            # Before PyTorch 2.14, avg_pool2d's own padding gives wrong gradients for channels-last CUDA tensors.
            pooled = functional.avg_pool2d(functional.pad(maps, (1, 1, 1, 1)), 3, 1)
            roots = (_interpolate_maps(pooled[0], pixels / self.stride) + 0.01).sqrt()
            if self.training:
                # All channels are positive, so without centring all shapes would start out alike.
                is_centring = self.steps < _CENTRING_STEPS
                self.steps += is_centring
                self.centre += is_centring * (roots.detach().mean(dim=(0, 1)) - self.centre) / self.steps
            return torch.cat([positions, functional.normalize(self.head(roots - self.centre), dim=2)], dim=2)


def _interpolate_maps(maps: Tensor, coordinates: Tensor) -> Tensor:
    """Sample `maps` (C, H, W) bilinearly at `coordinates` (..., 2). On a GPU, `grid_sample` is not deterministic."""
    channels, height, width = maps.shape
    x, y = coordinates.chunk(2, dim=-1)
    left, top = x.floor().clamp(max=width - 2), y.floor().clamp(max=height - 2)
    corners = (top * width + left).long()[..., 0]
    rows = maps.permute(1, 2, 0).reshape(-1, channels)
    upper, lower = (rows[start].lerp(rows[start + 1], x - left) for start in (corners, corners + width))
    return upper.lerp(lower, y - top)
