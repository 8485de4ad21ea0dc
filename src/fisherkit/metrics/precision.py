"""Average precision by the PASCAL VOC protocols."""

import numpy as np
from numpy.typing import ArrayLike

from fisherkit.errors import InputError

PROTOCOLS = ("voc07", "voc12")


def average_precision(truth: ArrayLike, scores: ArrayLike, protocol: str = "voc07") -> float:
    """Average precision of one class, or NaN if it has no positive.

    `truth` (n,) is 1 for a positive, 0 for a negative and -1 for neither; `scores` is (n,).
    "voc07" averages the best precision at or beyond recalls 0, 0.1, …, 1, and "voc12" takes the
    area under that envelope. Samples of equal score are retrieved together.
    """
    if protocol not in PROTOCOLS:
        raise InputError(f"Unknown protocol '{protocol}'. Choose {' or '.join(PROTOCOLS)}.")
    truth, scores = np.asarray(truth), np.asarray(scores, dtype=np.float64)
    if np.isnan(scores).any():
        raise InputError("The scores hold NaN, which cannot be ranked. Give finite scores.")
    counted = truth >= 0
    is_positive = truth[counted] == 1
    n_positives = int(is_positive.sum())
    if n_positives == 0:
        return float("nan")

    _, level = np.unique(-scores[counted], return_inverse=True)
    found = np.cumsum(np.bincount(level, weights=is_positive))
    precision = found / np.cumsum(np.bincount(level))
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if protocol == "voc12":
        return float(envelope @ np.diff(found, prepend=0) / n_positives)
    # Recalls are compared as whole numbers: 3/10 is less than 3 * 0.1.
    return float(envelope[np.searchsorted(10 * found, np.arange(11) * n_positives)].mean())


def mean_average_precision(matrix: ArrayLike, scores: ArrayLike, protocol: str = "voc07") -> float:
    """Mean over the columns of `matrix` and `scores`, both (n, C), that have a positive."""
    precisions = [
        average_precision(truth, column, protocol)
        for truth, column in zip(np.asarray(matrix).T, np.asarray(scores).T, strict=True)
        if (truth == 1).any()
    ]
    if not precisions:
        raise InputError("No sample has a label, so precision is undefined. Give labelled samples.")
    return float(np.mean(precisions))
