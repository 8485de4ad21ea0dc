"""The supervised layers of the hybrid architecture: a multi-layer perceptron."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import pairwise
from numbers import Integral
from typing import Any, Self

import numpy as np

from fisherkit.arguments import check_count, check_non_negative, check_positive
from fisherkit.arrays import Array, FloatArray, IntArray, Rows
from fisherkit.datasets.targets import NEGATIVE, POSITIVE, Targets, as_targets
from fisherkit.errors import InputError
from fisherkit.heads import backpropagation
from fisherkit.heads.dual import prior_intercept
from fisherkit.heads.epochs import Epochs, TrainingCheckpoint, seed_of
from fisherkit.heads.head import Head, labelled_rows
from fisherkit.heads.probabilities import sigmoid, softmax
from fisherkit.heads.schedule import Schedule
from fisherkit.limits import LARGEST_SIZE
from fisherkit.linalg.rows import (
    CentredRows,
    RowSubset,
    as_rows,
    map_rows,
    mean_of,
    sample_rows,
)
from fisherkit.metrics.precision import mean_average_precision
from fisherkit.runtime.budget import require_memory
from fisherkit.runtime.context import current, using
from fisherkit.runtime.progress import track

_HELD_OUT_SHARE = 0.15
_MOST_HELD_OUT = 50_000
_ROWS_FOR_SCALE = 4096
_ROWS_PER_PASS = 512  # bounds the memory of wide hidden layers when predicting
_UNCHECKED_SCHEDULE = (200, 300, 400)  # steps, for when no row can be held out
BIAS_RATE = 0.1  # every row pushes a bias the same way, so it is stiffer than a weight
LONGEST_GRADIENT = 0.25  # without a limit, one bad batch can wreck a deep network
_MOST_DECAY = 1e-3
_HISTORY = ("step", "epoch", "loss", "validation_score", "learning_rate")

State = dict[str, Any]
Labelled = tuple[Rows, Targets]


class MLP(Head):
    """ReLU layers under a softmax, or sigmoids for multi-label targets, trained by SGD.

    The step size is divided by 10 when the validation score stalls, twice, and the third stall
    ends training. Rows are centred and scaled to a mean squared length of 1, so that the defaults
    suit any width and scale; `weights_` and `biases_` take that in and apply to rows as given.

    Args:
        hidden: The width of each hidden layer; () gives a linear classifier.
        dropout: The share of each layer's inputs that a step leaves out.
        learning_rate: The first step size.
        momentum, batch_size: Those of SGD.
        weight_decay: By default 1 / n, as from a fixed prior on the weights, and at most 0.001.
        max_epochs: Ends the search for a schedule; by default after 30 checks of the score.
        class_weight: None, "balanced", or a mapping from class to weight.
        schedule: The epoch at which each step size ends, such as another network's `schedule_`.
        random_state: The seed of the first weights, the batches, dropout and the hold-out.

    Attributes:
        weights_, biases_: For each layer, (inputs, outputs) and (outputs,) in float32.
        schedule_: The epochs at which the step sizes ended.
        history_: Lists "step", "epoch", "loss", "validation_score" and "learning_rate", with an
            entry for each check. The score is accuracy or mAP, and NaN without validation data.
        classes_: (classes,).
    """

    def __init__(
        self,
        hidden: Sequence[int] = (1024,),
        dropout: float = 0.2,
        learning_rate: float = 1.0,
        momentum: float = 0.9,
        weight_decay: float | None = None,
        batch_size: int = 128,
        max_epochs: int | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        schedule: Sequence[float] | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.hidden = hidden
        self.dropout = dropout
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.class_weight = class_weight
        self.schedule = schedule
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        validation: tuple[Any, Any] | None = None,
        checkpoint_key: tuple[Any, ...] | None = None,
    ) -> Self:
        """Learn from the rows of `X` (n, d) and their labels.

        Without a `schedule`, one is found on the pair `validation`. Without either, it is found
        on held-out rows, which keep `groups` (n,) together, and then replayed on all the rows.
        With a `checkpoint_key` that stands for the data, finished epochs are kept in the cache.
        """
        self._check_parameters()
        rows, targets, weights = self._training_set(X, y, sample_weight)
        if weights is not None:
            weights = weights / (weights.mean() or 1)  # their scale must not change the step's
        held_out = None if validation is None else _validation_set(validation, rows, targets)
        seed = seed_of(self.random_state)
        schedule, history = self.schedule, None
        with using():
            if schedule is None and held_out is None:
                schedule, history = self._search(
                    (rows, targets), weights, groups, seed, checkpoint_key
                )
            state = self._train((rows, targets), weights, held_out, schedule, seed, checkpoint_key)
            self.weights_, self.biases_ = _unscaled(state)
        self.schedule_ = tuple(map(float, state["epochs"] if schedule is None else schedule))
        self.history_ = history or state["history"]
        self._remember_shape(rows, targets)
        return self

    def class_scores(self, X: Any) -> FloatArray:
        """The float32 logits (n, classes) of the rows of `X` (n, d)."""
        rows = as_rows(X, fitted=self)
        return _outputs(self.weights_, self.biases_, rows)

    def predict_proba(self, X: Any) -> FloatArray:
        """(n, classes) the softmax of the logits, or their sigmoids for multi-label targets."""
        logits = self.class_scores(X).astype(np.float64)
        return sigmoid(logits) if self.multilabel_ else softmax(logits)

    def activations(self, X: Any, layer: int) -> FloatArray:
        """The float32 output (n, width) of a hidden `layer`, counted from 1, after its ReLU."""
        rows = as_rows(X, fitted=self)
        if not isinstance(layer, Integral) or not 1 <= layer < len(self.weights_):
            raise InputError(
                f"There is no hidden layer {layer!r}. This network has {len(self.weights_) - 1}, "
                "counted from 1."
            )
        outputs = _outputs(self.weights_[:layer], self.biases_[:layer], rows)
        return np.maximum(outputs, 0, out=outputs)

    def _check_parameters(self) -> None:
        if np.ndim(self.hidden) != 1:
            raise InputError(f"hidden must list widths, such as (1024,), not {self.hidden!r}.")
        for width in self.hidden:
            check_count("Each width in hidden", width, LARGEST_SIZE)
        check_non_negative("dropout", self.dropout, below=1)
        check_positive("learning_rate", self.learning_rate)
        check_non_negative("momentum", self.momentum, below=1)
        if self.weight_decay is not None:
            check_non_negative("weight_decay", self.weight_decay)
        check_count("batch_size", self.batch_size)
        if self.max_epochs is not None:
            check_count("max_epochs", self.max_epochs)
        if self.schedule is not None:
            ends = list(self.schedule) if np.ndim(self.schedule) == 1 else []
            for end in ends:
                check_positive("Each epoch in schedule", end)
                check_non_negative("Each epoch in schedule", end, below=LARGEST_SIZE)
            if not ends or ends != sorted(ends):
                raise InputError(
                    f"schedule must list epochs in order, such as (6, 8, 9), not {self.schedule!r}."
                )

    def _search(
        self,
        data: Labelled,
        weights: FloatArray | None,
        groups: Any,
        seed: int,
        key: tuple[Any, ...] | None,
    ) -> tuple[Sequence[float], dict[str, list[float]] | None]:
        """A schedule found on held-out rows, and the history of that run."""
        from fisherkit.datasets.splits import hold_out  # imports SciPy

        rows, targets = data
        is_held = hold_out(
            targets, groups, min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(targets)), seed
        )
        if not (targets.matrix[is_held] == POSITIVE).any():
            epochs = np.divide(_UNCHECKED_SCHEDULE, math.ceil(len(targets) / self.batch_size))
            return list(epochs * min(1, (self.max_epochs or math.inf) / epochs[-1])), None
        kept, held = np.flatnonzero(~is_held), np.flatnonzero(is_held)
        state = self._train(
            (RowSubset(rows, kept), targets.subset(kept)),
            None if weights is None else weights[kept],
            (RowSubset(rows, held), targets.subset(held)),
            None,
            seed,
            None if key is None else (key, held),
        )
        return state["epochs"], state["history"]

    def _train(
        self,
        data: Labelled,
        weights: FloatArray | None,
        held_out: Labelled | None,
        ends: Sequence[float] | None,
        seed: int,
        key: tuple[Any, ...] | None,
    ) -> State:
        rows, targets = data
        widths = [rows.shape[1], *self.hidden, len(targets.classes)]
        require_memory(training_bytes(widths), "training the network")
        epochs = Epochs(len(targets), self.batch_size, seed)
        schedule = Schedule(epochs.steps_per_epoch, self.max_epochs, ends)
        held_matrix = None if held_out is None else held_out[1].matrix
        inputs = (rows.shape, targets.matrix, weights, held_matrix, ends, seed)
        checkpoint = TrainingCheckpoint(key, self, *inputs)
        state = checkpoint.load() or _initial_state(data, widths, schedule.ends, seed)
        schedule.ends, history = state["ends"], state["history"]

        with track(
            "Training the network", None if ends is None else schedule.most_steps
        ) as advance:
            advance(state["step"])
            while (stop := schedule.next_check(state["step"])) is not None:
                losses = []
                with self._descent(state) as descend:
                    for step, batch in epochs.batches(state["step"], stop):
                        rate = self.learning_rate * schedule.factor(step)
                        rng = np.random.default_rng([seed, step, 1])
                        losses.append(self._step(descend, state, data, weights, batch, rate, rng))
                        advance()
                score = math.nan if held_out is None else _score(state, *held_out)
                entries = (stop, stop / epochs.steps_per_epoch, float(np.mean(losses)), score, rate)
                for name, entry in zip(_HISTORY, entries, strict=True):
                    history[name].append(entry)
                schedule.observe(stop, history["validation_score"])
                state["step"] = stop
                if schedule.next_check(stop) is None:
                    del state["velocities"], state["bias_velocities"]
                checkpoint.save(state)
        return state | {"epochs": [end / epochs.steps_per_epoch for end in schedule.ends]}

    def _descent(self, state: State) -> AbstractContextManager[Callable[..., float]]:
        if (accelerator := current().accelerator) is not None:
            return accelerator.descent(self, state)
        return nullcontext(partial(self._descend, state))

    def _step(
        self,
        descend: Callable[..., float],
        state: State,
        data: Labelled,
        weights: FloatArray | None,
        batch: IntArray,
        rate: float,
        rng: np.random.Generator,
    ) -> float:
        rows, targets = data
        vectors = (rows.read(batch) - state["mean"]) * state["gain"]
        shares = None if weights is None else weights[batch]
        decay = (
            min(_MOST_DECAY, 1 / len(targets)) if self.weight_decay is None else self.weight_decay
        )
        labels = targets.matrix[batch], targets.multilabel, shares
        loss = descend(vectors, labels, rate, decay, rng)
        if not math.isfinite(loss):
            raise InputError(
                f"The network's training diverged. Give a learning_rate below {self.learning_rate}."
            )
        return loss

    def _descend(
        self,
        state: State,
        vectors: FloatArray,
        labels: tuple[IntArray, bool, FloatArray | None],
        rate: float,
        decay: float,
        rng: np.random.Generator,
    ) -> float:
        matrices = state["weights"]
        masks = (
            backpropagation.dropout_masks(matrices, len(vectors), self.dropout, rng)
            if self.dropout
            else None
        )
        values = backpropagation.forward(matrices, state["biases"], vectors, masks)
        loss, errors = backpropagation.cross_entropy(values[-1], *labels)
        if not math.isfinite(loss):
            return loss
        deltas = backpropagation.backward(matrices, values, errors, masks)
        excess = backpropagation.gradient_length(values, deltas) / LONGEST_GRADIENT
        for layer, delta in enumerate(deltas):
            delta /= max(1.0, excess)
            velocity = state["velocities"][layer]
            backpropagation.descend(
                matrices[layer], velocity, values[layer], delta, rate, self.momentum, decay
            )
            bias_velocity = state["bias_velocities"][layer]
            bias_velocity *= self.momentum
            bias_velocity += delta.sum(axis=0)
            state["biases"][layer] -= rate * BIAS_RATE * bias_velocity
        return loss


def training_bytes(widths: Sequence[int]) -> int:
    """The memory of training layers of these widths: the weights and their velocities."""
    return 8 * sum(a * b for a, b in pairwise(widths))


def _validation_set(validation: tuple[Any, Any], rows: Rows, targets: Targets) -> Labelled:
    held = labelled_rows(as_rows(validation[0]), as_targets(validation[1], targets.classes))
    if held[0].shape[1] != rows.shape[1]:
        raise InputError(
            f"The validation rows have {held[0].shape[1]} features and X has {rows.shape[1]}. "
            "Give rows of one width."
        )
    if not (held[1].matrix == POSITIVE).any():
        raise InputError("No validation label is a class of y. Give labels of the same classes.")
    return held


def _initial_state(data: Labelled, widths: list[int], ends: list[int], seed: int) -> State:
    rows, targets = data
    rng = np.random.default_rng([seed, 0, 2])
    sample = sample_rows(rows, _ROWS_FOR_SCALE, rng)
    mean = mean_of(sample)
    squares = map_rows(_squared_lengths, CentredRows(sample, mean))
    weights = backpropagation.initial_weights(widths, rng)
    biases: list[FloatArray] = [np.zeros(width, np.float32) for width in widths[1:]]
    if targets.multilabel:
        counts = [(targets.matrix == side).sum(axis=0) + 1.0 for side in (POSITIVE, NEGATIVE)]
        biases[-1] = prior_intercept(np.array(counts), "logistic")
    return {
        "step": 0,
        "ends": ends,
        "history": {name: [] for name in _HISTORY},
        "mean": mean,
        "gain": 1 / math.sqrt(squares.mean() or 1),
        "weights": weights,
        "biases": biases,
        "velocities": [np.zeros_like(each) for each in weights],
        "bias_velocities": [np.zeros_like(each) for each in biases],
    }


def _squared_lengths(batch: FloatArray) -> Array:
    return np.einsum("nd,nd->n", batch, batch, dtype=np.float64)


def _unscaled(state: State) -> tuple[list[FloatArray], list[FloatArray]]:
    """The layers, with the centring and scaling of rows taken into the first."""
    first = state["weights"][0] * state["gain"]
    bias = state["biases"][0] - state["mean"] @ first
    return [first, *state["weights"][1:]], [bias, *state["biases"][1:]]


def _outputs(weights: Sequence[FloatArray], biases: Sequence[FloatArray], rows: Rows) -> FloatArray:
    if (accelerator := current().accelerator) is not None:
        return accelerator.outputs(weights, biases, rows)
    forward = partial(backpropagation.forward, weights, biases)
    return map_rows(lambda batch: forward(batch)[-1], rows, _ROWS_PER_PASS)


def _score(state: State, rows: Rows, targets: Targets) -> float:
    logits = _outputs(*_unscaled(state), rows)
    if targets.multilabel:
        return mean_average_precision(targets.matrix, logits, "voc12")
    return float(np.mean(logits.argmax(axis=1) == targets.indices))
