"""Trains the weights that `aligned` starts from: `python -m benchmarks.pretrained.weights`.

It starts from random values and sees only synthetic signatures. The defaults give the weights that ship.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import loky
import numpy as np
import safetensors.numpy
import torch

from paraph.shared.files import write_atomically
from paraph.shared.records.base import Array, Arrays
from paraph.workers.matchers.aligned import DETAIL_CELLS, DETAIL_DIRECTIONS, Aligned
from paraph.workers.networks.alignment import KEY_SIZE, AlignmentNetwork
from paraph.workers.networks.base import PRETRAINED_DIRECTORY, TrainingCallback
from paraph.workers.networks.batches import Batch, map_in_processes
from paraph.workers.networks.devices import export_state, get_device, to_tensors
from paraph.workers.networks.training import optimise_module
from paraph.workers.runtime.process import limit_threads
from paraph.workers.synthesis.masks import draw_writer_masks

CHECKPOINT_SECONDS = 30
_PROJECTION_WRITERS = 24


def pretrain_weights(
    network: Aligned, path: Path, seed: int, report_losses: Callable[[Sequence[float]], None]
) -> None:
    """Train `network` on new synthetic writers in every step, and save its weights at `path`.

    A checkpoint is kept beside `path`, and a call with the same arguments resumes from it.
    """
    torch.manual_seed(seed)
    module = network.module()
    assert isinstance(module, AlignmentNetwork)
    _, _, shapes, _ = _draw_inputs(network, _PROJECTION_WRITERS, seed, network.steps)
    _set_principal_keys(module, shapes)
    process_count = 0 if get_device().type == "cpu" else loky.cpu_count() - 1

    def iterate_steps(steps: range) -> Iterator[list[Batch]]:
        writer_count, count = network.writers_per_step, network.signatures
        draw_step = partial(_draw_inputs, network, writer_count, seed)
        for arrays in map_in_processes(draw_step, steps, process_count):
            yield [Batch(to_tensors(arrays), (count,) * writer_count, (2 * count,) * writer_count)]

    settings = f"{network.steps}-{network.writers_per_step}-{seed}"
    checkpoint_path = path.with_name(f"{path.name}.{settings}.checkpoint")
    optimise_module(network, module, iterate_steps, seed, _FileCallback(checkpoint_path, report_losses))
    _save_arrays(path, export_state(module))
    checkpoint_path.unlink(missing_ok=True)


def _draw_inputs(network: Aligned, writer_count: int, seed: int, step: int) -> tuple[Array, ...]:
    rng = np.random.default_rng([seed, step])
    masks = [mask for _ in range(writer_count) for mask in draw_writer_masks(network.signatures, rng)]
    return network.inputs(masks, None)


def _set_principal_keys(module: AlignmentNetwork, shapes: Array) -> None:
    """Start the keys as the principal components of the coarse histograms, which preserve their distances best."""
    coarse_shapes = shapes.reshape(-1, shapes.shape[2])[:, : -(DETAIL_CELLS**2) * DETAIL_DIRECTIONS]
    _, eigenvectors = np.linalg.eigh(np.cov(coarse_shapes.T))
    with torch.no_grad():
        module.key.weight.zero_()
        module.key.weight[:, : len(eigenvectors)] = torch.tensor(eigenvectors[:, -KEY_SIZE:].T)


class _FileCallback(TrainingCallback):
    def __init__(self, path: Path, report_losses: Callable[[Sequence[float]], None]) -> None:
        self._path, self._report_losses = path, report_losses
        self._checkpoint_time = time.monotonic()

    def load_checkpoint(self) -> Arrays | None:
        return safetensors.numpy.load_file(self._path) if self._path.exists() else None

    def record_progress(self, losses: Sequence[float], device: str, checkpoint: Callable[[], Arrays]) -> None:
        if time.monotonic() - self._checkpoint_time >= CHECKPOINT_SECONDS:
            _save_arrays(self._path, checkpoint())
            self._checkpoint_time = time.monotonic()
        self._report_losses(losses)


def _save_arrays(path: Path, arrays: Arrays) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(
            safetensors.numpy.save({name: array.copy() for name, array in arrays.items()})
        )


def print_losses(losses: Sequence[float]) -> None:
    print(f"\rstep {len(losses):,}, loss {np.mean(losses[-100:]):.3f}", end="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=PRETRAINED_DIRECTORY / "model.safetensors")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--writers-per-step", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    network = Aligned(steps=arguments.steps, writers_per_step=arguments.writers_per_step, learning_rate=2e-3)
    with limit_threads():
        pretrain_weights(network, arguments.out, arguments.seed, print_losses)
    print(f"\nWrote {arguments.out}.")


if __name__ == "__main__":
    main()
