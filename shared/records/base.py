"""The base class of every record, and type aliases for arrays."""

from typing import Any, TypeVar, cast, dataclass_transform

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict
from pydantic.dataclasses import dataclass

Array = NDArray[Any]
Arrays = dict[str, Array]
Mask = NDArray[np.bool_]
"""A signature as (height, width) booleans, true on ink, cropped to the ink."""

Region = tuple[int, int, int, int]
"""A rectangle on a page: left, top, width and height in pixels."""

Value = bool | int | float | str | None
"""The value of a parameter or of a table cell."""

RecordT = TypeVar("RecordT")


class Record(BaseModel):
    """A frozen pydantic model that rejects unknown fields, infinity and NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


@dataclass_transform(frozen_default=True, kw_only_default=True)
def make_slotted_record(cls: type[RecordT]) -> type[RecordT]:
    """Decorate a class as a validated, frozen dataclass with slots.

    It takes a tenth of the memory of a `Record`, which matters for records that exist once per corpus file.
    """
    config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)
    return cast(type[RecordT], dataclass(cls, frozen=True, slots=True, kw_only=True, config=config))


def add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Put `prefix` and a slash before each name, so that several sets of arrays can share one dict."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def select_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays that `add_prefix` put under `prefix`, with their original names."""
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}
