"""Probabilities from scores, by an affine map fitted on scores that training did not see."""

import math
from typing import Any, Self

import numpy as np

from fisherkit.arrays import Array, BoolArray, FloatArray, IntArray
from fisherkit.base import Estimator
from fisherkit.datasets.targets import NEITHER, POSITIVE, Targets, as_targets
from fisherkit.errors import InputError
from fisherkit.heads.probabilities import sigmoid, softmax
from fisherkit.runtime.context import using

_MOST_ROUNDS = 50
# Slopes are for scores of unit spread.
LEAST_SLOPE, _MOST_SLOPE = 1e-2, 1e3
_PULL_TO_SHARED = 2.0  # the precision of a class's slope and offset around those of all classes
_FEWEST_POSITIVES = 5  # with fewer, the threshold that maximises F1 is mostly chance


class Calibration(Estimator):
    """Turns the scores of any head into probabilities, without changing their order in a class.

    Single-label scores get one temperature and a softmax. Multi-label scores get a sigmoid for
    each class (Platt scaling), drawn toward one that is fitted to all classes.

    Attributes:
        slopes_, offsets_: (classes,) the log-odds are `scores * slopes_ + offsets_`.
        thresholds_: (classes,) the probability from which a label of multi-label data is given.
    """

    slopes_: FloatArray
    offsets_: FloatArray
    thresholds_: FloatArray

    def fit(self, scores: Any, targets: Any) -> Self:
        """Learn from held-out `scores` (n, classes). With n = 0 they are taken as log-odds."""
        targets = as_targets(targets)
        n_classes = len(targets.classes)
        scores = _checked(scores, n_classes)
        if len(scores) != len(targets):
            raise InputError(f"There are {len(scores)} rows of scores for {len(targets)} labels.")
        self.multilabel_ = targets.multilabel
        self.slopes_, self.offsets_ = np.ones(n_classes), np.zeros(n_classes)
        self.thresholds_ = np.full(n_classes, 0.5)
        with using():
            if not targets.multilabel:
                is_known = targets.indices >= 0
                self.slopes_ *= _inverse_temperature(scores[is_known], targets.indices[is_known])
            elif (targets.matrix != NEITHER).any():
                self.slopes_, self.offsets_ = _platt(scores, targets)
                self.thresholds_ = best_thresholds(self.probabilities(scores), targets)
        return self

    def log_odds(self, scores: Any) -> FloatArray:
        """The calibrated logits (n, classes), in float64."""
        self._check_fitted()
        return _checked(scores, len(self.slopes_)) * self.slopes_ + self.offsets_

    def probabilities(self, scores: Any) -> FloatArray:
        """(n, classes) in float64. Rows sum to 1 unless the targets were multi-label."""
        logits = self.log_odds(scores)
        return sigmoid(logits) if self.multilabel_ else softmax(logits)


def _checked(scores: Any, n_classes: int) -> Array:
    scores = np.asarray(scores)
    if scores.shape[1:] != (n_classes,) or not np.isfinite(scores).all():
        raise InputError(f"Scores of shape {scores.shape} must be finite and (n, {n_classes}).")
    return scores


def _inverse_temperature(scores: Array, indices: IntArray) -> float:
    """The slope of greatest likelihood, by Newton's method within a shrinking bracket."""
    n, n_classes = scores.shape
    gaps = (scores - scores.max(axis=1, keepdims=True)).astype(np.float32)
    spread = -float(gaps.mean()) if n else 0.0
    if spread == 0:
        return 1.0
    gaps /= spread
    # Laplace's rule of succession: n right answers do not make the next one certain.
    doubt = 1 / (n + 2)
    true = gaps[np.arange(n), indices].mean(dtype=np.float64)
    other = (-n_classes - true) / (n_classes - 1)
    wanted = (1 - doubt) * true + doubt * other

    low, high, slope = LEAST_SLOPE, _MOST_SLOPE, 1 + math.log(n_classes)
    terms = np.empty_like(gaps)
    for _ in range(_MOST_ROUNDS):
        np.exp(np.maximum(np.multiply(gaps, slope, out=terms), -60, out=terms), out=terms)
        total = np.einsum("nc->n", terms)
        terms *= gaps
        mean = np.einsum("nc->n", terms) / total
        variance = np.einsum("nc,nc->n", terms, gaps) / total - mean**2
        excess = float(mean.mean(dtype=np.float64) - wanted)
        low, high = (low, slope) if excess > 0 else (slope, high)
        step = excess / max(float(variance.mean()), 1e-12)
        if abs(step) < 1e-3 * slope:
            return (slope - step) / spread
        if high < 1.001 * low:
            break
        slope = slope - step if low < slope - step < high else math.sqrt(low * high)
    return slope / spread


