"""Reads scans with the hashes of their files, and stores a writer's references in an enrolment file.

An enrolment holds the decoded scans, cropped to their regions, and no features. So it works with any model.
"""

import hashlib
import io
import struct
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypedDict, Unpack

import numpy as np
from PIL import Image
from pydantic import Field

from paraph.shared.errors import InputError, MissingError, NewerFormatError
from paraph.shared.files import read_file, report_write_errors, write_atomically
from paraph.shared.records.base import Array, Record, Region
from paraph.shared.records.images import Scan
from paraph.shared.records.model import MAX_REFERENCES
from paraph.shared.store import bundle
from paraph.workers.io.decoding import ImageSource, load_scan

_BUNDLE_KEY = "enrolment"


class ScanOptions(TypedDict, total=False):
    """Where a signature is in its file, and at which resolution."""

    page: int | None
    """Counted from 1."""
    region: Region | None
    """Left, top, width and height in pixels."""
    dpi: float | None
    """It replaces the file's resolution tag."""


class ScanOrigin(Record):
    """Where a scan came from."""

    name: str
    sha256: str | None = None
    """Of the whole file. An image that was given in memory has none."""
    page: int | None = None
    region: Region | None = None
    dpi: tuple[float, float] | None = None


@dataclass(frozen=True)
class SourcedScan:
    scan: Scan
    origin: ScanOrigin


class _EnrolmentHeader(Record):
    """The arrays `N/grey` and `N/colour` hold the pixels of reference N as PNG files."""

    references: Annotated[tuple[ScanOrigin, ...], Field(min_length=1, max_length=MAX_REFERENCES)]


def read_source(source: ImageSource, name: str, **options: Unpack[ScanOptions]) -> SourcedScan:
    """Decode a scan, and hash the bytes that were decoded."""
    if isinstance(source, Path):
        source = read_file(source.expanduser(), name)
    scan = load_scan(source, name, **options)
    sha256 = hashlib.sha256(source).hexdigest() if isinstance(source, bytes) else None
    page, region = options.get("page"), options.get("region")
    return SourcedScan(scan, ScanOrigin(name=name, sha256=sha256, page=page, region=region, dpi=scan.dpi))


def write_enrolment(path: Path, references: Sequence[SourcedScan]) -> None:
    """Write a file that only its owner can read, since it holds signatures. It may replace only an enrolment."""
    arrays = {}
    for index, reference in enumerate(references):
        arrays[f"{index}/grey"] = _encode_png(reference.scan.grey)
        if reference.scan.colour is not None:
            arrays[f"{index}/colour"] = _encode_png(reference.scan.colour)
    header = _EnrolmentHeader(references=tuple(reference.origin for reference in references))
    with report_write_errors(path):
        if path.exists():
            try:
                read_enrolment(path)
            except InputError:
                raise InputError(
                    f"{path} exists, and is not an enrolment. It was left as it is. Choose another name, or remove it."
                ) from None
        with write_atomically(path) as temporary_path:
            temporary_path.touch(mode=0o600)
            temporary_path.write_bytes(bundle.encode(_BUNDLE_KEY, header, arrays))


def read_enrolment(path: Path) -> list[SourcedScan]:
    """Return the references in an enrolment file."""
    return decode_enrolment(read_file(path, str(path)), str(path))


def decode_enrolment(data: bytes, name: str) -> list[SourcedScan]:
    """Return the references in the content of the enrolment file `name`."""
    try:
        stored = bundle.decode(_BUNDLE_KEY, data, _EnrolmentHeader)
        references = []
        for index, origin in enumerate(stored.header.references):
            grey, colour = stored.arrays[f"{index}/grey"], stored.arrays.get(f"{index}/colour")
            scan = Scan(
                origin.name,
                _decode_png(grey),
                None if colour is None else _decode_png(colour),
                origin.dpi,
                region=origin.region,
            )
            references.append(SourcedScan(scan, origin))
    except NewerFormatError:
        raise NewerFormatError(name) from None
    except (MissingError, ValueError, KeyError, OSError, struct.error, zipfile.BadZipFile):
        raise InputError(
            f"{name} is damaged, or is not an enrolment. Copy it again, or make one with `paraph enrol`."
        ) from None
    return references


def _encode_png(pixels: Array) -> Array:
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    return np.frombuffer(stream.getvalue(), np.uint8)


def _decode_png(data: Array) -> Array:
    return np.array(Image.open(io.BytesIO(data.tobytes()), formats=["PNG"]))
