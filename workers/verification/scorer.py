"""Applies a model's fitted systems to scans. A model has one system for each number of references."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from paraph.shared.errors import ImageError
from paraph.shared.records.base import Array
from paraph.shared.records.images import Scan, Signature
from paraph.workers.pipeline.fitted import FittedPipeline, FittedSystem
from paraph.workers.pipeline.outputs import prepare_signature
from paraph.workers.preprocessing.components import Clean, Otsu
from paraph.workers.preprocessing.fingerprint import compute_fingerprint
from paraph.workers.verification.outline import Outline

_SAME_INK_TOLERANCE = 0.03
"""Two masks show the same ink if their areas, heights and widths differ by less than this fraction."""

TableSource = Callable[[FittedPipeline], Array]
"""Returns a pipeline's table of dissimilarities (G, N, D)."""


@dataclass(frozen=True, eq=False)
class PreparedScan:
    """A scan, and the signature that each of a model's preprocessings finds in it."""

    scan: Scan
    signatures: dict[str, Signature]
    """By `FittedPipeline.preprocessing_key`. Only a tuned or fused model can have several."""

    @property
    def signature(self) -> Signature:
        """The first signature, on which size, tilt and stroke width are measured."""
        return next(iter(self.signatures.values()))

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.signature.mask)

    @cached_property
    def fingerprint(self) -> str:
        return compute_fingerprint(self.signature)

    def map_signatures(self, transform: Callable[[Signature], Signature]) -> Self:
        """Return a copy in which every signature is transformed."""
        return replace(self, signatures={key: transform(value) for key, value in self.signatures.items()})


class Scorer:
    """Scores one writer's signatures with the system that was trained for the number of references."""

    def __init__(self, systems: Mapping[int, FittedSystem]) -> None:
        """`systems` maps each number of references, from 1, to its system."""
        self._systems = systems
        self.max_references = max(systems)
        # Pipelines that differ only in their classifier share one, so that a network is loaded once.
        self._extractors: dict[str, FittedPipeline] = {}
        self._preprocessors: dict[str, FittedPipeline] = {}
        for count in sorted(systems, reverse=True):
            for pipeline in systems[count].pipelines:
                self._extractors.setdefault(pipeline.comparison_key, pipeline)
                self._preprocessors.setdefault(pipeline.preprocessing_key, pipeline)

    @property
    def extractors(self) -> list[FittedPipeline]:
        """One pipeline for each distinct `comparison_key`."""
        return list(self._extractors.values())

    def get_system(self, reference_count: int) -> FittedSystem:
        """Return the system that scores against so many references."""
        return self._systems[min(reference_count, self.max_references)]

    def get_extractor(self, pipeline: FittedPipeline) -> FittedPipeline:
        """Return the pipeline that extracts and compares for all those with the same `comparison_key`."""
        return self._extractors[pipeline.comparison_key]

    def prepare_scan(self, scan: Scan) -> PreparedScan:
        """Preprocess a scan, or raise an ImageError if it holds no signature."""
        signatures = {key: _preprocess(pipeline, scan) for key, pipeline in self._preprocessors.items()}
        # Adjustments resample and rotate the scan, which then need not be separated from its form again.
        isolated_scan = next(iter(signatures.values())).isolated_scan
        return PreparedScan(isolated_scan or scan, signatures)

    def find_signature(self, scan: Scan) -> Signature:
        """Return what the first preprocessing finds in a scan."""
        return _preprocess(next(iter(self._preprocessors.values())), scan)

    def extract_features(self, pipeline: FittedPipeline, scans: Sequence[PreparedScan]) -> Array:
        """Return a pipeline's features (N, ...) of N scans."""
        signatures = [prepared.signatures[pipeline.preprocessing_key] for prepared in scans]
        return self.get_extractor(pipeline).extract(signatures, [prepared.scan.name for prepared in scans])

    def score(self, get_table: TableSource, references: Array, questioned: Array) -> Array:
        """Return the log odds (Q,) of the table's columns `questioned`, with the rows `references` enrolled.

        With more references than `max_references`, the score combines every cyclic window of that many. So each
        reference has the same weight, and the threshold still holds.
        """
        window_size = min(len(references), self.max_references)
        window_count = len(references) if len(references) > window_size else 1
        windows = [np.roll(references, -start)[:window_size] for start in range(window_count)]
        system = self._systems[window_size]
        scores = [pipeline.score(get_table(pipeline), windows, questioned) for pipeline in system.pipelines]
        return system.combine_scores(scores)


def _preprocess(pipeline: FittedPipeline, scan: Scan) -> Signature:
    """`otsu` keeps lines, boxes and shadows, so `clean` replaces it wherever the two find different ink."""
    if type(pipeline.preprocessing) is not Otsu:
        return pipeline.preprocess(scan)
    cleaned = prepare_signature(Clean(), scan)
    try:
        thresholded = pipeline.preprocess(scan)
    except ImageError:
        return cleaned
    is_same_ink = np.allclose(_measure_ink(thresholded), _measure_ink(cleaned), rtol=_SAME_INK_TOLERANCE)
    return thresholded if is_same_ink else cleaned


def _measure_ink(signature: Signature) -> list[int]:
    return [*signature.mask.shape, int(np.count_nonzero(signature.mask))]
