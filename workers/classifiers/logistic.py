"""Logistic regression with an L2 penalty. Its score is the log odds that a signature is genuine."""

from pydantic import Field

from paraph.shared.records.base import Array, Arrays
from paraph.workers.classifiers.scaling import ScaledClassifier


class Logistic(ScaledClassifier):
    """Logistic regression on standardised vectors, with the two classes weighted equally."""

    C: float = Field(1.0, gt=0, le=1e6)
    """Inverse strength of the L2 penalty."""

    def fit_scaled(self, vectors: Array, genuine: Array, seed: int) -> Arrays:
        from sklearn.linear_model import LogisticRegression

        estimator = LogisticRegression(C=self.C, class_weight="balanced", tol=1e-6, max_iter=2000)
        estimator.fit(vectors, genuine)
        return {"weights": estimator.coef_[0], "bias": estimator.intercept_}

    def score_scaled(self, model: Arrays, vectors: Array) -> Array:
        return vectors @ model["weights"] + model["bias"]
