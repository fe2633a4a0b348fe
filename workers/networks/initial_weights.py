"""Copies initial weights into a module, and refuses a file that would leave it silently random."""

from collections import defaultdict

from torch import Tensor, nn

from paraph.shared.errors import InputError
from paraph.workers.networks.backbones import rename_backbone_weights
from paraph.workers.networks.base import Network


def copy_weights(network: Network, module: nn.Module, weights: dict[str, Tensor]) -> None:
    """Copy `weights` into `module` by name, or raise InputError with the first reason why they do not fit."""
    weights = rename_backbone_weights(module, weights)
    cause = _find_mismatch(network, module, weights)
    if cause:
        raise InputError(
            f"weights = {network.weights!r} do not fit {type(network).__name__}: {cause}. Choose weights of the same "
            "architecture, or override `start` if only the names differ."
        )
    module.load_state_dict(weights, strict=False)


def _find_mismatch(network: Network, module: nn.Module, weights: dict[str, Tensor]) -> str | None:
    state = module.state_dict(keep_vars=True)
    for name in sorted(state.keys() & weights.keys()):
        if state[name].shape != weights[name].shape:
            return f"{name} has the shape {tuple(weights[name].shape)}, and the module needs {tuple(state[name].shape)}"

    # Tied weights are one tensor with several names, and safetensors stores only one of them.
    aliases = defaultdict(list)
    for name, tensor in state.items():
        if not name.endswith("num_batches_tracked"):
            aliases[tensor.data_ptr()].append(name)
    missing = [names[0] for names in aliases.values() if weights.keys().isdisjoint(names)]
    loaded_count = len(aliases) - len(missing)
    if not loaded_count:
        return "no tensor has a name that the module uses"

    # A new layer may start from random values. A layer that the file has must be complete, with its statistics.
    loaded_layers = {_get_layer(name) for name in state.keys() & weights.keys()}
    for name in sorted(missing):
        if _get_layer(name) in loaded_layers:
            return f"{name} is missing"

    counts = f"the file supplies {loaded_count} of the module's {len(aliases)} tensors"
    untrained = [
        name
        for name in missing
        if isinstance(state[name], nn.Parameter) and _get_layer(name) not in network.random_layers
    ]
    if untrained and not network.steps:
        return f"{counts}, and with steps = 0 the others, such as {untrained[0]}, would stay random"
    if 2 * loaded_count < min(len(aliases), len(weights)):
        return f"{counts}, and most of its own {len(weights)} tensors would not be used"
    return None


def _get_layer(tensor_name: str) -> str:
    return tensor_name.partition(".")[0]
