"""How well a map agrees with labels. A confusion counts each true class's pixels by answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fisherkit.arrays import Array, FloatArray, IntArray


def confusion_of(truth: IntArray, answers: IntArray, n_classes: int) -> Array:
    """(classes, classes) from classes counted from 1. Pixels with a 0 in either do not count."""
    pairs = (truth.astype(np.intp) * (n_classes + 1) + answers).ravel()
    return np.bincount(pairs, minlength=(n_classes + 1) ** 2).reshape(n_classes + 1, -1)[1:, 1:]


def ious_of(confusion: Array) -> FloatArray:
    """(classes,) intersection over union; NaN for a class that the labels lack."""
    hits, labelled = np.diag(confusion), confusion.sum(axis=1)
    return hits / np.where(labelled > 0, labelled + confusion.sum(axis=0) - hits, np.nan)


def mean_iou(confusion: Array) -> float:
    return float(np.nanmean(ious_of(confusion)))


def measures_of(confusion: Array, names: Sequence[str]) -> dict[str, Any]:
    """`miou`, `pixel_accuracy`, each class's `iou`, and the `n_pixels` that they count."""
    ious = zip(names, ious_of(confusion).tolist(), strict=True)
    return {
        "miou": mean_iou(confusion),
        "pixel_accuracy": float(np.trace(confusion) / confusion.sum()),
        "iou": {name: None if np.isnan(iou) else iou for name, iou in ious},
        "n_pixels": int(confusion.sum()),
    }
