"""Changes to an experiment, as `--set` and the API's `overrides` give them."""

import json
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from paraph.orchestrator.planning.toml_input import parse_toml, shorten_text
from paraph.shared.errors import InputError

Overrides = Mapping[str, object] | Sequence[str]
"""`{"protocol.repetitions": 2}`, or as `--set` takes them: `["protocol.repetitions=2"]`."""


def format_overrides(overrides: Overrides) -> list[str]:
    """Return the overrides in the form that `--set` takes, which is also the form that a plan stores."""
    if isinstance(overrides, Mapping):
        return [f"{key}={_format_toml_value(value)}" for key, value in _flatten_tables(overrides)]
    return [overrides] if isinstance(overrides, str) else list(overrides)


def apply_override(document: dict[str, Any], override: str) -> None:
    """Change one key of a parsed experiment in place.

    The forms are `seed=1`, `protocol.folds=5`, `system.angles=[30]` for every system, and
    `system.NAME.angles=[30]` for one. `protocol=NAME` or `protocol=FILE.csv` replaces the whole protocol.
    """
    source = f"--set {shorten_text(override)}"
    key_path, equals_sign, text = override.partition("=")
    table_name, *keys = [part.strip() for part in key_path.split(".")]
    value = _parse_value(text.strip(), source)
    if equals_sign and table_name == "protocol" and not keys:
        document["protocol"] = _create_protocol_table(str(value))
    elif equals_sign and table_name == "protocol" and len(keys) == 1:
        document["protocol"][keys[0]] = value
    elif equals_sign and table_name == "seed" and not keys:
        document["seed"] = value
    elif equals_sign and table_name == "system" and keys:
        for table in _select_systems(document["system"], ".".join(keys[:-1]), source):
            table[keys[-1]] = value
    else:
        raise InputError(f"{source}: write seed=VALUE, protocol.KEY=VALUE or system.KEY=VALUE.")


def get_system_name(table: dict[str, Any], number: int) -> str:
    """Return the name of a `[[system]]` table in results, in `fuse` and in `--set`. `number` counts from 1."""
    return str(table.get("name", table.get("preset", f"system-{number}")))


def _create_protocol_table(name: str) -> dict[str, str]:
    if Path(name).suffix or os.path.sep in name:
        return {"kind": "claims", "file": str(Path(name).expanduser().absolute())}
    return {"kind": name}


def _select_systems(tables: list[dict[str, Any]], selector: str, source: str) -> list[dict[str, Any]]:
    """The selector is a name, a number from 1, or empty for all tables. A name takes precedence."""
    numbered_tables = list(enumerate(tables, 1))
    by_name = [table for number, table in numbered_tables if selector in ("", get_system_name(table, number))]
    selected = by_name or [table for number, table in numbered_tables if selector == str(number)]
    if not selected:
        raise InputError(f"{source}: no system is named {selector!r}. Give a name, or a number from 1.")
    return selected


def _flatten_tables(overrides: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    for key, value in overrides.items():
        if key in ("protocol", "system") and isinstance(value, Mapping):
            yield from ((f"{key}.{inner_key}", inner_value) for inner_key, inner_value in value.items())
        else:
            yield key, value


def _format_toml_value(value: object) -> str:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        items = (
            f"{_format_toml_value(key)} = {_format_toml_value(item)}"
            for key, item in value.items()
            if item is not None
        )
        return "{" + ", ".join(items) + "}"
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(map(_format_toml_value, value))}]"
    return json.dumps("none" if value is None else value, ensure_ascii=False, default=str)


def _parse_value(text: str, source: str) -> Any:
    """Parse TOML, or what a shell leaves of it: a string without its quotes, or a list without its brackets."""
    try:
        return parse_toml(f"value = {text}", source)["value"]
    except tomllib.TOMLDecodeError:
        if "," not in text and not text.startswith("["):
            return text
    items = (item.strip() for item in text.strip("[]").split(","))
    return [_parse_value(item, source) for item in items if item]
