"""Detects that a scan is a copy of a reference, even after resizing, recompression or rotation."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from paraph.shared.records.images import compute_mask_digest
from paraph.workers.preprocessing.near_duplicates import find_originals
from paraph.workers.verification.alterations import rotate_signature
from paraph.workers.verification.outline import compute_rotation_distances, estimate_rotation
from paraph.workers.verification.scorer import PreparedScan

MAX_OUTLINE_DISTANCE = 0.32
"""A rotated copy is within this distance of its original's outline. Most genuine signatures are further away."""
_ROTATION_OFFSETS_DEGREES = (0, -0.7, 0.7, -1.4, 1.4)
"""A fingerprint tolerates a smaller error than that of `estimate_rotation`."""


def find_duplicate_scans(scans: Sequence[PreparedScan]) -> list[int]:
    """Return, for each of one writer's scans, the index of the first that shows the same signature."""
    digests = [compute_mask_digest(scan.signature.mask) for scan in scans]
    return find_originals(digests, [scan.fingerprint for scan in scans], groups=[0] * len(scans))


def find_copied_reference(questioned: PreparedScan, references: Sequence[PreparedScan]) -> str | None:
    """Return the name of the reference of which `questioned` is a copy, or None."""
    for candidate in _generate_rotations(questioned, references):
        original = find_duplicate_scans([*references, candidate])[-1]
        if original < len(references):
            return references[original].scan.name
    return None


def _generate_rotations(
    questioned: PreparedScan, references: Sequence[PreparedScan]
) -> Iterator[PreparedScan]:
    """Yield the signature as it is and then, if a reference's outline is very close, aligned with that reference."""
    yield questioned
    outlines = [reference.outline for reference in references]
    distances = compute_rotation_distances(questioned.outline, outlines).min(axis=(0, 1))
    if distances.min() < MAX_OUTLINE_DISTANCE:
        degrees = estimate_rotation(questioned.outline, [outlines[int(np.argmin(distances))]])
        for offset in _ROTATION_OFFSETS_DEGREES:
            yield questioned.map_signatures(partial(rotate_signature, degrees=degrees + offset))
