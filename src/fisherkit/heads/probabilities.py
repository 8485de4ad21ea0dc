"""From logits to probabilities. SciPy has these too, but predicting must not import it."""

import numpy as np

from fisherkit.arrays import FloatArray


def log_softmax(logits: FloatArray) -> FloatArray:
    """The logarithm of `softmax`, (n, classes)."""
    gaps = logits - logits.max(axis=1, keepdims=True)
    return gaps - np.log(np.exp(gaps).sum(axis=1, keepdims=True))


def softmax(logits: FloatArray) -> FloatArray:
    """(n, classes) with rows that sum to 1."""
    terms = np.exp(logits - logits.max(axis=1, keepdims=True))
    return terms / terms.sum(axis=1, keepdims=True)


def sigmoid(logits: FloatArray) -> FloatArray:
    """1 / (1 + exp(−logits)), without overflow."""
    small = np.exp(-np.abs(logits))
    return np.where(logits >= 0, 1, small) / (1 + small)
