"""Random draws that are hashes of their coordinates, so they depend on neither the order of work nor a library."""

import hashlib
import json
from functools import lru_cache

import numpy as np

from paraph.shared.records.base import Array
from paraph.shared.records.corpus import Label


def draw_permutation(count: int, *coordinates: object) -> Array:
    """Return the permutation of range(count) that belongs to these JSON-serialisable coordinates."""
    sort_keys = hashlib.shake_128(json.dumps(coordinates).encode()).digest(8 * count)
    return np.frombuffer(sort_keys, "<u8").argsort()


def derive_seed(*coordinates: object) -> int:
    """Return the 32-bit seed that belongs to these JSON-serialisable coordinates."""
    return int.from_bytes(hashlib.shake_128(json.dumps(coordinates).encode()).digest(4))


# Every K of a repetition asks for the same permutations.
_draw_cached_permutation = lru_cache(8192)(draw_permutation)


def shuffle_samples(labels: Array, label: Label, *coordinates: object) -> Array:
    """Return the indices at which `labels` equals `label`, in random order."""
    (indices,) = np.nonzero(labels == label.value)
    return indices[_draw_cached_permutation(len(indices), *coordinates, str(label))]
