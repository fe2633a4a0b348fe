"""The compiled kernels against their peers: DTW, the Radon transform, MDF and Rprop."""

import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from benchmarks import peers
from benchmarks.harness import ROUNDS, Measurement, measure_cpu_seconds
from paraph.orchestrator.corpus.reading import read_corpus
from paraph.shared.records.base import Array, Mask
from paraph.workers.classifiers.network_estimators import RpropClassifier
from paraph.workers.classifiers.scaling import compute_column_scaling
from paraph.workers.components import Features
from paraph.workers.features.mdf import Emdf
from paraph.workers.features.radon import Radon
from paraph.workers.matchers.dtw import Dtw
from paraph.workers.preprocessing.binarisation import read_mask
from paraph.workers.runtime.context import raise_mmap_threshold

CEDAR_GENUINE, CEDAR_SAMPLES = 24, 48
"""The numbers of one writer."""
CEDAR_PAIRS = CEDAR_GENUINE * (CEDAR_GENUINE - 1) // 2 + CEDAR_GENUINE * (CEDAR_SAMPLES - CEDAR_GENUINE)
DTW_SHAPES = {
    "T = 180": (180, 128, None),
    "T = 7": (7, 128, None),
    "T = 50": (50, 128, None),
    "d = 100": (30, 100, None),
    "d = 256": (30, 256, None),
    "band 16": (30, 128, 16),
}
"""Angles, length and band. The first is the paper's."""
SETTING_II_GENUINE, SETTING_II_SAMPLES = 20, 420
"""One writer's training set in the writer-dependent setting II."""


def measure_radon_and_dtw(cedar: Path) -> Iterator[Measurement]:
    raise_mmap_threshold()
    masks = [
        peers.read_mask(path).astype(bool) for path in sorted(cedar.rglob("*.png"))[::55][:CEDAR_SAMPLES]
    ]
    features = _extract_features(Radon(angles=180), masks)
    first_angle = features[:, 0].astype(float)
    seconds = measure_cpu_seconds(
        partial(Dtw().compute_table, features, CEDAR_GENUINE),
        partial(peers.compute_aeon_table, first_angle, CEDAR_GENUINE),
        partial(peers.compute_dtaidistance_table, first_angle, CEDAR_GENUINE),
    )
    paraph_us, aeon_us, dtaidistance_us = 1e6 * np.array(seconds) / [180, 1, 1] / CEDAR_PAIRS
    method = f"{paraph_us:.2f} µs a pair at d = 128; aeon {aeon_us:.0f}, dtaidistance {dtaidistance_us:.0f}"
    yield Measurement(
        "DTW against the faster peer", min(aeon_us, dtaidistance_us) / paraph_us, "× as fast", method
    )

    seconds = measure_cpu_seconds(
        partial(_extract_features, Radon(angles=180), masks),
        lambda: [peers.compute_radon(mask) for mask in masks],
        rounds=3,
    )
    paraph_ms, opencv_ms = 1e3 * np.array(seconds) / len(masks)
    method = f"{paraph_ms:.2f} ms an image at T = 180; OpenCV {opencv_ms:.0f}"
    yield Measurement("Radon against OpenCV", opencv_ms / paraph_ms, "× as fast", method)
    yield _measure_dtw_shapes(masks)


def measure_mdf_and_rprop(corpus_directory: Path) -> Iterator[Measurement]:
    corpus = read_corpus(corpus_directory)
    paths = [Path(corpus.root, sample.path) for writer in corpus.writers for sample in writer.samples]
    # The first writer's first signatures, and then an even sample of the rest of the corpus.
    paths = paths[:SETTING_II_GENUINE] + paths[SETTING_II_GENUINE :: max(1, len(paths) // SETTING_II_SAMPLES)]
    masks = [read_mask(path.read_bytes(), path.name) for path in paths[:SETTING_II_SAMPLES]]
    (seconds,) = measure_cpu_seconds(partial(_extract_features, Emdf(), masks))
    method = f"{len(masks)} masks of {corpus.name}, CPU time of the best of {ROUNDS} rounds"
    yield Measurement("EMDF", 1000 * seconds / len(masks), "ms an image", method)
    yield _measure_rprop(_extract_features(Emdf(), masks))


def _extract_features(features: Features, masks: list[Mask]) -> Array:
    return np.array([features.extract(mask) for mask in masks])


def _measure_dtw_shapes(masks: list[Mask]) -> Measurement:
    functions, cell_counts = [], []
    for angles, length, band in DTW_SHAPES.values():
        features = _extract_features(Radon(angles=angles, length=length), masks)
        functions.append(partial(Dtw(band=band).compute_table, features, CEDAR_GENUINE))
        rows, columns = np.indices((length, length))
        cell_counts.append(angles * np.count_nonzero(abs(rows - columns) <= (band or length)))
    cell_seconds = np.array(measure_cpu_seconds(*functions)) / cell_counts
    ratios = dict(zip(list(DTW_SHAPES)[1:], cell_seconds[1:] / cell_seconds[0], strict=True))
    method = "for each cell of the cost matrix: " + ", ".join(
        f"{name} {ratio:.2f}" for name, ratio in ratios.items()
    )
    return Measurement("DTW at other sizes, worst", max(ratios.values()), "× the cost at T = 180", method)


def _measure_rprop(vectors: Array) -> Measurement:
    centre, spread = compute_column_scaling(vectors)
    vectors = ((vectors - centre) / spread).astype(np.float32)
    genuine = np.arange(len(vectors)) < SETTING_II_GENUINE
    rprop = RpropClassifier(random_state=0)
    # The peer's fastest settings: float32, its cheapest update rule, and no shuffling.
    peer = MLPClassifier(
        (rprop.hidden,),
        "tanh",
        solver="sgd",
        batch_size=len(vectors),
        shuffle=False,
        max_iter=rprop.epochs,
        n_iter_no_change=rprop.epochs,
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        seconds = measure_cpu_seconds(*(partial(network.fit, vectors, genuine) for network in (rprop, peer)))
    rprop_us, peer_us = 1e6 * seconds[0] / rprop.epochs, 1e6 * seconds[1] / peer.n_iter_
    method = (
        f"{rprop_us:.0f} µs against {peer_us:.0f} µs for MLPClassifier (full batch, SGD, no shuffling); "
        f"{len(vectors)} × {vectors.shape[1]} float32 inputs, {rprop.hidden} tanh units, one thread"
    )
    return Measurement("Rprop epoch against scikit-learn", peer_us / rprop_us, "× as fast", method)
