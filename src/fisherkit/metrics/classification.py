"""Accuracy and calibration. A class index of -1 is a label the model lacks: always a mistake."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fisherkit.arrays import Array
from fisherkit.datasets.targets import POSITIVE, Targets, as_targets
from fisherkit.errors import InputError
from fisherkit.metrics.precision import mean_average_precision


def top_k_accuracy(indices: ArrayLike, scores: ArrayLike, k: int) -> float:
    """Share of the class `indices` (n,) that are among the `k` best of their `scores` (n, C)."""
    return float(np.mean(is_in_top_k(indices, scores, k)))


def is_in_top_k(indices: ArrayLike, scores: ArrayLike, k: int) -> Array:
    """(n,) whether each of the class `indices` is among the `k` best of its row of `scores`.

    Of equal scores the earlier class comes first, as in a prediction.
    """
    indices, scores = np.asarray(indices), _checked(scores)
    true_scores = scores[np.arange(len(scores)), indices][:, None]
    is_earlier = np.arange(scores.shape[1]) < indices[:, None]
    n_ahead = ((scores > true_scores) | ((scores == true_scores) & is_earlier)).sum(axis=1)
    return (n_ahead < k) & (indices >= 0)


def mean_class_accuracy(labels: ArrayLike, predicted: ArrayLike) -> float:
    """Mean recall over the classes that occur in `labels`. Both arguments are (n,)."""
    _, classes = np.unique(np.asarray(labels), return_inverse=True)
    is_right = np.asarray(labels) == np.asarray(predicted)
    return float(np.mean(np.bincount(classes, weights=is_right) / np.bincount(classes)))


class Reliability(NamedTuple):
    """For each bin that holds any: its answers, their mean probability and the share right."""

    counts: Array
    probabilities: Array
    accuracies: Array

    @classmethod
    def of(cls, stated: Array, is_true: Array, n_bins: int = 15) -> "Reliability":
        """The `stated` probabilities (n,) in bins of equal width."""
        bins = np.clip(np.ceil(stated * n_bins).astype(np.intp) - 1, 0, n_bins - 1)
        _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
        return cls(counts, np.bincount(bins, stated) / counts, np.bincount(bins, is_true) / counts)

    @property
    def error(self) -> float:
        """The gap between probability and accuracy. A bin counts by its number of answers."""
        return float(np.average(abs(self.probabilities - self.accuracies), weights=self.counts))


def expected_calibration_error(
    indices: ArrayLike, probabilities: ArrayLike, n_bins: int = 15
) -> float:
    """`Reliability.error` of the top of `probabilities` (n, C), for the class `indices` (n,)."""
    probabilities = _checked(probabilities)
    is_right = probabilities.argmax(axis=1) == np.asarray(indices)
    return Reliability.of(probabilities.max(axis=1).astype(np.float64), is_right, n_bins).error


def summarize(
    targets: Targets, probabilities: ArrayLike, model_classes: Sequence[Any] | Array
) -> dict[str, Any]:
    """All the measures of `probabilities` (n, C), whose columns are `model_classes`.

    `targets` has classes of its own, matched to the model's by name.
    """
    probabilities = _checked(probabilities)
    matched = as_targets(targets, model_classes)
    if targets.multilabel:
        return {
            "n_images": len(probabilities),
            "map": _mean_precision(targets, matched, probabilities, "voc07"),
            "map_voc12": _mean_precision(targets, matched, probabilities, "voc12"),
        }
    # By the set's own labels, so that each class the model lacks counts separately.
    is_right = probabilities.argmax(axis=1) == matched.indices
    predicted = np.where(is_right, targets.indices, np.nan)
    return {
        "n_images": len(probabilities),
        "top1": top_k_accuracy(matched.indices, probabilities, 1),
        "top5": top_k_accuracy(matched.indices, probabilities, 5),
        "mean_class_accuracy": mean_class_accuracy(targets.indices, predicted),
        "calibration_error": expected_calibration_error(matched.indices, probabilities),
    }


def _mean_precision(own: Targets, matched: Targets, probabilities: Array, protocol: str) -> float:
    """Mean average precision in which a class that the model lacks scores zero."""
    n_present, n_known = (int((t.matrix == POSITIVE).any(axis=0).sum()) for t in (own, matched))
    if n_present and not n_known:
        return 0.0
    return mean_average_precision(matched.matrix, probabilities, protocol) * (n_known / n_present)


def _checked(scores: ArrayLike) -> Array:
    scores = np.asarray(scores)
    if len(scores) == 0:
        raise InputError("There are no samples to evaluate. Give at least one.")
    if np.isnan(scores).any():
        raise InputError("The scores hold NaN, which cannot be ranked. Give finite scores.")
    return scores
