"""The stored form of every object: an ordinary .npz file of a JSON header and arrays, with a checksum.

The zip file's comment holds the format's tag and a hash of the object's key and of all preceding bytes. So a
truncated, altered or misplaced object is detected. The checksum is not a cryptographic signature.
"""

import io
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import xxhash
from pydantic import ValidationError

from paraph.shared.errors import MissingError, NewerFormatError
from paraph.shared.records.base import Array, Arrays, Record
from paraph.shared.records.plan import Step
from paraph.shared.store import Store, paths
from paraph.shared.store.packing import pack_integers, pack_triangles, unpack_integers, unpack_triangles

FORMAT = b"paraph 2 "
_FORMAT_1 = b"paraph 1 "
_CHECKSUM_BYTES = len(FORMAT) + 32
_HEADER_NAME = "header.json"

Header = TypeVar("Header", bound=Record)
Upgrade = Callable[[dict[str, Any]], dict[str, Any]]
"""Converts a header of format 1 to the current format."""


@dataclass(frozen=True)
class Bundle(Generic[Header]):
    """The content of one object."""

    header: Header
    arrays: Arrays


def encode(key: str, header: Record | None, arrays: Arrays) -> bytes:
    """Serialise a bundle. The bytes pass their checksum only under `key`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = bytes(_CHECKSUM_BYTES)
        header_json = header.model_dump_json() if header else "{}"
        archive.writestr(zipfile.ZipInfo(_HEADER_NAME), header_json, zipfile.ZIP_STORED)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array, order="C"), allow_pickle=False)
    with buffer.getbuffer() as view:
        view[-_CHECKSUM_BYTES:] = _compute_checksum(key, view[:-_CHECKSUM_BYTES], FORMAT)
    return buffer.getvalue()


def has_valid_checksum(key: str, data: bytes) -> bool:
    """Return whether `data` is an undamaged bundle for `key`, in any format."""
    body = memoryview(data)[:-_CHECKSUM_BYTES]
    return data[-_CHECKSUM_BYTES:] == _compute_checksum(key, body, _get_format_tag(data))


def decode(key: str, data: bytes, header: type[Header], upgrade: Upgrade | None = None) -> Bundle[Header]:
    """Parse a bundle, or raise MissingError if it is damaged. The arrays are read-only, as steps share them."""
    if not has_valid_checksum(key, data):
        raise MissingError(f"{key} is damaged.")
    format_tag = _get_format_tag(data)
    if format_tag not in (FORMAT, _FORMAT_1):
        raise NewerFormatError(key)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        header_json = archive.read(_HEADER_NAME)
        array_names = [name for name in archive.namelist() if name != _HEADER_NAME]
        arrays = {name.removesuffix(".npy"): _read_array(archive, name) for name in array_names}
    arrays = unpack_integers(unpack_triangles(arrays))
    if upgrade and format_tag == _FORMAT_1:
        return Bundle(header.model_validate(upgrade(json.loads(header_json))), arrays)
    try:
        return Bundle(header.model_validate_json(header_json), arrays)
    except ValidationError:
        # The checksum is valid, so the header has fields that this version does not know.
        raise NewerFormatError(key) from None


def save(store: Store, key: str, header: Record | None, arrays: Arrays | None = None) -> None:
    """Write a bundle. The key's prefix selects how its arrays are packed."""
    arrays = arrays or {}
    if key.startswith(paths.ARRAYS[Step.DISSIMILARITIES]):
        arrays = pack_triangles(arrays)
    elif key.startswith((paths.ARRAYS[Step.PREPARE], paths.ARRAYS[Step.FEATURES])):
        arrays = pack_integers(arrays)
    store.put(key, encode(key, header, arrays))


def load(store: Store, key: str, header: type[Header], upgrade: Upgrade | None = None) -> Bundle[Header]:
    """Read a bundle. A damaged object is deleted, so that a listing again shows only finished work."""
    data = store.get(key)
    try:
        return decode(key, data, header, upgrade)
    except MissingError:
        store.delete(key)
        raise


def save_arrays(store: Store, key: str, arrays: Arrays) -> None:
    """Write a bundle with an empty header."""
    save(store, key, None, arrays)


def load_arrays(store: Store, key: str) -> Arrays:
    """Read a bundle with an empty header."""
    return load(store, key, Record).arrays


def _get_format_tag(data: bytes) -> bytes:
    return data[-_CHECKSUM_BYTES:][: len(FORMAT)]


def _compute_checksum(key: str, body: memoryview, format_tag: bytes) -> bytes:
    checksum = xxhash.xxh3_128(format_tag + key.encode())
    checksum.update(body)
    return format_tag + checksum.hexdigest().encode()


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    with archive.open(name) as member:
        array = np.lib.format.read_array(member, allow_pickle=False)
    array.flags.writeable = False
    return array
