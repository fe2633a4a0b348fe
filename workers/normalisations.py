"""Normalisations, which turn a claim's dissimilarity vectors into the input of the classifier.

`global` and `writer` are Eq. 3 of Swanepoel and Coetzer (section 4). `reference-set` belongs to the keypoint matchers.
In the shapes below, Q counts questioned signatures, K references and D the dimensions of a dissimilarity vector.
"""

from typing import Literal

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array
from paraph.workers.components import Normalisation, Prior
from paraph.workers.matchers.keypoints import Cue

MIN_SCALE = 1e-12
"""Replaces μ + σ in a dimension in which genuine signatures never differ."""
_EXP_MINUS_SIX = np.float32(np.exp(-6))


class Unnormalised(Normalisation):
    """The dissimilarities as they are: Figure 1 (a) of Swanepoel and Coetzer."""

    columnwise = True

    def apply(self, questioned: Array, among: Array, prior: Prior | None) -> Array:
        return questioned


def apply_rescaled_logistic(dissimilarities: Array, mean: Array, std: Array) -> Array:
    """Apply Eq. 3, 1 / (1 + exp(6 − 6x / (μ + σ))), to dissimilarities (..., D) with statistics (D,).

    This follows the paper's prose: [0, 2(μ + σ)] maps onto the logistic function's [−6, 6].
    """
    slope = (6 / np.maximum(mean + std, MIN_SCALE)).astype(np.float32)
    # These are the largest arrays of a trial. The form e⁻⁶ / (e⁻⁶ + exp(−slope · x)) takes the fewest passes, in place.
    values = np.multiply(dissimilarities, -slope, dtype=np.float32)
    with np.errstate(over="ignore"):
        np.exp(values, out=values)
    values += _EXP_MINUS_SIX
    return np.divide(_EXP_MINUS_SIX, values, out=values)


def compute_writer_statistics(among: Array) -> Prior:
    """Return μ and σ over all pairs of two different references, from their dissimilarities (K, K, D)."""
    pairs = among[~np.eye(len(among), dtype=bool)]
    weights = np.full(len(pairs), 1 / len(pairs), pairs.dtype)
    mean = weights @ pairs
    return Prior(mean, np.sqrt(weights @ np.square(pairs - mean)))


class Global(Normalisation):
    """Eq. 3 with the statistics of the training writers' genuine signatures."""

    columnwise = True

    def needs_prior(self, references: int) -> bool:
        return True

    def apply(self, questioned: Array, among: Array, prior: Prior | None) -> Array:
        statistics = prior or compute_writer_statistics(among)
        return apply_rescaled_logistic(questioned, statistics.mean, statistics.std)


class WriterSpecific(Global):
    """Eq. 3 with the statistics of the writer's own references. K = 1 has none, and uses the global statistics."""

    def needs_prior(self, references: int) -> bool:
        return references == 1


class PairScores(Normalisation):
    """Summarises a claim's K dissimilarities in each dimension, less a part of the same among the references.

    The summary is the average of their mean and their minimum. It suits values that may be negative, such as a pair
    network's. Among the references it uses medians, so that one unusual reference does not lower the standard.
    """

    spread_weight: float = Field(0.6, ge=0, le=1)
    """The part of the references' summary to subtract."""

    def apply(self, questioned: Array, among: Array, prior: Prior | None) -> Array:
        summary = (questioned.mean(axis=1) + questioned.min(axis=1)) / 2
        reference_count = len(among)
        if reference_count > 1:
            off_diagonal = among[~np.eye(reference_count, dtype=bool)].reshape(
                reference_count, reference_count - 1, -1
            )
            spread = (np.median(off_diagonal, axis=(0, 1)) + np.median(off_diagonal.min(axis=1), axis=0)) / 2
            summary -= self.spread_weight * spread
        return summary[:, None]


MIN_DISTANCE = 0.01
"""Added to a distance, so that its logarithm is finite for a copy of a reference."""
PRIOR_DEVIATION = 0.1
"""The standard deviation of a writer's log length or log width, as a prior with the weight of two references."""
MAX_DIFFERENCE = 0.5
"""Differences in size and style are clipped to this, so that an outlier cannot outweigh all other cues."""
STYLE_RANGES = {Cue.CROWDING: (0.5, 0.82), Cue.ASPECT: (-1, 2.7), Cue.DENSITY: (1.8, 3.4)}
"""The ranges observed in three scripts. The references' mean style is clipped to them."""