def _platt(scores: Array, targets: Targets) -> tuple[FloatArray, FloatArray]:
    counts, is_positive = targets.matrix != NEITHER, targets.matrix == POSITIVE
    centre = scores[counts].mean(dtype=np.float64)
    spread = scores[counts].std(dtype=np.float64) or 1.0
    standard = (scores - centre) / spread
    # Platt's targets, which keep the slope finite when the scores separate the labels.
    n_positive, n_negative = is_positive.sum(), (counts & ~is_positive).sum()
    wanted = np.where(is_positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    prior = np.array([[0.0, math.log((n_positive + 1) / (n_negative + 1))]])
    pooled = standard.reshape(-1, 1), wanted.reshape(-1, 1), counts.reshape(-1, 1)
    shared = _fit_sigmoids(*pooled, prior, 1e-3)
    own = _fit_sigmoids(standard, wanted, counts, shared, _PULL_TO_SHARED)
    slopes = own[:, 0] / spread
    return slopes, own[:, 1] - slopes * centre


def _fit_sigmoids(
    scores: FloatArray, wanted: FloatArray, counts: BoolArray, prior: FloatArray, pull: float
) -> FloatArray:
    """(columns, 2) the slope and offset of each column, under a Gaussian `prior` (1, 2)."""

    def cost(lines: FloatArray) -> FloatArray:
        logits = scores * lines[:, 0] + lines[:, 1]
        losses = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits))) - wanted * logits
        return (losses * counts).sum(axis=0) + pull / 2 * ((lines - prior) ** 2).sum(axis=1)

    lines = np.repeat(np.maximum(prior, [LEAST_SLOPE, -np.inf]), scores.shape[1], axis=0)
    costs = cost(lines)
    for _ in range(_MOST_ROUNDS):
        p = sigmoid(scores * lines[:, 0] + lines[:, 1])
        errors, curvatures = (p - wanted) * counts, p * (1 - p) * counts
        by_slope = (errors * scores).sum(axis=0) + pull * (lines[:, 0] - prior[0, 0])
        by_offset = errors.sum(axis=0) + pull * (lines[:, 1] - prior[0, 1])
        a = (curvatures * scores**2).sum(axis=0) + pull
        b = (curvatures * scores).sum(axis=0)
        c = curvatures.sum(axis=0) + pull
        # Newton's step, with the slope kept positive and the offset best for that slope.
        slope_step = (c * by_slope - b * by_offset) / (a * c - b * b)
        slope_step = np.minimum(slope_step, lines[:, 0] - LEAST_SLOPE)
        steps = np.stack([slope_step, (by_offset - b * slope_step) / c], axis=1)
        if np.abs(steps).max() < 1e-3:
            break
        while (is_worse := (new_costs := cost(lines - steps)) > costs + 1e-6).any():
            steps[is_worse] /= 2
        lines, costs = lines - steps, new_costs
    return lines


def best_thresholds(
    probabilities: FloatArray, targets: Targets, weights: FloatArray | None = None
) -> FloatArray:
    """(classes,) those of the best F1, where each target counts by its `weights` (n, classes)."""
    counts, is_positive = targets.matrix != NEITHER, targets.matrix == POSITIVE
    cells = probabilities, is_positive, counts if weights is None else weights
    has_enough = is_positive.sum(axis=0) >= _FEWEST_POSITIVES
    thresholds = np.full(len(has_enough), 0.5)
    if not has_enough.all() and is_positive.sum() >= _FEWEST_POSITIVES:
        thresholds[:] = _best_threshold(*(each[counts] for each in cells))
    for column in np.flatnonzero(has_enough):
        thresholds[column] = _best_threshold(*(each[counts[:, column], column] for each in cells))
    return thresholds


def _best_threshold(probabilities: FloatArray, is_positive: BoolArray, weights: Array) -> float:
    """Halfway between the last probability that the best F1 accepts and the first it rejects."""
    order = np.argsort(-probabilities)
    ranked = np.append(probabilities[order], 0)
    found = (weights * is_positive)[order].cumsum()
    f1 = 2 * found / np.maximum(weights[order].cumsum() + found[-1], 1e-30)
    last = np.where(ranked[:-1] > ranked[1:], f1, -1).argmax()  # no threshold can split a tie
    return float(ranked[last] + ranked[last + 1]) / 2
