"""How much of each class is found, which an accuracy hides where one class is common."""

from typing import Any

import numpy as np

from fisherkit.arrays import BoolArray, FloatArray
from fisherkit.datasets.targets import NEGATIVE, POSITIVE, Targets

_STANDARD_ERRORS = 1.645  # one-sided, at 95%


def given_labels(probabilities: FloatArray, thresholds: FloatArray, multilabel: bool) -> BoolArray:
    """(n, classes) the answers: the best class, or every label that reaches its threshold."""
    if multilabel:
        return probabilities >= thresholds
    return probabilities.argmax(axis=1)[:, None] == np.arange(probabilities.shape[1])


def summarize_recall(truth: Targets, is_given: BoolArray) -> dict[str, Any]:
    """`class_recall` of the classes that occur, the weakest first, and `better_than_guessing`.

    Answers that ignore the image have a mean recall of 1 / classes at most, however common a class
    is. For multi-label data, each label's presence and its absence are two classes.
    """
    is_positive, is_negative = truth.matrix == POSITIVE, truth.matrix == NEGATIVE
    found, counts = (is_positive & is_given).sum(axis=0), is_positive.sum(axis=0)
    present = np.flatnonzero(counts)
    recalls = [(str(truth.classes[c]), float(found[c] / counts[c])) for c in present]
    if truth.multilabel:
        both = present[is_negative.any(axis=0)[present]]
        found = np.append(found[both], (is_negative & ~is_given).sum(axis=0)[both])
        counts = np.append(counts[both], is_negative.sum(axis=0)[both])
    else:
        found, counts = found[present], counts[present]
    is_better = None
    if len(counts) > 1:
        rates = (found + 1) / (counts + 2)  # so that none found, or all, is not taken as certain
        error = np.sqrt(np.sum(rates * (1 - rates) / counts)) / len(counts)
        chance = 1 / (2 if truth.multilabel else len(counts))
        is_better = bool(np.mean(found / counts) > chance + _STANDARD_ERRORS * error)
    weakest_first = sorted(recalls, key=lambda pair: pair[1])
    return {"class_recall": dict(weakest_first), "better_than_guessing": is_better}
