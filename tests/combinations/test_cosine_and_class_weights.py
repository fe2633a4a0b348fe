import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_distances
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from paraph.workers.classifiers.svm import SvmRbf
from paraph.workers.matchers.distances import Cosine


def test_cosine_distances_are_scikit_learns_for_vectors_and_for_each_row_of_sequences():
    features = np.random.default_rng(0).normal(size=(7, 3, 5)).astype(np.float32)
    features[4] = 0
    table = Cosine().compute_table(features, 2)
    for row in range(3):
        vectors = features[:, row]
        assert table[..., row] == pytest.approx(cosine_distances(vectors[:2], vectors), abs=1e-6)
        assert Cosine().compute_table(vectors, 2) == pytest.approx(table[..., [row]])


@pytest.mark.parametrize(
    ("parameters", "peer_class_weight"), [({}, None), ({"class_weight": "balanced"}, "balanced")]
)
def test_class_weights_are_scikit_learns_and_off_by_default(parameters, peer_class_weight):
    genuine = np.arange(120) < 12
    vectors = scale(np.random.default_rng(0).normal(size=(120, 4)) + genuine[:, None])
    svm = SvmRbf(C=1, gamma=1, whitening=0, **parameters)
    peer = SVC(C=1, gamma=1 / 4, class_weight=peer_class_weight).fit(vectors, genuine)
    decisions = svm.decide(svm.fit(vectors, genuine, 0), vectors)
    assert decisions == pytest.approx(peer.decision_function(vectors), abs=5e-3)
