"""Measures what identifies a scan, and the properties other than its shape that could reveal its label."""

import numpy as np

from paraph.shared.records.corpus import Measurement
from paraph.shared.records.images import Scan, Signature, compute_mask_digest
from paraph.workers.preprocessing.fingerprint import compute_fingerprint

_PAPER_STRIDE = 7
"""Paper is most of a scan, so one pixel in 7 × 7 is enough to measure it."""


def measure_scan(scan: Scan, signature: Signature, handwriting: Signature | None) -> Measurement:
    """Measure `scan`, whose plain mask is in `signature`.

    The fingerprint comes from `handwriting`, the ink without printed lines and patterns, and is empty if that is None.
    """
    # The interquartile mean keeps the amount of ink from counting as brightness.
    levels = np.sort(scan.grey[::_PAPER_STRIDE, ::_PAPER_STRIDE], axis=None, kind="stable")
    quarter = len(levels) // 4
    return Measurement(
        mode=scan.mode,
        size=scan.grey.shape[::-1],
        ink_size=signature.mask.shape[::-1],
        paper=round(float(levels[quarter : len(levels) - quarter].mean()), 1),
        ink=round(float(signature.grey.take(np.flatnonzero(signature.mask)).mean()), 1),
        picture=compute_mask_digest(signature.mask),
        fingerprint=compute_fingerprint(handwriting) if handwriting else "",
    )
