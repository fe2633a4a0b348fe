"""A writer's references, and the adjustments that give a questioned scan their resolution, tilt and pen."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from statistics import median_low

import numpy as np

from paraph.shared.errors import ImageError
from paraph.shared.records.base import Array
from paraph.shared.records.images import Scan
from paraph.shared.records.model import Condition
from paraph.workers.pipeline.fitted import FittedPipeline
from paraph.workers.verification import alterations
from paraph.workers.verification.outline import (
    Outline,
    ScanDifference,
    Tolerance,
    estimate_rotation,
    measure_distinct_lines,
)
from paraph.workers.verification.resolution import (
    DPI_TOLERANCE,
    compute_pixel_aspect,
    plan_resampling,
    resample_to_dpi,
)
from paraph.workers.verification.scorer import PreparedScan, Scorer

COARSE_RESOLUTION_RATIO = 0.6
"""A scan is coarse below this fraction of the references' resolution, along either axis."""
MIN_RESOLUTION_RATIO = 0.3
MIN_STROKE_WIDTH_PX = 1.5
"""A scan is refused if it is below both of these limits, because no threshold was measured for it."""
MAX_PEN_RATIO = 4
BLOCKY_LINE_RATIO = 0.75
"""A bilevel scan was enlarged if it has under this fraction of the references' distinct rows or columns."""
_MAX_ROTATED_SCAN_PX = 2_000_000
_ROTATED_INK_TOLERANCE = 0.04
_MAX_UPSAMPLING = 2.5
_SCALES_PER_OCTAVE = 6


@dataclass(frozen=True)
class ScanComparison:
    """A questioned signature and the references, both after adjustment. It is scored on first use."""

    questioned: PreparedScan
    references: "References"
    condition: Condition = Condition.PLAIN
    adjustments: tuple[str, ...] = ()
    """One sentence for each adjustment."""
    tilt_degrees: float = 0
    """The absolute tilt that was measured, whether or not the scan was rotated."""
    _tables: dict[str, Array] = field(default_factory=dict, init=False)

    @cached_property
    def log_odds(self) -> float:
        """The score against all references."""
        return self.score_against(np.arange(len(self.references)))

    def score_against(self, reference_indices: Array) -> float:
        """Return the log odds against some of the references."""
        questioned = np.array([len(self.references)])
        return self.references.scorer.score(self.get_table, reference_indices, questioned).item()

    def get_table(self, pipeline: FittedPipeline) -> Array:
        """Return the dissimilarities (K, K + 1, D) among the references, and last to the questioned signature."""
        if pipeline.comparison_key not in self._tables:
            references, scorer = self.references, self.references.scorer
            features = scorer.extract_features(pipeline, [self.questioned])
            column = scorer.get_extractor(pipeline).compare(references.get_features(pipeline), features)
            table = np.concatenate([references.get_table(pipeline), column], axis=1)
            table[..., self.get_masked_dimensions(pipeline)] = 0
            self._tables[pipeline.comparison_key] = table
        return self._tables[pipeline.comparison_key]

    def get_masked_dimensions(self, pipeline: FittedPipeline) -> tuple[int, ...]:
        """Return the dimensions of the dissimilarities that carry no evidence under this condition."""
        if self.condition.preserves_size:
            return ()
        return self.references.scorer.get_extractor(pipeline).matcher.size_cues

    def add_adjustment(self, questioned: PreparedScan, condition: Condition, note: str) -> "ScanComparison":
        """Return the comparison of a further adjusted scan, under the more severe of the two conditions."""
        condition = max(self.condition, condition, key=list(Condition).index)
        return ScanComparison(questioned, self.references, condition, (*self.adjustments, note))


