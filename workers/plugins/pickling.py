"""Pickles a class that has no file, such as one in a notebook, and gives it a reproducible digest.

cloudpickle sends such a class by value, with every function and value that it uses. Its output also holds file
names, line numbers and random ids, so the digest comes from a second pass over the same objects without those.
"""

import copyreg
import hashlib
import io
import pickle
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from pydantic import BaseModel
from pydantic.fields import ModelPrivateAttr

from paraph.workers.plugins.references import CodeReferences

_CODE_ATTRIBUTES = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_exceptiontable"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount"),
)
_DERIVED_MEMBERS = (
    *("__pydantic_", "_abc_impl", "__signature__", "__slotnames__", "__firstlineno__"),
    *("__dict__", "__weakref__"),
)
"""Prefixes of what Python and pydantic add to a class. The values of its fields are in every key anyway."""

# Python 3.11 gives each cached_property a lock, which cannot be pickled.
copyreg.pickle(
    cached_property, lambda cached: (cached_property, (cached.func,), {"attrname": cached.attrname})
)


def pickle_class(component: type) -> bytes:
    """Return a pickle from which another process, with the same version of Python, can rebuild the class."""
    buffer = io.BytesIO()
    _ClassPickler(buffer).dump(component)
    return buffer.getvalue()


def digest_class(component: type) -> tuple[str, CodeReferences]:
    """Return the digest of all that cloudpickle sends for the class, and what that code refers to."""
    pickler = _DigestPickler()
    pickler.dump(component)
    return pickler.checksum.hexdigest()[:32], pickler.references


class _ClassPickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        reduction = super().reducer_override(obj)
        # pydantic keeps every local variable of the function that defined the class, such as a password.
        if reduction is not NotImplemented and isinstance(obj, type) and issubclass(obj, BaseModel):
            members, _ = reduction[2]
            members["__pydantic_parent_namespace__"] = None
        return reduction


class _DigestPickler(pickle._Pickler):
    """Writes to a hash. Its output is never loaded, so a reducer need only list the state of an object."""

    dispatch_table = cloudpickle.Pickler.dispatch_table

    def __init__(self) -> None:
        self.checksum = hashlib.sha256()
        self.references = CodeReferences()
        self._cloudpickler = cloudpickle.Pickler(io.BytesIO())
        super().__init__(_HashWriter(self.checksum), protocol=4)

    def memoize(self, obj: object) -> None:
        """Whether two equal immutable values are one object differs between sessions."""
        if not isinstance(obj, str | bytes | tuple | frozenset):
            super().memoize(obj)  # type: ignore[misc]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, str):
            self.references.add_string(obj)
        elif isinstance(obj, ModuleType):
            self.references.add_module(obj.__name__)
        elif type(obj) in (set, frozenset):
            return list, (sorted(obj, key=repr),)
        elif isinstance(obj, CodeType):
            self.references.add_code(obj)
            return list, ([getattr(obj, name) for name in _CODE_ATTRIBUTES],)
        elif isinstance(obj, type | FunctionType):
            return self._reduce_definition(obj)
        elif isinstance(obj, ModelPrivateAttr):  # It caches other attributes on first use.
            return object, (), (obj.default, obj.default_factory)
        elif type(obj).__module__.startswith("numba.") and hasattr(obj, "py_func"):
            return object, (), (obj.py_func, obj.targetoptions)
        return NotImplemented

    def _reduce_definition(self, definition: type | FunctionType) -> Any:
        reduction = self._cloudpickler.reducer_override(definition)
        if reduction is NotImplemented:
            self.references.add_module(definition.__module__ or "builtins")
            return reduction
        if isinstance(definition, FunctionType):
            attributes, slots = reduction[2]
            # This entry lists the submodules that happen to be imported.
            slots.pop("_cloudpickle_submodules", None)
            return object, (), (definition.__code__, attributes, slots)
        if len(reduction) == 2:  # A built-in type without a name, such as NoneType.
            return reduction
        members = {
            name: member for name, member in vars(definition).items() if not name.startswith(_DERIVED_MEMBERS)
        }
        return object, (), (definition.__qualname__, type(definition), definition.__bases__, members)


class _HashWriter:
    def __init__(self, checksum: Any) -> None:
        self.write = checksum.update
