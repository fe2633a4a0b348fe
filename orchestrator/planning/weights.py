"""Reads a network's initial weights. Only the client does this, and workers get them through the store."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from paraph.shared.digests import hash_bytes
from paraph.shared.errors import InputError
from paraph.shared.records.base import Arrays
from paraph.shared.records.pipeline import ComponentSpec
from paraph.shared.records.plan import System
from paraph.workers.components import Component, NetworkFeatures
from paraph.workers.networks.base import CONFIG_KEY, PRETRAINED, PRETRAINED_DIRECTORY, TENSORS_KEY
from paraph.workers.registry import Registry

WEIGHTS_FILE_NAME = "model.safetensors"
CONFIG_FILE_NAMES = ("config.json", "preprocessor_config.json")
MAX_WEIGHTS_BYTES = 2**30
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def resolve_weights(
    systems: Sequence[System], directory: Path, registry: Registry, is_stored: Callable[[str], bool]
) -> tuple[list[System], dict[str, Arrays]]:
    """Return the systems with the digests of their weights, and the weights by digest.

    Relative paths start from `directory`. A system that already has a digest, as in a retry, keeps it if `is_stored`.
    """
    weights_by_digest: dict[str, Arrays] = {}

    @cache
    def load_digest(name: str) -> str:
        weights = read_weights(name, directory)
        digest = hash_bytes(b"".join(array.data for array in weights.values()))
        weights_by_digest[digest] = weights
        return digest

    def attach_digest(spec: ComponentSpec) -> ComponentSpec:
        network = registry.build_component(spec, Component)
        if not (isinstance(network, NetworkFeatures) and network.weights):
            return spec
        digest = spec.weights if spec.weights and is_stored(spec.weights) else load_digest(network.weights)
        return spec.model_copy(update={"weights": digest})

    return [system.map_components(attach_digest) for system in systems], weights_by_digest


def read_weights(name: str, directory: Path) -> Arrays:
    """Return the bytes of the safetensors file that `name` refers to, and of any backbone configuration beside it."""
    from safetensors import SafetensorError, safe_open

    path = PRETRAINED_DIRECTORY if name == PRETRAINED else directory / Path(name).expanduser()
    try:
        if path.is_dir():
            path = _find_weights_file(name, path)
        elif not path.exists() and _HUB_NAME.fullmatch(name):
            path = _download_weights(name)
        if path.stat().st_size > MAX_WEIGHTS_BYTES:
            raise InputError(
                f"weights = {name!r} is larger than the limit of 1 GiB. Choose a smaller network."
            )
        with safe_open(path, "numpy"):
            weights = {TENSORS_KEY: np.frombuffer(path.read_bytes(), np.uint8)}
        config = _read_backbone_config(path.parent)
    except OSError as error:
        raise InputError(
            f"weights = {name!r} cannot be read ({error.strerror or error}). Give a name on Hugging Face, such as "
            "'timm/resnet18.a1_in1k', or a directory or a .safetensors file."
        ) from None
    except SafetensorError as error:
        raise InputError(
            f"weights = {name!r} is not a safetensors file ({error}). Paraph never opens pickles, such as .pt and "
            ".bin files. Save the tensors with safetensors.torch.save_file."
        ) from None
    if config:
        weights[CONFIG_KEY] = np.frombuffer(json.dumps(config, sort_keys=True).encode(), np.uint8)
    return weights


def _find_weights_file(name: str, directory: Path) -> Path:
    files = list(directory.glob(WEIGHTS_FILE_NAME)) or list(directory.glob("*.safetensors"))
    if len(files) != 1:
        raise InputError(
            f"weights = {name!r} is a directory with {len(files)} .safetensors files. Name the one to use. Paraph "
            "never opens pickles, such as .pt and .bin files: save their tensors with safetensors.torch.save_file."
        )
    return files[0]


def _read_backbone_config(directory: Path) -> dict[str, Any]:
    """Return timm's or transformers' description of the architecture, or {} if `directory` has neither."""
    config, preprocessor = (_read_json_object(directory / file_name) for file_name in CONFIG_FILE_NAMES)
    return config | {"preprocessor": preprocessor} if config.keys() & {"architecture", "model_type"} else {}


def _read_json_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes()) if path.exists() else {}
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}, beside the weights, is not valid JSON ({error}). Repair or remove it."
        ) from None
    return content if isinstance(content, dict) else {}


def _download_weights(name: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        path = Path(hf_hub_download(name, WEIGHTS_FILE_NAME))
        with suppress(EntryNotFoundError):
            for file_name in CONFIG_FILE_NAMES:
                hf_hub_download(name, file_name, revision=path.parent.name)
    except Exception as error:
        # The library raises its HTTP client's errors as well as its own.
        raise InputError(
            f"weights = {name!r} is not a local path, and Hugging Face did not supply its {WEIGHTS_FILE_NAME} "
            f"({type(error).__name__}). Check the name and the network, or download the files elsewhere and give "
            "their directory with --set system.weights=PATH."
        ) from None
    return path
