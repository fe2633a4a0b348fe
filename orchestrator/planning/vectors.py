"""Reads precomputed vectors from an .npz file with one array for each image, named by its path."""

import io
import zipfile
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from paraph.shared.digests import compute_digest, hash_bytes
from paraph.shared.errors import InputError
from paraph.shared.files import FileContent, read_file, report_write_errors, write_atomically
from paraph.shared.records.base import Array, Arrays
from paraph.shared.records.corpus import Corpus, Sample, Writer
from paraph.shared.records.pipeline import ComponentSpec, Role
from paraph.shared.records.plan import System
from paraph.workers.plan import Plan
from paraph.workers.protocols.base import Dataset
from paraph.workers.protocols.file_names import FileNameIndex

MAX_BYTES = 2**31
MAX_DIMENSIONS = 65_536
_DIGESTS_KEY = "__digests__"
"""An array of strings (N, 2): each vector's name, and the digest of its image."""


@dataclass(frozen=True)
class VectorFile:
    """A file's vectors, matched with the corpora."""

    by_image: dict[str, Array]
    """By the digest of the image file."""
    notes: tuple[str, ...]

    @cached_property
    def content(self) -> str:
        """A digest of the vectors and of their images."""
        return compute_digest(
            {image: hash_bytes(vector.tobytes()) for image, vector in self.by_image.items()}
        )

    def get_arrays(self, plan: Plan, writer: int) -> Arrays:
        return {"values": np.stack([self.by_image[sample.digest] for sample in plan.writers[writer].samples])}


def save_vectors(file: str | Path, vectors: Mapping[str | Path, ArrayLike], corpus: str | Path = ".") -> None:
    """Write vectors for `features = "precomputed"`, with the digests that tie them to their images.

    The keys of `vectors` are the paths of the images: absolute, or relative to the directory `corpus`.
    """
    arrays = {Path(path).as_posix(): np.asarray(vector) for path, vector in vectors.items()}
    digests = [(name, hash_bytes(read_file(Path(corpus, name).expanduser(), name))) for name in arrays]
    path = Path(file).expanduser()
    with (
        report_write_errors(path),
        write_atomically(path) as temporary_path,
        temporary_path.open("wb") as stream,
    ):
        np.savez(stream, allow_pickle=False, **arrays, **{_DIGESTS_KEY: np.array(digests)})


def list_vector_files(systems: Sequence[System]) -> list[str]:
    """Return the paths of the systems' vector files, as the experiment gives them."""
    specs = (spec for system in systems for spec in system.method.components)
    return [str(spec.parameters["vectors"]) for spec in specs if _is_precomputed(spec)]


def attach_vectors(
    systems: Sequence[System], dataset: Dataset, contents: Mapping[str, FileContent]
) -> tuple[list[System], dict[str, VectorFile]]:
    """Parse the systems' vector files. Return the systems with the digests of their vectors, and the files by digest.

    `contents` is keyed by the paths that `list_vector_files` returns.
    """
    files = {
        name: read_vectors(contents[name], dataset) for name in dict.fromkeys(list_vector_files(systems))
    }

    def attach_digest(spec: ComponentSpec) -> ComponentSpec:
        if not _is_precomputed(spec):
            return spec
        digest = files[str(spec.parameters["vectors"])].content
        return spec.model_copy(update={"code": spec.code.model_copy(update={"source": digest})})

    systems = [system.map_components(attach_digest) for system in systems]
    return systems, {file.content: file for file in files.values()}


