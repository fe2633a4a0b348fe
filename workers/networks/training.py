"""The training loop. On one kind of device, the seed alone determines the result, even after a resumption."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import loky
import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array, Arrays, add_prefix, select_prefix
from paraph.workers.networks.backbones import Backbone
from paraph.workers.networks.base import CONFIG_KEY, TENSORS_KEY, Network, TrainingCallback
from paraph.workers.networks.batches import Batch, BatchLoader, seed_step
from paraph.workers.networks.devices import (
    export_state,
    get_device,
    halve_batch_size,
    load_state,
    move_to_device,
)

WARM_UP_FRACTION = 0.1
MAX_GRADIENT_NORM = 2.0
GPU_REPORT_SECONDS = 0.5
"""Reading the losses waits for the GPU, so it happens only this often."""

Gradients = Sequence[Tensor | None]


def train_network(
    network: Network,
    images: Sequence[Any],
    writers: Array,
    genuine: Array,
    seed: int,
    callback: TrainingCallback,
) -> Arrays:
    """Return the model of `network`, trained on N `images` with their `writers` (N,) and `genuine` labels (N,)."""
    initial_weights = callback.load_initial_weights()
    config = {name: array for name, array in initial_weights.items() if name == CONFIG_KEY}
    torch.manual_seed(seed)
    module = network.with_model(config).module()
    if initial_weights:
        network.start(module, safetensors.torch.load(initial_weights[TENSORS_KEY].tobytes()))
    if network.steps:
        loader = BatchLoader(network, images, writers, genuine, seed)
        optimise_module(network, module, loader.iterate_steps, seed, callback)
    has_backbone = any(isinstance(part, Backbone) for part in module.modules())
    return export_state(module) | (config if has_backbone else {})


def optimise_module(
    network: Network,
    module: nn.Module,
    iterate_steps: Callable[[range], Iterator[list[Batch]]],
    seed: int,
    callback: TrainingCallback,
) -> None:
    """Train `module` in place with AdamW, on the batches that `iterate_steps` yields for a range of steps."""
    device = get_device()
    objective = network.create_objective(module).to(device).train()
    optimiser = torch.optim.AdamW(objective.parameters(), fused=True)
    checkpoint = callback.load_checkpoint()
    losses = _restore_checkpoint(objective, optimiser, checkpoint) if checkpoint else []
    accumulator = (_ThreadedAccumulator if device.type == "cpu" else _Accumulator)(
        objective, network.writers_per_step
    )
    steps = range(len(losses), network.steps)
    step_batches = iterate_steps(steps)
    unread_losses: list[Tensor] = []
    report_time = time.monotonic()

    for step in steps:
        seed_step(seed, step)
        batches = [_augment_batch(network, batch) for batch in next(step_batches)]
        unread_losses.append(accumulator.set_gradients(batches))
        nn.utils.clip_grad_norm_(objective.parameters(), MAX_GRADIENT_NORM)
        optimiser.param_groups[0]["lr"] = network.learning_rate * compute_rate_factor(
            (step + 0.5) / network.steps
        )
        optimiser.step()
        if device.type == "cpu" or step == steps[-1] or time.monotonic() >= report_time:
            for loss in torch.stack(unread_losses).tolist():
                losses.append(loss)
                if not math.isfinite(loss):
                    raise InputError(
                        f"The loss is {loss} at step {len(losses)}, with learning_rate = {network.learning_rate}. "
                        "Decrease learning_rate."
                    )
            unread_losses.clear()
            callback.record_progress(
                losses, device.type, lambda: _create_checkpoint(objective, optimiser, losses)
            )
            report_time = time.monotonic() + GPU_REPORT_SECONDS


def compute_rate_factor(progress: float) -> float:
    """Return the fraction of the peak learning rate at `progress`, from 0 to 1. It rises, and then falls to zero."""
    return min(progress / WARM_UP_FRACTION, (1 - progress) / (1 - WARM_UP_FRACTION))


def _augment_batch(network: Network, batch: Batch) -> Batch:
    writers = move_to_device(np.repeat(np.arange(batch.writer_count), batch.signature_counts))
    return replace(batch, inputs=list(network.augment(batch.inputs, writers)))


class _Accumulator:
    """Sums a step's gradients over as few forward passes as the device's memory allows."""

    def __init__(self, objective: nn.Module, writer_count: int) -> None:
        self._objective, self._writer_count = objective, writer_count
        self._max_writers = writer_count

    def set_gradients(self, batches: list[Batch]) -> Tensor:
        """Set the gradient of each parameter, and return the step's loss."""
        while True:
            self._objective.zero_grad()
            try:
                parts = [part for batch in batches for part in batch.split(self._max_writers)]
                return torch.stack(list(map(self._add_gradients, parts))).sum()
            except torch.OutOfMemoryError:
                self._max_writers = halve_batch_size(self._max_writers)

    def _add_gradients(self, batch: Batch) -> Tensor:
        loss = self._objective(batch) * (batch.writer_count / self._writer_count)
        loss.backward()
        return loss.detach()


