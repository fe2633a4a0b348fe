"""The element-wise steps of resilient backpropagation (iRprop−).

With a few hundred vectors, numpy's overhead for each call outweighs the two matrix products of an epoch. So BLAS
does the products, and two small kernels do the steps between them, each in one pass.
"""

import numpy as np

from paraph.shared.records.base import Array
from paraph.workers.jit import compile_kernel

_INCREASE_FACTOR, _DECREASE_FACTOR = np.float32(1.2), np.float32(0.5)
_MIN_STEP, _MAX_STEP = np.float32(1e-6), np.float32(1)
_ZERO, _ONE = np.float32(0), np.float32(1)


@compile_kernel
def backpropagate_errors(activations: Array, output_weights: Array, errors: Array) -> None:
    """Overwrite each activation with the derivative of the loss with respect to that unit's input."""
    for unit in range(len(activations)):
        values, weight = activations[unit], output_weights[unit]
        for row in range(len(errors)):
            values[row] = (_ONE - values[row] * values[row]) * weight * errors[row]


@compile_kernel
def update_weights(weights: Array, steps: Array, gradient: Array, previous_signs: Array) -> None:
    """Move each weight against its gradient by its own step size, updating all arrays but `gradient` in place.

    A step grows while its gradient keeps its sign. When the sign changes, the step shrinks and the weight is not
    updated for one epoch.
    """
    for index in range(len(weights)):
        sign = np.float32(gradient[index] > 0) - np.float32(gradient[index] < 0)
        agreement = sign * previous_signs[index]
        factor = _INCREASE_FACTOR if agreement > 0 else _DECREASE_FACTOR if agreement < 0 else _ONE
        step = min(max(steps[index] * factor, _MIN_STEP), _MAX_STEP)
        sign = _ZERO if agreement < 0 else sign
        weights[index] -= sign * step
        steps[index], previous_signs[index] = step, sign
