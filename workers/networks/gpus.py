"""Finds this machine's GPUs and shares them among processes, without importing PyTorch into the caller."""

import itertools
import logging
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from paraph.shared.errors import InputError
from paraph.shared.settings import DEVICE_VARIABLE, Settings

PROBE_TIMEOUT_SECONDS = 120
_GPUS_VARIABLE = "PARAPH_USABLE_GPUS"
"""Passes the probe's result to child processes."""
_PROBE = """
import torch
for index in range(torch.cuda.device_count()):
    try:
        torch.ones(2, device=index).sum().item()
        print(index)
    except RuntimeError:
        pass
"""


def list_gpus() -> list[int]:
    """Return the indices of the CUDA devices that the `device` setting allows and that PyTorch can compute on.

    Raises InputError if the setting asks for CUDA and there is no such device.
    """
    device = Settings.from_environment().device
    if device in ("cpu", "mps"):
        return []
    usable = _probe_gpus()
    allowed = [index for index in usable if device in ("auto", "cuda", f"cuda:{index}")]
    if device != "auto" and not allowed:
        choices = ", ".join(["auto", "cpu", *(f"cuda:{index}" for index in usable)])
        raise InputError(
            f"--device ({DEVICE_VARIABLE}) is {device!r}, and PyTorch cannot compute on such a GPU here. Choose one of "
            f"{choices}, or check that the driver and the card suit PyTorch's CUDA build."
        )
    return allowed


def count_gpu_processes() -> int | None:
    """Return the maximum number of processes that may run networks at once, or None if they run on the CPU."""
    settings = Settings.from_environment()
    gpu_count = 1 if settings.device == "mps" else len(list_gpus())
    return gpu_count * settings.processes_per_gpu or None


def claim_gpu() -> int | None:
    """Return the GPU of this process, or None. The machine's processes take the GPUs in turn."""
    gpus = list_gpus()
    if len(gpus) <= 1:
        return gpus[0] if gpus else None
    return gpus[_lock_free_slot() % len(gpus)]


def _probe_gpus() -> list[int]:
    """Try an operation on each GPU in a subprocess. A driver can list a card that PyTorch cannot use, or hang."""
    if _GPUS_VARIABLE not in os.environ:
        output = ""
        try:
            if not version("torch").endswith("+cpu"):
                command = [sys.executable, "-P", "-c", _PROBE]
                output = subprocess.run(
                    command, capture_output=True, text=True, timeout=PROBE_TIMEOUT_SECONDS
                ).stdout
        except PackageNotFoundError:
            pass
        except subprocess.TimeoutExpired:
            logging.getLogger(__name__).warning(
                "The GPU driver did not answer in %d s.", PROBE_TIMEOUT_SECONDS
            )
        os.environ[_GPUS_VARIABLE] = " ".join(filter(str.isdigit, output.splitlines()))
    return [int(index) for index in os.environ[_GPUS_VARIABLE].split()]


@cache
def _lock_free_slot() -> int:
    """Lock the lowest free slot number until this process ends, however it ends."""
    import fcntl

    directory = Path(tempfile.gettempdir(), f"paraph-gpu-slots-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    for slot in itertools.count():
        descriptor = os.open(directory / str(slot), os.O_CREAT | os.O_RDWR, 0o600)
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        os.close(descriptor)
    return slot
