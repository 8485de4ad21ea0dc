"""Small classification problems, and a matrix that is only read in pieces."""

import numpy as np
from sklearn.datasets import load_digits

from fisherkit.datasets.targets import Targets


def digits(n=1797):
    """Shuffled handwritten digits as float32 rows of unit length, and their labels."""
    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))[:n]
    return (X / np.linalg.norm(X, axis=1, keepdims=True)).astype(np.float32)[order], y[order]


def tagged_digits(n=1797):
    """Digits with three overlapping labels, a tenth of which are "neither"."""
    X, y = digits(n)
    matrix = np.stack([y % 2 == 0, y < 3, y == 8], axis=1).astype(np.int8)
    matrix[np.random.default_rng(1).random(matrix.shape) < 0.1] = -1
    return X, Targets(np.array(["even", "small", "eight"]), matrix, multilabel=True)


class Streamed:
    """`Rows` that count their reads, and raise KeyboardInterrupt after `most_reads`."""

    def __init__(self, values, most_reads=np.inf):
        self.values, self.shape, self.most_reads = values, values.shape, most_reads
        self.n_reads = self.largest_read = 0

    def read(self, rows, columns=slice(None)):
        self.n_reads += 1
        if self.n_reads > self.most_reads:
            raise KeyboardInterrupt
        piece = self.values[rows, columns]
        self.largest_read = max(self.largest_read, piece.size)
        return piece
