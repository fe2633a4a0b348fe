"""The first paper's method from the fastest parts that OpenCV, aeon, dtaidistance and scikit-learn offer."""

import warnings
from pathlib import Path

import cv2
import numpy as np
from aeon.distances import dtw_pairwise_distance
from dtaidistance import dtw
from scipy.special import expit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.metrics import roc_curve

from paraph.shared.records.base import Array

cv2.setNumThreads(1)


def read_mask(path: Path) -> Array:
    """Return the cropped Otsu mask of a scan, without specks under 8 pixels."""
    _, ink = cv2.threshold(
        cv2.imread(str(path), cv2.IMREAD_GRAYSCALE), 0, 1, cv2.THRESH_BINARY_INV | cv2.THRESH_OTSU
    )
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(ink)
    ink &= (statistics[:, cv2.CC_STAT_AREA] >= 8)[labels]
    x, y, width, height = cv2.boundingRect(ink)
    return ink[y : y + height, x : x + width]


def compute_radon(ink: Array, angles: int = 180, length: int = 128) -> Array:
    """Rotate and sum as cheaply as possible: in bytes, with nearest neighbours, on the smallest canvas."""
    image, (height, width) = ink.astype(np.uint8), ink.shape
    features = np.empty((angles, length))
    for angle in range(angles):
        rotation = cv2.getRotationMatrix2D((width / 2, height / 2), angle * 180 / angles, 1)
        size = np.ceil(np.abs(rotation[:, :2]) @ (width, height)).astype(int)
        rotation[:, 2] += (size - (width, height)) / 2
        rotated = cv2.warpAffine(image, rotation, tuple(size.tolist()), flags=cv2.INTER_NEAREST)
        projection = cv2.reduce(rotated, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[0]
        occupied = projection[projection > 0]
        profile = np.interp(np.linspace(0, len(occupied) - 1, length), np.arange(len(occupied)), occupied)
        features[angle] = profile / profile.std()
    return features


def compute_aeon_table(sequences: Array, genuine: int) -> None:
    """Compare each pair that the method needs once, for one angle of one writer (N, d)."""
    with warnings.catch_warnings(action="ignore"):
        dtw_pairwise_distance(sequences[:genuine])
        dtw_pairwise_distance(sequences[:genuine], sequences[genuine:])


def compute_dtaidistance_table(sequences: Array, genuine: int) -> None:
    dtw.distance_matrix_fast(
        sequences, block=((0, genuine), (0, len(sequences))), compact=True, parallel=False
    )


def evaluate_fold(tables: list[Array], references: int, strides: list[int]) -> list[float]:
    """Return the EERs of one fold for every T and both classifiers, from cached dissimilarities (G, N, 180)."""
    genuine, test_count = len(tables[0]), len(tables) // 3
    reference_pairs = [
        table[:references, : max(references, 2)][np.triu_indices(references, 1, max(references, 2))]
        for table in tables
    ]
    vectors = [
        expit(6 * table[:references, references:] / (pairs.mean(axis=0) + pairs.std(axis=0)) - 6)
        for table, pairs in zip(tables, reference_pairs, strict=True)
    ]
    remaining = genuine - references
    training = np.concatenate([writer[:, : 2 * remaining] for writer in vectors[test_count:]], dtype=float)
    testing = np.concatenate(vectors[:test_count], axis=1, dtype=float)
    labels = np.tile(np.arange(2 * remaining) < remaining, len(training))
    truth = np.concatenate([np.arange(writer.shape[1]) < remaining for writer in vectors[:test_count]])
    eers = []
    for stride in strides:
        training_rows, test_rows = (
            part.reshape(-1, part.shape[-1])[:, ::stride] for part in (training, testing)
        )
        for classifier in (
            LinearDiscriminantAnalysis("lsqr"),
            QuadraticDiscriminantAnalysis(solver="eigen", tol=0),
        ):
            scores = expit(classifier.fit(training_rows, labels).decision_function(test_rows))
            far, accepted, _ = roc_curve(truth, scores.reshape(references, -1).mean(axis=0))
            eers.append(float(np.maximum(far, 1 - accepted).min()))
    return eers
