"""The `clean` preprocessing.

Quick rules come first: they even out the light, erase printed lines, and apply Otsu's threshold. Their result stands
if nothing suggests other print, or if the segmentation network confirms it. Otherwise the network's result is used.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from paraph.shared.errors import ImageError, NoSignatureError
from paraph.shared.records.base import Array, Mask
from paraph.shared.records.images import Grey, Scan, Signature
from paraph.workers.io.validation import RegionRequiredError, check_size, describe_found_region
from paraph.workers.preprocessing.binarisation import (
    compute_histogram,
    estimate_paper_levels,
    estimate_threshold,
    separate_ink,
)
from paraph.workers.preprocessing.handwriting import (
    MaskStatistics,
    check_handwriting,
    is_mere_mark,
    measure_clutter,
)
from paraph.workers.preprocessing.illumination import correct_illumination, has_light_ink, is_unevenly_lit
from paraph.workers.preprocessing.ink import Ink, estimate_stroke_width, remove_stray_marks
from paraph.workers.preprocessing.line_detection import find_lines
from paraph.workers.preprocessing.line_removal import erase_lines
from paraph.workers.preprocessing.regions import crop_scan, find_regions, has_several_regions, join_regions
from paraph.workers.preprocessing.segmentation import Segmentation, is_page, segment_scan

MEAN_INK_LEVEL = 95
"""The mean grey level of a cleaned signature's ink."""

StepCallback = Callable[[str, Grey], None]
"""Receives the name and the result of each step that changes the scan."""

_MAX_PLAIN_GRAIN, _MAX_PLAIN_FAINT_RATIO = 6, 2.2
"""Plain paper has at most this standard deviation, and this many pixels of any ink for each dark one."""
_MAX_CLUTTER = 8
"""Where print is expected, the network examines a scan above this limit, as about 5% of clean signatures are."""
_MAX_HUE_SPREAD = 0.06
"""The range of a channel's share of the darkness within one ink. Blue and violet ink differ by a little more."""
_MIN_AGREEMENT, _MIN_COVERAGE = 0.96, 0.85
"""The network confirms the rules' ink if it keeps this fraction of it, and that is this fraction of its own."""
_MIN_PROBABILITY = 0.25
"""The network also confirms ink of one colour if `_MIN_AGREEMENT` of it has this probability."""
_MIN_OVERPRINT_RATIO, _MAX_OVERPRINT_RATIO = 0.006, 0.25
"""With this much print on its strokes, a signature is marked as overprinted, and with more it is refused."""
_MAX_FOUND_EXTENT = 150
"""In stroke widths. Ink on a page that is larger along both axes is several items that were joined."""
_MAX_SEPARATED_CLUTTER = 10
"""A separated signature with more clutter has kept some print, so it is marked as overprinted too."""


@dataclass(frozen=True)
class _RuleResult:
    """What the quick rules make of a scan."""

    scan: Scan
    """The original, inverted if it has light ink."""
    grey: Grey
    """After the steps, with square pixels."""
    steps: dict[str, Grey]
    ink: Ink | NoSignatureError
    has_lines: bool
    is_textured: bool


def clean_scan(scan: Scan, on_step: StepCallback = lambda step, grey: None) -> Signature:
    """Return the signature in `scan`.

    Raise NoSignatureError if it has none. Raise RegionRequiredError if it has separate pieces of handwriting,
    unless it was cropped to a region.
    """
    result = _apply_rules(scan)
    if not _may_hold_print(result):
        return _accept_rule_result(result, on_step)

    scan = result.scan
    segmentation = segment_scan(scan)
    regions = find_regions(segmentation.handwriting, is_page(scan))
    if not regions:
        if isinstance(result.ink, NoSignatureError):
            raise result.ink
        raise NoSignatureError(
            f"{scan.name} shows only print, a stamp or a pattern: no signature found. "
            "Check that it is the right page and region, or leave it out."
        )
    if len(regions) > 1 and scan.region is None:
        on_step("Print and patterns removed", segmentation.handwriting)
        raise RegionRequiredError(scan.name, regions)
    if _is_confirmed(result, segmentation):
        signature = _accept_rule_result(result, on_step)
        check_handwriting(scan, signature)
        return signature

    on_step("Print and patterns removed", segmentation.handwriting)
    region = join_regions(regions)
    if is_page(scan):
        field = crop_scan(scan, region)
        on_step(
            describe_found_region(region),
            field.grey,
        )
        signature = clean_scan(field)
        if min(signature.mask.shape) > _MAX_FOUND_EXTENT * estimate_stroke_width(signature.mask):
            raise ImageError(
                f"{scan.name} looks like a whole page, on which no single signature can be located. Give the "
                "signature's region in pixels, with --region LEFT,TOP,WIDTH,HEIGHT or the column 'region'."
            )
        return replace(signature, isolated_scan=signature.isolated_scan or field)
    if segmentation.overprint_ratio > _MAX_OVERPRINT_RATIO:
        raise NoSignatureError(
            f"{scan.name} shows a stamp, print or a dark pattern, and no signature found apart from it. If it is "
            "signed there, scan it in colour, or use a document on which the signature is not covered."
        )
    handwriting = crop_scan(replace(scan, grey=segmentation.handwriting, colour=None), region).grey
    grey = make_pixels_square(handwriting, scan.dpi, scan.name)
    signature = _build_signature(scan, grey, _find_signature_ink(grey, None, scan.name, had_lines=False))
    check_handwriting(scan, signature)
    clutter = measure_clutter(signature.mask, MaskStatistics.from_mask(signature.mask))
    return replace(
        signature,
        isolated_scan=replace(scan, grey=handwriting, colour=None, expects_print=False),
        is_overprinted=segmentation.overprint_ratio > _MIN_OVERPRINT_RATIO
        or clutter > _MAX_SEPARATED_CLUTTER,
    )


