"""The radial basis function network of Nguyen et al. (section 2.4): Gaussian units and a least-squares output layer."""

from functools import partial

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array, Arrays
from paraph.workers.classifiers.kernel_functions import (
    compute_gaussian_kernel,
    evaluate_expansion,
    iter_row_blocks,
)
from paraph.workers.classifiers.scaling import WhitenedClassifier, apply_scaling


class RbfNet(WhitenedClassifier):
    """A radial basis function network: Gaussian units on training vectors, and a least-squares output."""

    centres: int = Field(500, ge=2, le=5000)
    """Maximum number of training vectors that carry a unit."""
    gamma: float = Field(0.6, gt=0, le=1e3)
    """Inverse width of each unit, relative to 1 / F."""
    ridge: float = Field(0.01, ge=0, le=1e6)
    """Penalty on the roughness of the output."""

    def fit_scaled(self, vectors: Array, genuine: Array, seed: int) -> Arrays:
        # RandomState(seed) would reject a seed above 32 bits.
        random = np.random.RandomState(np.random.MT19937(seed))
        centres, output_layer = train_network(vectors, genuine, self.centres, self.gamma, self.ridge, random)
        return {"centres": centres, "output": output_layer}

    def score_scaled(self, model: Arrays, vectors: Array) -> Array:
        return evaluate_network(vectors, model["centres"], self.gamma, model["output"])

    def score_leave_one_out(self, model: Arrays, vectors: Array, genuine: Array, rows: Array) -> Array | None:
        if not self.ridge:
            return None  # The network then interpolates every row, whose leverage is 1.
        scaled_vectors = apply_scaling(model, vectors)
        return compute_leave_one_out(scaled_vectors, genuine, model["centres"], self.gamma, self.ridge, rows)


def choose_centres(positive: Array, max_centres: int, random: np.random.RandomState) -> Array:
    """Return the indices of up to `max_centres` random rows, alternating between the classes in `positive` (N,)."""
    ranks = np.empty(len(positive), dtype=np.intp)
    for members in (positive, ~positive):
        ranks[members] = random.permutation(np.count_nonzero(members))
    return np.sort(np.argsort(ranks, kind="stable")[:max_centres])


def compute_activations(vectors: Array, centres: Array, gamma: float) -> Array:
    """Return exp(−γ ‖x − c‖² / F) as (N, M). Dividing by the F columns lets one γ suit any number of them."""
    return compute_gaussian_kernel(vectors, centres, gamma / vectors.shape[1])


def train_network(
    vectors: Array,
    positive: Array,
    max_centres: int,
    gamma: float,
    ridge: float,
    random: np.random.RandomState,
) -> tuple[Array, Array]:
    """Return the centres (M, F), and the weights w and bias b (M + 1,) that minimise ‖Φw + b − y‖² + ridge · wᵀKw.

    y is ±1, Φ holds the activations of the vectors and K those of the centres. The penalty is on the roughness of the
    output and not on the norm of w, so its strength does not depend on the number of centres.
    """
    centres = vectors[choose_centres(positive, max_centres, random)]
    return centres, np.linalg.solve(*_build_normal_equations(vectors, positive, centres, gamma, ridge))


def evaluate_network(vectors: Array, centres: Array, gamma: float, output_layer: Array) -> Array:
    """Return the network's output (N,), given the centres and the output layer from `train_network`."""
    weights, bias = output_layer[:-1], output_layer[-1]
    return evaluate_expansion(partial(compute_activations, gamma=gamma), vectors, centres, weights) + bias


def compute_leave_one_out(
    vectors: Array, positive: Array, centres: Array, gamma: float, ridge: float, rows: Array
) -> Array:
    """Return the output at each of `rows` if the output layer were fitted without it, from the row's leverage."""
    normal_matrix, moments = _build_normal_equations(vectors, positive, centres, gamma, ridge)
    design = _build_design_matrix(vectors[rows], centres, gamma)
    influence = np.linalg.solve(normal_matrix, design.T).T
    leverage = np.vecdot(influence, design)
    return (influence @ moments - leverage * np.where(positive[rows], 1, -1)) / (1 - leverage)


def _build_design_matrix(vectors: Array, centres: Array, gamma: float) -> Array:
    return np.column_stack([compute_activations(vectors, centres, gamma), np.ones(len(vectors))])


def _build_normal_equations(
    vectors: Array, positive: Array, centres: Array, gamma: float, ridge: float
) -> tuple[Array, Array]:
    unit_count = len(centres)
    targets = np.where(positive, 1.0, -1.0)
    normal_matrix, moments = np.zeros((unit_count + 1, unit_count + 1)), np.zeros(unit_count + 1)
    normal_matrix[:unit_count, :unit_count] = ridge * compute_activations(centres, centres, gamma)
    for block in iter_row_blocks(len(vectors), unit_count):
        design = _build_design_matrix(vectors[block], centres, gamma)
        normal_matrix += design.T @ design
        moments += targets[block] @ design
    # Centres that coincide, or that span few dimensions, make the equations singular.
    normal_matrix[np.diag_indices(unit_count)] += 1e-10 * normal_matrix.diagonal().mean()
    return normal_matrix, moments
