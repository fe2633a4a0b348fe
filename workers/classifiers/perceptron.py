"""The perceptron of Nguyen et al. (section 2.4): one tanh hidden layer, with all its weights in one flat array."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from paraph.shared.records.base import Array, Arrays
from paraph.workers.classifiers.scaling import WhitenedClassifier


class Rprop(WhitenedClassifier):
    """A perceptron with one hidden layer, trained by resilient backpropagation."""

    hidden: int = Field(16, ge=1, le=1024)
    """Units in the hidden layer."""
    epochs: int = Field(100, ge=1, le=100_000)
    """Passes over the whole training set."""
    decay: float = Field(1.0, ge=0, le=1e6)
    """L2 penalty on the weights."""

    def fit_scaled(self, vectors: Array, genuine: Array, seed: int) -> Arrays:
        # RandomState(seed) would reject a seed above 32 bits.
        random = np.random.RandomState(np.random.MT19937(seed))
        return {"weights": train_perceptron(vectors, genuine, self.hidden, self.epochs, self.decay, random)}

    def score_scaled(self, model: Arrays, vectors: Array) -> Array:
        return evaluate_perceptron(vectors, model["weights"])


class Layers(NamedTuple):
    """Views of the flat weights, or of their gradient."""

    output: Array
    """(H,)"""
    hidden: Array
    """(F + 1, H), with the hidden units' biases in the last row."""
    output_bias: Array
    """(1,)"""


def split_layers(weights: Array, column_count: int) -> Layers:
    """Return views of the flat weights of a perceptron with `column_count` inputs."""
    unit_count = (len(weights) - 1) // (column_count + 2)
    return Layers(
        weights[:unit_count], weights[unit_count:-1].reshape(column_count + 1, unit_count), weights[-1:]
    )


def initialise_weights(column_count: int, unit_count: int, random: np.random.RandomState) -> Array:
    """Return flat weights that saturate no unit. float32 suffices, because Rprop uses only the gradient's sign."""
    weights = np.zeros((column_count + 2) * unit_count + 1, dtype=np.float32)
    layers = split_layers(weights, column_count)
    layers.hidden[:-1] = random.uniform(-1, 1, (column_count, unit_count)) / np.sqrt(column_count)
    layers.output[:] = random.uniform(-1, 1, unit_count) / np.sqrt(unit_count)
    return weights


def build_inputs(vectors: Array, dtype: np.dtype[np.generic]) -> Array:
    """Return (F + 1, N): a column for each vector (N, F), and a last row of ones for the biases."""
    inputs = np.ones((vectors.shape[1] + 1, len(vectors)), dtype=dtype)
    inputs[:-1] = vectors.T
    return inputs


def run_forward(layers: Layers, inputs: Array) -> tuple[Array, Array]:
    """Return the hidden activations (H, N), and the log odds (N,) of the positive class."""
    activations = layers.hidden.T @ inputs
    np.tanh(activations, out=activations)
    return activations, layers.output @ activations + layers.output_bias


def evaluate_perceptron(vectors: Array, weights: Array) -> Array:
    """Return the float64 log odds (N,) of the positive class, for vectors (N, F)."""
    _, log_odds = run_forward(
        split_layers(weights, vectors.shape[1]), build_inputs(vectors, np.dtype(np.float64))
    )
    return log_odds


def train_perceptron(
    vectors: Array, positive: Array, unit_count: int, epochs: int, decay: float, random: np.random.RandomState
) -> Array:
    """Return the flat weights after full-batch iRprop− on vectors (N, F) and booleans (N,)."""
    from paraph.workers.classifiers.rprop_kernel import update_weights

    column_count = vectors.shape[1]
    weights = initialise_weights(column_count, unit_count, random)
    gradient, previous_signs = np.empty_like(weights), np.zeros_like(weights)
    layers, layer_gradients = split_layers(weights, column_count), split_layers(gradient, column_count)
    inputs = build_inputs(vectors, weights.dtype)
    targets = np.where(positive, 1, -1).astype(weights.dtype)
    # All of a unit's weights move at once, so the first step must be shorter if it has more inputs.
    steps = np.full_like(weights, 0.1 / np.sqrt(column_count))
    for _ in range(epochs):
        compute_gradient(layers, inputs, targets, decay, layer_gradients)
        update_weights(weights, steps, gradient, previous_signs)
    return weights


def compute_gradient(layers: Layers, inputs: Array, targets: Array, decay: float, out: Layers) -> None:
    """Fill `out` with the gradient of Σ log(1 + exp(−target · log odds)) + decay · ‖w‖² / 2.

    The targets (N,) are 1 for the positive class and −1 for the negative one. w excludes the biases.
    """
    from paraph.workers.classifiers.rprop_kernel import backpropagate_errors

    activations, log_odds = run_forward(layers, inputs)
    # The logistic function is computed from tanh, which cannot overflow.
    errors = (np.tanh(log_odds / 2) - targets) / 2
    out.output[:] = activations @ errors + decay * layers.output
    out.output_bias[0] = errors.sum()
    backpropagate_errors(activations, layers.output, errors)
    np.matmul(inputs, activations.T, out=out.hidden)
    out.hidden[:-1] += decay * layers.hidden[:-1]
