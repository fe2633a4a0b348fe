"""The default losses, and the objectives that apply a module and a loss to a batch.

No function here reads a value back from the device, so the CPU can queue work ahead of a GPU.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from paraph.shared.errors import InputError
from paraph.workers.networks.batches import Batch
from paraph.workers.networks.devices import move_to_device, use_mixed_precision

SHARPNESS = 15
"""A distance that is 7% longer changes the log odds by 1."""
THRESHOLD_WEIGHT = 0.5
AUXILIARY_WEIGHT = 0.5
_THRESHOLD_MEMORY_STEPS = 20

DistanceFunction = Callable[[Tensor, Tensor], Tensor]
"""Takes the outputs (P, ...) for the two signatures of P pairs, and returns their distances (P,)."""


def compute_angular_distances(first: Tensor, second: Tensor) -> Tensor:
    """Return the distances between the outputs' directions, which rank pairs as the `cosine` matcher does."""
    return compute_norms(functional.normalize(first.flatten(1)) - functional.normalize(second.flatten(1)))


def compute_keypoint_distances(first: Tensor, second: Tensor) -> Tensor:
    """Return the `keypoints` matcher's mean shape distance. A keypoint is its weighted position, then its shape."""
    with torch.no_grad():
        costs = torch.cdist(first, second)
    means = []
    for keypoints, candidates, axis in ((first, second, 2), (second, first, 1)):
        partners = candidates.take_along_dim(costs.min(dim=axis).indices[..., None], dim=1)
        means.append(compute_norms((keypoints - partners)[..., 2:]).mean(dim=1))
    return (means[0] + means[1]) / 2


def compute_norms(vectors: Tensor) -> Tensor:
    """Return the Euclidean norms along the last axis. A small term keeps their gradient finite at 0."""
    return (vectors.square().sum(dim=-1) + 1e-6).sqrt()


class PairLoss(nn.Module):
    """The loss on one writer's features. One term ranks that writer's pairs by distance.

    The other compares the distances with one threshold for all writers, which is a moving average.
    """

    threshold: Tensor
    steps: Tensor

    def __init__(self, distance_function: DistanceFunction = compute_angular_distances) -> None:
        super().__init__()
        self._distance_function = distance_function
        self.register_buffer("threshold", torch.zeros(()))
        self.register_buffer("steps", torch.zeros(()))

    def forward(self, outputs: Tensor, genuine: Tensor) -> Tensor:
        """Return the loss of `outputs` (N, ...), whose genuine signatures come first. `genuine` may be on the CPU."""
        genuine_count = int(genuine.sum())
        pairs = np.array(np.triu_indices(genuine_count, 1, len(outputs)))
        first, second = move_to_device(pairs)
        log_distances = SHARPNESS * self._distance_function(outputs[first], outputs[second]).log()
        is_genuine_pair = pairs[1] < genuine_count
        genuine_logs = log_distances[move_to_device(np.flatnonzero(is_genuine_pair))]
        forgery_logs = log_distances[move_to_device(np.flatnonzero(~is_genuine_pair))]
        with torch.no_grad():
            self.steps += 1
            midpoint = (genuine_logs.mean() + forgery_logs.mean()) / 2
            self.threshold += (midpoint - self.threshold) / self.steps.clamp(max=_THRESHOLD_MEMORY_STEPS)
        ranking_loss = functional.softplus(genuine_logs[:, None] - forgery_logs).mean()
        threshold_loss = (
            functional.softplus(genuine_logs - self.threshold).mean()
            + functional.softplus(self.threshold - forgery_logs).mean()
        )
        return ranking_loss + THRESHOLD_WEIGHT * threshold_loss


class LogOddsLoss(nn.Module):
    """The loss of a pair network: cross-entropy with balanced classes, plus a ranking term within each writer."""

    def forward(self, log_odds: Tensor, genuine: Tensor, writers: Tensor) -> Tensor:
        """Return the loss of `log_odds` (P,). With (P, S), the columns after the first are auxiliary outputs."""
        columns = log_odds.reshape(len(genuine), -1).T
        is_ranked = (writers[:, None] == writers) & genuine[:, None] & ~genuine
        losses = (
            _average_where(functional.softplus(-columns), genuine)
            + _average_where(functional.softplus(columns), ~genuine)
            + _average_where(
                functional.softplus(columns[:, None] - columns[..., None]).flatten(1), is_ranked.flatten()
            )
        )
        return losses[0] + AUXILIARY_WEIGHT * losses[1:].sum()


def _average_where(values: Tensor, condition: Tensor) -> Tensor:
    return (values * condition).sum(dim=1) / condition.sum().clamp(min=1)


class FeatureObjective(nn.ModuleList):
    """A `Network`'s module and its loss. It returns the mean loss of a batch's writers."""

    def forward(self, batch: Batch) -> Tensor:
        module, loss = self
        with use_mixed_precision():
            outputs = module(*batch.inputs)
        # PairLoss counts the labels, which would wait for a GPU if they were there.
        label_device = "cpu" if isinstance(loss, PairLoss) else outputs.device
        writer_outputs = outputs.float().split(batch.signature_counts)
        losses = [
            loss(rows, torch.arange(len(rows), device=label_device) < genuine_count)
            for rows, genuine_count in zip(writer_outputs, batch.genuine_counts, strict=True)
        ]
        return torch.stack(losses).mean()


class PairObjective(nn.ModuleList):
    """A `PairNetwork`'s module and its loss. Each genuine signature is paired with the writer's later signatures."""

    def forward(self, batch: Batch) -> Tensor:
        module, loss = self
        pairs, offset = [], 0
        for writer, (genuine_count, count) in enumerate(
            zip(batch.genuine_counts, batch.signature_counts, strict=True)
        ):
            first, second = np.triu_indices(genuine_count, 1, count)
            pairs.append(
                [offset + first, offset + second, second < genuine_count, np.full_like(first, writer)]
            )
            offset += count
        references, questioned, genuine, writers = move_to_device(np.hstack(pairs))
        with use_mixed_precision():
            encoded = encode_inputs(module, batch.inputs)
            log_odds = module(encoded[references], encoded[questioned])
        if log_odds.shape[:1] != genuine.shape:
            raise InputError(
                f"{type(module).__name__}.forward must return one number for each of {len(genuine)} pairs, and "
                f"returned the shape {tuple(log_odds.shape)}."
            )
        return loss(log_odds.float(), genuine.bool(), writers)


def encode_inputs(module: Any, inputs: list[Tensor]) -> Tensor:
    """Return what a pair network's `forward` takes for each signature: the output of `encode`, or the input."""
    encoded = (
        module.encode(*inputs) if hasattr(module, "encode") else inputs[0] if len(inputs) == 1 else inputs
    )
    if not isinstance(encoded, Tensor):
        raise InputError(
            f"{type(module).__name__} needs one tensor (N, ...) for N signatures, and got a {type(encoded).__name__}. "
            "Return one tensor from the module's `encode` or, if it has no such method, one array from `inputs`."
        )
    return encoded
