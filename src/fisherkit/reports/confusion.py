"""The confusion matrix, cut to what a page can show."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array

from fisherkit.arrays import IntArray
from fisherkit.evaluation.outcomes import Outcomes

_MOST_WITH_COUNTS = 24
_MOST_IN_OVERVIEW = 150
_MOST_PAIRS = 10


class Matrix(NamedTuple):
    """`counts[i][j]` of the `totals[i]` images of class `names[i]` were taken for `names[j]`."""

    names: list[str]
    counts: list[list[int]]
    totals: list[int]


class Confusion(NamedTuple):
    """`detail` holds the most confused classes, and `overview` all, if they are more yet fit.

    `pairs` are the commonest mistakes: the true class, the answer, their count, and its share.
    """

    detail: Matrix
    is_whole: bool
    overview: Matrix | None
    pairs: list[tuple[str, str, int, float]]


def confusion_of(outcomes: Outcomes) -> Confusion:
    """Of single-label outcomes, over the classes that are some image's label or answer."""
    names, labels = outcomes.names, outcomes.truth.indices
    shape = len(names), len(names)
    counts = csr_array((np.ones(len(labels), int), (labels, outcomes.best)), shape=shape)
    totals = counts.sum(axis=1)

    def matrix(classes: IntArray) -> Matrix:
        shown = counts[classes][:, classes].toarray()
        return Matrix([names[each] for each in classes], shown.tolist(), totals[classes].tolist())

    cells = coo_array(counts)
    order = np.lexsort((totals[cells.row], -cells.data))
    mistakes = [
        (cells.row[i], cells.col[i], int(cells.data[i]))
        for i in order
        if cells.row[i] != cells.col[i]
    ]
    pairs = [(names[a], names[b], n, n / totals[a]) for a, b, n in mistakes[:_MOST_PAIRS]]
    used = np.union1d(labels, outcomes.best)
    if len(used) <= _MOST_WITH_COUNTS:
        return Confusion(matrix(used), True, None, pairs)
    # In this order the classes that are taken for one another lie side by side.
    confused = dict.fromkeys([*(each for a, b, _ in mistakes for each in (a, b)), *used])
    overview = matrix(used) if len(used) <= _MOST_IN_OVERVIEW else None
    return Confusion(matrix(np.array([*confused][:_MOST_WITH_COUNTS])), False, overview, pairs)