class References:
    """One writer's preprocessed reference scans. Their features and dissimilarities are computed once."""

    def __init__(self, scorer: Scorer, scans: Sequence[PreparedScan]) -> None:
        self.scorer = scorer
        self.scans = list(scans)
        self._features: dict[str, Array] = {}
        self._tables: dict[str, Array] = {}
        self._get_coarse_references = lru_cache(16)(self._coarsen_references)

    def __len__(self) -> int:
        return len(self.scans)

    @property
    def outlines(self) -> list[Outline]:
        return [reference.outline for reference in self.scans]

    @cached_property
    def dpi(self) -> float | None:
        """The median resolution, if at least half of the references have a tag."""
        resolutions = [max(reference.scan.dpi) for reference in self.scans if reference.scan.dpi]
        return median_low(resolutions) if 2 * len(resolutions) >= len(self) else None

    @cached_property
    def are_bilevel(self) -> bool:
        return all(reference.scan.is_bilevel for reference in self.scans)

    def get_features(self, pipeline: FittedPipeline) -> Array:
        """Return a pipeline's features (K, ...) of the references."""
        if pipeline.comparison_key not in self._features:
            self._features[pipeline.comparison_key] = self.scorer.extract_features(pipeline, self.scans)
        return self._features[pipeline.comparison_key]

    def get_table(self, pipeline: FittedPipeline) -> Array:
        """Return a pipeline's dissimilarities (K, K, D) among the references."""
        if pipeline.comparison_key not in self._tables:
            table = self.scorer.get_extractor(pipeline).compare_references(self.get_features(pipeline))
            self._tables[pipeline.comparison_key] = table
        return self._tables[pipeline.comparison_key]

    def measure_difference(self, questioned: PreparedScan) -> ScanDifference:
        """Compare the size and stroke width of a signature with the references' medians."""
        return ScanDifference.from_outlines(questioned.outline, self.outlines)

    def unify_resolution(self) -> "References":
        """Return the references at one resolution, according to their tags."""
        scans = list(self.scans)
        for index, dpi in plan_resampling([reference.signature for reference in scans]).items():
            scans[index] = self.scorer.prepare_scan(resample_to_dpi(scans[index].scan, dpi))
        return References(self.scorer, scans)

    def compare(self, questioned: PreparedScan, tolerance: Tolerance) -> ScanComparison:
        """Undo each difference in resolution, tilt and pen that exceeds the tolerance."""
        comparison = self._match_resolution(questioned, tolerance)
        difference = comparison.references.measure_difference(comparison.questioned)
        degrees = estimate_rotation(comparison.questioned.outline, comparison.references.outlines)
        if abs(degrees) > tolerance.tilt_degrees:
            note = f"It was turned {abs(degrees):.0f}° {'anticlockwise' if degrees > 0 else 'clockwise'}."
            rotated = self._rotate(comparison.questioned, degrees)
            comparison = comparison.add_adjustment(rotated, Condition.TILT, note)
        if tolerance.detects_pen_change(difference):
            comparison = _match_pen(comparison, width_ratio=float(np.exp(difference.width)))
        return replace(comparison, tilt_degrees=abs(degrees))

    def _rotate(self, questioned: PreparedScan, degrees: float) -> PreparedScan:
        """Rotate the scan if that keeps the amount of ink, and otherwise the signature.

        Rotating the scan preserves thin strokes better, but preprocessing may then miss a printed line or a shadow.
        """
        if questioned.scan.grey.size <= _MAX_ROTATED_SCAN_PX:
            with suppress(ImageError):
                rotated = self.scorer.prepare_scan(alterations.rotate_scan(questioned.scan, degrees))
                ink_areas = (np.count_nonzero(scan.signature.mask) for scan in (rotated, questioned))
                if math.isclose(*ink_areas, rel_tol=_ROTATED_INK_TOLERANCE):
                    return rotated
        return questioned.map_signatures(partial(alterations.rotate_signature, degrees=degrees))

    def _match_resolution(self, questioned: PreparedScan, tolerance: Tolerance) -> ScanComparison:
        """Resample by the tags first, and then by the signature's size if that still differs."""
        aspect = compute_pixel_aspect(questioned.scan)
        has_other_aspect = not np.allclose(aspect, self._pixel_aspect, rtol=DPI_TOLERANCE)
        has_tags = bool(questioned.scan.dpi and self.dpi)
        ratio = self._get_tagged_ratio(questioned)

        comparison = ScanComparison(questioned, self)
        if ratio != 1 or (has_tags and has_other_aspect):
            dpi_x, dpi_y = questioned.scan.dpi or (0, 0)
            resolution = f"{dpi_x:g}" if dpi_x == dpi_y else f"{dpi_x:g} × {dpi_y:g}"
            note = f"It has {resolution} dpi and the references have {self.dpi:g}, so it was resampled."
            comparison = self._resample(questioned, ratio * aspect, Condition.PLAIN, note)
        elif self._measure_detail(questioned).min() < 1:
            note = "Its pixels come in blocks, as in an enlarged fax."
            comparison = self._resample(questioned, aspect, Condition.PLAIN, note)

        difference = comparison.references.measure_difference(comparison.questioned)
        if tolerance.detects_resolution_change(difference) or (has_other_aspect and not has_tags):
            ratio *= float(np.exp(difference.radius))
            note = f"Its size and strokes suggest another resolution, so it was scaled by {1 / ratio:.2f}."
            comparison = self._resample(questioned, ratio * aspect, Condition.RESOLUTION, note)
        return comparison

    def _get_tagged_ratio(self, questioned: PreparedScan) -> float:
        """Return its resolution divided by the references', or 1 if tags are missing or its size contradicts them."""
        if not (questioned.scan.dpi and self.dpi):
            return 1
        ratio = max(questioned.scan.dpi) / self.dpi
        if abs(ratio - 1) > DPI_TOLERANCE and self.measure_difference(questioned).matches_dpi_ratio(ratio):
            return ratio
        return 1

    def _measure_detail(self, questioned: PreparedScan) -> Array:
        """Return the fractions (x, y) of the references' detail that an enlarged bilevel scan has, or ones."""
        if not questioned.scan.is_bilevel:
            return np.ones(2)
        reference_lines = [measure_distinct_lines(reference.signature.mask) for reference in self.scans]
        fractions = measure_distinct_lines(questioned.signature.mask) / np.min(reference_lines, axis=0)
        is_blocky = (fractions < BLOCKY_LINE_RATIO) & (compute_pixel_aspect(questioned.scan) == 1)
        return np.where(is_blocky, fractions, 1)

    def _resample(
        self, questioned: PreparedScan, scale: Array, condition: Condition, note: str
    ) -> ScanComparison:
        """Bring both sides to one resolution. `scale` (x, y) is the scan's pixels per square reference pixel.

        Upsampling cannot restore the detail of the coarser side, so the finer side is downsampled first.
        """
        common_scale = np.minimum(scale * self._measure_detail(questioned), self._pixel_aspect)
        relative_scale = common_scale / self._pixel_aspect
        if relative_scale.min() < COARSE_RESOLUTION_RATIO:
            condition = Condition.COARSE
        stroke_width_px = np.median([outline.width_px for outline in self.outlines]) * common_scale.min()
        if relative_scale.min() < MIN_RESOLUTION_RATIO and stroke_width_px < MIN_STROKE_WIDTH_PX:
            raise ImageError(
                f"{questioned.scan.name} has about {relative_scale.min():.0%} of the references' resolution, "
                "which is too little to compare them. Scan it again at their resolution."
            )

        # Scales are rounded, so that many questioned scans share one downsampled copy of the references.
        rounded_scale = 2 ** (np.rint(np.log2(relative_scale) * _SCALES_PER_OCTAVE) / _SCALES_PER_OCTAVE)
        final_scale = min(1, _MAX_UPSAMPLING * rounded_scale.max())
        references = self
        if rounded_scale.min() < 1:
            references = self._get_coarse_references(*rounded_scale, final_scale, questioned.scan.is_bilevel)
        binarise = common_scale.min() < 1 and self.are_bilevel
        resampled = self._rescan(questioned.scan, common_scale / scale, final_scale / common_scale, binarise)
        return ScanComparison(resampled, references, condition, (note,))

    def _coarsen_references(
        self, scale_x: float, scale_y: float, final_scale: float, binarise: bool
    ) -> "References":
        scale = np.array([scale_x, scale_y])
        scans = []
        for reference in self.scans:
            upsampling = final_scale / scale / compute_pixel_aspect(reference.scan)
            scans.append(self._rescan(reference.scan, scale, upsampling, binarise))
        return References(self.scorer, scans)

    def _rescan(self, scan: Scan, downsampling: Array, upsampling: Array, binarise: bool) -> PreparedScan:
        """Simulate a coarser scanner, and then resample to the resolution of the comparison."""
        if downsampling.min() < 1:
            scan = alterations.resample_scan(scan, *downsampling)
            if binarise:
                scan = alterations.binarise_scan(scan, self.scorer.find_signature)
        return self.scorer.prepare_scan(alterations.resample_scan(scan, *upsampling))

    @cached_property
    def _pixel_aspect(self) -> Array:
        return np.median([compute_pixel_aspect(reference.scan) for reference in self.scans], axis=0)


def _match_pen(comparison: ScanComparison, width_ratio: float) -> ScanComparison:
    """Give the questioned signature the references' stroke width."""
    description = f"strokes are {width_ratio:.2g} times as wide as the references'"
    if not 1 / MAX_PEN_RATIO < width_ratio < MAX_PEN_RATIO:
        name = comparison.questioned.scan.name
        raise ImageError(f"{name} cannot be compared: its {description}. Check the scan and the pen.")
    adjusted = comparison.questioned.map_signatures(
        partial(alterations.scale_stroke_width, ratio=1 / width_ratio)
    )
    return comparison.add_adjustment(adjusted, Condition.PEN, f"Its {description}, as from another pen.")
