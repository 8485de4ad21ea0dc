"""One-vs-rest linear classifiers from a Gram matrix, by dual coordinate descent."""

from dataclasses import dataclass

import numpy as np

from fisherkit._kernels import native
from fisherkit.arguments import check_choice
from fisherkit.arrays import BoolArray, FloatArray, IntArray
from fisherkit.datasets.targets import NEGATIVE, POSITIVE, Targets
from fisherkit.linalg.gram import as_gram
from fisherkit.linalg.products import matmul
from fisherkit.runtime.context import using
from fisherkit.runtime.progress import notice_once
from fisherkit.runtime.threads import raise_if_stopped

LOSSES = ("hinge", "logistic")

# The constant added to the Gram matrix, as a share of the rows' variance. A larger one moves the
# intercept faster and everything else more slowly.
INTERCEPT_SHARE = 0.1
_MOST_SWEEPS = 1000


@dataclass(frozen=True)
class DualSolution:
    """Scores are `gram @ coefficients + intercept`, with shapes (n, classes) and (classes,)."""

    coefficients: FloatArray
    intercept: FloatArray


def solve_dual(
    gram: FloatArray,
    targets: Targets,
    C: float,
    *,
    loss: str = "hinge",
    weights: FloatArray | None = None,
    training: BoolArray | None = None,
    start: DualSolution | None = None,
    seed: int | None = 0,
    tolerance: float = 0.02,
) -> DualSolution:
    """Minimise ½|w|² + C · Σ weight · loss for each class, with an unpenalised intercept.

    `gram` (n, n) is neither copied nor changed. `weights` is (n,) or (n, classes). Rows outside
    `training` (n,) and targets of -1 get zero coefficients. `start` may solve any problem of the
    same shape. The sweeps end once no score is more than `tolerance` from where it should be.
    """
    check_choice("loss", loss, LOSSES)
    gram = as_gram(gram, len(targets))
    bounds = signed_bounds(targets.matrix, C, weights)
    if training is not None:
        bounds[~np.asarray(training, bool)] = 0
    totals = class_totals(bounds)
    intercept = prior_intercept(totals, loss)
    has_both_sides = totals.all(axis=0)
    bounds[:, ~has_both_sides] = 0  # their best classifier is a constant
    is_free = bounds != 0
    rows = np.flatnonzero(is_free.any(axis=1))
    coefficients = np.zeros_like(bounds)
    if len(rows) == 0:
        return DualSolution(coefficients, intercept)

    with using():
        # Centring removes the one large eigenvalue, which would slow the descent down.
        share = (is_free.any(axis=1) / len(rows)).astype(np.float32)
        means = (gram @ share).astype(np.float64)
        grand_mean = means[rows].mean()
        variance = max(0.0, gram.diagonal()[rows].mean(dtype=np.float64) - grand_mean)
        typical_bound = totals[:, has_both_sides].sum() / np.count_nonzero(is_free)
        constant = INTERCEPT_SHARE * max(variance, 0.1 / typical_bound, 1e-4 * grand_mean)
        shifts = (means - (grand_mean + constant) / 2).astype(np.float32)
        # A small C keeps all scores close together.
        tolerance *= np.clip(typical_bound * variance, 1e-3, 1)

        scores = np.zeros(bounds.shape[::-1], np.float32)
        if start is not None:
            np.clip(start.coefficients, bounds.clip(max=0), bounds.clip(min=0), out=coefficients)
            previous = start.intercept + means @ start.coefficients
            intercept = np.where(has_both_sides, previous, intercept)
            matmul(coefficients.T, gram, out=scores)
            scores -= np.outer(coefficients.sum(axis=0), shifts) + (shifts @ coefficients)[:, None]
        scores += intercept[:, None]

        rng = np.random.default_rng(seed)
        is_logistic, negligible = loss == "logistic", tolerance / 4
        for _ in range(_MOST_SWEEPS):
            raise_if_stopped()
            order = rng.permutation(rows)
            violation = native.sweep_dual(
                gram, shifts, bounds, is_logistic, order, negligible, coefficients, scores
            )
            # The method of multipliers: the intercept takes over what the constant has learned,
            # until each class's coefficients sum to zero.
            drift = np.float32(constant) * coefficients.sum(axis=0)
            intercept = intercept + drift
            scores += drift[:, None]
            if max(violation, np.abs(drift).max()) <= tolerance:
                break
        else:
            notice_once(
                f"The linear solver has not converged at C = {C:g} after {_MOST_SWEEPS:,} sweeps, "
                "so its scores are approximate. Give a smaller C, or scale the rows to unit length."
            )

        # Coefficients that sum to zero exactly give the same weights with and without centring.
        excess = coefficients.sum(axis=0, dtype=np.float64) / is_free.sum(axis=0).clip(min=1)
        coefficients -= is_free * excess.astype(np.float32)
        return DualSolution(coefficients, (intercept - means @ coefficients).astype(np.float32))


def signed_bounds(matrix: IntArray, C: float, weights: FloatArray | None) -> FloatArray:
    """(n, classes) ±C · weight, the far end of each coefficient's range; 0 for a target of -1."""
    bounds = (matrix == POSITIVE).astype(np.float32, order="C")
    bounds -= matrix == NEGATIVE
    bounds *= C if weights is None else C * np.reshape(weights, (len(matrix), -1))
    return bounds


def class_totals(bounds: FloatArray) -> FloatArray:
    """(2, classes) the weight of each class's positives, and that of its negatives."""
    return np.stack([side.clip(min=0).sum(axis=0, dtype=np.float64) for side in (bounds, -bounds)])


def prior_intercept(totals: FloatArray, loss: str) -> FloatArray:
    """(classes,) a score for rows of which nothing is known but the `class_totals`."""
    positive, negative = totals
    balance = (positive - negative) / np.maximum(positive + negative, 1e-30)
    if loss == "logistic":
        balance = 2 * np.arctanh(balance.clip(-0.9999, 0.9999))
    return balance.astype(np.float32)
