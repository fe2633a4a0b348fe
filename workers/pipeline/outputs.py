"""Calls components and validates what they return, so that a plug-in's mistake is reported with its name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array, Arrays
from paraph.shared.records.images import Scan, Signature
from paraph.workers.components import Features, Matcher, Preprocessing

MAX_TABLE_BYTES = 2**30


def prepare_signature(preprocessing: Preprocessing, scan: Scan) -> Signature:
    """Return the signature in a scan. Raise an ImageError if the scan holds no handwriting."""
    signature = preprocessing.prepare(scan)
    if not (
        isinstance(signature, Signature)
        and (signature.mask.dtype.name, signature.grey.dtype.name, signature.mask.ndim)
        == ("bool", "uint8", 2)
        and signature.mask.shape == signature.grey.shape
        and signature.mask.any()
    ):
        raise InputError(
            f"{type(preprocessing).__name__}.prepare must return a paraph.Signature with uint8 grey levels and a "
            f"boolean mask of the same shape, with some ink. It did not for {scan.name}."
        )
    if not preprocessing.checks_handwriting:
        from paraph.workers.preprocessing.handwriting import check_handwriting

        check_handwriting(scan, signature)
    return signature


def extract_features(features: Features, images: Sequence[Any], names: Sequence[str]) -> Array:
    """Return the features (N, ...) of N masks or signatures. `names` are for error messages."""
    method_name = f"{type(features).__name__}.extract"
    arrays = []
    for start in range(0, len(images), features.images_per_batch):
        batch = [images[index] for index in range(start, min(start + features.images_per_batch, len(images)))]
        arrays += [np.asarray(output, np.float32) for output in features.extract_batch(batch)]
    if len(arrays) != len(names):
        raise InputError(f"{method_name}_batch returned {len(arrays)} arrays for {len(names)} signatures.")
    for array, name in zip(arrays, names, strict=True):
        if array.ndim == 0 or not array.size or not np.isfinite(array).all():
            raise InputError(f"{method_name} must return an array of finite numbers. It did not for {name}.")
    shapes = sorted({array.shape for array in arrays})
    if len(shapes) > 1:
        raise InputError(f"{method_name} must return one shape for all signatures, and returned {shapes}.")
    return np.stack(arrays)


def compute_dissimilarities(matcher: Matcher, features: Array, genuine_count: int) -> Array:
    """Return the table (G, N, D) of a writer's first G signatures, which are the genuine ones, against all N."""
    if not genuine_count:
        return np.empty((0, len(features), 0), np.float32)
    size_bytes = 4 * genuine_count * len(features) * features.shape[1]
    if matcher.rowwise and size_bytes > MAX_TABLE_BYTES:
        raise InputError(
            f"{genuine_count} genuine signatures against {len(features)} make {size_bytes / 2**30:.1f} GiB of "
            "dissimilarities, and the limit for one writer is 1 GiB. Use fewer signatures or fewer dimensions."
        )
    return validate_table(
        matcher, matcher.compute_table(features, genuine_count), genuine_count, len(features)
    )


def validate_table(matcher: Matcher, table: Array, reference_count: int, questioned_count: int) -> Array:
    """Return a matcher's output as float32, or raise an InputError unless it is finite and has the shape (R, Q, D)."""
    table = np.asarray(table, np.float32)
    if (
        table.ndim != 3
        or table.shape[:2] != (reference_count, questioned_count)
        or not np.isfinite(table).all()
    ):
        raise InputError(
            f"{type(matcher).__name__} must return finite numbers of shape ({reference_count}, {questioned_count}, D), "
            f"and returned {table.shape}."
        )
    return table


def validate_model(model: Arrays) -> Arrays:
    """Return what a `fit` method returned as C-contiguous arrays, or raise an InputError if it cannot be stored."""
    requirement = "fit must return a dict of arrays of numbers"
    if not isinstance(model, dict):
        raise InputError(f"{requirement}, and returned a {type(model).__name__}.")
    arrays = {name: np.asarray(value, order="C") for name, value in model.items()}
    for name, array in arrays.items():
        if array.dtype.hasobject:
            raise InputError(f"{requirement}, and the key {name!r} has the dtype {array.dtype}.")
    return arrays
