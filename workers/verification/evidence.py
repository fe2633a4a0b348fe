"""Decomposes a score into the evidence that a person can inspect: references, cues and keypoints."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from paraph.shared.records.base import Array, Mask
from paraph.workers.features.learned import LOCALITY
from paraph.workers.features.strokes import POSITION, SHAPE, SHAPE_NORM, WEIGHT, InkKeypoints
from paraph.workers.matchers.keypoints import Cue, Keypoints
from paraph.workers.matchers.learned_keypoints import (
    LearnedKeypoints,
    select_learned_columns,
    select_stroke_columns,
)
from paraph.workers.pipeline.fitted import FittedPipeline
from paraph.workers.verification.references import ScanComparison


@dataclass(frozen=True)
class KeypointDifferences:
    """For each of a signature's N keypoints, its differences (N,) from its partner in another signature."""

    shape: Array
    weight: Array


@dataclass(frozen=True)
class KeypointEvidence:
    """The questioned signature's N keypoints, and their mean differences from their partners in the references."""

    pixels: Array
    """(N, 2) coordinates (x, y) in `mask`."""
    mask: Mask
    differences: KeypointDifferences
    has_learned_shapes: bool


def score_each_reference(comparison: ScanComparison) -> Array:
    """Return the log odds (K,) against each reference alone."""
    return np.array(
        [comparison.score_against(np.array([index])) for index in range(len(comparison.references))]
    )


def pair_keypoints(questioned: Array, reference: Array, locality: float) -> KeypointDifferences:
    """Return one direction of what the `keypoints` matcher averages, from two signatures' features."""
    shape_distances = cdist(questioned[:, SHAPE], reference[:, SHAPE]) / SHAPE_NORM
    squared_offsets = cdist(questioned[:, POSITION], reference[:, POSITION], "sqeuclidean")
    partners = (shape_distances**2 + locality * squared_offsets).argmin(axis=1)
    return KeypointDifferences(
        shape=shape_distances[np.arange(len(questioned)), partners],
        weight=np.abs(questioned[:, WEIGHT] - reference[partners, WEIGHT]),
    )


def locate_keypoints(features: Array, mask: Mask) -> Array:
    """Return the coordinates (x, y) of a signature's keypoints in its mask."""
    keypoints = InkKeypoints.from_mask(mask, len(features))
    margin = (len(keypoints.ink.darkness) - np.ceil(len(mask) / keypoints.ink.factor)) / 2
    return (keypoints.pixels - margin + 0.5) * keypoints.ink.factor - 0.5


def compute_keypoint_evidence(comparison: ScanComparison) -> KeypointEvidence | None:
    """Return the evidence of the last pipeline that matches keypoints, or None if there is no such pipeline."""
    matchers = _find_keypoint_matchers(comparison)
    if not matchers:
        return None
    pipeline, matcher = matchers.popitem()
    questioned = comparison.references.scorer.extract_features(pipeline, [comparison.questioned])
    features = np.concatenate([questioned, comparison.references.get_features(pipeline)])
    is_learned = isinstance(matcher, LearnedKeypoints)
    if is_learned:
        stroke_differences = _average_differences(select_stroke_columns(features), matcher.locality)
        learned_differences = _average_differences(select_learned_columns(features), LOCALITY)
        differences = KeypointDifferences(learned_differences.shape, stroke_differences.weight)
    else:
        differences = _average_differences(features, matcher.locality)
    mask = comparison.questioned.signatures[pipeline.preprocessing_key].mask
    return KeypointEvidence(locate_keypoints(features[0], mask), mask, differences, is_learned)


def compute_cue_effects(comparison: ScanComparison) -> dict[str, float | None]:
    """Return how much each keypoint cue changes the log odds, or None for a cue that the condition leaves out.

    The baseline is a signature as near to the references as they are to each other, so there must be two.
    """
    cue_names = {
        pipeline: _name_dimensions(matcher, comparison.get_table(pipeline).shape[-1])
        for pipeline, matcher in _find_keypoint_matchers(comparison).items()
    }
    reference_count = len(comparison.references)
    effects: dict[str, float | None] = {}
    for pipeline, names in cue_names.items():
        for dimension, cue in enumerate(names):
            if dimension in comparison.get_masked_dimensions(pipeline):
                effects[cue] = None
            elif cue not in effects:
                get_table = partial(_neutralise_cue, comparison, cue_names, cue)
                rows, column = np.arange(reference_count), np.array([reference_count])
                effects[cue] = (
                    comparison.log_odds - comparison.references.scorer.score(get_table, rows, column).item()
                )
    return effects


def _find_keypoint_matchers(comparison: ScanComparison) -> dict[FittedPipeline, Keypoints]:
    scorer = comparison.references.scorer
    pipelines = scorer.get_system(len(comparison.references)).pipelines
    matchers = {pipeline: scorer.get_extractor(pipeline).matcher for pipeline in pipelines}
    return {pipeline: matcher for pipeline, matcher in matchers.items() if isinstance(matcher, Keypoints)}


def _average_differences(features: Array, locality: float) -> KeypointDifferences:
    """Average the differences of the first signature's keypoints over all the other signatures."""
    pairings = [pair_keypoints(features[0], reference, locality) for reference in features[1:]]
    return KeypointDifferences(
        shape=np.mean([pairing.shape for pairing in pairings], axis=0),
        weight=np.mean([pairing.weight for pairing in pairings], axis=0),
    )


def _name_dimensions(matcher: Keypoints, dimension_count: int) -> list[str]:
    if isinstance(matcher, LearnedKeypoints) and matcher.cues == "learned":
        return [Cue.LEARNED.group]
    return [Cue(dimension).group for dimension in range(dimension_count)]


def _neutralise_cue(
    comparison: ScanComparison, cue_names: dict[FittedPipeline, list[str]], cue: str, pipeline: FittedPipeline
) -> Array:
    """Return a pipeline's table, with the questioned signature's values for `cue` replaced by the references' mean."""
    table = comparison.get_table(pipeline).copy()
    dimensions = [dimension for dimension, name in enumerate(cue_names.get(pipeline, ())) if name == cue]
    is_other_reference = ~np.eye(len(table), dtype=bool)[..., None]
    table[:, -1, dimensions] = table[:, :-1].mean(axis=1, where=is_other_reference)[:, dimensions]
    return table
