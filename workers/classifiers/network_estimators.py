"""The two neural classifiers as scikit-learn estimators, for pipelines and searches outside an experiment.

Like scikit-learn's own networks they expect standardised inputs. They separate exactly two classes.
"""

from abc import abstractmethod
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from paraph.shared.records.base import Array
from paraph.workers.classifiers import perceptron, rbf_network

Seed = int | np.random.RandomState | None


class _BinaryNetwork(ClassifierMixin, BaseEstimator):
    random_state: Seed

    @abstractmethod
    def _fit_network(self, vectors: Array, positive: Array, random: np.random.RandomState) -> None: ...

    @abstractmethod
    def _evaluate_network(self, vectors: Array) -> Array: ...

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        vectors, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) != 2:
            raise ValueError(
                f"Only binary classification is supported, but y holds {len(self.classes_)} class(es)."
            )
        self._fit_network(vectors, labels == self.classes_[1], check_random_state(self.random_state))
        return self

    def decision_function(self, X: ArrayLike) -> Array:
        """Return scores (N,), which are positive for `classes_[1]`."""
        check_is_fitted(self)
        return self._evaluate_network(validate_data(self, X, dtype=np.float64, reset=False))

    def predict(self, X: ArrayLike) -> Array:
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(np.intp)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class RbfNetworkClassifier(_BinaryNetwork):
    """A radial basis function network, with the parameters of the `rbf-net` classifier.

    Attributes
    ----------
    centres_ : (M, F), the training vectors that carry a Gaussian unit.
    output_ : (M + 1,), the units' weights and then the bias.
    """

    def __init__(
        self, centres: int = 500, gamma: float = 0.6, ridge: float = 0.01, random_state: Seed = None
    ) -> None:
        self.centres = centres
        self.gamma = gamma
        self.ridge = ridge
        self.random_state = random_state

    def _fit_network(self, vectors: Array, positive: Array, random: np.random.RandomState) -> None:
        check_scalar(self.centres, "centres", Integral, min_val=2)
        check_scalar(self.gamma, "gamma", Real, min_val=0, include_boundaries="neither")
        check_scalar(self.ridge, "ridge", Real, min_val=0)
        self.centres_, self.output_ = rbf_network.train_network(
            vectors, positive, self.centres, self.gamma, self.ridge, random
        )

    def _evaluate_network(self, vectors: Array) -> Array:
        return rbf_network.evaluate_network(vectors, self.centres_, self.gamma, self.output_)


class RpropClassifier(_BinaryNetwork):
    """A perceptron trained by resilient backpropagation, with the parameters of the `rprop` classifier.

    Attributes
    ----------
    weights_ : every weight and bias, flat. `perceptron.split_layers` gives them their shapes.
    """

    def __init__(
        self, hidden: int = 16, epochs: int = 100, decay: float = 1.0, random_state: Seed = None
    ) -> None:
        self.hidden = hidden
        self.epochs = epochs
        self.decay = decay
        self.random_state = random_state

    def _fit_network(self, vectors: Array, positive: Array, random: np.random.RandomState) -> None:
        check_scalar(self.hidden, "hidden", Integral, min_val=1)
        check_scalar(self.epochs, "epochs", Integral, min_val=1)
        check_scalar(self.decay, "decay", Real, min_val=0)
        self.weights_ = perceptron.train_perceptron(
            vectors, positive, self.hidden, self.epochs, self.decay, random
        )

    def _evaluate_network(self, vectors: Array) -> Array:
        return perceptron.evaluate_perceptron(vectors, self.weights_)
