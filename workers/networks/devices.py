"""Chooses the device that networks run on, and converts between numpy arrays and tensors on it."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array, Arrays
from paraph.shared.settings import DEVICE_VARIABLE, Settings
from paraph.workers.networks.gpus import claim_gpu

# By default oneDNN caches a kernel for each of the last 1,024 shapes, which fragments the heap to gigabytes.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
# Deterministic algorithms would also fill each new tensor, which only takes time.
torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def get_device() -> torch.device:
    """Return this process's device, as the `device` setting chooses it."""
    return _open_device(os.environ.get(DEVICE_VARIABLE))


@cache
def _open_device(cache_key: str | None) -> torch.device:
    if Settings.from_environment().device == "mps":
        if not torch.backends.mps.is_available():
            raise InputError(
                f"--device ({DEVICE_VARIABLE}) is 'mps', and this machine has no Apple GPU. Choose auto."
            )
        return torch.device("mps")
    gpu_index = claim_gpu()
    if gpu_index is None:
        return torch.device("cpu")
    torch.cuda.set_device(gpu_index)
    # Otherwise gradients are summed in any order, and the same seed gives another network each time.
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.backends.cudnn.allow_tf32 = False
    return torch.device("cuda", gpu_index)


@cache
def _has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities() if device_type == "cpu" else {}
    return any(is_present for name, is_present in capabilities.items() if name.endswith("_bf16"))


def use_mixed_precision(enabled: bool = True) -> torch.autocast:
    """Compute in bfloat16 if the device has instructions for it, which makes training two to three times as fast."""
    device_type = get_device().type
    return torch.autocast(device_type, torch.bfloat16, enabled=enabled and _has_bfloat16(device_type))


def move_to_device(array: Array) -> Tensor:
    """Copy `array` to the device with its dtype, without waiting for the work that is queued there."""
    device, tensor = get_device(), torch.from_numpy(np.array(array, order="C"))
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def to_tensors(inputs: Array | tuple[Array, ...]) -> list[Tensor]:
    """Return each array as a float32 tensor on the device. uint8 is converted there, so that less is transferred."""
    arrays = map(np.asarray, inputs if isinstance(inputs, tuple) else (inputs,))
    return [
        move_to_device(array if array.dtype == np.uint8 else array.astype(np.float32, copy=False)).float()
        for array in arrays
    ]


def map_within_memory(function: Callable[[Any], Array], items: Any, batch_size: int | None = None) -> Array:
    """Apply `function` to slices of `items`, and concatenate the results. Halve the slices if memory runs out."""
    results, start, batch_size = [], 0, batch_size or len(items)
    while start < len(items):
        try:
            results.append(function(items[start : start + batch_size]))
            start += batch_size
        except torch.OutOfMemoryError:
            batch_size = halve_batch_size(min(batch_size, len(items) - start))
    return np.concatenate(results)


def halve_batch_size(batch_size: int) -> int:
    """Return the size to try after the device ran out of memory with `batch_size`."""
    if batch_size == 1:
        raise InputError(
            f"{get_device()} ran out of memory with the smallest batch. Lower PARAPH_PROCESSES_PER_GPU, `signatures` "
            "or the network's size, or use --device cpu."
        ) from None
    return (batch_size + 1) // 2


def export_state(module: nn.Module) -> Arrays:
    """Return the module's parameters and buffers by name."""
    return {name: tensor.detach().cpu().numpy() for name, tensor in module.state_dict().items()}


def load_state(module: nn.Module, arrays: Arrays) -> None:
    """Set the module's parameters and buffers from what `export_state` returned."""
    module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
