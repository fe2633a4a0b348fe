import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from paraph.shared.errors import InputError
from paraph.workers.classifiers.estimator import EstimatorClassifier
from paraph.workers.classifiers.network_estimators import RpropClassifier

VECTORS = np.random.default_rng(0).normal(size=(300, 3))
GENUINE = VECTORS[:, 0] > 0


class Forest(EstimatorClassifier):
    trees: int = 5

    def estimator(self, seed):
        return RandomForestClassifier(self.trees, random_state=seed)


class Ridge(EstimatorClassifier):
    def estimator(self, seed):
        return RidgeClassifier()


class ScaledRprop(EstimatorClassifier):
    def estimator(self, seed):
        return make_pipeline(StandardScaler(), RpropClassifier(random_state=seed))


class FirstColumn(ClassifierMixin, BaseEstimator):
    def fit(self, vectors, genuine):
        return self

    def predict(self, vectors):
        return vectors[:, 0] > 0


class Rule(EstimatorClassifier):
    def estimator(self, seed):
        return FirstColumn()


@pytest.mark.parametrize("component", [Forest(), Ridge(), ScaledRprop(), Rule()], ids=repr)
def test_a_stored_estimator_decides_as_it_did_when_fitted(component):
    model = component.fit(VECTORS, GENUINE, 3)
    scores = component.decide(model, VECTORS)
    assert [array.dtype for array in model.values()] == [np.uint8]
    assert scores.dtype == np.float64
    assert np.array_equal(scores > 0, component.estimator(3).fit(VECTORS, GENUINE).predict(VECTORS))


def test_a_type_that_the_components_estimator_does_not_name_is_refused():
    with pytest.raises(InputError, match="FirstColumn, which the estimator of Forest does not name"):
        Forest().decide(Rule().fit(VECTORS, GENUINE, 0), VECTORS)


def test_another_kind_of_estimator_is_refused_even_if_skops_trusts_it():
    with pytest.raises(InputError, match="is a RidgeClassifier"):
        Forest().decide(Ridge().fit(VECTORS, GENUINE, 0), VECTORS)


def test_a_damaged_model_is_reported():
    with pytest.raises(InputError, match="damaged"):
        Ridge().decide({"skops": Ridge().fit(VECTORS, GENUINE, 0)["skops"][:100]}, VECTORS)
