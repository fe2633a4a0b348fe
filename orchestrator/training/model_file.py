"""Reads and writes a model file, which is a bundle of one JSON header and plain arrays. Reading one runs no code."""

import struct
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from paraph.orchestrator.training.model_migration import RawHeader, migrate_model
from paraph.shared.errors import InputError, MissingError, NewerFormatError
from paraph.shared.files import report_write_errors, write_atomically
from paraph.shared.records.base import Arrays, add_prefix, select_prefix
from paraph.shared.records.model import MODEL_FORMAT, ModelCard, ModelPart, ModelSystem
from paraph.shared.store import bundle, format_1
from paraph.shared.store.bundle import Bundle
from paraph.workers.pipeline.fitted import FittedPipeline, FittedSystem, hash_arrays

MAX_MODEL_BYTES = 2**30
_BUNDLE_KEY = "model"


def pack_systems(systems: Mapping[int, FittedSystem]) -> tuple[tuple[ModelSystem, ...], Arrays]:
    """Return the records and the arrays of the systems for 1, 2, … references. Equal fits are stored once."""
    records = []
    arrays: Arrays = {}
    for count, system in sorted(systems.items()):
        parts = []
        for index, (pipeline, weight) in enumerate(zip(system.pipelines, system.weights, strict=True)):
            arrays |= add_prefix(f"{count}/{index}", pipeline.to_arrays())
            fits = {role: hash_arrays(model) for role, model in pipeline.component_models.items()}
            for role, name in fits.items():
                arrays |= add_prefix(f"fits/{name}", pipeline.component_models[role])
            parts.append(ModelPart(pipeline=pipeline.spec, weight=weight, fits=fits))
        records.append(ModelSystem(parts=tuple(parts), offset=system.offset))
    return tuple(records), arrays


def unpack_systems(model: Bundle[ModelCard]) -> dict[int, FittedSystem]:
    """Return a model's systems by their number of references. Its components must be installed."""
    systems = {}
    for count, record in enumerate(model.header.systems, 1):
        pipelines = []
        for index, part in enumerate(record.parts):
            arrays = select_prefix(f"{count}/{index}", model.arrays)
            fits = {role: select_prefix(f"fits/{name}", model.arrays) for role, name in part.fits.items()}
            pipelines.append(FittedPipeline.from_arrays(part.pipeline, arrays, fits))
        weights = tuple(part.weight for part in record.parts)
        systems[count] = FittedSystem(tuple(pipelines), weights, record.offset)
    return systems


def check_destination(path: Path) -> None:
    """Raise an InputError unless a model can be written to `path`. Only a model file may be replaced."""
    with report_write_errors(path):
        if path.exists():
            try:
                read_model(path)
            except InputError:
                raise InputError(
                    f"{path} exists, and is not a model that this Paraph can read. It was left as it is. "
                    "Choose another name, or remove it."
                ) from None
        nearest_directory = next(directory for directory in path.absolute().parents if directory.exists())
        tempfile.TemporaryFile(dir=nearest_directory).close()


def write_model(path: Path, model: Bundle[ModelCard]) -> None:
    """Write a model atomically."""
    check_destination(path)
    with report_write_errors(path), write_atomically(path) as temporary_path:
        temporary_path.write_bytes(bundle.encode(_BUNDLE_KEY, model.header, model.arrays))


def read_model(path: Path) -> Bundle[ModelCard]:
    """Read a model of any format so far, and return it in the current one."""
    try:
        if path.exists() and not path.is_file():
            raise InputError("it is not an ordinary file")
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise InputError("it is larger than 1 GiB, the limit for a model")
        return _decode_model(path.read_bytes())
    except OSError as error:
        raise InputError(f"The model {path} cannot be read: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path} is refused: {error}") from None
    except (MissingError, ValueError, KeyError, struct.error, zipfile.BadZipFile):
        raise InputError(
            f"{path} is damaged, or is not a Paraph model. Copy it again, or make one with `paraph train`."
        ) from None


def _decode_model(data: bytes) -> Bundle[ModelCard]:
    stored = bundle.decode(_BUNDLE_KEY, data, RawHeader, format_1.migrate_model_card)
    header, arrays = stored.header.model_dump(), stored.arrays
    if stored.header.format > MODEL_FORMAT:
        raise NewerFormatError(_BUNDLE_KEY)
    if stored.header.format < MODEL_FORMAT:
        header, arrays = migrate_model(header, arrays)
    try:
        return Bundle(ModelCard.model_validate(header), arrays)
    except ValidationError:
        # The checksum is valid, so the header has fields that this version does not know.
        raise NewerFormatError(_BUNDLE_KEY) from None
