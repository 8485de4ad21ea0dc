"""Training in shuffled mini-batches, which can stop and go on to the same bits."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fisherkit.arguments import generator_of
from fisherkit.arrays import IntArray
from fisherkit.base import Estimator
from fisherkit.cache.checkpoints import Checkpoint


class Epochs:
    """The mini-batches of any run of steps. Each depends on the seed and its step alone."""

    def __init__(self, n_rows: int, batch_size: int, seed: int) -> None:
        self.steps_per_epoch = math.ceil(n_rows / batch_size)
        self._n_rows = n_rows
        self._seed = seed

    def batches(self, start: int, stop: int) -> Iterator[tuple[int, IntArray]]:
        """Each step from `start` up to `stop`, with its row numbers in increasing order."""
        batches: list[IntArray] = []
        for step in range(start, stop):
            epoch, position = divmod(step, self.steps_per_epoch)
            if position == 0 or not batches:
                order = np.random.default_rng([self._seed, epoch]).permutation(self._n_rows)
                # Equal sizes, since a last batch of a few rows would take a very noisy step.
                batches = np.array_split(order, self.steps_per_epoch)
            yield step, np.sort(batches[position])


class TrainingCheckpoint:
    """The state of a training run in the cache, or nowhere if the caller gave no `key`.

    The key stands for the rows; `inputs` is whatever else the state depends on.
    """

    def __init__(self, key: tuple[Any, ...] | None, head: Estimator, *inputs: Any) -> None:
        self._checkpoint: Checkpoint[dict[str, Any]] | None = None
        if key is not None:
            self._checkpoint = Checkpoint((key, type(head).__name__, head.get_params(), inputs))

    def load(self) -> dict[str, Any] | None:
        """The state saved last, with arrays that can be written."""
        return _writable(self._checkpoint.load()) if self._checkpoint else None

    def save(self, state: dict[str, Any]) -> None:
        """Replace the state."""
        if self._checkpoint:
            self._checkpoint.save(state)


def seed_of(random_state: Any) -> int:
    """One integer from a seed, a generator or None."""
    return int(generator_of(random_state).integers(1 << 62))


def _writable(value: Any) -> Any:
    match value:
        case dict():
            return {name: _writable(each) for name, each in value.items()}
        case list():
            return [_writable(each) for each in value]
        case np.ndarray():
            return np.array(value)
    return value
