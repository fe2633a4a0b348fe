"""Reads an experiment: a preset or the user's TOML file, with the overrides applied."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, Self

from paraph.orchestrator.planning.overrides import apply_override, get_system_name
from paraph.orchestrator.planning.protocols import parse_protocol
from paraph.orchestrator.planning.toml_input import parse_toml
from paraph.shared.errors import InputError, suggest_choice
from paraph.shared.records.plan import PlanInputs
from paraph.workers.protocols.base import IndexedProtocol

MAX_FILE_BYTES = 2**20
_PRESET_DIRECTORY = resources.files("paraph.orchestrator.planning") / "presets"
_TOP_LEVEL_KEYS = {"seed", "protocol", "system"}
_EXAMPLE_HINT = "`paraph init radon-dtw` prints an example."


@dataclass(frozen=True)
class SystemTable:
    """A `[[system]]` table. The keys that it may hold depend on its components."""

    name: str
    written: dict[str, Any]
    inherited: dict[str, Any]
    """The keys of its `preset` that it does not replace."""

    @property
    def merged(self) -> dict[str, Any]:
        return self.inherited | self.written


@dataclass(frozen=True)
class Experiment:
    name: str
    text: str
    overrides: tuple[str, ...]
    directory: Path
    """The base of its relative paths."""
    seed: int
    protocol: IndexedProtocol
    systems: list[SystemTable]

    @classmethod
    def from_plan(cls, plan: PlanInputs, directory: Path) -> Self:
        """Return a stored plan's experiment. It has no tables, because the plan has the expanded systems."""
        return cls(plan.experiment, plan.text, plan.overrides, directory, plan.seed, plan.protocol, [])


def preset(name: str) -> str:
    """Return the text of a preset, which is a commented TOML file."""
    if name.lower() not in list_presets():
        raise InputError(f"There is no preset {name!r}. {suggest_choice(name, list_presets())}")
    return (_PRESET_DIRECTORY / f"{name.lower()}.toml").read_text(encoding="utf-8")


def list_presets() -> list[str]:
    """Return the names of the presets."""
    return [file.name.removesuffix(".toml") for file in _PRESET_DIRECTORY.iterdir()]


def read_experiment(experiment: str | Path, overrides: Sequence[str] = ()) -> Experiment:
    """Read a preset by its name, or a TOML file by its path."""
    if isinstance(experiment, str) and experiment.lower() in list_presets():
        return parse_experiment(experiment.lower(), preset(experiment), overrides, Path.cwd())
    path = Path(experiment).expanduser()
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        hint = suggest_choice(path.name, list_presets())
        raise InputError(
            f"{experiment} is not a preset, and cannot be read as a file ({error.strerror}). {hint}"
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{experiment} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_FILE_BYTES:
        raise InputError(f"{experiment} is larger than 1 MiB, the limit for an experiment file.")
    return parse_experiment(path.name, text, overrides, path.absolute().parent)


def parse_experiment(name: str, text: str, overrides: Sequence[str], directory: Path) -> Experiment:
    """Parse and validate an experiment's TOML. `directory` is the base of its relative paths."""
    document = _parse_document(name, text, overrides)
    for key in document.keys() - _TOP_LEVEL_KEYS:
        raise InputError(f"{name}: {key} is not a key. {suggest_choice(key, _TOP_LEVEL_KEYS)}")
    seed = document.get("seed", 0)
    if type(seed) is not int:
        raise InputError(f"{name}: seed = {seed!r} must be an integer.")
    tables = [_parse_system_table(name, table, number) for number, table in enumerate(document["system"], 1)]
    compares = any(table.merged.keys() & {"matcher", "normalisation"} for table in tables)
    protocol = parse_protocol(name, document["protocol"], directory).resolve_compares(compares)
    return Experiment(name, text, tuple(overrides), directory, seed, protocol, tables)


def _describe_unicode_space(text: str) -> str | None:
    """Text from a web page may have no-break or zero-width spaces, which an editor does not show."""
    for line_number, line in enumerate(text.split("\n"), 1):
        match = re.search(r"[^\S \t\r]|\u200b", line.partition("#")[0])
        if match:
            return f"Line {line_number} has the invisible character U+{ord(match[0]):04X}. Replace it with a space."
    return None


def _parse_document(name: str, text: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Return the document with the overrides applied. It has a protocol table and a list of system tables."""
    try:
        document = parse_toml(text, name)
    except tomllib.TOMLDecodeError as error:
        hint = _describe_unicode_space(text) or _EXAMPLE_HINT
        raise InputError(f"{name} is not valid TOML: {error}. {hint}") from None
    written_keys = ", ".join(key for key, value in document.items() if value) or "nothing"
    if isinstance(document.get("system"), dict):
        document["system"] = [document["system"]]
    protocol, systems = document.setdefault("protocol", {}), document.get("system")
    if isinstance(protocol, dict) and isinstance(systems, list) and set(map(type, systems)) == {dict}:
        for override in overrides:
            apply_override(document, override)
        # An override may supply the protocol that the file lacks.
        if document["protocol"]:
            return document
    raise InputError(
        f"{name} needs a [protocol] table and at least one [[system]] table, and has {written_keys}. {_EXAMPLE_HINT}"
    )


def _parse_system_table(experiment_name: str, table: dict[str, Any], number: int) -> SystemTable:
    for key in table.keys() & {"name", "preset"}:
        if not isinstance(table[key], str) or not table[key].strip():
            raise InputError(
                f"{experiment_name}: system {key} = {table[key]!r} must be one piece of text, in quotes."
            )
    name = get_system_name(table, number)
    try:
        preset_table = tomllib.loads(preset(table["preset"]))["system"][0] if "preset" in table else {}
    except InputError as error:
        raise InputError(f"{experiment_name}, system {name!r}: {error}") from None
    return SystemTable(name, table, {key: value for key, value in preset_table.items() if key not in table})
