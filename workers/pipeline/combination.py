"""What tuning, fusion and calibration learn from the scores of held-out training claims."""

import numpy as np

from paraph.shared.records.base import Array
from paraph.shared.records.corpus import Label
from paraph.workers.metrics import compute_eer

_INVERSE_REGULARISATION = 100.0
"""The penalty is so weak that it matters only for systems whose scores are collinear."""


def select_target_classes(scores: Array, labels: Array) -> tuple[Array, Array]:
    """Return the scores (systems, N) of genuine signatures and skilled forgeries, and which (N,) are genuine.

    Random forgeries are much easier to reject, so they count only if there is no skilled one.
    """
    forgery_label = Label.FORGERY if (labels == Label.FORGERY).any() else Label.RANDOM
    is_target = (labels == Label.GENUINE) | (labels == forgery_label)
    return scores[:, is_target], labels[is_target] == Label.GENUINE


def select_best_candidate(scores: Array, genuine: Array) -> int:
    """Return the row of scores (candidates, N) with the lowest EER.

    Few signatures often give equal EERs. Ties go to the largest distance between the class means, in standard
    deviations, and then to the first candidate.
    """

    def rank_candidate(row: int) -> tuple[float, float]:
        genuine_scores, forged_scores = scores[row, genuine], scores[row, ~genuine]
        deviation = np.sqrt((genuine_scores.var() + forged_scores.var()) / 2) or np.finfo(np.float32).tiny
        separation = (genuine_scores.mean() - forged_scores.mean()) / deviation
        return round(compute_eer(genuine_scores, forged_scores), 12), -separation

    return min(range(len(scores)), key=rank_candidate)


def fit_fusion_weights(scores: Array, genuine: Array) -> tuple[Array, float]:
    """Return the weights (systems,) and the offset that sum scores (systems, N) to a natural-log likelihood ratio.

    This is logistic regression with equal weight on the two classes. As in Platt's scaling, each signature also
    counts 1 / (n + 2) for the other class, where n is the size of the smaller class. So n perfectly separated
    signatures give ratios of about n, and not infinite ones.
    """
    from sklearn.linear_model import LogisticRegression

    means, deviations = scores.mean(axis=1), scores.std(axis=1)
    deviations[np.ptp(scores, axis=1) == 0] = np.inf
    class_sizes = np.bincount(genuine)
    sample_weights = class_sizes.min() / class_sizes[genuine.astype(int)]
    label_smoothing = 1 / (class_sizes.min() + 2)
    regression = LogisticRegression(C=_INVERSE_REGULARISATION, tol=1e-8, max_iter=1000).fit(
        np.tile((scores.T - means) / deviations, (2, 1)),
        np.concatenate([genuine, ~genuine]),
        np.concatenate([sample_weights * (1 - label_smoothing), sample_weights * label_smoothing]),
    )
    weights = regression.coef_[0] / deviations
    return weights, float(regression.intercept_[0] - weights @ means)
