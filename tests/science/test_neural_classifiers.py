import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import check_estimator

from paraph.workers.classifiers import kernel_functions, perceptron, rbf_network, rprop_kernel
from paraph.workers.classifiers.network_estimators import RbfNetworkClassifier, RpropClassifier
from paraph.workers.classifiers.perceptron import Rprop
from paraph.workers.classifiers.rbf_network import RbfNet

VECTORS = np.random.default_rng(0).normal(size=(40, 5))
POSITIVE = VECTORS[:, 0] * VECTORS[:, 1] > 0
SIGNS = np.where(POSITIVE, 1.0, -1.0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    ("estimator", "component"), [(RbfNetworkClassifier, RbfNet), (RpropClassifier, Rprop)]
)
def test_a_network_is_a_scikit_learn_estimator_with_its_components_defaults(estimator, component):
    check_estimator(estimator())
    assert estimator().get_params() == component().model_dump(exclude={"whitening"}) | {"random_state": None}


def test_the_gradient_agrees_with_finite_differences():
    def compute_loss(weights):
        layers = perceptron.split_layers(weights, 5)
        misfit = np.logaddexp(0, -SIGNS * perceptron.evaluate_perceptron(VECTORS, weights)).sum()
        return misfit + 0.3 * (np.sum(layers.hidden[:-1] ** 2) + np.sum(layers.output**2)) / 2

    weights = np.random.default_rng(1).normal(size=(5 + 2) * 4 + 1)
    gradient, inputs = np.empty_like(weights), perceptron.build_inputs(VECTORS, weights.dtype)
    perceptron.compute_gradient(
        perceptron.split_layers(weights, 5), inputs, SIGNS, 0.3, perceptron.split_layers(gradient, 5)
    )
    assert gradient == pytest.approx(approx_fprime(weights, compute_loss, 1e-7), abs=1e-4)


def test_a_step_grows_while_the_sign_holds_and_halves_and_rests_when_it_turns():
    weights, steps = np.zeros(4, "f4"), np.full(4, 0.1, "f4")
    gradient, signs = np.array([1e-9, -1e9, -5, 0], "f4"), np.array([1, 1, 0, 1], "f4")
    rprop_kernel.update_weights(weights, steps, gradient, signs)
    assert steps == pytest.approx([0.12, 0.05, 0.1, 0.1])
    assert weights == pytest.approx([-0.12, 0, 0.1, 0])
    assert signs.tolist() == [1, 0, -1, 0]


def test_with_every_vector_a_centre_the_network_is_a_least_squares_svm(monkeypatch):
    monkeypatch.setattr(kernel_functions, "_PAIRS_PER_BLOCK", 7 * len(VECTORS))
    gram, ones = np.exp(-2 / 5 * cdist(VECTORS, VECTORS, "sqeuclidean")), np.ones((40, 1))
    dual = np.linalg.solve(np.block([[gram + 0.1 * np.eye(40), ones], [ones.T, 0]]), np.append(SIGNS, 0))
    network = RbfNetworkClassifier(gamma=2, ridge=0.1).fit(VECTORS, POSITIVE)
    assert network.decision_function(VECTORS) == pytest.approx(gram @ dual[:-1] + dual[-1], abs=1e-5)


def test_a_small_class_keeps_all_its_centres():
    positive = np.arange(400) < 12
    centres = rbf_network.choose_centres(positive, 50, np.random.RandomState(0))
    assert (len(set(centres)), positive[centres].sum()) == (50, 12)


def test_the_rbf_networks_leave_one_out_scores_equal_refitting_without_each_row():
    rng = np.random.default_rng(0)
    vectors, positive, rows = rng.normal(size=(40, 5)), np.arange(40) < 10, np.array([0, 9, 25])
    expected = []
    for row in rows:
        is_training = np.arange(40) != row
        network = RbfNetworkClassifier(gamma=2, ridge=0.05).fit(vectors[is_training], positive[is_training])
        expected.append(network.decision_function(vectors[[row]])[0])
    actual = rbf_network.compute_leave_one_out(vectors, positive, vectors, 2, 0.05, rows)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
