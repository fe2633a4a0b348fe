"""Fits a classifier and its threshold, from training claims alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import count, groupby
from operator import add
from typing import Self

import numpy as np

from paraph.shared.records.base import Array, Arrays
from paraph.shared.records.corpus import Label
from paraph.workers.classifiers.discriminant import Moments
from paraph.workers.metrics import compute_equal_error
from paraph.workers.pipeline.learner import Learner, combine_partial_scores
from paraph.workers.pipeline.vectors import batch_vectors
from paraph.workers.protocols.base import Claims

THRESHOLD_SIGNATURE_COUNT = 6
THRESHOLD_CLAIM_COUNT = 100
"""For each class, the threshold is fitted on so many signatures from each of so many claims of a training group."""

VectorsByClass = tuple[Array, Array]
"""The vectors (n, P, F) of some genuine signatures, and those of some forgeries."""


@dataclass(frozen=True)
class TrainingSet:
    """What classifiers need of the vectors of some training claims. P may differ between the claims."""

    vectors: list[VectorsByClass] = field(default_factory=list)
    """Empty if every learner uses moments."""
    moments: list[tuple[Moments, Moments]] = field(default_factory=list)
    """Of the genuine vectors and of the forged ones. Empty if no learner uses moments."""
    threshold_vectors: list[VectorsByClass] = field(default_factory=list)

    @classmethod
    def from_vectors(cls, claim_vectors: Iterable[tuple[Array, int]], learners: Sequence[Learner]) -> Self:
        """Collect each claim's vectors (Q, P, F), given with the number of genuine ones, which come first."""
        training_set = cls()
        remaining_claim_counts = [THRESHOLD_CLAIM_COUNT, THRESHOLD_CLAIM_COUNT]
        for batch in batch_vectors(claim_vectors):
            pairs = [(vectors[:genuine_count], vectors[genuine_count:]) for vectors, genuine_count in batch]
            if not all(learner.uses_moments for learner in learners):
                training_set.vectors.extend(pairs)
            if any(learner.uses_moments for learner in learners):
                genuine, forged = map(_compute_moments, zip(*pairs, strict=True))
                training_set.moments[:] = [_sum_moments([*training_set.moments, (genuine, forged)])]
            for pair in pairs:
                samples = []
                for class_index, vectors in enumerate(pair):
                    samples.append(
                        vectors[: THRESHOLD_SIGNATURE_COUNT if remaining_claim_counts[class_index] else 0]
                    )
                    remaining_claim_counts[class_index] -= bool(len(samples[-1]))
                if any(map(len, samples)):
                    training_set.threshold_vectors.append((samples[0].copy(), samples[1].copy()))
        return training_set

    def __add__(self, other: "TrainingSet") -> "TrainingSet":
        return TrainingSet(
            self.vectors + other.vectors,
            self.moments + other.moments,
            self.threshold_vectors + other.threshold_vectors,
        )

    def fit(self, learner: Learner, seed: int) -> tuple[Arrays, float]:
        """Return the learner's model, and the threshold at which FRR equals FAR on the training writers."""
        if learner.uses_moments:
            model = learner.fit_moments(*self._total_moments)
        else:
            model = learner.fit(*_flatten_vectors(self.vectors), seed)
        stacks, genuine = self._threshold_stacks
        scores = np.concatenate([learner.score(model, vectors) for vectors in stacks])
        return model, find_equal_error_threshold(scores, genuine)

    @cached_property
    def _total_moments(self) -> tuple[Moments, Moments]:
        return _sum_moments(self.moments)

    @cached_property
    def _threshold_stacks(self) -> tuple[list[Array], Array]:
        return _stack_vectors(self.threshold_vectors)


def interleave_writers(group: Iterable[Claims]) -> list[Claims]:
    """Return every writer's first claims, then every writer's second. The threshold is fitted on the start."""
    counters: dict[int, Iterator[int]] = defaultdict(count)
    return sorted(group, key=lambda claims: next(counters[claims.writer]))


def select_threshold_claims(group: Iterable[Claims]) -> list[Claims]:
    """Return the part of a training group that a threshold is fitted on, as `TrainingSet` selects it."""
    selected, remaining_counts = [], {True: THRESHOLD_CLAIM_COUNT, False: THRESHOLD_CLAIM_COUNT}
    for claims in interleave_writers(group):
        rows: list[int] = []
        for is_genuine, remaining_count in remaining_counts.items():
            class_rows = np.flatnonzero((claims.label == Label.GENUINE) == is_genuine)
            if remaining_count and len(class_rows):
                rows += class_rows[:THRESHOLD_SIGNATURE_COUNT].tolist()
                remaining_counts[is_genuine] -= 1
        if rows:
            selected.append(
                replace(
                    claims, owner=claims.owner[rows], sample=claims.sample[rows], label=claims.label[rows]
                )
            )
    return selected


def find_equal_error_threshold(scores: Array, genuine: Array) -> float:
    """Return the equal-error threshold of log odds (N,), given booleans (N,).

    It lies halfway between its two neighbouring scores in confidence, so that one extreme score cannot move it far.
    """
    midpoint = compute_equal_error(scores, genuine, ~genuine).threshold
    below, above = scores[scores < midpoint], scores[scores >= midpoint]
    if not (len(below) and len(above)):
        return float(midpoint)
    low, high = below.max(), above.min()
    return float(np.clip(combine_partial_scores(np.array([low, high])), np.nextafter(low, np.inf), high))


def fit_writer_model(learner: Learner, vectors: Array, labels: Array, seed: int) -> tuple[Arrays, float]:
    """Return one writer's model from features (N, F), and its threshold, which is normally the decision boundary.

    Hundreds of random forgeries push that boundary close to the few genuine signatures. So if skilled forgeries
    train too, and the classifier has leave-one-out scores, the threshold lies midway between those two classes' means.
    """
    is_genuine, is_skilled = labels == Label.GENUINE, labels == Label.FORGERY
    model = learner.fit(vectors, is_genuine, seed)
    rows = np.flatnonzero(is_genuine | is_skilled)
    scores = learner.score_leave_one_out(model, vectors, is_genuine, rows) if is_skilled.any() else None
    if scores is None:
        return model, 0.0
    return model, float(scores[is_genuine[rows]].mean() + scores[is_skilled[rows]].mean()) / 2


def _compute_moments(arrays: Sequence[Array]) -> Moments:
    vectors = np.concatenate(arrays, dtype=np.float64)
    return Moments.from_vectors(vectors.reshape(-1, vectors.shape[-1]))


def _sum_moments(moments: list[tuple[Moments, Moments]]) -> tuple[Moments, Moments]:
    genuine, forged = zip(*moments, strict=True)
    return reduce(add, genuine), reduce(add, forged)


def _flatten_vectors(pairs: list[VectorsByClass]) -> tuple[Array, Array]:
    """Return all vectors (N, F), and which (N,) are genuine."""
    rows = [
        (genuine.reshape(-1, genuine.shape[-1]), forged.reshape(-1, forged.shape[-1]))
        for genuine, forged in pairs
    ]
    (vectors,), is_genuine = _stack_vectors(rows)
    return vectors, is_genuine


def _stack_vectors(pairs: list[VectorsByClass]) -> tuple[list[Array], Array]:
    """Return all signatures in stacks of equal shape, the genuine ones first, and which of them are genuine."""
    genuine, forged = zip(*pairs, strict=True)
    runs = groupby(filter(len, genuine + forged), lambda vectors: vectors.shape[1:])
    stacks = [np.concatenate(list(run)) for _, run in runs]
    return stacks, np.arange(sum(map(len, stacks))) < sum(map(len, genuine))
