"""An adapter from any scikit-learn classifier to a component. The fitted estimator is stored by skops, not pickle."""

from abc import abstractmethod
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array, Arrays
from paraph.workers.components import Classifier

_PROBE_ROWS = 200
CENTRED = "centred"
"""Marks a model of format 1, whose threshold was set on the probability minus ½, and not on log odds."""
_MIN_PROBABILITY = 1e-300
"""Keeps the log odds finite for a probability of 0 or 1."""


class EstimatorClassifier(Classifier):
    """A base for plug-ins, which declare their parameters as fields and implement `estimator`.

    Vectors reach the estimator unscaled: return a pipeline to scale them. The score is the estimator's
    `decision_function`, or else the log odds of its `predict_proba`, or else of its prediction.

    A stored model may hold only the types that skops trusts and those of this component's own estimator.
    Nothing in the stored file can extend that list.
    """

    trusted_types: ClassVar[tuple[str, ...]] = ()
    """Dotted names of further types to load, for an estimator whose parts depend on its training data."""

    @abstractmethod
    def estimator(self, seed: int) -> Any:
        """Return a new, unfitted scikit-learn classifier, with any randomness drawn from `seed`."""

    def fit(self, vectors: Array, genuine: Array, seed: int) -> Arrays:
        import skops.io

        estimator = self.estimator(seed)
        estimator.fit(vectors, genuine)
        return {"skops": np.frombuffer(skops.io.dumps(estimator), dtype=np.uint8)}

    def decide(self, model: Arrays, vectors: Array) -> Array:
        estimator = self._load_estimator(model["skops"].tobytes(), vectors.shape[1])
        if hasattr(estimator, "decision_function"):
            return np.asarray(estimator.decision_function(vectors), dtype=np.float64)
        if hasattr(estimator, "predict_proba"):
            forged, genuine = np.asarray(estimator.predict_proba(vectors), dtype=np.float64).T
        else:
            genuine = np.asarray(estimator.predict(vectors), dtype=np.float64)
            forged = 1 - genuine
        if CENTRED in model:
            return genuine - 0.5
        return np.log(np.maximum(genuine, _MIN_PROBABILITY) / np.maximum(forged, _MIN_PROBABILITY))

    def _load_estimator(self, serialised: bytes, column_count: int) -> Any:
        import skops.io

        name, unfitted = type(self).__name__, self.estimator(0)
        trusted_types = _list_types(unfitted) | set(self.trusted_types)
        try:
            stored_types = set(skops.io.get_untrusted_types(data=serialised))
        except Exception as error:
            # skops propagates whatever its zip, JSON and array readers raise.
            raise InputError(f"The stored model of {name} is damaged ({error}). Train it again.") from error
        if not stored_types <= trusted_types:
            trusted_types |= _list_fitted_types(self, column_count)
        untrusted_types = sorted(stored_types - trusted_types)
        if untrusted_types:
            raise InputError(
                f"The stored model holds {', '.join(untrusted_types)}, which the estimator of {name} does not name. "
                f"If you trust the model and these belong in it, add them to {name}.trusted_types."
            )
        estimator = skops.io.loads(serialised, trusted=sorted(trusted_types))
        if type(estimator) is not type(unfitted):
            raise InputError(
                f"The stored model is a {type(estimator).__name__}, but {name}.estimator returns a "
                f"{type(unfitted).__name__}. Train it again."
            )
        return estimator


def _list_types(estimator: Any) -> frozenset[str]:
    """Return the types in an estimator that skops does not trust by default."""
    import skops.io

    return frozenset(skops.io.get_untrusted_types(data=skops.io.dumps(estimator)))


@lru_cache(maxsize=32)
def _list_fitted_types(component: EstimatorClassifier, column_count: int) -> frozenset[str]:
    """Some parts, such as a forest's trees, exist only after `fit`, so this fits the estimator to random rows."""
    genuine = np.arange(_PROBE_ROWS) % 2 == 0
    vectors = np.random.default_rng(0).random((_PROBE_ROWS, column_count)) / 2 + genuine[:, None] / 4
    estimator = component.estimator(0)
    try:
        estimator.fit(vectors, genuine)
    except ValueError:
        # The estimator needs more rows or other values. The caller's error then asks for `trusted_types`.
        return frozenset()
    return _list_types(estimator)
