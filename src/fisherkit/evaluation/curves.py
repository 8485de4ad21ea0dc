"""How answers change with their confidence: reliability, coverage, and precision with recall."""

import numpy as np
from numpy.typing import ArrayLike

from fisherkit.arrays import FloatArray
from fisherkit.evaluation.outcomes import Outcomes
from fisherkit.metrics.classification import Reliability


def reliability(outcomes: Outcomes) -> Reliability:
    """Of each row's best class; for multi-label data, of every pair of a row and a known label."""
    stated, is_true = outcomes.confidence, outcomes.is_best_right
    if outcomes.truth.multilabel:
        counted = outcomes.is_positive | outcomes.is_negative
        counted[:, outcomes.n_known :] = False
        stated, is_true = outcomes.probabilities[counted], outcomes.is_positive[counted]
    return Reliability.of(stated, is_true)


def coverage(outcomes: Outcomes, thresholds: ArrayLike) -> tuple[FloatArray, FloatArray]:
    """For each threshold, the share of rows at least that confident, and their accuracy."""
    counted = outcomes.is_best_right | outcomes.is_negative[np.arange(len(outcomes)), outcomes.best]
    order = np.argsort(-outcomes.confidence)
    n_answered = np.searchsorted(-outcomes.confidence[order], -np.asarray(thresholds), "right")
    n_right, n_counted = (
        np.append(0, flags[order].cumsum())[n_answered]
        for flags in (outcomes.is_best_right, counted)
    )
    accuracies = np.divide(n_right, n_counted, np.full(len(n_right), np.nan), where=n_counted > 0)
    return n_answered / len(outcomes), accuracies


def precision_recall(outcomes: Outcomes, column: int) -> tuple[FloatArray, FloatArray]:
    """Recall and precision at each distinct probability of a class that has a positive."""
    counted = outcomes.is_positive[:, column] | outcomes.is_negative[:, column]
    _, level = np.unique(-outcomes.probabilities[counted, column], return_inverse=True)
    found = np.bincount(level, outcomes.is_positive[counted, column]).cumsum()
    return found / found[-1], found / np.bincount(level).cumsum()
