"""Confidence intervals for measures between 0 and 1, resampling whole groups."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from fisherkit.arrays import Array, BoolArray, IntArray

_UPPER_TAIL = 0.975


class Estimate(NamedTuple):
    """A measure and its 95% interval, whose ends are NaN if there is one unit only."""

    value: float
    low: float
    high: float


def units_of(groups: Array | None, n_rows: int) -> IntArray:
    """(n,) each row's group as a number from 0; without groups every row is a unit of its own."""
    return np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]


def estimate(
    measure: Callable[[IntArray], ArrayLike],
    units: IntArray,
    members: BoolArray | None = None,
    n_resamples: int = 1000,
) -> list[Estimate]:
    """The k values that `measure` gives for a list of rows, each with its interval.

    That is Wilson's interval for the number of independent trials that would vary as much as the
    measure does over bootstrap resamples of the `units` (n,). Unlike the resamples' percentiles,
    it has a width when every answer is right: the units then count as the trials.
    `members` (n, k) are the rows that each value rests on, if not all. NaN is undefined.
    """
    rows, total = np.arange(len(units)), int(units.max()) + 1
    values = np.atleast_1d(np.asarray(measure(rows), np.float64))
    rng = np.random.default_rng(0)
    draws = (
        np.bincount(rng.integers(total, size=total), minlength=total) for _ in range(n_resamples)
    )
    resampled = np.array([np.atleast_1d(measure(rows.repeat(drawn[units]))) for drawn in draws])
    variances = np.ma.masked_invalid(resampled).var(axis=0).filled(0)
    bases = [units] * len(values) if members is None else [units[flags] for flags in members.T]
    return list(map(_wilson, values.tolist(), variances.tolist(), bases))


def _wilson(value: float, variance: float, units: IntArray) -> Estimate:
    n_rows, n_units = len(units), len(np.unique(units))
    if n_units < 2 or np.isnan(value):
        return Estimate(value, np.nan, np.nan)
    trials: float = n_units
    if variance > 1e-15 and 0 < value < 1:
        # The variance of few groups comes out too small, and is itself uncertain.
        few = (1 - 1 / n_units) / (1 - 1 / n_rows)
        few *= (stdtrit(n_rows - 1, _UPPER_TAIL) / stdtrit(n_units - 1, _UPPER_TAIL)) ** 2
        trials = few * value * (1 - value) / variance
    pull = ndtri(_UPPER_TAIL) ** 2 / trials
    centre = (value + pull / 2) / (1 + pull)
    half = np.sqrt(pull * value * (1 - value) + pull**2 / 4) / (1 + pull)
    return Estimate(value, float(max(centre - half, 0)), float(min(centre + half, 1)))
