"""The UKB and Holidays protocols, which read the ground truth from file names.

A ranking holds positions in `names`, best first. Negative entries are padding.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

import numpy as np
from numpy.typing import ArrayLike

from fisherkit.arrays import IntArray
from fisherkit.errors import InputError


def ukb_score(names: Sequence[str | PurePath], rankings: Iterable[ArrayLike]) -> float:
    """Mean number of an object's four images in the top four, the query included.

    There is one ranking for each name. An image's object is its number divided by four.
    """
    objects = _numbers(names, "UKB", "ukbench00012.jpg") // 4
    found = [
        np.sum(objects[_unpadded(ranking)[:4]] == wanted)
        for wanted, ranking in zip(objects, rankings, strict=True)
    ]
    return float(np.mean(found))


def holidays_queries(names: Sequence[str | PurePath]) -> IntArray:
    """The positions of the queries: the images whose number ends in 00."""
    return np.flatnonzero(_numbers(names, "Holidays", "100301.jpg") % 100 == 0)


def holidays_map(
    names: Sequence[str | PurePath], queries: Iterable[int], rankings: Iterable[ArrayLike]
) -> float:
    """Mean trapezoidal average precision of `queries` (positions in `names`), one ranking each.

    A query leaves its own ranking. Its positives share all but the last two digits of its number;
    a query that has none is left out.
    """
    scenes = _numbers(names, "Holidays", "100301.jpg") // 100
    precisions = []
    for query, ranking in zip(queries, rankings, strict=True):
        n_positives = np.sum(scenes == scenes[query]) - 1
        if n_positives == 0:
            continue
        ranked = _unpadded(ranking)
        ranks = np.flatnonzero(scenes[ranked[ranked != query]] == scenes[query])
        found = np.arange(len(ranks))
        before = np.divide(found, ranks, out=np.ones(len(ranks)), where=ranks > 0)
        after = (found + 1) / (ranks + 1)
        precisions.append(np.sum(before + after) / (2 * n_positives))
    if not precisions:
        raise InputError(
            "The Holidays protocol found no query with a match. "
            "Name a query like 100300.jpg and its matches like 100301.jpg."
        )
    return float(np.mean(precisions))


def _numbers(names: Sequence[str | PurePath], protocol: str, example: str) -> IntArray:
    numbers = []
    for name in names:
        digits = re.search(r"\d{1,18}$", PurePath(name).stem)
        if digits is None:
            raise InputError(
                f"The name of {name} does not end in a number. "
                f"The {protocol} protocol needs names like {example}."
            )
        numbers.append(int(digits[0]))
    return np.array(numbers, dtype=np.int64)


def _unpadded(ranking: ArrayLike) -> IntArray:
    positions = np.asarray(ranking, dtype=np.intp)
    return positions[positions >= 0]
