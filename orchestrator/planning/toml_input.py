"""Parses users' TOML within limits on nesting and on integers, and validates its values against a record."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from paraph.shared.errors import InputError, suggest_choice
from paraph.workers.protocols.writer_dependent import Setting

MAX_DEPTH = 32
MAX_INTEGER_DIGITS = 100
_MAX_DOTS_IN_KEY = 1000
_MAX_QUOTED_LENGTH = 80

ModelT = TypeVar("ModelT", bound=BaseModel)


def parse_toml(text: str, source: str) -> dict[str, Any]:
    """Parse `text`, whose name in messages is `source`. Invalid syntax raises a TOMLDecodeError."""
    # tomllib takes quadratic time and memory on a dotted key, so a very long one is refused before parsing.
    if any(token.count(".") > _MAX_DOTS_IN_KEY for token in re.split(r"[\n,]", text)):
        raise _create_depth_error(source)
    try:
        document = tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError:
        raise _create_depth_error(source) from None
    except ValueError:
        # This is Python's own limit on the digits of a decimal integer.
        raise _create_integer_error(source) from None
    check_limits(document, source)
    return document


def check_limits(value: object, source: str, depth: int = 0) -> None:
    """Raise an InputError if `value` is nested too deeply or holds too long an integer."""
    if isinstance(value, int) and abs(value) >= 10**MAX_INTEGER_DIGITS:
        raise _create_integer_error(source)
    if isinstance(value, Mapping | list | tuple):
        if depth > MAX_DEPTH:
            raise _create_depth_error(source)
        for item in value.values() if isinstance(value, Mapping) else value:
            check_limits(item, source, depth + 1)


def shorten_text(text: str) -> str:
    """Return `text` at a length that a message can quote."""
    return text if len(text) <= _MAX_QUOTED_LENGTH else f"{text[:_MAX_QUOTED_LENGTH]}…"


def validate_values(model: type[ModelT], values: dict[str, Any], format_key: Callable[[str], str]) -> ModelT:
    """Validate `values` strictly, so that 3.5 and true are not integers.

    The first error becomes an InputError, in which `format_key` gives the user's name for a field.
    """
    try:
        return model.model_validate_json(json.dumps(values, default=str), strict=True)
    except ValidationError as validation_error:
        # A misspelt key is reported first, because it often causes the other errors.
        error = min(validation_error.errors(), key=lambda error: error["type"] != "extra_forbidden")
    keys = [key for key in error["loc"] if isinstance(key, str)]
    is_in_setting = keys[:1] == ["setting"] and len(keys) > 1
    key = format_key(".".join(keys[: 2 if is_in_setting else 1]))
    if error["type"] == "extra_forbidden":
        known_keys = (Setting if is_in_setting else model).model_fields
        raise InputError(f"{key} is not a key. {suggest_choice(keys[-1], known_keys)}")
    if error["type"] == "missing":
        raise InputError(f"{key} is missing. Give it a value.")
    reason = error["msg"].removeprefix("Value error, ").rstrip(".")
    value = shorten_text(json.dumps(error["input"], default=str))
    raise InputError(f"{key} = {value}: {reason}{'' if reason.endswith('?') else '.'}")


def _create_depth_error(source: str) -> InputError:
    return InputError(
        f"{source} nests arrays or tables more than {MAX_DEPTH} deep, which is the limit. Remove the extra levels."
    )


def _create_integer_error(source: str) -> InputError:
    return InputError(
        f"{source} has an integer of more than {MAX_INTEGER_DIGITS} digits, which is the limit. Use a smaller one."
    )
