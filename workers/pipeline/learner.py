"""Wraps a classifier with the steps around it: column selection and PCA before it, and Eq. 5 after it."""

from dataclasses import dataclass, field

import numpy as np

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array, Arrays, add_prefix, select_prefix
from paraph.workers.classifiers.discriminant import Discriminant, Moments
from paraph.workers.components import Classifier

_TAIL_LOG_ODDS = 40
"""Beyond these log odds, the tail of the logistic function is exponential to double precision."""
_MAX_LOG_ODDS = 300
"""Keeps `exp` from overflowing, and from giving subnormal numbers, which are slow."""


def combine_partial_scores(log_odds: Array) -> Array:
    """Return the log odds (Q,) of the mean of partial confidence scores: Eq. 5 of Swanepoel and Coetzer.

    The partial scores are log odds (Q, P), or (P,) for one signature. The result stays in log odds because a
    confidence rounds to 1 at log odds of 37, where all better signatures would tie.
    """
    if log_odds.shape[-1] == 1:
        return log_odds[..., 0]
    columns = np.array(log_odds.T, order="C")
    shift = 0.0
    if np.abs(columns).max(initial=0) > _MAX_LOG_ODDS:
        # If all partial scores lie far out in one tail, shifting them together shifts the result by as much.
        upper_excess = np.maximum(columns.min(axis=0) - _TAIL_LOG_ODDS, 0)
        lower_excess = np.minimum(columns.max(axis=0) + _TAIL_LOG_ODDS, 0)
        shift = upper_excess + lower_excess
        columns = (columns - shift).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    odds_against = np.exp(-columns)
    confidences = 1 / (1 + odds_against)
    return np.log(confidences.sum(axis=0) / (confidences * odds_against).sum(axis=0)) + shift


@dataclass(frozen=True)
class Learner:
    """A classifier that reads some columns of the vectors, after an optional PCA."""

    classifier: Classifier
    pca: int | None = None
    """The number of principal components to keep."""
    columns: slice | Array = field(default_factory=lambda: slice(None))
    """A slice or, for scoring only, a boolean mask (F,)."""
    takes_best: bool = False
    """Whether a signature's score is the highest of its partial scores, in place of Eq. 5."""

    @property
    def uses_moments(self) -> bool:
        """Whether `fit_moments` can replace `fit`."""
        return isinstance(self.classifier, Discriminant) and self.pca is None

    def fit_moments(self, genuine: Moments, forged: Moments) -> Arrays:
        """Return a discriminant's model from the moments of each class."""
        assert isinstance(self.classifier, Discriminant) and isinstance(self.columns, slice)
        return self.classifier.fit_moments(
            genuine.select_columns(self.columns), forged.select_columns(self.columns)
        )

    def fit(self, vectors: Array, genuine: Array, seed: int) -> Arrays:
        """Return the model for vectors (N, F) and booleans (N,)."""
        # The classifier gets copies, because the other learners of a job read the same arrays.
        vectors = vectors[:, self.columns].copy()
        if self.pca is None:
            return self.classifier.fit(vectors, genuine.copy(), seed)
        from sklearn.decomposition import PCA

        pca = PCA(min(self.pca, *vectors.shape), random_state=seed).fit(vectors.astype(np.float64))
        projection = {"centre": pca.mean_, "axes": pca.components_}
        model = self.classifier.fit(_project_vectors(projection, vectors), genuine.copy(), seed)
        return add_prefix("pca", projection) | add_prefix("classifier", model)

    def score(self, model: Arrays, vectors: Array) -> Array:
        """Return the log odds (Q,) of Q signatures from their vectors (Q, P, F)."""
        classifier_model, rows = self._transform_vectors(model, vectors.reshape(-1, vectors.shape[-1]))
        decisions = np.asarray(self.classifier.decide(classifier_model, rows), np.float64)
        if decisions.shape != (len(rows),) or not np.isfinite(decisions).all():
            raise InputError(
                f"{type(self.classifier).__name__}.decide must return one finite number for each vector."
            )
        partial_scores = decisions.reshape(vectors.shape[:2])
        return partial_scores.max(axis=1) if self.takes_best else combine_partial_scores(partial_scores)

    def score_leave_one_out(self, model: Arrays, vectors: Array, genuine: Array, rows: Array) -> Array | None:
        """Return the classifier's leave-one-out scores for some `rows` of its training vectors, if it has them."""
        return self.classifier.score_leave_one_out(*self._transform_vectors(model, vectors), genuine, rows)

    def _transform_vectors(self, model: Arrays, vectors: Array) -> tuple[Arrays, Array]:
        """Return the classifier's own model, and the vectors as it reads them."""
        vectors = vectors[:, self.columns]
        vectors.flags.writeable = False
        if self.pca is None:
            return model, vectors
        return select_prefix("classifier", model), _project_vectors(select_prefix("pca", model), vectors)


def _project_vectors(projection: Arrays, vectors: Array) -> Array:
    return (vectors - projection["centre"]) @ projection["axes"].T
