"""How a time is taken, and how the contenders' outputs are compared."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fisherkit.arrays import FloatArray


def race(
    contenders: Mapping[str, Callable[[Any], Any]], items: Sequence[Any], rounds: int
) -> tuple[dict[str, float], dict[str, list[Any]]]:
    """Each contender's milliseconds for an item, and its outputs.

    The contenders take turns on every item. A time is the mean over items of the best round.
    """
    seconds = {name: np.full(len(items), np.inf) for name in contenders}
    outputs: dict[str, list[Any]] = {name: [None] * len(items) for name in contenders}
    for _ in range(rounds):
        for number, item in enumerate(items):
            for name, contender in contenders.items():
                started = time.perf_counter()
                output = contender(item)
                seconds[name][number] = min(seconds[name][number], time.perf_counter() - started)
                outputs[name][number] = output
    return {name: round(1000 * float(each.mean()), 3) for name, each in seconds.items()}, outputs


def agreement(name: str, ours: Any, theirs: Any, least: float) -> float:
    """The lowest cosine between matching vectors. The run ends if it is under `least`."""
    lowest = float(np.min([cosines(a, b).mean() for a, b in zip(ours, theirs, strict=True)]))
    if not lowest >= least:
        sys.exit(f"{name} and fisherkit disagree: cosine {lowest:.6f}, under {least}.")
    return round(lowest, 7)


def cosines(first: FloatArray, second: FloatArray) -> FloatArray:
    """Along the last axis."""
    first, second = np.asarray(first, np.float64), np.asarray(second, np.float64)
    return np.vecdot(first, second) / np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
