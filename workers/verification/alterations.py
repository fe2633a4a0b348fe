"""Image transforms that simulate, and undo, the effect of another scanner, pen or tilt on a signature."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from PIL import Image

from paraph.shared.records.base import Array, Mask
from paraph.shared.records.images import Scan, Signature
from paraph.shared.records.model import Condition
from paraph.workers.io.validation import check_size
from paraph.workers.verification.filters import blur_gaussian, compute_distances, filter_minimum
from paraph.workers.verification.resampling import resize_lanczos, rotate_bicubic

FAX_SCALE = 204 / 300, 98 / 300
"""The resolution (x, y) of a standard fax, relative to a 300 dpi scan."""

Prepare = Callable[[Scan], Signature]


def resample_scan(scan: Scan, scale_x: float, scale_y: float) -> Scan:
    """Multiply the width by `scale_x` and the height by `scale_y`. The result has no resolution tag."""
    height, width = scan.grey.shape
    size = max(round(width * scale_x), 1), max(round(height * scale_y), 1)
    check_size(scan.name, *size)
    colour = None if scan.colour is None else resize_lanczos(scan.colour, *size)
    return Scan(scan.name, resize_lanczos(scan.grey, *size), colour)


def binarise_scan(scan: Scan, prepare: Prepare) -> Scan:
    """Return the ink that `prepare` finds, as black on white."""
    return Scan(scan.name, np.pad(~prepare(scan).mask * np.uint8(255), 8, constant_values=255))


def rotate_scan(scan: Scan, degrees: float) -> Scan:
    """Rotate anticlockwise, and pad with the paper's grey level. The result has no colour and no resolution tag."""
    paper_level = int(np.median(scan.grey[::4, ::4]))
    return Scan(scan.name, rotate_bicubic(scan.grey, degrees, paper_level))


def rotate_signature(signature: Signature, degrees: float) -> Signature:
    """Rotate anticlockwise, and keep the number of ink pixels."""
    paper_level = _estimate_paper_level(signature)
    mask = np.pad(signature.mask, 2)
    grey = np.pad(signature.grey, 2, constant_values=paper_level)
    # Pale ink lies near an edge, so the grey levels locate edges more precisely than the mask does.
    darkness = mask * (grey[mask].max() + np.float32(1) - grey)
    ink = Image.fromarray(mask + darkness / darkness[mask].mean())
    rotated_ink = np.asarray(ink.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor=0))
    rotated_mask = _select_highest_pixels(rotated_ink, int(mask.sum()))
    return _crop_to_ink(signature, rotate_bicubic(grey, degrees, paper_level), rotated_mask)


def scale_stroke_width(signature: Signature, ratio: float) -> Signature:
    """Move every edge in or out by one distance, as another pen does, until there is `ratio` times the ink."""
    margin = int(np.ceil(ratio * np.sqrt(signature.mask.sum()) / 8)) if ratio > 1 else 1
    mask = np.pad(signature.mask, margin)
    if ratio < 1:
        depth = compute_distances(mask, limit=min(mask.shape))
    else:
        depth = margin - compute_distances(~mask, limit=margin)
    # Distances on a pixel grid take few values. The blur breaks their ties, so that any ratio can be met.
    scaled_mask = _select_highest_pixels(blur_gaussian(depth, 0.5), round(ratio * mask.sum()))
    ink_levels = np.where(mask, np.pad(signature.grey, margin), signature.grey[signature.mask].mean())
    grey = np.where(scaled_mask, ink_levels, _estimate_paper_level(signature)).astype(np.uint8)
    return _crop_to_ink(signature, grey, scaled_mask)


def _estimate_paper_level(signature: Signature) -> int:
    paper_levels = signature.grey[::4, ::4][~signature.mask[::4, ::4]]
    return int(np.median(paper_levels)) if len(paper_levels) else 255


def _select_highest_pixels(values: Array, count: int) -> Mask:
    """Return a mask of the `count` highest positive values."""
    positive_values = values[values > 0]
    rank = np.clip(len(positive_values) - count, 0, len(positive_values) - 1)
    return values >= np.partition(positive_values, rank)[rank]


def _crop_to_ink(signature: Signature, grey: Array, mask: Mask) -> Signature:
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    box = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    return replace(signature, grey=grey[box], mask=np.ascontiguousarray(mask[box]))


def _simulate_tilt(degrees: float, scan: Scan, _: Prepare) -> Scan:
    return rotate_scan(scan, degrees)


def _simulate_resolution(scale: float, scan: Scan, _: Prepare) -> Scan:
    return resample_scan(scan, scale, scale)


def _simulate_fax(scale_x: float, scale_y: float, scan: Scan, prepare: Prepare) -> Scan:
    """Only a fax with non-square pixels gets a resolution tag."""
    fax = binarise_scan(resample_scan(scan, scale_x, scale_y), prepare)
    if scale_x == scale_y:
        return fax
    dpi = max(scan.dpi or [300])
    return replace(fax, dpi=(dpi * scale_x, dpi * scale_y))


def _simulate_broad_pen(scan: Scan, _: Prepare) -> Scan:
    return Scan(scan.name, filter_minimum(scan.grey))


ALTERATIONS: dict[Condition, list[Callable[[Scan, Prepare], Scan]]] = {
    Condition.TILT: [partial(_simulate_tilt, degrees) for degrees in (-22, -12, 12, 22)],
    Condition.RESOLUTION: [partial(_simulate_resolution, scale) for scale in (0.7, 1.4, 2)],
    Condition.PEN: [_simulate_broad_pen],
    Condition.COARSE: [
        partial(_simulate_fax, *FAX_SCALE),
        partial(_simulate_fax, 0.5, 0.5),
        partial(_simulate_resolution, 0.5),
    ],
}
"""Training alters held-out writers' scans in these ways, to calibrate each condition."""
