"""Muon: momentum whose every direction takes an equal step."""

from collections.abc import Sequence

import numpy as np

from fisherkit.arrays import FloatArray

_MOMENTUM, _DECAY = 0.9, 0.1
_BIAS_RATE = 0.3


class Optimiser:
    """Changes `matrices` in place. The last row of each holds its biases."""

    def __init__(self, matrices: Sequence[FloatArray]) -> None:
        self._matrices = matrices
        self._velocities = [np.zeros_like(each) for each in matrices]

    def step(self, number: int, gradient: FloatArray, rate: float) -> None:
        """A step of the matrix of that `number`."""
        weights, velocity = self._matrices[number], self._velocities[number]
        velocity *= _MOMENTUM
        velocity += gradient
        ahead = gradient + _MOMENTUM * velocity
        weights[:-1] *= 1 - rate * _DECAY
        weights[:-1] -= rate * _orthogonal(ahead[:-1])
        weights[-1] -= rate * _BIAS_RATE * ahead[-1] / (np.sqrt(np.mean(ahead[-1] ** 2)) + 1e-12)


def _orthogonal(matrix: FloatArray) -> FloatArray:
    """The matrix with its singular values brought near 1, by Newton–Schulz steps on its Gram."""
    if len(matrix) < matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (np.linalg.norm(matrix) + np.float32(1e-12))
    gram, identity = matrix.T @ matrix, np.eye(matrix.shape[1], dtype=np.float32)
    total = identity
    for _ in range(4):
        factor = 3.4445 * identity + gram @ (2.0315 * gram - 4.775 * identity)
        total, gram = total @ factor, factor @ gram @ factor
    return matrix @ total
