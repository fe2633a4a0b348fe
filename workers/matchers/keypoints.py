"""The matcher that pairs each keypoint with its nearest neighbour in the other signature."""

from enum import IntEnum
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array
from paraph.workers.components import Matcher
from paraph.workers.features.strokes import LOG_LENGTH, LOG_WIDTH, compute_log_size, compute_style
from paraph.workers.matchers.distances import build_symmetric_table


class Cue(IntEnum):
    """The dimensions of the dissimilarity vector. A matcher returns a prefix of them."""

    SHAPE = 0
    """Mean distance between the shapes of paired keypoints, from 0 to √2."""
    WEIGHT = 1
    """Mean absolute difference between their stroke weights."""
    LENGTH = 2
    """|log| of the ratio of the two signatures' stroke lengths."""
    WIDTH = 3
    """|log| of the ratio of their mean stroke widths."""
    SIZE = 4
    """Signed log of the questioned signature's size over the reference's. Forgers tend to err in one direction."""
    CROWDING = 5
    ASPECT = 6
    DENSITY = 7
    """These three are `compute_style` of the questioned signature, and do not depend on the reference."""
    PAIRING = 8
    """The fraction of keypoints whose nearest neighbour is not mutual."""
    LEARNED = 9
    """Mean distance between paired learned shapes. Only `learned-keypoints` returns it."""

    @property
    def group(self) -> str:
        """The cue's name in the parameter `without` and in reports."""
        return "layout" if Cue.ASPECT <= self <= Cue.PAIRING else self.name.lower()


_CUE_COUNTS = {"basic": Cue.SIZE, "standard": Cue.ASPECT, "all": None}


class Keypoints(Matcher):
    """Differences in shape and stroke weight between paired keypoints, and in stroke length and width."""

    forms = ("keypoints",)
    default_normalisation = "reference-set"

    locality: Annotated[float, Field(ge=0, le=100)] = 0.05
    """The cost of a pair is the squared distance between its shapes, plus this times that between its positions."""
    cues: Literal["basic", "standard", "all"] = "basic"
    """`standard` adds size and crowding, and `all` adds the layout too."""

    @property
    def size_cues(self) -> tuple[int, ...]:  # type: ignore[override]
        return (Cue.LENGTH, Cue.WIDTH) if self.cues == "basic" else (Cue.LENGTH, Cue.WIDTH, Cue.SIZE)

    def compare(self, references: Array, questioned: Array) -> Array:
        first, second = np.indices((len(references), len(questioned))).reshape(2, -1)
        paired_cues = self.match_pairs(
            np.concatenate([references, questioned]), first, len(references) + second
        )
        return self.assemble_cues(
            paired_cues.reshape(len(references), len(questioned), -1), references, questioned
        )

    def compute_table(self, features: Array, genuine_count: int) -> Array:
        paired_cues = build_symmetric_table(genuine_count, len(features), partial(self.match_pairs, features))
        return self.assemble_cues(paired_cues, features[:genuine_count], features)

    def match_pairs(self, features: Array, first: Array, second: Array) -> Array:
        """Return shape, weight and pairing (P, 3) for the pairs `features[first]` and `features[second]`."""
        from paraph.workers.matchers.keypoints_kernel import compute_paired_differences

        return compute_paired_differences(features, first, second, self.locality)

    def assemble_cues(self, paired_cues: Array, references: Array, questioned: Array) -> Array:
        """Return the dissimilarity vectors (R, Q, D), given the output of `match_pairs` as (R, Q, ...)."""
        log_columns = [LOG_LENGTH, LOG_WIDTH]
        cues = [paired_cues[..., :2], np.abs(questioned[:, 0, log_columns] - references[:, :1, log_columns])]
        if self.cues != "basic":
            log_size_ratios = compute_log_size(questioned) - compute_log_size(references)[:, None]
            styles = np.tile(compute_style(questioned), (len(references), 1, 1))
            cues += [log_size_ratios, styles, paired_cues[..., 2:]]
        return np.dstack(cues)[..., : _CUE_COUNTS[self.cues]].astype(np.float32)