_DISTANCE_CUES = Cue.SHAPE, Cue.WEIGHT, Cue.PAIRING, Cue.LEARNED
_RATIO_CUES = slice(Cue.LENGTH, Cue.WIDTH + 1)


def summarise_distances(distances: Array) -> Array:
    """Return the logs (Q, 2, ...) of the minimum and the mean of each row of distances (Q, K, ...)."""
    minimum_and_mean = [distances.min(axis=1), distances.sum(axis=1) / distances.shape[1]]
    return np.log(np.stack(minimum_and_mean, axis=1) + MIN_DISTANCE)


def compute_reference_spread(among: Array) -> Array:
    """Return the mean leave-one-out summary (2, ...) of the references' distances (K, K, ...), or zeros if K = 1."""
    reference_count, _, *cue_shape = among.shape
    if reference_count == 1:
        return np.zeros((2, *cue_shape))
    off_diagonal = among[~np.eye(reference_count, dtype=bool)].reshape(reference_count, -1, *cue_shape)
    return summarise_distances(off_diagonal).sum(axis=0) / reference_count


def compute_surprisal(differences: Array, among: Array) -> Array:
    """Return log(1 + z² / 4), (Q, ...), for the z-score of a measure, from differences (Q, K, ...) and (K, K, ...).

    Up to scale, that is the negative log-likelihood of Student's t with four degrees of freedom. Its heavy tails keep
    another pen or a smaller signature box from outweighing the other cues.
    """
    reference_count = len(among)
    variance = np.square(among).sum(axis=(0, 1)) / (2 * reference_count**2)
    squared_deviation = np.maximum(np.square(differences).sum(axis=1) / reference_count - variance, 0)
    shrunk_variance = (reference_count * variance + 2 * PRIOR_DEVIATION**2) / (reference_count + 1)
    return np.log1p(squared_deviation / shrunk_variance / 4)


def _clip_differences(differences: Array) -> Array:
    return differences.clip(-MAX_DIFFERENCE, MAX_DIFFERENCE)


class ReferenceSet(Normalisation):
    """One vector for each questioned signature, which summarises its dissimilarities to all K references."""

    matchers = ("keypoints", "learned-keypoints")

    without: Literal[
        "nothing", "shape", "weight", "length", "width", "size", "crowding", "layout", "learned", "spread"
    ] = "nothing"
    """For ablations: the cue to omit, or "spread" to omit the distances among the references."""

    def apply(self, questioned: Array, among: Array, prior: Prior | None) -> Array:
        questioned, among = questioned.astype(np.float64), among.astype(np.float64)
        reference_count, _, cue_count = among.shape
        # A column is an array (Q,), or a scalar that describes the references alone.
        columns_by_cue: dict[Cue, list[Array | float]] = {}

        distance_cues = [cue for cue in _DISTANCE_CUES if cue < cue_count]
        summaries = summarise_distances(questioned[..., distance_cues])
        spreads = compute_reference_spread(among[..., distance_cues])
        for index, cue in enumerate(distance_cues):
            columns_by_cue[cue] = [*summaries[..., index].T]
            if self.without != "spread":
                columns_by_cue[cue] += spreads[:, index].tolist()

        if cue_count > Cue.WIDTH:
            lengths, widths = compute_surprisal(questioned[..., _RATIO_CUES], among[..., _RATIO_CUES]).T
            columns_by_cue |= {Cue.LENGTH: [lengths], Cue.WIDTH: [widths]}
        if cue_count > Cue.SIZE:
            mean_log_ratio = questioned[..., Cue.SIZE].sum(axis=1) / reference_count
            columns_by_cue[Cue.SIZE] = [_clip_differences(mean_log_ratio)]
        for cue, (minimum, maximum) in STYLE_RANGES.items():
            if cue < cue_count:
                mean_style = among[:, 0, cue].sum() / reference_count
                difference = _clip_differences(questioned[:, 0, cue] - mean_style)
                columns_by_cue[cue] = [difference, min(max(mean_style, minimum), maximum)]

        # A single dimension is a learned distance, and an ablation of the other cues does not apply to it.
        cues = [cue for cue in sorted(columns_by_cue) if cue.group != self.without or cue_count == 1]
        columns = [column for cue in cues for column in columns_by_cue[cue]]
        vectors = np.empty((len(questioned), 1, len(columns)))
        for index, column in enumerate(columns):
            vectors[:, 0, index] = column
        return vectors
