import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from dtaidistance import dtw

from paraph.workers.matchers.distances import Euclidean
from paraph.workers.matchers.dtw import Dtw


def make_sequences(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("band", [None, 0, 1, 4, 5, 6, 16, 500])
@pytest.mark.parametrize(("rows", "length"), [(1, 2), (3, 7), (8, 16), (9, 100), (17, 128), (2, 257)])
def test_distances_equal_dtaidistance(rows, length, band):
    references, questioned = make_sequences(2, rows, length), make_sequences(3, rows, length)
    window = None if band is None else band + 1
    expected = [
        [
            [dtw.distance_fast(a, b, window=window, use_pruning=False) for a, b in zip(r, q, strict=True)]
            for q in questioned.astype(float)
        ]
        for r in references.astype(float)
    ]
    np.testing.assert_allclose(Dtw(band=band).compare(references, questioned), expected, rtol=1e-5)


@pytest.mark.parametrize("genuine", [1, 4, 7])
def test_a_writers_table_equals_pair_by_pair_comparison_bit_for_bit(genuine):
    features = make_sequences(7, 11, 30)
    np.testing.assert_array_equal(
        Dtw().compute_table(features, genuine), Dtw().compare(features[:genuine], features)
    )


def test_repeating_a_value_costs_nothing():
    stretched, compressed = np.float32([[[0, 0, 0, 1, 2]]]), np.float32([[[0, 1, 2, 2, 2]]])
    assert Dtw().compare(stretched, compressed) == 0
    assert Dtw(band=1).compare(stretched, compressed) > 0


def test_the_euclidean_matcher_is_dtw_without_warping():
    a, b = make_sequences(2, 5, 20), make_sequences(3, 5, 20)
    np.testing.assert_allclose(Euclidean().compare(a, b), Dtw(band=0).compare(a, b), rtol=1e-5)


def test_the_euclidean_matcher_gives_absolute_differences_of_vectors():
    assert Euclidean().compare(np.float32([[1, 5]]), np.float32([[4, 3]])).tolist() == [[[3, 2]]]


COMPILE_SCRIPT = """
import numpy as np
from paraph.workers.matchers import dtw_kernel
x = np.random.default_rng(0).normal(size=(2, 19, 50)).astype(np.float32)
print(dtw_kernel.compute_distances(x, np.array([0]), np.array([1]), None).tolist())
print(*dtw_kernel.warp_pairs.inspect_asm().values())
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(
    ("cpu", "features", "register"), [("haswell", "+avx2,+fma", "ymm"), ("x86-64", "", "xmm")]
)
def test_the_kernel_is_correct_and_vectorised_without_avx512(cpu, features, register, tmp_path):
    env = os.environ | {
        "NUMBA_CPU_NAME": cpu,
        "NUMBA_CPU_FEATURES": features,
        "NUMBA_CACHE_DIR": str(tmp_path),
    }
    distances, *assembly = subprocess.check_output(
        [sys.executable, "-c", COMPILE_SCRIPT], env=env, text=True
    ).splitlines()
    x = np.random.default_rng(0).normal(size=(2, 19, 50)).astype(np.float32).astype(float)
    expected = [dtw.distance(a, b) for a, b in zip(*x, strict=True)]
    np.testing.assert_allclose(np.fromstring(distances.strip("[]"), sep=","), expected, rtol=1e-5)
    assert sum("minps" in line and register in line for line in assembly) >= 8
    assert not any("zmm" in line for line in assembly)
