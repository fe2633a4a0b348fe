"""A writer's images in the store: the original files byte for byte, and the prepared signatures as flat arrays."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from paraph.shared.digests import hash_bytes, hash_file_content
from paraph.shared.errors import InputError, MissingError
from paraph.shared.files import read_file
from paraph.shared.records.base import Arrays, Mask
from paraph.shared.records.corpus import Sample
from paraph.shared.records.images import Signature
from paraph.shared.records.plan import PlanInputs, PlanRecord
from paraph.shared.store import Store, bundle, paths


def read_sample(root: str, sample: Sample) -> bytes:
    """Read a sample's file under the corpus directory `root`, and verify its digest."""
    data = read_file(Path(root, sample.path), sample.path)
    if hash_file_content(data) != sample.digest:
        raise InputError(
            f"{sample.path} has changed since the run was planned. Restore it, or start a new run."
        )
    return data


def read_scan_arrays(plan: PlanInputs, writer: int) -> Arrays:
    """Read a writer's files from the corpus directory as uint8 arrays, by digest."""
    samples = {sample.digest: sample for sample in plan.writers[writer].samples}
    root = plan.get_corpus(writer).root
    return {digest: np.frombuffer(read_sample(root, sample), np.uint8) for digest, sample in samples.items()}


def upload_scans(store: Store, plan: PlanInputs, writer: int) -> None:
    """Copy a writer's files from the corpus directory to the store, as one object."""
    bundle.save_arrays(store, paths.get_scans_key(plan, writer), read_scan_arrays(plan, writer))


def copy_scans(store: Store, source_keys: Sequence[str], plan: PlanInputs, writer: int) -> None:
    """Store a writer's files as `upload_scans` does, from an object that also holds files that were set aside."""
    files = load_first_scans(store, source_keys)
    digests = (sample.digest for sample in plan.writers[writer].samples)
    arrays = {digest: np.frombuffer(files[digest], np.uint8) for digest in digests}
    bundle.save_arrays(store, paths.get_scans_key(plan, writer), arrays)


def load_first_scans(store: Store, keys: Sequence[str]) -> dict[str, bytes]:
    """Call `load_scans` with the first of `keys` that is stored."""
    for key in keys[:-1]:
        with suppress(MissingError):
            return load_scans(store, key)
    return load_scans(store, keys[-1])


def load_scans(store: Store, key: str) -> dict[str, bytes]:
    """Return the files that `upload_scans` stored under `key`, by digest."""
    files = (scan.tobytes() for scan in bundle.load_arrays(store, key).values())
    return {hash_bytes(data): data for data in files}


def read_writer_scans(store: Store, plan: PlanRecord, writer: int, can_read_corpus: bool) -> Iterator[bytes]:
    """Yield the file of each of a writer's samples: from the corpus directory if allowed, or else from the store."""
    root, samples = plan.get_corpus(writer).root, plan.writers[writer].samples
    if can_read_corpus and Path(root).is_dir():
        return (read_sample(root, sample) for sample in samples)
    try:
        files = load_scans(store, paths.get_scans_key(plan, writer))
    except MissingError:
        raise MissingError(
            f"The store lacks the scans of writer {plan.writers[writer].name}. Run again on the machine that has "
            "the corpus."
        ) from None
    return (files[sample.digest] for sample in samples)


def pack_signatures(signatures: Sequence[Signature], keep_grey: bool) -> Arrays:
    """Concatenate signatures into flat arrays, with one bit for each pixel of a mask."""
    masks = [np.packbits(signature.mask) for signature in signatures]
    arrays = {
        "shapes": np.array([signature.mask.shape for signature in signatures]),
        "dpi": np.array([signature.dpi or 0.0 for signature in signatures]),
        "masks": np.concatenate(masks),
        "starts": np.cumsum([0, *map(len, masks)]),
    }
    if keep_grey:
        arrays["grey"] = np.concatenate([signature.grey.ravel() for signature in signatures])
    return arrays


def unpack_mask(arrays: Arrays, index: int) -> Mask:
    """Return the (height, width) mask of one signature in the output of `pack_signatures`."""
    height, width = arrays["shapes"][index]
    bits = np.unpackbits(arrays["masks"][arrays["starts"][index] :], count=height * width)
    return bits.view(bool).reshape(height, width)


def unpack_signature(arrays: Arrays, index: int) -> Signature:
    """Return one signature in the output of `pack_signatures(..., keep_grey=True)`."""
    mask = unpack_mask(arrays, index)
    start = arrays["shapes"][:index].prod(axis=1).sum()
    grey = arrays["grey"][start : start + mask.size].reshape(mask.shape)
    return Signature(grey, mask, float(arrays["dpi"][index]) or None)
