"""The base classes of neural networks, for built-in components and plug-ins. Importing this does not import PyTorch."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array, Arrays
from paraph.workers.components import Matcher, NetworkFeatures

if TYPE_CHECKING:
    from torch import Tensor, nn

RESNET_18 = "timm/resnet18.a1_in1k"
PRETRAINED = "pretrained"
"""The name of the weights and of the model that ship with Paraph."""
PRETRAINED_DIRECTORY = Path(__file__).with_name(PRETRAINED)
TENSORS_KEY = "safetensors"
"""Among the initial weights, the bytes of the safetensors file."""
CONFIG_KEY = "backbone.json"
"""Among the initial weights and in a fitted model, the bytes of the JSON that describes a backbone."""

Inputs = Array | tuple[Array, ...]


class TrainingCallback:
    """Supplies a training's initial weights and checkpoint, and receives its progress. This class stores nothing."""

    def load_initial_weights(self) -> Arrays:
        """Return the arrays under `TENSORS_KEY` and `CONFIG_KEY`, if there are any."""
        return {}

    def load_checkpoint(self) -> Arrays | None:
        """Return the checkpoint to resume from, or None."""
        return None

    def record_progress(self, losses: Sequence[float], device: str, checkpoint: Callable[[], Arrays]) -> None:
        """Receive the loss of each step so far. This is called several times a second, and after the last step."""


class Network(NetworkFeatures):
    """Features from a neural network.

    A plug-in writes `module` and `inputs`. Paraph supplies batches, devices, training and checkpoints.
    """

    default_matcher = "cosine"
    images_per_batch = 16
    cache_inputs: ClassVar[bool] = False
    """Whether training calls `inputs` only once for each signature, without `random`, and keeps the result."""
    random_layers: ClassVar[tuple[str, ...]] = ()
    """The top-level layers that may keep random values in a frozen network, such as a random projection."""

    learning_rate: float = Field(5e-4, gt=0, le=1)
    """The peak learning rate, which is reached after a tenth of the steps."""
    signatures: int = Field(4, ge=2, le=64)
    """The number of genuine signatures of each writer in a step, and of its forgeries."""
    writers_per_step: int = Field(1, ge=1, le=1024)
    """The number of writers in a step. A GPU takes them together, and a CPU one on each core."""

    @abstractmethod
    def module(self) -> "nn.Module":
        """Return a new, untrained module. It takes the inputs of N signatures, and returns a tensor (N, ...)."""

    @abstractmethod
    def inputs(self, images: Sequence[Any], random: np.random.Generator | None) -> Inputs:
        """Return the module's inputs for N masks or signatures, as an array or a tuple of arrays.

        In training, the images belong to one writer, and `random` is given for augmentation.
        """

    def augment(self, inputs: list["Tensor"], writers: "Tensor") -> list["Tensor"]:
        """Augment a training step's inputs on the device, with PyTorch's random numbers.

        `writers` (N,) numbers each signature's writer within the step, from 0.
        """
        return inputs

    def loss(self) -> "nn.Module":
        """Return a module that takes the outputs for one writer's signatures, and booleans (N,) for genuine ones."""
        from paraph.workers.networks.losses import PairLoss

        return PairLoss()

    def backbone(self) -> "nn.Module":
        """Return the architecture that `weights` names, for use in `module`. Paraph loads its weights.

        It takes darkness (N, 1, H, W), from 0 for paper to 1 for ink, and returns features (N, `.channels`).
        """
        from paraph.workers.networks.backbones import create_backbone

        config = getattr(self, "_model", {}).get(CONFIG_KEY)
        return create_backbone(b"{}" if config is None else config.tobytes(), self.weights)

    def start(self, module: "nn.Module", weights: dict[str, "Tensor"]) -> None:
        """Copy the initial `weights` into `module` by name. The file may have more layers than the module."""
        from paraph.workers.networks.initial_weights import copy_weights

        copy_weights(self, module, weights)

    def fit(
        self,
        images: Sequence[Any],
        writers: Array,
        genuine: Array,
        seed: int,
        callback: TrainingCallback | None = None,
    ) -> Arrays:
        from paraph.workers.networks.training import train_network

        return train_network(self, images, writers, genuine, seed, callback or TrainingCallback())

    def extract(self, image: Any, /) -> Array:
        (features,) = self.extract_batch([image])
        return features

    def extract_batch(self, images: Sequence[Any]) -> Iterable[Array]:
        from paraph.workers.networks.devices import map_within_memory

        return map_within_memory(lambda batch: self.compute_outputs(self.inputs(batch, None)), images)

    def compute_outputs(self, inputs: Inputs) -> Array:
        """Run the fitted module. A frozen one computes in float32, so that all machines give nearly the same."""
        import torch

        from paraph.workers.networks.devices import to_tensors, use_mixed_precision

        with torch.inference_mode(), use_mixed_precision(enabled=self.steps > 0):
            return self._fitted_module(*to_tensors(inputs)).float().cpu().numpy()

    def create_objective(self, module: "nn.Module") -> "nn.Module":
        """Return the module that takes a training batch and returns its loss."""
        from paraph.workers.networks.losses import FeatureObjective

        return FeatureObjective([module, self.loss()])

    @cached_property
    def _fitted_module(self) -> "nn.Module":
        from paraph.workers.networks.devices import get_device, load_state

        module = self.module()
        load_state(module, {name: array for name, array in self.model.items() if name != CONFIG_KEY})
        return module.to(get_device()).eval()


