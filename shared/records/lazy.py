"""A field of many records, of which a process reads few, such as the splits of a plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

from pydantic import GetCoreSchemaHandler, TypeAdapter
from pydantic_core import CoreSchema, core_schema

_get_adapter = cache(TypeAdapter)


class _LazyRecords(Sequence[Any]):
    """An immutable sequence that turns each dict into a record when it is first read."""

    def __init__(self, item_type: Any, items: Sequence[Any]) -> None:
        self._item_type, self._items = item_type, list(items)
        # The unknown fields of a newer version then fail the validation of the enclosing record.
        self[:1]

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self[position] for position in range(len(self))[index])
        item = self._items[index]
        if isinstance(item, dict):
            item = self._items[index] = _get_adapter(self._item_type).validate_python(item)
        return item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)


@dataclass(frozen=True)
class ValidateLazily:
    """Annotates a `Sequence` of records, so that each is validated when it is read. The JSON is unchanged."""

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        (item_type,) = get_args(source)
        return core_schema.no_info_after_validator_function(
            lambda items: _LazyRecords(item_type, items),
            core_schema.list_schema(),
            serialization=core_schema.plain_serializer_function_ser_schema(
                list, return_schema=core_schema.list_schema(handler.generate_schema(item_type))
            ),
        )