def make_pixels_square(grey: Grey, dpi: tuple[float, float] | None, name: str) -> Grey:
    """Return `grey` enlarged along the axis with the lower `dpi`, or `grey` itself if its pixels are square."""
    if dpi is None or dpi[0] == dpi[1]:
        return grey
    width, height = round(grey.shape[1] * max(dpi) / dpi[0]), round(grey.shape[0] * max(dpi) / dpi[1])
    check_size(name, width, height)
    return np.asarray(Image.fromarray(grey).resize((width, height), Image.Resampling.BICUBIC))


def _apply_rules(scan: Scan) -> _RuleResult:
    original, steps = scan.grey, {}
    grey = original
    if is_unevenly_lit(grey):
        scan = _invert_scan(scan) if has_light_ink(grey) else scan
        grey = steps["Light evened out"] = correct_illumination(scan.grey)
    counts = compute_histogram(grey)
    paper = estimate_paper_levels(counts)
    if paper.is_dark:
        scan, grey, counts = _invert_scan(scan), ~grey, counts[::-1]
        paper = estimate_paper_levels(counts)
    evenly_lit, is_textured, lines = grey, paper.grain > _MAX_PLAIN_GRAIN, []
    threshold = estimate_threshold(counts, paper)
    if threshold is not None:
        # Print and pen may differ much in darkness, so this threshold includes everything that could be either.
        faint_threshold = min(paper.max_ink_level, (3 * paper.level + threshold) // 4)
        is_textured |= (
            counts[: faint_threshold + 1].sum() > _MAX_PLAIN_FAINT_RATIO * counts[: threshold + 1].sum()
        )
        lines = find_lines(grey, faint_threshold)
        if lines:
            grey = steps["Printed lines removed"] = erase_lines(grey, lines, faint_threshold, paper.level)
    was_changed = grey is not original
    if scan.dpi and scan.dpi[0] != scan.dpi[1]:
        grey = steps["Pixels made square"] = make_pixels_square(grey, scan.dpi, scan.name)
    try:
        ink = _find_signature_ink(grey, counts if grey is evenly_lit else None, scan.name, bool(lines))
    except NoSignatureError as error:
        return _RuleResult(scan, grey, steps, error, bool(lines), is_textured)
    if was_changed:
        original_ink, ink = ink, remove_stray_marks(ink, grey.shape)
        if ink is not original_ink:
            steps["Stray marks removed"] = np.where(ink.mask, grey[ink.box], 255)
    return _RuleResult(scan, grey, steps, ink, bool(lines), is_textured)


def _may_hold_print(result: _RuleResult) -> bool:
    """Return whether the scan needs the network, which takes about 30 times as long as the rules."""
    scan, ink = result.scan, result.ink
    expects_print = scan.expects_print or scan.region is not None
    if isinstance(ink, NoSignatureError) or result.is_textured or (result.has_lines and expects_print):
        return True
    statistics = MaskStatistics.from_mask(ink.mask)
    return (
        statistics.is_pattern
        or statistics.has_print
        or (expects_print and measure_clutter(ink.mask, statistics) > _MAX_CLUTTER)
        or _has_several_hues(scan, ink, result.grey.shape)
        or (scan.region is None and has_several_regions(ink.mask))
    )


def _has_several_hues(scan: Scan, ink: Ink, square_shape: tuple[int, ...]) -> bool:
    """Return whether the ink differs in colour from one part of its bounding box to another."""
    if scan.colour is None or square_shape != scan.grey.shape:
        return False
    rows, columns = np.divmod(np.flatnonzero(ink.mask), ink.mask.shape[1])
    paper_colour = np.median(scan.colour[:: len(scan.colour) // 16 + 1, ::16], axis=(0, 1))
    darkness = 1 - scan.colour[ink.box][rows, columns] / (paper_colour + 1)
    # The sum over a cell removes a scanner's coloured fringes, and the noise of JPEG.
    cell_side = max(16, max(ink.mask.shape) // 24)
    cells = rows // cell_side * (ink.mask.shape[1] // cell_side + 1) + columns // cell_side
    sums = np.column_stack([np.bincount(cells, channel.clip(0.01)) for channel in darkness.T])
    sums = sums[np.bincount(cells) >= cell_side**2 / 12]
    return bool(len(sums) and np.ptp(sums / sums.sum(axis=1, keepdims=True), axis=0).max() > _MAX_HUE_SPREAD)


def _is_confirmed(result: _RuleResult, segmentation: Segmentation) -> bool:
    """Return whether the network finds that the rules' ink is the scan's handwriting."""
    if isinstance(result.ink, NoSignatureError):
        return False
    if _has_several_hues(result.scan, result.ink, result.grey.shape):
        # On a page every pen is kept, so only the pass over the signature's region removes another colour.
        if is_page(result.scan):
            return False
    elif _measure_probable_fraction(result.ink, result.grey, segmentation.probabilities) > _MIN_AGREEMENT:
        # The selection of strokes may take the pale ones of an uneven pen for a pattern.
        return True
    handwriting = make_pixels_square(segmentation.handwriting, result.scan.dpi, result.scan.name)
    shared_levels = handwriting[result.ink.box][result.ink.mask]
    shared_levels = shared_levels[shared_levels < 235]
    if len(shared_levels) < _MIN_AGREEMENT * result.ink.pixel_count:
        return False
    return bool(
        len(shared_levels)
        >= _MIN_COVERAGE * np.count_nonzero(handwriting <= np.percentile(shared_levels, 95))
    )


def _measure_probable_fraction(ink: Ink, grey: Grey, probabilities: Array) -> float:
    """Return the fraction of the `ink` of `grey` that probably lies on a pen stroke."""
    points = np.argwhere(ink.mask) + np.array([span.start + 0.5 for span in ink.box])
    rows, columns = (points * probabilities.shape / grey.shape).astype(int).T
    return float(np.mean(probabilities[rows, columns] > _MIN_PROBABILITY))


def _accept_rule_result(result: _RuleResult, on_step: StepCallback) -> Signature:
    assert isinstance(result.ink, Ink)
    for step, grey in result.steps.items():
        on_step(step, grey)
    return _build_signature(result.scan, result.grey, result.ink)


def _invert_scan(scan: Scan) -> Scan:
    return replace(scan, grey=~scan.grey, colour=None)


def _build_signature(scan: Scan, grey: Grey, ink: Ink) -> Signature:
    mask = np.ascontiguousarray(ink.mask)
    levels = ~grey[ink.box] if ink.is_light else grey[ink.box]
    return Signature(_normalise_levels(levels, mask), mask, max(scan.dpi) if scan.dpi else None)


def _find_signature_ink(grey: Grey, counts: Array | None, name: str, had_lines: bool) -> Ink:
    try:
        ink = separate_ink(grey, name, counts)
        if not is_mere_mark(ink.mask, min_length=max(grey.shape) / 8 if had_lines else 0):
            return ink
    except NoSignatureError:
        if not had_lines:
            raise
    content = "printed lines or a box" if had_lines else "a blot or a small mark"
    raise NoSignatureError(
        f"{name} is blank: no signature found, only {content}. "
        "Check that it is the right page and region, or leave it out."
    )


def _normalise_levels(grey: Grey, mask: Mask) -> Grey:
    """Return white paper with ink that fades to white at its threshold, whatever the paper's and pen's shades."""
    ink_indices = np.flatnonzero(mask)
    ink_levels = grey.ravel()[ink_indices]
    darkness = ink_levels.max() - ink_levels + 1.0
    normalised = np.full(mask.size, 255, np.uint8)
    normalised[ink_indices] = (255 - darkness * ((255 - MEAN_INK_LEVEL) / darkness.mean())).clip(0, 254)
    return normalised.reshape(mask.shape)