class _ThreadedAccumulator:
    """Computes each writer's gradients in a thread of its own, and sums them in order.

    The number of PyTorch's own threads changes the order of sums, and so the result. It therefore depends only on
    `writer_count`, and not on the machine: a single writer gets two threads, and several writers get one each.
    """

    def __init__(self, objective: nn.Module, writer_count: int) -> None:
        self._parameters = [parameter for parameter in objective.parameters() if parameter.requires_grad]
        # Replicas share the parameters. Each has its own buffers, since a forward pass may update those.
        shared = {id(parameter): parameter for parameter in objective.parameters()}
        self._replicas = [
            objective,
            *(copy.deepcopy(objective, dict(shared)) for _ in range(writer_count - 1)),
        ]
        self._thread_count = 1
        self._threads_per_writer = 2 if writer_count == 1 else 1

    def set_gradients(self, batches: list[Batch]) -> Tensor:
        """Set the gradient of each parameter, and return the step's loss."""
        original, *copies = self._replicas
        for replica in copies:
            for buffer, value in zip(replica.buffers(), original.buffers(), strict=True):
                buffer.copy_(value)
        parts = [part for batch in batches for part in batch.split(1)]
        with _use_torch_threads(self._threads_per_writer):
            losses, gradients = zip(*self._map_writers(parts), strict=True)
        for parameter, terms in zip(self._parameters, zip(*gradients, strict=True), strict=True):
            parameter.grad = None
            for term in terms:
                if term is not None:
                    parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                    parameter.grad += term
        return torch.stack(losses).sum()

    def _map_writers(self, parts: list[Batch]) -> list[tuple[Tensor, Gradients]]:
        if self._thread_count > 1:
            with ThreadPoolExecutor(self._thread_count, "writer", torch.set_num_threads, (1,)) as executor:
                return list(executor.map(self._compute_gradients, self._replicas, parts))
        random_state = torch.get_rng_state()
        results = list(map(self._compute_gradients, self._replicas, parts))
        # Threads would draw from the one generator in any order, so a module with dropout stays in one thread.
        if torch.equal(random_state, torch.get_rng_state()):
            self._thread_count = min(len(parts), loky.cpu_count())
        return results

    def _compute_gradients(self, replica: nn.Module, batch: Batch) -> tuple[Tensor, Gradients]:
        loss = replica(batch) / len(self._replicas)
        return loss.detach(), torch.autograd.grad(loss, self._parameters, allow_unused=True)


@contextmanager
def _use_torch_threads(thread_count: int) -> Iterator[None]:
    """By default, threads add the gradients of an indexed tensor in any order, so the result would vary."""
    previous_count, previous_mode = torch.get_num_threads(), torch.get_deterministic_debug_mode()
    torch.set_num_threads(thread_count)
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
        torch.set_deterministic_debug_mode(previous_mode)


def _create_checkpoint(objective: nn.Module, optimiser: torch.optim.Optimizer, losses: list[float]) -> Arrays:
    moments = {
        f"{index}/{name}": tensor.cpu().numpy()
        for index, state in optimiser.state_dict()["state"].items()
        for name, tensor in state.items()
    }
    arrays = add_prefix("module", export_state(objective)) | add_prefix("optimiser", moments)
    return arrays | {"losses": np.array(losses)}


def _restore_checkpoint(
    objective: nn.Module, optimiser: torch.optim.Optimizer, checkpoint: Arrays
) -> list[float]:
    load_state(objective, select_prefix("module", checkpoint))
    optimiser_state = optimiser.state_dict()
    for key, array in select_prefix("optimiser", checkpoint).items():
        index, name = key.split("/")
        optimiser_state["state"].setdefault(int(index), {})[name] = torch.tensor(array)
    optimiser.load_state_dict(optimiser_state)
    return checkpoint["losses"].tolist()
