"""Turns an experiment's `[protocol]` table into a protocol, and runs that protocol if it is a plug-in."""

from pathlib import Path
from types import NoneType
from typing import Any, get_args

from paraph.orchestrator.corpus.claims import read_claims
from paraph.orchestrator.planning.toml_input import validate_values
from paraph.shared.errors import InputError
from paraph.shared.records.pipeline import Role
from paraph.workers.protocols import PROTOCOLS
from paraph.workers.protocols.base import Dataset, IndexedProtocol, Protocol
from paraph.workers.protocols.claims_file import ListedClaims
from paraph.workers.protocols.frozen import FrozenProtocol
from paraph.workers.registry import REGISTRY
from paraph.workers.runtime.errors import COMPONENT_ERRORS, format_error


def parse_protocol(experiment_name: str, table: dict[str, Any], directory: Path) -> IndexedProtocol:
    """Validate a `[protocol]` table. `directory` is the base of the relative path of a file of claims."""
    prefix = f"{experiment_name}: protocol"
    kind = str(table.get("kind", "")).lower()
    try:
        protocol_class = REGISTRY.get_class(Role.PROTOCOL, kind)
    except InputError as error:
        raise InputError(f"{experiment_name}: {error}") from None
    if kind not in PROTOCOLS:
        assert issubclass(protocol_class, Protocol)
        parameters = {key: value for key, value in table.items() if key != "kind"}
        return _parse_plugin(kind, protocol_class, parameters, prefix)

    values = {key: value for key, value in table.items() if value != "none"} | {"kind": kind}
    if protocol_class is ListedClaims:
        for key in values.keys() - {"kind", "file", "skilled"}:
            raise InputError(f"{prefix}.{key} is not a key, because the file of claims says what is run.")
        if "file" not in values:
            raise InputError(f"{prefix}.file is missing. Give the path of a CSV file of claims.")
        values |= read_claims(directory / Path(str(values["file"])).expanduser())
    return validate_values(PROTOCOLS[kind], values, lambda key: f"{prefix}.{key}")


def freeze_protocol(protocol: IndexedProtocol, dataset: Dataset) -> IndexedProtocol:
    """Return `protocol` with a plug-in's claims for an identified dataset. A built-in protocol is returned as it is.

    The plug-in is needed only if the protocol does not hold the claims for this dataset yet.
    """
    if not isinstance(protocol, FrozenProtocol) or protocol.is_frozen_for(dataset):
        return protocol
    name = protocol.component.name
    protocol_class = REGISTRY.get_class(Role.PROTOCOL, name)
    assert issubclass(protocol_class, Protocol)
    try:
        plugin = protocol_class.model_validate(protocol.component.parameters)
        spec = REGISTRY.get_spec(Role.PROTOCOL, name, plugin)
        return FrozenProtocol.from_plugin(spec, plugin).freeze_folds(plugin, dataset)
    except InputError:
        raise
    except COMPONENT_ERRORS as error:
        raise InputError(
            f"protocol {name!r} failed on {dataset.corpus.name}: {format_error(error)}"
        ) from None


def _parse_plugin(
    name: str, plugin_class: type[Protocol], parameters: dict[str, Any], prefix: str
) -> FrozenProtocol:
    # TOML has no null, so "none" stands for it in a field that allows None.
    optional_keys = {
        key for key, field in plugin_class.model_fields.items() if NoneType in get_args(field.annotation)
    }
    values = {
        key: None if value == "none" and key in optional_keys else value for key, value in parameters.items()
    }
    plugin = validate_values(plugin_class, values, lambda key: f"{prefix}.{key}")
    return FrozenProtocol.from_plugin(REGISTRY.get_spec(Role.PROTOCOL, name, plugin), plugin)
