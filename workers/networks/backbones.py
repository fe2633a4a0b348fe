"""Image backbones from timm and transformers, built from the configuration that accompanies their weights.

A configuration can come from a model file, so only its plain values are passed on. It never names code, a file or
a repository to load.
"""

import importlib
import inspect
import json
import re
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from paraph.shared.errors import InputError
from paraph.workers.networks.resnet import ResNet

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_DEFAULT_SIDE_PX = 224


class Backbone(nn.Module, ABC):
    """Takes darkness (N, 1, H, W), and returns features (N, `channels`)."""

    channels: int
    model: Any
    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, mean: Any, std: Any, input_size: Any = None) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)
        self._input_size = input_size

    def forward(self, darkness: Tensor) -> Tensor:
        size = self._input_size or self.round_size(darkness.shape[2:])
        resized = functional.interpolate(darkness, size, mode="bilinear")
        return self.compute_features((1 - resized - self.mean) / self.std)

    def round_size(self, size: torch.Size) -> tuple[int, ...]:
        """Return the nearest (height, width) that the model reads without cropping."""
        return tuple(size)

    @abstractmethod
    def compute_features(self, pixels: Tensor) -> Tensor:
        """Return features (N, channels) for standardised colour images (N, 3, H, W)."""

    def rename_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the published `weights` under the names that `self.model` uses."""
        return weights


class TimmBackbone(Backbone):
    """A timm model without its classifier."""

    def __init__(self, timm: Any, config: dict[str, Any]) -> None:
        if not timm.is_model(config["architecture"]) or not _is_plain(config["architecture"]):
            raise ValueError(f"timm {timm.__version__} has no architecture {config['architecture']!r}")
        arguments = _select_plain_values(config.get("model_args", {}))
        arguments |= {"pretrained": False, "checkpoint_path": None, "num_classes": 0}
        model = timm.create_model(config["architecture"], **arguments)
        image = model.pretrained_cfg | config.get("pretrained_cfg", {})
        input_size = image["input_size"][1:] if image.get("fixed_input_size") else None
        super().__init__(model, image["mean"], image["std"], input_size)

    def compute_features(self, pixels: Tensor) -> Tensor:
        return self.model(pixels)


class TransformersBackbone(Backbone):
    """A transformers vision model, whose last hidden state is averaged over its positions."""

    def __init__(self, transformers: Any, config: dict[str, Any]) -> None:
        values = _select_plain_values(config)
        model_config = transformers.AutoConfig.for_model(values.pop("model_type"), **values)
        model = transformers.AutoModel.from_config(model_config, trust_remote_code=False, dtype=torch.float32)
        parameters = inspect.signature(model.forward).parameters
        if model.main_input_name != "pixel_values":
            raise ValueError(f"{type(model).__name__} does not take images alone")
        if "add_pooling_layer" in inspect.signature(type(model)).parameters:
            model = type(model)(model_config, add_pooling_layer=False)
        image = config.get("preprocessor", {})
        super().__init__(
            model, image.get("image_mean", _IMAGENET_MEAN), image.get("image_std", _IMAGENET_STD)
        )
        self._options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in parameters else {}

    def round_size(self, size: torch.Size) -> tuple[int, ...]:
        patch_px = getattr(self.model.config, "patch_size", 1)
        return tuple(max(round(side / patch_px), 1) * patch_px for side in size)

    def compute_features(self, pixels: Tensor) -> Tensor:
        hidden = self.model(pixels, **self._options).last_hidden_state
        return hidden.mean(dim=(2, 3) if hidden.ndim == 4 else 1)

    def rename_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        # Only from_pretrained knows how the library has renamed tensors since the file was published.
        model, report = type(self.model).from_pretrained(
            None, config=self.model.config, state_dict=weights, output_loading_info=True
        )
        return {
            name: tensor for name, tensor in model.state_dict().items() if name not in report["missing_keys"]
        }


def create_backbone(config_json: bytes, weights_name: str | None) -> nn.Module:
    """Return the untrained architecture that `config_json` describes. With no description, it is ResNet-18."""
    config = json.loads(config_json)
    if "model_type" not in config and config.get("architecture", "resnet18") == "resnet18":
        return ResNet((2, 2, 2, 2))
    library_name = "timm" if "architecture" in config else "transformers"
    try:
        library = importlib.import_module(library_name)
    except ModuleNotFoundError:
        raise InputError(
            f"weights = {weights_name!r} need the library {library_name}. Run `pip install {library_name}` on the "
            "client and on every worker."
        ) from None
    try:
        backbone = (TimmBackbone if library_name == "timm" else TransformersBackbone)(library, config)
        with torch.no_grad():
            backbone.channels = backbone.eval()(torch.zeros(1, 1, _DEFAULT_SIDE_PX, _DEFAULT_SIDE_PX)).shape[
                1
            ]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(
            f"weights = {weights_name!r} cannot serve as a backbone ({error}). Choose an image classifier or an "
            "image encoder, such as 'facebook/dinov2-small'."
        ) from None
    return backbone.train()


def rename_backbone_weights(module: nn.Module, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return a backbone's published `weights` under the names that they have within `module`.

    They are returned as they are if `module` has no backbone, or if they already have the module's names.
    """
    renamed: dict[str, Tensor] = {}
    for path, part in module.named_modules():
        prefix = f"{path}." if path else ""
        if isinstance(part, Backbone):
            renamed |= {
                f"{prefix}model.{name}": tensor for name, tensor in part.rename_weights(weights).items()
            }
        elif isinstance(part, ResNet) and not any(name.startswith(prefix) for name in weights):
            renamed |= {prefix + name: tensor for name, tensor in weights.items()}
    return renamed or weights


def _select_plain_values(config: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if _is_plain(value) and not name.startswith("_")}


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return bool(re.fullmatch(r"[\w-]+", value)) if isinstance(value, str) else not isinstance(value, dict)