def read_vectors(file: FileContent, dataset: Dataset) -> VectorFile:
    """Read and validate one vector for each sample of the dataset."""
    path = file.path
    try:
        with zipfile.ZipFile(io.BytesIO(file.data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(
                    f"{path} unpacks to more than 2 GiB, the limit. Keep only this corpus's vectors."
                )
        with np.load(io.BytesIO(file.data), allow_pickle=False) as arrays:
            keys = _match_keys(path, [key for key in arrays.files if key != _DIGESTS_KEY], dataset)
            digests = dict(arrays[_DIGESTS_KEY].tolist()) if _DIGESTS_KEY in arrays else {}
            vectors = {
                sample: np.squeeze(arrays[key].astype(np.float32, casting="same_kind"))
                for sample, key in keys.items()
            }
    except (OSError, ValueError, TypeError, EOFError, AttributeError, zipfile.BadZipFile) as error:
        raise InputError(
            f"vectors: {path} is not an .npz of numbers ({error}). Write it with paraph.save_vectors."
        ) from None

    dimension_count = next(iter(vectors.values())).size
    for sample, vector in vectors.items():
        if digests.get(keys[sample], sample.digest) != sample.digest:
            raise InputError(
                f"{path}: the vector {keys[sample]!r} comes from another image than this corpus's {sample.path}. "
                "Compute the vectors again on this corpus."
            )
        has_valid_shape = vector.ndim <= 1 and 0 < vector.size == dimension_count <= MAX_DIMENSIONS
        if not (has_valid_shape and np.isfinite(vector).all()):
            raise InputError(
                f"{path}: {keys[sample]!r} has shape {vector.shape}. Each entry must be one vector of finite "
                f"numbers, as long as the first ({dimension_count}) and at most {MAX_DIMENSIONS:,}."
            )
    unchecked_count = sum(key not in digests for key in keys.values())
    note = (
        f"{path.name} has no digests for {unchecked_count:,} vectors, so Paraph cannot check that they come from "
        "these images. Write it with paraph.save_vectors."
    )
    by_image = {sample.digest: vector.reshape(dimension_count) for sample, vector in vectors.items()}
    return VectorFile(by_image, (note,) if unchecked_count else ())


def _is_precomputed(spec: ComponentSpec) -> bool:
    return (spec.role, spec.name) == (Role.FEATURES, "precomputed")


def _match_keys(path: Path, keys: list[str], dataset: Dataset) -> dict[Sample, str]:
    """Return the key of each sample's vector. Keys that match no file of the run are not used."""
    file_names = FileNameIndex(
        Dataset(
            _drop_regions(dataset.corpus), dataset.training and _drop_regions(dataset.training), dataset.seed
        )
    )
    keys_by_sample, name_errors = defaultdict(list), []
    for key in keys:
        try:
            keys_by_sample[file_names.find_sample(key)].append(key)
        except InputError as error:
            name_errors.append(str(error))

    matched_keys = {}
    for writer_index, writer in enumerate(dataset.writers):
        for sample_index, sample in enumerate(writer.samples):
            candidates = keys_by_sample[writer_index, sample_index]
            if not candidates:
                advice = name_errors[0] if name_errors else "Key each vector by its path in the corpus."
                raise InputError(f"{path} has no vector for {sample.path}. {advice}")
            # The file may also hold vectors of other corpora with the same names. The file's real path decides.
            real_path = Path(dataset.get_corpus(writer_index).root, sample.path).as_posix()
            suffix_keys = [
                key for key in candidates if f"/{real_path}".endswith("/" + key.replace("\\", "/"))
            ]
            if len(candidates) > 1 and not suffix_keys:
                raise InputError(
                    f"{path} has both {candidates[0]!r} and {candidates[1]!r} for {sample.path}. "
                    "Key each vector by its path in the corpus."
                )
            matched_keys[sample] = max(suffix_keys or candidates, key=len)
    return matched_keys


def _drop_regions(corpus: Corpus) -> Corpus:
    """Return the corpus with each sample named by its file alone, as a vector is."""
    samples = [sample for writer in corpus.writers for sample in writer.samples]
    for path, count in Counter(sample.path for sample in samples).items():
        if count > 1:
            raise InputError(
                f"{path} holds {count} signatures, and a precomputed vector describes a whole file. "
                "Save each signature as a file of its own."
            )
    writers = (
        Writer(
            name=writer.name,
            samples=tuple(replace(sample, page=None, region=None) for sample in writer.samples),
        )
        for writer in corpus.writers
    )
    return corpus.replace_fields(writers=tuple(writers))
