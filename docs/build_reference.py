"""Writes reference.md from the command line's help and the API's docstrings: `make reference`."""

import ast
import inspect
import json
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import typer
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import paraph
from paraph.cli import app
from paraph.orchestrator.corpus.scan_check import ScanFindings
from paraph.orchestrator.execution.estimates import Estimate
from paraph.orchestrator.report.frames import Frames
from paraph.shared.records.model import Calibration
from paraph.workers.registry import BUILT_IN_COMPONENTS, REGISTRY

PAGE = Path(__file__).with_name("reference.md")
_INTERNAL_FIELDS = {
    "kind",
    "words",
    "listed",
    "compares",
    "best_reference",
    "forged_kinds",
    "drops_repeated_rows",
}
"""A protocol's name, and what the protocol `claims` reads from its file."""
_RETURNED_CLASSES = (Calibration, Estimate, Frames, ScanFindings)
"""The public API returns their instances, but users have no need to import them."""
_INTRODUCTION = """# Command and API reference

`make reference` generates this page from the code. `paraph COMMAND --help` and Python's `help` show the same text.
"""


def build_page() -> str:
    """Return the Markdown text of the page."""
    root = typer.main.get_command(app)
    blocks = [_INTRODUCTION.strip(), "## Commands", str(root.help), *_describe_commands(root, "paraph")]
    blocks += ["## Components", "An experiment file names these, and sets their parameters."]
    for role, names in BUILT_IN_COMPONENTS.items():
        for name in names:
            blocks += _describe_component(f"### `{name}` ({role})", REGISTRY.get_class(role, name))
    blocks += ["## Python API", "Every name is imported from `paraph`."]
    for name in paraph.__all__:
        blocks += [f"### `paraph.{name}`", *_describe_object(name, getattr(paraph, name))]
    blocks += ["## Returned objects", "The functions and methods above return these."]
    for cls in _RETURNED_CLASSES:
        blocks += [f"### `{cls.__name__}`", *_describe_object(cls.__name__, cls)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _describe_commands(group: Any, prefix: str) -> Iterator[str]:
    for name, command in group.commands.items():
        if command.hidden:
            continue
        if hasattr(command, "commands"):
            yield from _describe_commands(command, f"{prefix} {name}")
            continue
        yield f"### `{prefix} {name}`"
        yield inspect.cleandoc(command.help or "")
        rows = [_describe_parameter(parameter) for parameter in command.params if not parameter.hidden]
        if rows:
            yield "\n".join(["| Argument or option | Meaning |", "|---|---|", *rows])


def _describe_parameter(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        usage = parameter.metavar or parameter.name.upper()
    else:
        usage = " / ".join([*parameter.opts, *parameter.secondary_opts])
        usage += f" {parameter.metavar}" if parameter.metavar else ""
    meaning = parameter.help or ""
    if parameter.default not in (None, False, "") and parameter.show_default:
        meaning += f" Default: `{parameter.default}`."
    return _format_row(f"`{usage}`", meaning)


def _format_row(*cells: str) -> str:
    escaped_cells = [cell.strip().replace("|", "\\|") for cell in cells]
    return f"| {' | '.join(escaped_cells)} |"


def _describe_component(heading: str, component_class: type[BaseModel]) -> Iterator[str]:
    yield heading
    yield inspect.cleandoc(component_class.__doc__ or "")
    docstrings = _read_attribute_docstrings(component_class)
    rows = []
    for name, field in component_class.model_fields.items():
        if name not in _INTERNAL_FIELDS:
            default = (
                None
                if field.is_required()
                else to_jsonable_python(field.get_default(call_default_factory=True))
            )
            default_text = "" if default is None else f"`{json.dumps(default)}`"
            rows.append(_format_row(f"`{name}`", default_text, docstrings.get(name, "")))
    if rows:
        yield "\n".join(["| Parameter | Default | Meaning |", "|---|---|---|", *rows])


def _read_attribute_docstrings(cls: type) -> dict[str, str]:
    """Return the string literal that follows each annotated attribute of `cls` or its bases, on one line."""
    docstrings = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("paraph."):
            [class_node] = ast.parse(inspect.getsource(base)).body
            for attribute, statement in pairwise(class_node.body):
                if isinstance(attribute, ast.AnnAssign) and isinstance(statement, ast.Expr):
                    docstrings[attribute.target.id] = " ".join(statement.value.value.split())
    return docstrings


def _describe_object(name: str, value: Any) -> Iterator[str]:
    if not inspect.isclass(value):
        yield from _describe_function(name, value)
        return
    yield _format_docstring(inspect.cleandoc(value.__doc__ or ""))
    field_names = (
        value.model_fields if issubclass(value, BaseModel) else getattr(value, "__dataclass_fields__", {})
    )
    if field_names:
        docstrings = _read_attribute_docstrings(value)
        yield "\n".join(f"- `{field}`: {docstrings.get(field, '')}".rstrip(": ") for field in field_names)
    # Members that come from another public class are described there.
    public_classes = [getattr(paraph, public_name) for public_name in paraph.__all__]
    members = {}
    for base in reversed(value.__mro__):
        if base is value or (base.__module__.startswith("paraph.") and base not in public_classes):
            members |= vars(base)
    for member_name, member in members.items():
        is_public = not member_name.startswith("_") and not hasattr(BaseModel, member_name)
        if is_public and (inspect.isroutine(member) or isinstance(member, property)) and member.__doc__:
            yield from _describe_function(f"{name}.{member_name}", getattr(value, member_name))


def _describe_function(name: str, function: Any) -> Iterator[str]:
    if callable(function):
        parameters = [
            parameter.replace(annotation=parameter.empty)
            for parameter in inspect.signature(function).parameters.values()
            if parameter.name != "self"
        ]
        # A default that is a function would print its memory address.
        name += re.sub(r"<function .*? at 0x\w+>", "...", str(inspect.Signature(parameters)))
    yield f"**`{name}`**"
    yield _format_docstring(inspect.getdoc(function) or "")


def _format_docstring(docstring: str) -> str:
    """Convert a NumPy-style section of parameters to a Markdown list."""
    docstring = re.sub(r"(?m)^Returns\n-{3,}\n", "It returns ", docstring)
    docstring = re.sub(r"(?m)^\w+\n-{3,}\n", "", docstring)
    return re.sub(r"(?m)^([\w*, ]+) : ", r"- `\1`: ", docstring)


if __name__ == "__main__":
    PAGE.write_text(build_page(), encoding="utf-8")
