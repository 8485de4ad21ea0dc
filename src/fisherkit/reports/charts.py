"""Line charts as coordinates, which a template draws as SVG."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fisherkit.arrays import FloatArray

_MOST_POINTS = 150
_MOST_TICKS = 6


class Axis(NamedTuple):
    """`ticks` are even and span the axis; `form` is their format."""

    label: str
    ticks: Sequence[float]
    form: str = "g"

    def place(self, values: ArrayLike) -> FloatArray:
        """From 0 at the first tick to 1 at the last."""
        return (np.asarray(values, np.float64) - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])

    @property
    def marks(self) -> list[tuple[float, str]]:
        labels = (format(tick, self.form) for tick in self.ticks)
        return list(zip(self.place(self.ticks).tolist(), labels, strict=True))


class Chart(NamedTuple):
    """One line through `points`, each a pair of places between 0 and 1."""

    x: Axis
    y: Axis
    points: list[list[float]]


def line_chart(x: Axis, xs: ArrayLike, y: Axis, ys: ArrayLike) -> Chart:
    """Undefined points are left out, and a long line is thinned evenly along its length."""
    points = np.column_stack([x.place(xs), y.place(ys)])
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) > _MOST_POINTS:
        travelled = np.append(0, np.abs(np.diff(points, axis=0)).sum(axis=1).cumsum())
        stops = np.linspace(0, travelled[-1], _MOST_POINTS)
        points = points[np.unique(travelled.searchsorted(stops))]
    return Chart(x, y, points.tolist())


def share_axis(label: str, lowest: float = 0.0) -> Axis:
    """An axis of percentages that ends at 100 and holds `lowest`."""
    return Axis(label, _round_ticks(min(lowest, 0.95), 1.0), ".0%")


def count_axis(label: str, highest: float) -> Axis:
    """An axis that starts at 0 and holds `highest`."""
    return Axis(label, _round_ticks(0.0, highest or 1.0))


def _round_ticks(low: float, high: float) -> list[float]:
    least = (high - low) / (_MOST_TICKS - 1) * (1 - 1e-9)
    power = 10.0 ** math.floor(math.log10(least))
    step = next(each * power for each in (1, 2, 5, 10) if each * power >= least)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return [step * number for number in range(first, last + 1)]
