"""Eq. 4 of Swanepoel and Coetzer: linear and quadratic discriminant functions."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from paraph.shared.errors import InputError
from paraph.shared.records.base import Array, Arrays
from paraph.workers.components import Classifier

MAX_DIMENSIONS = 4096


@dataclass(frozen=True)
class Moments:
    """The sufficient statistics of a Gaussian: the count, the sum (F,) and the sum of outer products (F, F).

    They are additive, so a writer's vectors are read once however many folds, nested T and classifiers use them.
    """

    count: int
    total: Array
    products: Array

    @classmethod
    def from_vectors(cls, vectors: Array) -> Self:
        """Accumulate vectors (N, F) in float64."""
        if vectors.shape[1] > MAX_DIMENSIONS:
            raise InputError(
                f"A discriminant takes at most {MAX_DIMENSIONS:,} dimensions, and these vectors have "
                f"{vectors.shape[1]:,}. Set pca, or choose another classifier."
            )
        vectors = np.asarray(vectors, np.float64)
        return cls(len(vectors), np.ones(len(vectors)) @ vectors, vectors.T @ vectors)

    def __add__(self, addend: Self) -> Self:
        return type(self)(
            self.count + addend.count, self.total + addend.total, self.products + addend.products
        )

    def select_columns(self, columns: slice) -> Self:
        """Return the moments of `vectors[:, columns]`."""
        return type(self)(self.count, self.total[columns], self.products[columns, columns])

    @property
    def mean(self) -> Array:
        return self.total / self.count

    @property
    def scatter(self) -> Array:
        return self.products - np.outer(self.total, self.mean)


class Discriminant(Classifier):
    """The log odds of two Gaussian classes."""

    from_moments = True

    ridge: Annotated[float, Field(ge=1e-9, le=1e3)] = 1e-6
    """This fraction of each dimension's total variance is added to every covariance, so that none is singular."""

    def fit(self, vectors: Array, genuine: Array, seed: int) -> Arrays:
        return self.fit_moments(
            Moments.from_vectors(vectors[genuine]), Moments.from_vectors(vectors[~genuine])
        )

    def decide(self, model: Arrays, vectors: Array) -> Array:
        from paraph.workers.classifiers.discriminant_kernel import evaluate_discriminant

        return evaluate_discriminant(vectors, **model)

    @abstractmethod
    def fit_moments(self, genuine: Moments, forged: Moments) -> Arrays:
        """Return the same model as `fit`, from each class's moments."""

    def _compute_ridge(self, genuine: Moments, forged: Moments) -> Array:
        count = genuine.count + forged.count
        mean_squares = (genuine.products.diagonal() + forged.products.diagonal()) / count
        variance = mean_squares - ((genuine.total + forged.total) / count) ** 2
        # A constant dimension carries no information. Any variance that is equal for both classes cancels it.
        return np.where(variance > 1e-9 * mean_squares, self.ridge * variance, 1 + mean_squares)


class Ldf(Discriminant):
    """A linear discriminant function: one covariance, pooled over both classes."""

    def fit_moments(self, genuine: Moments, forged: Moments) -> Arrays:
        from scipy.linalg import lapack

        covariance = (genuine.scatter + forged.scatter) / (genuine.count + forged.count)
        factor = _compute_cholesky(covariance, self._compute_ridge(genuine, forged))
        linear = lapack.dpotrs(factor, genuine.mean - forged.mean, lower=True)[0]
        constant = np.log(genuine.count / forged.count) - linear @ (genuine.mean + forged.mean) / 2
        return {"constant": np.asarray(constant), "linear": linear}


class Qdf(Discriminant):
    """A quadratic discriminant function: one covariance for each class."""

    def fit_moments(self, genuine: Moments, forged: Moments) -> Arrays:
        ridge = self._compute_ridge(genuine, forged)
        genuine_terms, forged_terms = _fit_log_density(genuine, ridge), _fit_log_density(forged, ridge)
        return {term: np.asarray(genuine_terms[term] - forged_terms[term]) for term in genuine_terms}


def _fit_log_density(moments: Moments, ridge: Array) -> Arrays:
    """Return Eq. 4's coefficients for one class, with the quadratic ones folded into the upper triangle."""
    from scipy.linalg import lapack

    factor = _compute_cholesky(moments.scatter / moments.count, ridge)
    linear = lapack.dpotrs(factor, moments.mean, lower=True)[0]
    constant = np.log(moments.count) - np.log(factor.diagonal()).sum() - linear @ moments.mean / 2
    quadratic = -lapack.dpotri(factor, lower=True, overwrite_c=True)[0].T
    quadratic.flat[:: len(linear) + 1] /= 2
    return {"constant": constant, "linear": linear, "quadratic": quadratic}


def _compute_cholesky(covariance: Array, ridge: Array) -> Array:
    """Return the lower Cholesky factor of covariance + diag(ridge). This overwrites `covariance`."""
    from scipy.linalg import lapack

    covariance.flat[:: len(ridge) + 1] += ridge
    factor, error_code = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    if error_code:
        raise InputError(
            f"The covariance of these {len(ridge):,} dimensions is singular even after regularisation. "
            "Increase ridge, or set pca."
        )
    return factor
