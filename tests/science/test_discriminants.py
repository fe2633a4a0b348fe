import numpy as np
import pytest
from scipy.special import expit, log_expit, logsumexp
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

from paraph.workers.classifiers.discriminant import Ldf, Moments, Qdf
from paraph.workers.components import Prior
from paraph.workers.normalisations import WriterSpecific, apply_rescaled_logistic
from paraph.workers.pipeline.learner import Learner, combine_partial_scores

rng = np.random.default_rng(0)
GENUINE = np.arange(500) < 200
VECTORS = (
    rng.normal(size=(500, 13)) @ rng.normal(size=(13, 13)) * np.where(GENUINE, 1, 1.5)[:, None]
    + GENUINE[:, None]
)


@pytest.mark.parametrize(
    ("classifier", "peer"),
    [
        (Ldf(ridge=1e-9), LinearDiscriminantAnalysis(solver="lsqr")),
        (Qdf(ridge=1e-9), QuadraticDiscriminantAnalysis()),
    ],
)
def test_decisions_equal_scikit_learns(classifier, peer):
    expected = peer.fit(VECTORS, GENUINE).decision_function(VECTORS)
    np.testing.assert_allclose(
        classifier.decide(classifier.fit(VECTORS, GENUINE, 0), VECTORS), expected, rtol=1e-5, atol=1e-4
    )


@pytest.mark.parametrize("classifier", [Ldf(), Qdf()])
def test_singular_covariances_and_constant_dimensions_give_finite_decisions(classifier):
    vectors = np.column_stack([np.tile(VECTORS[195:205], 3), np.zeros(10), np.full(10, 0.3)])
    decisions = classifier.decide(classifier.fit(vectors, GENUINE[195:205], 0), vectors)
    assert np.isfinite(decisions).all()
    assert ((decisions > 0) == GENUINE[195:205]).all()


def test_moments_add_and_thin_out_like_their_vectors():
    moments, selected = (
        (Moments.from_vectors(VECTORS[:70]) + Moments.from_vectors(VECTORS[70:])).select_columns(np.s_[::3]),
        VECTORS[:, ::3],
    )
    np.testing.assert_allclose(moments.scatter / moments.count, np.cov(selected.T, bias=True))


def test_pca_with_every_component_changes_no_linear_decision():
    unreduced, reduced, truncated = (Learner(Ldf(ridge=1e-9), pca) for pca in (None, 50, 2))
    actual = [
        learner.score(learner.fit(VECTORS, GENUINE, 0), VECTORS[:, None])
        for learner in (unreduced, reduced, truncated)
    ]
    np.testing.assert_allclose(actual[0], actual[1], atol=1e-4)
    assert not np.allclose(actual[0], actual[2], atol=0.1)


def test_equation_3_maps_zero_to_twice_the_scale_onto_minus_six_to_six():
    x = np.r_[np.linspace(0, 10, 1001), 100, 1e30]
    actual = apply_rescaled_logistic(x[:, None], np.array([3.0]), np.array([2.0]))[:, 0]
    np.testing.assert_allclose(actual, expit(6 * x / 5 - 6), rtol=2e-6)


def test_writer_statistics_come_from_pairs_of_different_references():
    among = np.array([[0.0, 1, 2], [1, 0, 3], [2, 3, 0]])[..., None]
    scale = 2 + np.std([1, 2, 3])
    assert WriterSpecific().apply(np.full((1, 3, 1), scale), among, None) == pytest.approx(0.5)


def test_one_reference_takes_the_global_statistics():
    assert WriterSpecific().needs_prior(1)
    assert not WriterSpecific().needs_prior(2)
    prior = Prior(np.array([3.0]), np.array([1.0]))
    assert WriterSpecific().apply(np.full((1, 1, 1), 4.0), np.zeros((1, 1, 1)), prior) == pytest.approx(0.5)


def test_equation_5_averages_partial_confidences():
    assert expit(combine_partial_scores(np.array([[0.0, 1e4], [-1e4, np.log(3)]]))) == pytest.approx(
        [0.75, 0.375]
    )


@pytest.mark.parametrize("centre", [0, 30, -45, 100, -800, 1e6])
def test_equation_5_never_saturates(centre):
    partial_scores = np.random.default_rng(0).normal(centre, 20, (200, 5))
    exact = logsumexp(log_expit(partial_scores), axis=1) - logsumexp(log_expit(-partial_scores), axis=1)
    np.testing.assert_allclose(combine_partial_scores(partial_scores), exact, rtol=1e-12, atol=1e-12)
