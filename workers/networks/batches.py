"""Draws the signatures of each training step, and prepares their inputs.

A step depends only on the seed and on its index, so training can resume and other processes can prepare it.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self, TypeVar

import loky
import numpy as np
import torch
import zstandard
from torch import Tensor
from torch.utils.data import DataLoader

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array
from paraph.workers.networks.base import Inputs, Network
from paraph.workers.networks.devices import get_device, to_tensors

MAX_LOADER_PROCESSES = 16
_IMAGES_PER_PRELOAD = 32

Result = TypeVar("Result")


@dataclass(frozen=True)
class Batch:
    """The inputs of one or more writers, on the device. Each writer's genuine signatures come before its forgeries."""

    inputs: list[Tensor]
    genuine_counts: tuple[int, ...]
    signature_counts: tuple[int, ...]

    @property
    def writer_count(self) -> int:
        return len(self.signature_counts)

    def split(self, max_writers: int) -> list[Self]:
        """Return the same writers in batches of at most `max_writers`."""
        if self.writer_count <= max_writers:
            return [self]
        offsets = [0, *accumulate(self.signature_counts)]
        batches = []
        for start in range(0, self.writer_count, max_writers):
            stop = min(start + max_writers, self.writer_count)
            inputs = [tensor[offsets[start] : offsets[stop]] for tensor in self.inputs]
            batches.append(
                type(self)(inputs, self.genuine_counts[start:stop], self.signature_counts[start:stop])
            )
        return batches


@dataclass(frozen=True)
class _WriterInputs:
    arrays: tuple[Array, ...]
    genuine_count: int
    signature_count: int


def seed_step(seed: int, step: int) -> np.random.Generator:
    """Seed PyTorch for one training step, and return numpy's generator for it."""
    rng = np.random.default_rng([seed, step])
    torch.manual_seed(int(rng.integers(2**63)))
    return rng


def sample_batch(writers: Array, genuine: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the indices of up to `count` genuine signatures of a random writer, and of up to `count` forgeries.

    Other writers' signatures replace the forgeries if the writer has none.
    """
    eligible_writers = np.flatnonzero(np.bincount(writers[genuine]) > 1)
    if not len(eligible_writers):
        raise InputError("A network needs a training writer with two genuine signatures. Add signatures.")
    is_writer = writers == rng.choice(eligible_writers)
    is_forgery = is_writer & ~genuine if (is_writer & ~genuine).any() else ~is_writer
    genuine_indices = rng.permutation(np.flatnonzero(is_writer & genuine))[:count]
    return genuine_indices, rng.permutation(np.flatnonzero(is_forgery))[:count]


class BatchLoader:
    """Yields the batches of a network's training steps. For a GPU, other processes prepare the inputs."""

    def __init__(
        self, network: Network, images: Sequence[Any], writers: Array, genuine: Array, seed: int
    ) -> None:
        self._network, self._writers, self._genuine, self._seed = network, writers, genuine, seed
        self._process_count = min(loky.cpu_count() - 1, MAX_LOADER_PROCESSES) * (get_device().type == "cuda")
        self._cached_inputs: dict[int, tuple[Array, ...]] = {}
        self._load_image: Callable[[int], Any] = images.__getitem__
        if self._process_count:
            # A forked process must not share the store's connections, so it gets compressed copies of the images.
            copies = [zstandard.compress(pickle.dumps(images[index]), 1) for index in range(len(images))]
            self._load_image = lambda index: pickle.loads(zstandard.decompress(copies[index]))

    def iterate_steps(self, steps: range) -> Iterator[list[Batch]]:
        """Yield each step as one batch or, if the writers' inputs cannot be concatenated, as one for each writer."""
        process_count = self._process_count
        if process_count and self._network.cache_inputs:
            indices = range(len(self._writers))
            chunks = [
                indices[start : start + _IMAGES_PER_PRELOAD] for start in indices[::_IMAGES_PER_PRELOAD]
            ]
            for cached_inputs in map_in_processes(self._compute_inputs, chunks, process_count):
                self._cached_inputs |= cached_inputs
            process_count = 0
        for writer_inputs in map_in_processes(self._prepare_step, steps, process_count):
            groups = (
                [writer_inputs] if _can_concatenate(writer_inputs) else [[item] for item in writer_inputs]
            )
            yield list(map(_concatenate_writers, groups))

    def _prepare_step(self, step: int) -> list[_WriterInputs]:
        network, rng = self._network, seed_step(self._seed, step)
        writer_inputs = []
        for _ in range(network.writers_per_step):
            genuine_indices, forgery_indices = sample_batch(
                self._writers, self._genuine, network.signatures, rng
            )
            indices = [*genuine_indices, *forgery_indices]
            if network.cache_inputs:
                self._cached_inputs |= self._compute_inputs(
                    [n for n in indices if n not in self._cached_inputs]
                )
                rows = (self._cached_inputs[index] for index in indices)
                arrays = tuple(map(np.concatenate, zip(*rows, strict=True)))
            else:
                arrays = _as_tuple(network.inputs([self._load_image(index) for index in indices], rng))
            writer_inputs.append(_WriterInputs(arrays, len(genuine_indices), len(indices)))
        return writer_inputs

    def _compute_inputs(self, indices: Sequence[int]) -> dict[int, tuple[Array, ...]]:
        return {index: _as_tuple(self._network.inputs([self._load_image(index)], None)) for index in indices}


def map_in_processes(
    function: Callable[[Any], Result], items: Sequence[Any], process_count: int
) -> Iterator[Result]:
    """Yield `function(item)` in order. Forked processes work a few items ahead, unless `process_count` is 0."""
    if not process_count:
        return map(function, items)
    dataset: Any = items
    loader: Any = DataLoader(
        dataset,
        batch_size=None,
        num_workers=process_count,
        collate_fn=function,
        multiprocessing_context="fork",
        generator=torch.Generator(),
    )
    return iter(loader)


def _as_tuple(inputs: Inputs) -> tuple[Array, ...]:
    return tuple(map(np.asarray, inputs if isinstance(inputs, tuple) else (inputs,)))


def _can_concatenate(writer_inputs: list[_WriterInputs]) -> bool:
    row_shapes = {tuple(array.shape[1:] for array in item.arrays) for item in writer_inputs}
    has_rows = all(
        array.shape[:1] == (item.signature_count,) for item in writer_inputs for array in item.arrays
    )
    return has_rows and len(row_shapes) == 1


def _concatenate_writers(writer_inputs: list[_WriterInputs]) -> Batch:
    columns = zip(*(item.arrays for item in writer_inputs), strict=True)
    return Batch(
        to_tensors(tuple(np.concatenate(column) if len(column) > 1 else column[0] for column in columns)),
        tuple(item.genuine_count for item in writer_inputs),
        tuple(item.signature_count for item in writer_inputs),
    )
