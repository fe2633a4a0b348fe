"""Error rates, against other libraries and known answers."""

import bob.measure
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lir import metrics as lir
from lir.data.models import LLRData
from sklearn.metrics import accuracy_score, roc_auc_score, roc_curve

from paraph.workers.metrics import Roc, compute_cllr, compute_eer, compute_equal_error, compute_min_cllr

TIED_SCORES = st.lists(st.integers(0, 12).map(float), min_size=1, max_size=30).map(np.array)


def compute_mean_error(genuine, forged, threshold):
    return (np.mean(genuine < threshold) + np.mean(forged >= threshold)) / 2


@settings(max_examples=300, derandomize=True, deadline=None)
@given(TIED_SCORES, TIED_SCORES)
def test_eer_equals_bob_measure_with_ties(genuine, forged):
    assert compute_eer(genuine, forged) == pytest.approx(bob.measure.eer(forged, genuine), abs=1e-12)


@pytest.mark.parametrize("seed", range(30))
def test_eer_equals_bob_measure_on_continuous_scores(seed):
    rng = np.random.default_rng(seed)
    genuine, forged = rng.normal(1, 1, 270), rng.normal(0, 1, 432)
    assert compute_eer(genuine, forged) == pytest.approx(bob.measure.eer(forged, genuine), abs=1e-12)


@pytest.mark.parametrize(
    ("genuine", "forged", "expected"),
    [([4, 5, 6, 7], [1, 2, 3, 8], 0.25), ([2, 3], [0, 1], 0), ([0, 1], [2, 3], 1), ([1, 1], [1, 1, 1], 0.5)],
)
def test_eer_has_known_values(genuine, forged, expected):
    assert compute_eer(np.array(genuine, float), np.array(forged, float)) == expected


@settings(derandomize=True, deadline=None)
@given(TIED_SCORES, TIED_SCORES)
def test_threshold_gives_the_rate_even_between_adjacent_floats(genuine, forged):
    genuine, forged = (1 - scores * np.finfo(float).epsneg for scores in (genuine, forged))
    is_genuine = np.arange(len(genuine) + len(forged)) < len(genuine)
    result = compute_equal_error(np.r_[genuine, forged], is_genuine, ~is_genuine)
    assert compute_mean_error(genuine, forged, result.threshold) == pytest.approx(result.rate)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 40), st.integers(1, 350), st.sampled_from([0, 1, 9]), st.sampled_from([1e-10, 1]))
def test_each_row_equals_other_libraries_with_and_without_ties(genuine_count, forged_count, decimals, scale):
    rng = np.random.default_rng([genuine_count, forged_count])
    labels = np.repeat([1, 0], [genuine_count, forged_count])
    rows = (rng.normal(size=(3, len(labels))) + np.outer([-1, 2, 20], labels)).round(decimals) * scale
    roc = Roc(rows[:, :genuine_count], rows[:, genuine_count:])
    min_cllrs = sum(costs.mean(axis=1) for costs in roc.compute_calibrated_costs()) / 2
    for index, scores in enumerate(rows):
        genuine, forged = scores[:genuine_count] / scale, scores[genuine_count:] / scale
        ratios = LLRData(features=scores / scale / np.log(10), labels=labels)
        far, acceptance_rate, _ = roc_curve(labels, scores, drop_intermediate=False)
        assert roc.eer[index] == pytest.approx(bob.measure.eer(forged, genuine))
        assert roc.auc[index] == pytest.approx(roc_auc_score(labels, scores))
        assert roc.auc[index] == pytest.approx(roc.forged_losses[index].mean() / genuine_count)
        assert roc.accuracy[index] == pytest.approx(
            accuracy_score(labels, scores >= roc.eer_threshold[index])
        )
        frr = roc.find_point_at_far(1).genuine[index] / genuine_count
        assert frr == pytest.approx(1 - acceptance_rate[far <= 0.01].max())
        assert min_cllrs[index] == pytest.approx(lir.cllr_min(ratios))
        assert compute_cllr(genuine, forged) == pytest.approx(lir.cllr(ratios))


@pytest.mark.parametrize(
    ("genuine", "forged", "eer", "auc", "cllr", "min_cllr"),
    [
        ([0, np.inf], [-np.inf, 0], 0.25, 0.875, 0.5, 0.5),
        ([np.inf], [-np.inf], 0, 1, 0, 0),
        ([0], [-np.inf], 0, 1, 0.5, 0),
        ([-np.inf], [np.inf], 1, 0, None, 1),
        ([np.inf, np.inf], [np.inf], 0.5, 0.5, None, 1),
        ([-np.inf, -np.inf], [-np.inf], 0.5, 0.5, None, 1),
    ],
)
def test_infinite_scores_give_correct_values(genuine, forged, eer, auc, cllr, min_cllr):
    genuine, forged = np.array(genuine, float), np.array(forged, float)
    roc = Roc(genuine[None], forged[None])
    assert (roc.eer, roc.auc) == (eer, auc)
    assert (compute_cllr(genuine, forged), compute_min_cllr(genuine, forged)) == pytest.approx(
        (cllr, min_cllr)
    )
    assert compute_mean_error(genuine, forged, roc.eer_threshold) == eer


def test_one_class_has_no_eer_and_no_cllr():
    genuine, forged = np.array([1.0, 2.0]), np.array([])
    assert np.isnan(compute_eer(genuine, forged))
    assert (compute_cllr(genuine, forged), compute_min_cllr(genuine, forged)) == (None, None)
