"""The head of a class map: a small network from the coarsest cells down to single pixels.

Each level adds its features to what the coarser one handed down, and filters the sum. A pixel then
blends its four nearest cells and adds its own bands, so edges follow the picture and not the grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import isqrt

import numpy as np

from fisherkit._kernels import native
from fisherkit.arrays import FloatArray, IntArray
from fisherkit.maps.features import CELL

# Each level's depth, and the sides of its filters after the 1 × 1 that takes in its features.
_LEVELS = ((32, (3, 3)), (32, (3, 3)), (48, (3, 1)), (48, (3, 1)))
_PIXEL_DEPTH = 32


@dataclass(frozen=True, eq=False)
class MapNetwork:
    """Weights. Each matrix but `by_band` ends in a row of biases.

    Attributes:
        levels: Finest first, the filters of each: (side² · depth + 1, next depth). With none, a
            pixel's class depends on its own bands alone.
        by_band: (bands + 1, depth), from a pixel's bands to its hidden units.
        by_unit: (depth + 1, classes), from those to its scores.
    """

    levels: list[list[FloatArray]]
    by_band: FloatArray
    by_unit: FloatArray

    @classmethod
    def random(
        cls, lengths: Sequence[int], n_bands: int, n_classes: int, rng: np.random.Generator
    ) -> "MapNetwork":
        """An untrained one, for features of these `lengths` at each level."""

        def matrix(n_inputs: int, depth: int, gain: float) -> FloatArray:
            weights = rng.normal(0, gain / np.sqrt(n_inputs), (n_inputs, depth))
            return np.vstack([weights, np.zeros(depth)]).astype(np.float32)

        levels, below = [], _PIXEL_DEPTH
        for length, (depth, sides) in zip(lengths, _LEVELS, strict=True):
            inner = [matrix(side**2 * depth, depth, 1.4) for side in sides[:-1]]
            last = matrix(sides[-1] ** 2 * depth, below, 0.7)
            levels.append([matrix(length, depth, 1), *inner, last])
            below = depth
        return cls(levels, matrix(n_bands, _PIXEL_DEPTH, 0.7), matrix(_PIXEL_DEPTH, n_classes, 0.3))

    @property
    def matrices(self) -> list[FloatArray]:
        return [self.by_band, self.by_unit, *(each for level in self.levels for each in level)]

    @property
    def spare(self) -> list[int]:
        """The cells that each level's features must have around the pixels."""
        return spare_cells([[_side(*pair) for pair in pairwise(each)] for each in self.levels])

    def cut(self, n_levels: int) -> "MapNetwork":
        """The same weights, without the coarser levels."""
        return MapNetwork(self.levels[:n_levels], self.by_band, self.by_unit)

    def classify(
        self, grids: Sequence[FloatArray], planes: FloatArray, with_probabilities: bool
    ) -> tuple[IntArray, FloatArray | None]:
        """Each pixel's class from 1, and (classes, H, W), for `planes` and their features."""
        size, depth = planes.shape[1:], self.by_band.shape[1]
        cells = np.empty((size[0] // CELL + 2, size[1] // CELL + 2, depth), np.float32)
        cells[:] = self.by_band[-1]
        if self.levels:
            cells += self._forward([each[None] for each in grids])[0][-1][0]
        classes = np.empty(size, np.uint8)
        shape = self.by_unit.shape[1], *size
        probabilities = np.empty(shape, np.float32) if with_probabilities else None
        native.classify_pixels(
            cells, planes, self.by_band[:-1], self.by_unit, classes, probabilities
        )
        return classes, probabilities

    def gradients(
        self, grids: Sequence[FloatArray], blends: FloatArray, bands: FloatArray, truth: IntArray
    ) -> list[FloatArray]:
        """Of the mean cross-entropy of some pixels of some crops, by each of the `matrices`.

        Args:
            grids: (crops, rows, columns, length) for each level.
            blends: (crops, pixels, cells), each pixel's share of each cell of the finest output.
            bands: (crops, pixels, bands).
            truth: (crops, pixels), counted from 0.
        """
        outputs, bands = self._forward(grids), bands.reshape(truth.size, -1)
        units = bands @ self.by_band[:-1] + self.by_band[-1]
        if self.levels:
            cells = outputs[0][-1]
            units += (blends @ cells.reshape(len(cells), -1, cells.shape[3])).reshape(units.shape)
        np.maximum(units, 0, out=units)
        # Classes first: NumPy is slow along short rows.
        errors = self.by_unit[:-1].T @ units.T + self.by_unit[-1][:, None]
        errors = np.exp((errors - errors.max(axis=0)).clip(-30))
        errors /= errors.sum(axis=0)
        errors[truth.ravel(), np.arange(truth.size)] -= 1
        errors /= truth.size
        delta = errors.T @ self.by_unit[:-1].T
        delta *= units > 0
        gradients = [
            np.vstack([bands.T @ delta, delta.sum(axis=0)]),
            np.vstack([(errors @ units).T, errors.sum(axis=1)]),
        ]
        for level, (filters, layers) in enumerate(zip(self.levels, outputs, strict=True)):
            if level == 0:
                delta = blends.transpose(0, 2, 1) @ delta.reshape(*truth.shape, -1)
                delta = delta.reshape(layers[-1].shape)
            else:
                native.enlargement_gradient(delta, delta := np.empty_like(layers[-1]))
            own = [np.empty_like(each) for each in filters]
            for number in reversed(range(len(filters))):
                native.weight_gradient(given := layers[number], delta, own[number])
                if number:
                    native.input_gradient(
                        given, filters[number], delta, delta := np.empty_like(given)
                    )
            gradients += own
        return gradients

    def _forward(self, grids: Sequence[FloatArray]) -> list[list[FloatArray]]:
        """For each level, its features and what each filter gave."""
        outputs: list[list[FloatArray]] = []
        for grid, filters in reversed(list(zip(grids, self.levels, strict=True))):
            sums = np.empty((*grid.shape[:3], filters[0].shape[1]), np.float32)
            if outputs:
                native.enlarge(outputs[0][-1], sums)
            native.convolve(grid, filters[0], bool(outputs), True, sums)
            layers = [grid, sums]
            for before, weights in pairwise(filters):
                rows, columns = (n - _side(before, weights) + 1 for n in layers[-1].shape[1:3])
                out = np.empty((len(grid), rows, columns, weights.shape[1]), np.float32)
                native.convolve(layers[-1], weights, False, weights is not filters[-1], out)
                layers.append(out)
            outputs.insert(0, layers)
        return outputs


def spare_cells(sides: Sequence[Sequence[int]] | None = None) -> list[int]:
    """`MapNetwork.spare` for filters of these sides, or for an untrained network."""
    spare, needed = [], 1
    for level in [each for _, each in _LEVELS] if sides is None else sides:
        spare.append(needed + sum(side // 2 for side in level))
        needed = spare[-1] // 2 + 1
    return spare


def _side(before: FloatArray, weights: FloatArray) -> int:
    return isqrt(len(weights) // before.shape[1])
