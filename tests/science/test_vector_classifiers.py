import tracemalloc

import numpy as np
import pytest
from pydantic import ValidationError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from paraph.shared.errors import InputError
from paraph.workers.classifiers import smo
from paraph.workers.classifiers.logistic import Logistic
from paraph.workers.classifiers.perceptron import Rprop
from paraph.workers.classifiers.rbf_network import RbfNet
from paraph.workers.classifiers.scaling import compute_whitening_matrix
from paraph.workers.classifiers.svm import SvmLinear, SvmPoly, SvmRbf

NONLINEAR = [SvmRbf(), SvmPoly(), RbfNet(), RbfNet(centres=20), Rprop()]
every_classifier = pytest.mark.parametrize("classifier", [Logistic(), SvmLinear(), *NONLINEAR], ids=repr)


def draw_clusters(seed, rows=120, columns=6, gap=5.0):
    genuine = np.arange(rows) % 2 == 0
    noise = np.random.default_rng(seed).normal(size=(rows, columns))
    return noise + gap / np.sqrt(columns) * genuine[:, None], genuine


@every_classifier
@pytest.mark.parametrize(("columns", "gap"), [(2, 6), (135, 10), (5000, 40)])
def test_defaults_separate_two_clusters_in_any_dimension(classifier, columns, gap):
    vectors, genuine = draw_clusters(0, columns=columns, gap=gap)
    questioned, truth = draw_clusters(1, columns=columns, gap=gap)
    scores = classifier.decide(classifier.fit(vectors.astype("f4"), genuine, 0), questioned.astype("f4"))
    assert scores.dtype == np.float64
    assert np.mean((scores >= 0) == truth) > 0.95


@pytest.mark.parametrize("classifier", NONLINEAR, ids=repr)
def test_a_curved_boundary_encloses_a_disc(classifier):
    vectors = np.random.default_rng(0).uniform(-1, 1, (800, 2))
    inside = np.hypot(*vectors.T) < 0.7
    model = classifier.fit(vectors[:400], inside[:400], 0)
    assert np.mean((classifier.decide(model, vectors[400:]) >= 0) == inside[400:]) > 0.93


@every_classifier
def test_the_same_seed_gives_the_same_plain_arrays(classifier):
    first, second = (classifier.fit(*draw_clusters(0), 2**40) for _ in range(2))
    for name, array in first.items():
        assert array.dtype.kind == "f"
        assert np.array_equal(array, second[name])


@every_classifier
def test_the_unit_of_a_column_does_not_matter(classifier):
    vectors, genuine = draw_clusters(0)
    units = np.array([1024, 1, 1, 1, 1, 1 / 1024])
    unscaled, scaled = (
        classifier.decide(classifier.fit(v, genuine, 0), v) for v in (vectors, vectors * units)
    )
    assert scaled == pytest.approx(unscaled)


@every_classifier
def test_a_score_does_not_depend_on_what_else_is_questioned(classifier):
    model, questioned = classifier.fit(*draw_clusters(0), 0), draw_clusters(1)[0]
    assert classifier.decide(model, questioned[:1]) == pytest.approx(classifier.decide(model, questioned)[:1])
    assert classifier.decide(model, questioned[:0]).shape == (0,)


@every_classifier
def test_constant_columns_and_repeated_rows_are_harmless(classifier):
    vectors, genuine = draw_clusters(0)
    vectors[:, 0], vectors[:, 1], vectors[60:] = 0, 0.1, vectors[:60]
    model = classifier.fit(vectors, genuine, 0)
    assert np.mean((classifier.decide(model, vectors + 1e-6) >= 0) == genuine) > 0.95


@pytest.mark.parametrize(("strength", "ratio"), [(0, 9), (0.5, 9 * 0.6 / 1.4), (1, 1)])
def test_whitening_evens_out_the_axes_and_keeps_the_total_variance(strength, ratio):
    major, minor = np.array([1.0, 1]) * np.sqrt(1.8), np.array([1.0, -1]) * np.sqrt(0.2)
    standardised = np.array([major, -major, minor, -minor])
    whitened = standardised @ compute_whitening_matrix(standardised, strength)
    min_variance, max_variance = np.linalg.eigvalsh(np.cov(whitened.T, bias=True))
    assert (max_variance / min_variance, max_variance + min_variance) == pytest.approx((ratio, 2))


def test_more_columns_than_rows_are_only_standardised():
    assert "whitening" in SvmRbf().fit(*draw_clusters(0, rows=20, columns=19), 0)
    assert "whitening" not in SvmRbf().fit(*draw_clusters(0, rows=20, columns=20), 0)


@every_classifier
def test_one_class_alone_is_refused(classifier):
    with pytest.raises(InputError, match="got 4 and 0"):
        classifier.fit(np.eye(4), np.ones(4, bool), 0)


