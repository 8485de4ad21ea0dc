"""One-vs-rest linear classifiers by averaged stochastic gradient descent, in implicit steps.

An implicit step takes the gradient at the point where it lands, so it never overshoots and has
no size to tune. For a mini-batch it is a small dual problem on that batch's Gram matrix.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fisherkit._kernels import native
from fisherkit.arrays import FloatArray, IntArray, Rows
from fisherkit.datasets.targets import Targets
from fisherkit.heads.dual import INTERCEPT_SHARE, class_totals, prior_intercept, signed_bounds
from fisherkit.heads.epochs import Epochs, TrainingCheckpoint
from fisherkit.linalg.rows import mean_of, row_batches, sample_rows, spans
from fisherkit.runtime.budget import require_memory
from fisherkit.runtime.executors import thread_map
from fisherkit.runtime.progress import track

_BATCH_SIZE = 64
_STRIP = 4096  # columns that one thread takes at a time
_ROWS_FOR_MEAN = 2048
_ROWS_TO_VISIT = 400_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 6, 40
_AVERAGED_PER_EPOCH = 32  # neighbouring iterates are too alike to repay a pass over the weights


def solve_sgd(
    open_rows: Callable[[], Rows],
    targets: Targets,
    C: float,
    loss: str,
    weights: FloatArray | None,
    seed: int,
    checkpoint: TrainingCheckpoint,
) -> tuple[FloatArray, FloatArray]:
    """Weights (classes, d) and intercepts (classes,) for the objective of `solve_dual`.

    `open_rows` may be slow, and is not called if the checkpoint holds the result.
    """
    state = checkpoint.load()
    if state is not None and "coef" in state:
        return state["coef"], state["intercept"]
    rows = open_rows()
    n, d = rows.shape
    require_memory(training_bytes(d, len(targets.classes)), "the linear classifiers")

    def bounds_of(batch: IntArray) -> FloatArray:
        return signed_bounds(targets.matrix[batch], C, None if weights is None else weights[batch])

    if state is None:
        totals = sum(class_totals(bounds_of(batch)) for batch in row_batches(*targets.matrix.shape))
        mean = mean_of(sample_rows(rows, _ROWS_FOR_MEAN, np.random.default_rng(seed)))
        state = _initial_state(mean, prior_intercept(np.asarray(totals), loss))
    epochs = Epochs(n, _BATCH_SIZE, seed)
    per_epoch = epochs.steps_per_epoch
    n_steps = per_epoch * min(_MOST_EPOCHS, max(_FEWEST_EPOCHS, math.ceil(_ROWS_TO_VISIT / n)))
    with track("Training linear classifiers", n_steps) as advance:
        advance(state["step"])
        for step, batch in epochs.batches(state["step"], n_steps):
            age = np.float32(1 + (step + 1) / per_epoch)
            _step(state, rows.read(batch), bounds_of(batch), age, loss)
            state["step"] = step + 1
            if step >= n_steps // 3 and step % math.ceil(per_epoch / _AVERAGED_PER_EPOCH) == 0:
                state["total"] += state["sums"]
                state["total_intercept"] += age * state["intercept"]
                state["total_age"] += age
            if state["step"] % per_epoch == 0 and state["step"] < n_steps:
                checkpoint.save(state)
            advance()

    coef = np.divide(state["total"], state["total_age"], out=state["total"])
    intercept = state["total_intercept"] / state["total_age"] - coef @ state["mean"]
    checkpoint.save({"coef": coef, "intercept": intercept})
    return coef, intercept


def training_bytes(width: int, n_classes: int) -> int:
    """The memory of `solve_sgd`: two sets of weights, and a batch twice."""
    return 8 * width * (n_classes + _BATCH_SIZE)


def _initial_state(mean: FloatArray, intercept: FloatArray) -> dict[str, Any]:
    shape = (len(intercept), len(mean))
    return {
        "step": 0,
        "mean": mean,
        "sums": np.zeros(shape, np.float32),
        "intercept": intercept,
        "total": np.zeros(shape, np.float32),
        "total_intercept": np.zeros_like(intercept),
        "total_age": np.float32(0),
    }


def _step(
    state: dict[str, Any], vectors: FloatArray, bounds: FloatArray, age: np.float32, loss: str
) -> None:
    """The weights are `sums / age`: as the age grows they decay, and the steps shrink."""
    sums, strips = state["sums"], spans(vectors.shape[1], _STRIP)
    products, gram = np.zeros(bounds.shape, np.float32), np.zeros((len(bounds),) * 2, np.float32)
    for more_products, more_gram in thread_map(
        partial(_centre_and_multiply, state, vectors), strips
    ):
        products += more_products
        gram += more_gram
    scores = np.ascontiguousarray((products / age + state["intercept"]).T)
    constant = np.float32(INTERCEPT_SHARE * gram.diagonal().mean() or 1)
    shifts = np.full(len(gram), -constant / 2, np.float32)
    change = np.zeros_like(bounds)
    order = np.tile(np.arange(len(gram), dtype=np.int64), 2)
    native.sweep_dual(gram, shifts, bounds / age, loss == "logistic", order, 0.0, change, scores)
    state["intercept"] += constant * change.sum(axis=0)
    change *= age

    def update(columns: slice) -> None:
        sums[:, columns] += change.T @ vectors[:, columns]

    list(thread_map(update, strips))


def _centre_and_multiply(
    state: dict[str, Any], vectors: FloatArray, columns: slice
) -> tuple[FloatArray, FloatArray]:
    strip = vectors[:, columns]
    strip -= state["mean"][columns]
    return strip @ state["sums"][:, columns].T, strip @ strip.T
