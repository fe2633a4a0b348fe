"""Matches keypoints twice: by the shapes of `strokes`, and by those that a network has learned."""

from typing import Literal

import numpy as np

from paraph.shared.records.base import Array
from paraph.shared.records.pipeline import Role
from paraph.workers.components import ComponentChoice, Features, NetworkFeatures, Normalisation
from paraph.workers.features.learned import DIMENSIONS, LOCALITY
from paraph.workers.features.strokes import SHAPE
from paraph.workers.matchers.keypoints import Keypoints

_LEARNED_SHAPE_MATCHER = Keypoints(locality=LOCALITY)


class LearnedKeypoints(Keypoints):
    """The nine dimensions of `keypoints`, and then the mean distance between paired learned shapes."""

    version = "3"
    forms = ("learned keypoints",)

    cues: Literal["all", "learned"] = "all"  # type: ignore[assignment]
    """With `learned`, the only dimension is the distance between learned shapes."""

    @property
    def size_cues(self) -> tuple[int, ...]:  # type: ignore[override]
        return () if self.cues == "learned" else super().size_cues

    def list_averaged_parts(
        self, features: Features, normalisation: Normalisation
    ) -> list[dict[Role, ComponentChoice]]:
        """Separate the stroke cues from a trained network's cue, so that they can learn from every writer."""
        if self.cues == "learned" or not (isinstance(features, NetworkFeatures) and features.steps):
            return []
        stroke_part = {
            Role.FEATURES: ComponentChoice("strokes", {}),
            Role.MATCHER: ComponentChoice("keypoints", {"locality": self.locality, "cues": "all"}),
        }
        if getattr(normalisation, "without", None) == "learned":
            return [stroke_part]
        return [stroke_part, {Role.MATCHER: ComponentChoice("learned-keypoints", {"cues": "learned"})}]

    def match_pairs(self, features: Array, first: Array, second: Array) -> Array:
        learned = _LEARNED_SHAPE_MATCHER.match_pairs(select_learned_columns(features), first, second)[:, :1]
        if self.cues == "learned":
            return learned
        return np.hstack([super().match_pairs(select_stroke_columns(features), first, second), learned])

    def assemble_cues(self, paired_cues: Array, references: Array, questioned: Array) -> Array:
        if self.cues == "learned":
            return paired_cues.astype(np.float32)
        return super().assemble_cues(
            paired_cues, select_stroke_columns(references), select_stroke_columns(questioned)
        )


def select_stroke_columns(features: Array) -> Array:
    """Return the columns of `learned` features that equal the features of `strokes`."""
    return features[..., :-DIMENSIONS]


def select_learned_columns(features: Array) -> Array:
    """Return keypoint rows that have the learned shape in place of the shape of `strokes`."""
    return np.dstack([features[..., : SHAPE.start], features[..., -DIMENSIONS:]])
