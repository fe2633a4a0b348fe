"""Finds the fingerprints that come from one signature, in time that grows about linearly with their number.

The distance between two fingerprints is the fraction of their bits that differ.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from paraph.shared.records.base import Array

MAX_DISTANCE = math.acos(0.9) / math.pi
"""Near-duplicates have ink maps with a correlation of 0.9 or more."""
MIN_PEER_MARGIN = 0.16
"""Their distance is also this much below the lower quartile of the distances to the writer's other signatures.

Separate signatures can pass `MAX_DISTANCE` if the writer is very steady or the scans have printed text in common.
"""
_CERTAIN_DISTANCE = math.acos(0.999) / math.pi
"""Below this the peers are not consulted, since they may all be copies too."""
_MISS_PROBABILITY = 1e-4
"""That the search does not compare a pair at `MAX_DISTANCE`. It is far lower for closer pairs."""
_MAX_BUCKET_NEIGHBOURS = 8
"""A fingerprint is compared with this many others of its bucket, which bounds the time if a bucket is large."""
_MAX_EXHAUSTIVE_COUNT = 256
"""Up to this many fingerprints, comparing all pairs is quicker than hashing."""


def find_originals(
    digests: Sequence[Hashable],
    fingerprints: Sequence[str],
    groups: Sequence[Hashable],
    partitions: Sequence[int] | None = None,
    known_pairs: Iterable[tuple[int, int]] = (),
) -> list[int]:
    """Return, for each scan, the index of the first scan with the same signature, which may be its own index.

    Scans match if their `digests` are equal, if `find_near_duplicates` pairs them, or if they are one of the
    `known_pairs` from an earlier search within their partition.
    """
    first_indices: dict[Hashable, int] = {}
    originals = [first_indices.setdefault(digest, index) for index, digest in enumerate(digests)]
    distinct_fingerprints = [
        fingerprint if originals[index] == index else "" for index, fingerprint in enumerate(fingerprints)
    ]
    new_pairs = find_near_duplicates(distinct_fingerprints, groups, partitions)
    for first, second in sorted([*known_pairs, *new_pairs]):
        originals[second] = min(originals[second], originals[first])
    return [originals[index] for index in originals]


def find_near_duplicates(
    fingerprints: Sequence[str], groups: Sequence[Hashable], partitions: Sequence[int] | None = None
) -> list[tuple[int, int]]:
    """Return the sorted index pairs `(first, second)`, with `first < second`, that show the same signature.

    Parameters
    ----------
    fingerprints : from `compute_fingerprint`. An empty string matches nothing.
    groups : for each fingerprint, a value that it shares with its peers, such as its writer and label.
    partitions : a number for each fingerprint. Those with the same number are not compared with each other.
    """
    indices = [index for index, fingerprint in enumerate(fingerprints) if fingerprint]
    if len(indices) < 2:
        return []
    packed_bytes = b"".join(bytes.fromhex(fingerprints[index]) for index in indices)
    packed_bits = np.frombuffer(packed_bytes, np.uint8).reshape(len(indices), -1)
    row_partitions = np.array(indices) if partitions is None else np.array(partitions)[indices]
    group_rows = defaultdict(list)
    for row, index in enumerate(indices):
        group_rows[groups[index]].append(row)

    def compute_max_distance(row: int, pair: tuple[int, int]) -> float:
        peer_rows = [peer for peer in group_rows[groups[indices[row]]] if peer not in pair]
        if not peer_rows:
            return MAX_DISTANCE
        peer_distance = np.quantile(_compute_distances(packed_bits[row], packed_bits[peer_rows]), 0.25)
        return max(float(peer_distance) - MIN_PEER_MARGIN, _CERTAIN_DISTANCE)

    return [
        (indices[pair[0]], indices[pair[1]])
        for pair, distance in sorted(_find_close_pairs(packed_bits, row_partitions).items())
        if all(distance <= compute_max_distance(row, pair) for row in pair)
    ]


def _find_close_pairs(packed_bits: Array, partitions: Array) -> dict[tuple[int, int], float]:
    """Return the pairs of rows of different partitions that are within `MAX_DISTANCE`, with their distances."""
    close_pairs: dict[tuple[int, int], float] = {}
    for first_rows, second_rows in _generate_candidates(packed_bits):
        is_compared = partitions[first_rows] != partitions[second_rows]
        first_rows, second_rows = first_rows[is_compared], second_rows[is_compared]
        distances = _compute_distances(packed_bits[first_rows], packed_bits[second_rows])
        for index in np.flatnonzero(distances <= MAX_DISTANCE):
            close_pairs[int(first_rows[index]), int(second_rows[index])] = float(distances[index])
    return close_pairs


def _generate_candidates(packed_bits: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the first and the second rows of the pairs to compare, chosen by locality-sensitive hashing.

    Each round pairs only the rows that agree on a random sample of bits. The sample grows with the logarithm of the
    row count, so that a round has fewer candidate pairs than rows.
    """
    row_count, byte_count = packed_bits.shape
    if row_count <= _MAX_EXHAUSTIVE_COUNT:
        yield np.triu_indices(row_count, 1)
        return
    key_bit_count = row_count.bit_length() + 1
    round_count = math.ceil(-math.log(_MISS_PROBABILITY) / (1 - MAX_DISTANCE) ** key_bit_count)
    generator = np.random.default_rng(0)
    byte_columns = np.ascontiguousarray(packed_bits.T)
    for _ in range(round_count):
        sampled_bytes = np.ascontiguousarray(byte_columns[generator.choice(byte_count, 4, replace=False)].T)
        keys = sampled_bytes.view("<u4").ravel() & np.uint32((1 << key_bit_count) - 1)
        # Sorting each key with its row in one integer is several times as fast as a stable argsort.
        keyed_rows = np.sort(keys.astype(np.int64) << 32 | np.arange(row_count))
        order, sorted_keys = keyed_rows & 0xFFFFFFFF, keyed_rows >> 32
        for offset in range(1, _MAX_BUCKET_NEIGHBOURS + 1):
            positions = np.flatnonzero(sorted_keys[offset:] == sorted_keys[:-offset])
            if not positions.size:
                break
            yield order[positions], order[positions + offset]


def _compute_distances(first_bits: Array, second_bits: Array) -> Array:
    """Return the fraction of differing bits along the last axis of two arrays of bytes."""
    differing_bits = (first_bits ^ second_bits).view(np.uint64)
    return np.bitwise_count(differing_bits).sum(axis=-1) / (8 * first_bits.shape[-1])
