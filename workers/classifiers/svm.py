"""Support vector machines with linear, polynomial and RBF kernels (Nguyen et al., section 2.4).

Every kernel averages over the F columns where the textbook sums, so one γ and one C suit both 2 columns and 23,040.
scikit-learn's `gamma` is this one divided by F.
"""

from abc import abstractmethod
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array, Arrays
from paraph.workers.classifiers.kernel_functions import (
    compute_gaussian_kernel,
    compute_polynomial_kernel,
    evaluate_expansion,
)
from paraph.workers.classifiers.scaling import WhitenedClassifier


class Svm(WhitenedClassifier):
    """A support vector machine. Its model is the support vectors, their weights and the bias."""

    kernel_dtype: ClassVar[type] = np.float64

    C: float = Field(10.0, gt=0, le=1e6)
    """Penalty on training vectors inside the margin."""
    class_weight: Literal["none", "balanced"] = "none"
    """`balanced` multiplies C by N / 2n for a class that has n of the N vectors."""

    @abstractmethod
    def compute_kernel(self, vectors: Array, centres: Array) -> Array:
        """Return the kernel matrix (N, M) of vectors (N, F) and centres (M, F)."""

    def fit_scaled(self, vectors: Array, genuine: Array, seed: int) -> Arrays:
        from paraph.workers.classifiers import smo

        bounds = np.where(genuine, self.C, -self.C)
        if self.class_weight == "balanced":
            class_sizes = np.where(genuine, genuine.sum(), (~genuine).sum())
            bounds *= len(genuine) / (2 * class_sizes)
        vectors = vectors.astype(self.kernel_dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            solution = smo.solve_dual(self.compute_kernel, vectors, bounds)
        if solution is None:
            raise InputError(
                f"SMO did not reach tolerance={smo.TOLERANCE} in max_steps={smo.MAX_STEPS:,}, or the kernel "
                f"overflowed ({self}). Decrease C, gamma or degree."
            )
        weights, bias = solution
        is_support = weights != 0
        return {"support": vectors[is_support], "weights": weights[is_support], "bias": np.array([bias])}

    def score_scaled(self, model: Arrays, vectors: Array) -> Array:
        support = model["support"]
        sums = evaluate_expansion(
            self.compute_kernel, vectors.astype(support.dtype), support, model["weights"]
        )
        return sums + model["bias"]


class SvmRbf(Svm):
    """An SVM with the kernel exp(−γ ‖x − y‖² / F)."""

    kernel_dtype = np.float32
    """It is precise enough for a kernel between 0 and 1, and twice as fast."""

    gamma: float = Field(0.7, gt=0, le=1e3)
    """Inverse width of the kernel, relative to 1 / F."""

    def compute_kernel(self, vectors: Array, centres: Array) -> Array:
        return compute_gaussian_kernel(vectors, centres, self.gamma / vectors.shape[1])


class SvmPoly(Svm):
    """An SVM with the kernel (γ x·y / F + coef0) ** degree."""

    gamma: float = Field(1.0, gt=0, le=100)
    """Weight of the dot product, relative to 1 / F."""
    degree: int = Field(3, ge=1, le=8)
    """Degree of the polynomial."""
    coef0: float = Field(1.0, ge=0, le=100)
    """Constant term; 0 keeps only the highest degree."""

    def compute_kernel(self, vectors: Array, centres: Array) -> Array:
        return compute_polynomial_kernel(
            vectors, centres, self.gamma / vectors.shape[1], self.coef0, self.degree
        )


class SvmLinear(Svm):
    """An SVM with the kernel x·y / F."""

    def compute_kernel(self, vectors: Array, centres: Array) -> Array:
        return vectors @ centres.T / vectors.shape[1]

    def fit_scaled(self, vectors: Array, genuine: Array, seed: int) -> Arrays:
        model = super().fit_scaled(vectors, genuine, seed)
        # Under a linear kernel the weighted support vectors sum to one vector, the normal of the hyperplane.
        return model | {"support": model["weights"][None] @ model["support"], "weights": np.ones(1)}