@pytest.mark.parametrize(("rows", "cache_bytes"), [(120, 2**28), (1500, 2**28), (1500, 0)])
@pytest.mark.parametrize(
    ("classifier", "peer"),
    [
        (SvmRbf(C=2, gamma=3), SVC(C=2, gamma=3 / 6)),
        (SvmLinear(C=3), SVC(C=3 / 6, kernel="linear")),
        (
            SvmPoly(C=0.2, gamma=2, degree=3, coef0=0.5),
            SVC(C=0.2, kernel="poly", gamma=2 / 6, degree=3, coef0=0.5),
        ),
    ],
)
def test_an_svm_decides_as_libsvm_does(classifier, peer, rows, cache_bytes, monkeypatch):
    monkeypatch.setattr(smo, "CACHE_BYTES", cache_bytes)
    classifier = classifier.model_copy(update={"whitening": 0})
    (vectors, genuine), questioned = draw_clusters(0, rows, gap=2), draw_clusters(1)[0]
    expected = make_pipeline(StandardScaler(), peer).fit(vectors, genuine).decision_function(questioned)
    scores = classifier.decide(classifier.fit(vectors, genuine, 0), questioned)
    assert scores == pytest.approx(expected, abs=0.02, rel=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_an_svm_on_uneven_classes_with_repeats_decides_as_libsvm_does(seed):
    random = np.random.default_rng(seed)
    rows, columns, penalty = (
        random.choice([4, 60, 700]),
        random.choice([1, 3, 40]),
        10.0 ** random.integers(-3, 3),
    )
    genuine = np.arange(rows) < max(1, rows * random.uniform(0.02, 0.5))
    vectors = np.round(random.normal(size=(rows, columns)) + genuine[:, None], 1)
    weights = random.choice(["none", "balanced"])
    classifier = SvmRbf(C=penalty, whitening=0, class_weight=str(weights))
    peer = SVC(
        C=penalty, gamma=classifier.gamma / columns, class_weight=None if weights == "none" else weights
    )
    expected = make_pipeline(StandardScaler(), peer).fit(vectors, genuine).decision_function(vectors)
    differences = classifier.decide(classifier.fit(vectors, genuine, 0), vectors) - expected
    assert np.ptp(differences) < 0.02
    # With every weight on a bound, a range of biases is optimal, and rounding decides which libsvm takes.
    relative_weights = np.abs(peer.dual_coef_[0]) / (
        penalty * peer.class_weight_[genuine[peer.support_].astype(int)]
    )
    if (np.abs(relative_weights - 0.5) < 0.5 - 1e-9).any():
        assert np.abs(differences).max() < 0.02


@pytest.mark.parametrize("seed", range(8))
def test_the_last_bit_of_the_bounds_does_not_move_an_svms_bias(seed):
    """With so small a C every weight lies on its bound, and the bias is the middle of an interval."""
    random = np.random.default_rng(seed)
    genuine = np.arange(60) < random.integers(5, 25)
    vectors = random.normal(size=(60, 3)) + genuine[:, None]
    bounds = np.where(genuine, 0.3 / genuine.sum(), -0.3 / (~genuine).sum())
    perturbed_bounds = (
        np.where(genuine, np.nextafter(bounds, towards), bounds) for towards in (0, bounds, 1)
    )
    biases = [
        smo.solve_dual(SvmRbf().compute_kernel, vectors, perturbed)[1] for perturbed in perturbed_bounds
    ]
    assert np.ptp(biases) < 1e-3


@pytest.mark.parametrize("penalty", [0.01, 100])
def test_logistic_decides_as_scikit_learn_does(penalty):
    vectors, genuine = (array[np.arange(300) % 6 < 5] for array in draw_clusters(0, rows=300, gap=2))
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=penalty, class_weight="balanced", tol=1e-8))
    scores = Logistic(C=penalty).decide(Logistic(C=penalty).fit(vectors, genuine, 0), vectors)
    assert scores == pytest.approx(peer.fit(vectors, genuine).decision_function(vectors), abs=1e-3)


def test_a_kernel_that_overflows_is_refused_at_once():
    vectors, genuine = draw_clusters(0, rows=1000, columns=1)
    vectors[0] = 1e6
    with pytest.raises(InputError, match="Decrease C"):
        SvmPoly(gamma=100, degree=8).fit(vectors, genuine, 0)


def test_an_svm_that_does_not_converge_raises(monkeypatch):
    monkeypatch.setattr(smo, "MAX_STEPS", 3)
    with pytest.raises(InputError, match="Decrease C"):
        SvmRbf().fit(*draw_clusters(0), 0)


@pytest.mark.parametrize("classifier", [SvmRbf(), RbfNet(), Rprop(epochs=3)], ids=repr)
def test_memory_is_not_quadratic_in_the_rows(classifier):
    vectors, genuine = draw_clusters(0, rows=30_000, columns=2, gap=8)
    tracemalloc.start()
    classifier.decide(classifier.fit(vectors, genuine, 0), vectors)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100e6 + smo.CACHE_BYTES * isinstance(classifier, SvmRbf)


@pytest.mark.parametrize(
    ("classifier_class", "name"), [(Logistic, "C"), (SvmRbf, "gamma"), (SvmPoly, "degree"), (Rprop, "hidden")]
)
def test_a_parameter_out_of_bounds_is_refused(classifier_class, name):
    with pytest.raises(ValidationError, match=name):
        classifier_class(**{name: 0})
