"""Answers and truth over one list of classes: the model's, then those that it lacks."""

from dataclasses import dataclass

import numpy as np

from fisherkit.arrays import Array, BoolArray, FloatArray, IntArray
from fisherkit.datasets.targets import NEGATIVE, POSITIVE, Targets, as_targets
from fisherkit.evaluation.predictions import Predictions
from fisherkit.forking import cached_property


@dataclass(frozen=True, eq=False)
class Outcomes:
    """`truth`, `probabilities` and `is_given` are all (n, classes).

    The model knows the first `n_known` classes, and gives the others a probability of 0.
    """

    truth: Targets
    probabilities: FloatArray
    is_given: BoolArray
    n_known: int
    groups: Array | None = None

    def __len__(self) -> int:
        return len(self.truth)

    @cached_property
    def names(self) -> list[str]:
        return [str(name) for name in self.truth.classes]

    @cached_property
    def is_positive(self) -> BoolArray:
        return self.truth.matrix == POSITIVE

    @cached_property
    def is_negative(self) -> BoolArray:
        return self.truth.matrix == NEGATIVE

    @cached_property
    def best(self) -> IntArray:
        """(n,) the most probable class."""
        return self.probabilities.argmax(axis=1)

    @cached_property
    def confidence(self) -> FloatArray:
        """(n,) its probability."""
        return self.probabilities.max(axis=1)

    @cached_property
    def is_best_right(self) -> BoolArray:
        """(n,) whether it is one of the row's labels."""
        return self.is_positive[np.arange(len(self)), self.best]

    @cached_property
    def is_mistake(self) -> BoolArray:
        """(n, classes) the labels that are given though absent, or missed though present."""
        return np.where(self.is_given, self.is_negative, self.is_positive)


def outcomes_of(predictions: Predictions) -> Outcomes:
    """Line the set's labels up with the model's classes."""
    dataset, known = predictions.dataset, predictions.classes
    own = dataset.targets()
    each_class = Targets(own.classes, np.eye(len(own.classes), dtype=np.int8), multilabel=False)
    is_unknown = as_targets(each_class, known).indices < 0
    names = np.array([*known.tolist(), *own.classes[is_unknown].tolist()], dtype=object)
    matrix = np.hstack([dataset.targets(known).matrix, own.matrix[:, is_unknown]])

    padding = (0, 0), (0, int(is_unknown.sum()))
    return Outcomes(
        Targets(names, matrix, dataset.multilabel),
        np.pad(predictions.probabilities, padding),
        np.pad(predictions.is_given, padding),
        len(known),
        dataset.groups,
    )
