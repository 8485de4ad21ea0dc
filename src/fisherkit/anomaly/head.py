"""Training the head, a small perceptron, to tell defective cells from good ones."""

from itertools import pairwise

import numpy as np

from fisherkit.arrays import FloatArray
from fisherkit.heads.muon import Optimiser
from fisherkit.runtime.progress import track

_HIDDEN = (64, 32)
_STEPS, _RATE = 800, 0.02
_BAD_CELLS, _GOOD_CELLS = 128, 384  # in a batch
_DOUBT = 0.95


def fit_head(
    good: FloatArray, bad: FloatArray, effort: float, rng: np.random.Generator
) -> list[FloatArray]:
    """Layers (inputs + 1, outputs) that give a logit, from cells (n, inputs) of both kinds."""

    def batch_of(multiple: int) -> FloatArray:
        sides = (bad, multiple * _BAD_CELLS), (good, multiple * _GOOD_CELLS)
        return np.concatenate([x.take(rng.integers(len(x), size=n), axis=0) for x, n in sides])

    typical = batch_of(16)
    mean, scale = typical.mean(axis=0), typical.std(axis=0) + 1e-3
    layers = [
        np.vstack([rng.normal(0, a**-0.5, (a, b)), np.zeros(b)]).astype(np.float32)
        for a, b in pairwise([good.shape[1], *_HIDDEN, 1])
    ]
    optimiser, n_steps = Optimiser(layers), round(effort * _STEPS)
    truth = np.repeat(np.array([[1], [0]], np.float32), [_BAD_CELLS, _GOOD_CELLS], axis=0)
    with track("Training the head", n_steps) as advance:
        for step in range(n_steps):
            batch = batch_of(1)
            batch -= mean
            batch /= scale
            rate = _RATE * min((step + 1) / 10, 1 - step / n_steps)
            for number, gradient in enumerate(gradients(layers, batch, truth)):
                optimiser.step(number, gradient, rate)
            advance()
    weights = layers[0][:-1] / scale[:, None]
    return [np.vstack([weights, layers[0][-1] - mean @ weights]), *layers[1:]]


def gradients(layers: list[FloatArray], batch: FloatArray, truth: FloatArray) -> list[FloatArray]:
    """Of the mean logistic loss by each layer, with little weight on cells that are far wrong.

    Those are mostly real defects in the good images, and made-up ones that cannot be seen.
    """
    values = [batch]
    for layer in layers:
        sums = values[-1] @ layer[:-1]
        sums += layer[-1]
        values.append(sums if layer is layers[-1] else np.maximum(sums, 0, out=sums))
    delta = 1 / (1 + np.exp(-values.pop().clip(-20, 20))) - truth
    delta *= (1 - _DOUBT * np.square(np.square(delta))) / len(batch)
    found = []
    for layer, inputs in zip(layers[::-1], values[::-1], strict=True):
        found.append(np.vstack([inputs.T @ delta, delta.sum(axis=0)]))
        if inputs is not batch:
            delta = np.dot(delta, layer[:-1].T) * (inputs > 0)
    return found[::-1]
