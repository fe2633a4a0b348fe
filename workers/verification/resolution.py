"""Brings one writer's signatures to one resolution, according to their tags. Runs and enrolment both use this."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from paraph.shared.errors import ImageError
from paraph.shared.records.base import Array
from paraph.shared.records.images import Scan, Signature

DPI_TOLERANCE = 0.02
"""Resolutions that differ by less than this fraction count as equal."""
COMMON_DPI_QUANTILE = 0.2
"""The target among a writer's resolutions. Downsampling imitates a coarser scanner, but upsampling no finer one."""


def plan_resampling(signatures: Sequence[Signature]) -> dict[int, float]:
    """Return the target resolution of each signature that needs resampling, by its index."""
    resolutions = {index: signature.dpi for index, signature in enumerate(signatures) if signature.dpi}
    if not resolutions or max(resolutions.values()) <= (1 + DPI_TOLERANCE) * min(resolutions.values()):
        return {}
    # This import loads numba, which most corpora do not need here.
    from paraph.workers.verification.outline import Outline, ScanDifference

    target_dpi = float(np.quantile(list(resolutions.values()), COMMON_DPI_QUANTILE, method="nearest"))
    outlines = {index: Outline(signatures[index].mask) for index in resolutions}
    target_outlines = [outlines[index] for index, dpi in resolutions.items() if dpi == target_dpi]
    return {
        index: target_dpi
        for index, dpi in resolutions.items()
        if abs(dpi / target_dpi - 1) > DPI_TOLERANCE
        and ScanDifference.from_outlines(outlines[index], target_outlines).matches_dpi_ratio(dpi / target_dpi)
    }


def unify_resolution(
    signatures: Sequence[Signature], load_scan: Callable[[int], Scan], prepare: Callable[[Scan], Signature]
) -> list[Signature]:
    """Return the signatures at one resolution. `load_scan(index)` is called only for those that are resampled."""
    unified = list(signatures)
    for index, dpi in plan_resampling(signatures).items():
        # If preprocessing fails at the target resolution, the signature is still usable at its own.
        with suppress(ImageError):
            unified[index] = prepare(resample_to_dpi(load_scan(index), dpi))
    return unified


def resample_to_dpi(scan: Scan, dpi: float) -> Scan:
    """Resample a scan that has a resolution tag to square pixels at `dpi`."""
    from paraph.workers.verification.alterations import resample_scan

    assert scan.dpi
    return replace(resample_scan(scan, dpi / scan.dpi[0], dpi / scan.dpi[1]), dpi=(dpi, dpi))


def compute_pixel_aspect(scan: Scan) -> Array:
    """Return the resolutions (x, y) as fractions of the higher one. A fax has about (1, 0.5)."""
    return np.divide(scan.dpi, max(scan.dpi)) if scan.dpi else np.ones(2)