class PairNetwork(Network, Matcher):
    """A trainable matcher: two signatures in, one score out.

    A plug-in writes `module` and `inputs`. The module's `forward(references, questioned)` takes P pairs, and returns
    the log odds (P,) that each questioned signature is genuine. If the module has a method `encode`, that runs once
    for each signature, on its inputs, and `forward` receives its outputs. Otherwise `forward` receives the inputs.
    """

    default_normalisation = "pair-scores"
    pairs_per_batch = 256

    def loss(self) -> "nn.Module":
        """Return a module that takes the log odds of P pairs, booleans (P,) for genuine pairs, and writers (P,)."""
        from paraph.workers.networks.losses import LogOddsLoss

        return LogOddsLoss()

    def create_objective(self, module: "nn.Module") -> "nn.Module":
        from paraph.workers.networks.losses import PairObjective

        return PairObjective([module, self.loss()])

    def compute_outputs(self, inputs: Inputs) -> Array:
        """Return what the module's `forward` takes for each signature. Pair networks always score in float32."""
        import torch

        from paraph.workers.networks.devices import to_tensors
        from paraph.workers.networks.losses import encode_inputs

        with torch.inference_mode():
            return encode_inputs(self._fitted_module, to_tensors(inputs)).float().cpu().numpy()

    def compare(self, references: Array, questioned: Array) -> Array:
        first, second = np.indices((len(references), len(questioned))).reshape(2, -1)
        pairs = self.compare_pairs(np.concatenate([references, questioned]), first, len(references) + second)
        return pairs.reshape(len(references), len(questioned), -1)

    def compare_pairs(self, features: Array, reference_indices: Array, questioned_indices: Array) -> Array:
        """Return the negated log odds (P, 1), so that a higher value means less alike, as for any matcher."""
        pairs = np.column_stack([reference_indices, questioned_indices])
        return -self.compute_log_odds(features, pairs, self.pairs_per_batch)

    def compute_log_odds(self, features: Array, pairs: Array, batch_size: int) -> Array:
        """Run the module's `forward` on `pairs` (P, 2) of rows of `features`, and return its first output (P, 1)."""
        import torch

        from paraph.workers.networks.devices import map_within_memory, move_to_device, to_tensors

        rows, pairs = np.unique(pairs, return_inverse=True)
        (encoded,) = to_tensors(features[rows])

        def score_pairs(batch: Array) -> Array:
            first, second = move_to_device(batch.T)
            with torch.inference_mode():
                log_odds = self._fitted_module(encoded[first], encoded[second])
            if log_odds.shape[:1] != (len(batch),):
                raise InputError(
                    f"The module of {type(self).__name__} must return one number for each of {len(batch)} pairs, "
                    f"and returned the shape {tuple(log_odds.shape)}."
                )
            return log_odds.reshape(len(batch), -1)[:, :1].float().cpu().numpy()

        return map_within_memory(score_pairs, pairs.reshape(-1, 2), batch_size)
