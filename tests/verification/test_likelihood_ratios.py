import numpy as np
import pytest
from lir import metrics
from lir.data.models import LLRData

from paraph.workers.metrics import compute_cllr, compute_min_cllr


@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize("seed", range(5))
def test_both_costs_equal_those_of_lir_with_and_without_ties(seed, decimals):
    random = np.random.default_rng(seed)
    genuine, forged = (random.normal(mean, 2, random.integers(5, 200)).round(decimals) for mean in (2, -1))
    peer = LLRData(
        features=np.concatenate([genuine, forged]) / np.log(10),
        labels=np.repeat([1, 0], [len(genuine), len(forged)]),
    )
    assert compute_cllr(genuine, forged) == pytest.approx(metrics.cllr(peer))
    assert compute_min_cllr(genuine, forged) == pytest.approx(metrics.cllr_min(peer))


@pytest.mark.parametrize(
    ("genuine", "forged", "cost", "min_cost"),
    [
        ([0, np.inf], [-np.inf, 0], 0.5, 0.5),
        ([0, 0, 0], [0], 1, 1),
        ([np.inf], [-np.inf], 0, 0),
        ([-np.inf], [np.inf], None, 1),
        ([-1000], [-2000], 500 / np.log(2), 0),
        ([1, 2], [], None, None),
        ([], [1, 2], None, None),
    ],
)
def test_extreme_ratios_give_a_right_or_an_empty_cost(genuine, forged, cost, min_cost):
    genuine, forged = np.array(genuine), np.array(forged)
    assert (compute_cllr(genuine, forged), compute_min_cllr(genuine, forged)) == pytest.approx(
        (cost, min_cost)
    )
