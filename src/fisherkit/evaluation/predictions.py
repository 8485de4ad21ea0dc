"""A classifier's answers on a labelled set, beside the truth."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fisherkit.arrays import Array, BoolArray, FloatArray
from fisherkit.datasets.dataset import Dataset
from fisherkit.datasets.folders import some_of
from fisherkit.datasets.targets import POSITIVE, Targets, as_targets
from fisherkit.errors import InputError
from fisherkit.estimators.classifier import ImageClassifier
from fisherkit.metrics.classification import summarize
from fisherkit.metrics.recall import given_labels, summarize_recall
from fisherkit.runtime.progress import notice_once


@dataclass(frozen=True, eq=False)
class Predictions:
    """The readable part of a data set, with `probabilities` (n, classes) over the model's classes.

    `thresholds` (classes,) or (n, classes) is the probability from which a label of multi-label
    data is given.
    """

    dataset: Dataset
    classes: Array
    probabilities: FloatArray
    thresholds: FloatArray
    n_skipped: int = 0

    @property
    def is_given(self) -> BoolArray:
        """(n, classes) the answers."""
        return given_labels(self.probabilities, self.thresholds, self.dataset.multilabel)

    def metrics(self) -> dict[str, Any]:
        """The headline measures, by the names that `--json` gives them."""
        truth = self.dataset.targets()
        measures = summarize(truth, self.probabilities, self.classes)
        answers = Targets(self.classes, self.is_given.astype(np.int8), multilabel=False)
        is_given = as_targets(answers, truth.classes).matrix == POSITIVE
        return measures | {"n_skipped": self.n_skipped} | summarize_recall(truth, is_given)


def predict_dataset(model: ImageClassifier, dataset: Dataset, strict: bool = False) -> Predictions:
    """Classify every readable sample. Classes are matched by name."""
    _check_classes(model, dataset)
    rows, probabilities = zip(
        *model.iter_predict_proba(dataset.samples, strict=strict), strict=True
    )
    kept = np.array(rows)
    return Predictions(
        dataset.subset(kept),
        model.classes_,
        np.vstack(probabilities),
        model.thresholds_,
        len(dataset) - len(kept),
    )


def _check_classes(model: ImageClassifier, dataset: Dataset) -> None:
    known = set(map(str, model.classes_))
    if not (dataset.targets(model.classes_).matrix == POSITIVE).any():
        raise InputError(
            f"None of the labels is a class of the model, which knows {_some(known)}. "
            "Name the classes as they were named in training."
        )
    if unknown := set(map(str, dataset.targets().classes)) - known:
        notice_once(f"The model does not know {_some(unknown)}; such labels count as mistakes.")


def _some(names: set[str]) -> str:
    return some_of(sorted(names), 5)
