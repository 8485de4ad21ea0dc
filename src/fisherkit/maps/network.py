"""The head of a class map: a small network from the coarsest cells down to single pixels.

Each level adds its features to what the coarser one handed down, and filters the sum. A pixel then
blends its four nearest cells and adds its own bands and its contrast with some neighbours, so edges
and thin lines follow the picture and not the grid.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import isqrt
from typing import TYPE_CHECKING

import numpy as np

from fisherkit._kernels import native
from fisherkit.arrays import FloatArray, IntArray
from fisherkit.maps.features import CELL

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Each level's depth, and the sides of its filters after the 1 × 1 that takes in its features.
_LEVELS = ((32, (3, 3)), (32, (3, 3)), (48, (3, 1)), (48, (3, 1)))
_PIXEL_DEPTH = 32
# A pixel is compared with these in the first band. Differences are small, hence the gain.
_NEIGHBOURS = ((-1, 0), (1, 0), (0, -1), (0, 1), (-2, -2), (-2, 2), (2, -2), (2, 2))
_CONTRAST = 3


@dataclass(frozen=True, eq=False)
class MapNetwork:
    """Weights. Each matrix ends in a row of biases.

    Attributes:
        levels: Finest first, the filters of each: (side² · depth + 1, next depth). With none, a
            pixel's class depends on its own inputs alone.
        by_input: (bands + neighbours + 1, depth), from a pixel's inputs to its hidden units.
        by_unit: (depth + 1, classes), from those to its scores.
    """

    levels: list[list[FloatArray]]
    by_input: FloatArray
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
        # The neighbours start without weight, or a noisy picture would drown all else at first.
        by_input = np.pad(matrix(n_bands, _PIXEL_DEPTH, 0.7), [(0, len(_NEIGHBOURS)), (0, 0)])
        return cls(levels, by_input, matrix(_PIXEL_DEPTH, n_classes, 0.3))

    @property
    def matrices(self) -> list[FloatArray]:
        return [self.by_input, self.by_unit, *(each for level in self.levels for each in level)]

    @property
    def spare(self) -> list[int]:
        """The cells that each level's features must have around the pixels."""
        return spare_cells([[_side(*pair) for pair in pairwise(each)] for each in self.levels])

    def cut(self, n_levels: int) -> "MapNetwork":
        """The same weights, without the coarser levels."""
        return MapNetwork(self.levels[:n_levels], self.by_input, self.by_unit)

    def classify(
        self, grids: Sequence[FloatArray], planes: FloatArray, margin: int, with_probabilities: bool
    ) -> tuple[IntArray, FloatArray | None]:
        """Each pixel's class from 1, and (classes, H, W), for `planes` without their `margin`."""
        size, depth = np.subtract(planes.shape[1:], 2 * margin), self.by_input.shape[1]
        if self.levels:
            cells = self._forward([each[None] for each in grids])[0][-1][0]
        else:
            cells = np.zeros((*(size // CELL + 2), depth), np.float32)
        cells += self.by_input[-1]
        classes = np.empty(size, np.uint8)
        shape = self.by_unit.shape[1], *size
        probabilities = np.empty(shape, np.float32) if with_probabilities else None
        taps = np.add(taps_of(len(planes)), (0, margin, margin))
        by_tap = _contrasts(len(taps)) @ self.by_input[:-1]
        native.classify_pixels(cells, planes, taps, by_tap, self.by_unit, classes, probabilities)
        return classes, probabilities

    def gradients(
        self, grids: Sequence[FloatArray], pixels: IntArray, tapped: FloatArray, truth: IntArray
    ) -> list[FloatArray]:
        """Of the mean cross-entropy of some pixels of some crops, by each of the `matrices`.

        Args:
            grids: (crops, rows, columns, length) for each level.
            pixels: (crops, pixels, 2), the row and column of each in its crop.
            tapped: (crops, pixels, taps), the values at `taps_of` around each.
            truth: (crops, pixels), counted from 0.
        """
        outputs = self._forward(grids)
        inputs = tapped.reshape(truth.size, -1) @ _contrasts(tapped.shape[2])
        units = inputs @ self.by_input[:-1] + self.by_input[-1]
        if self.levels:
            cells = outputs[0][-1]
            blends = _blends(pixels, cells.shape[1])
            units += blends @ cells.reshape(-1, cells.shape[3])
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
            np.vstack([inputs.T @ delta, delta.sum(axis=0)]),
            np.vstack([(errors @ units).T, errors.sum(axis=1)]),
        ]
        for level, (filters, layers) in enumerate(zip(self.levels, outputs, strict=True)):
            if level == 0:
                delta = (blends.T @ delta).reshape(layers[-1].shape)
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


def taps_of(n_bands: int) -> IntArray:
    """(taps, 3): the band of each value that a pixel reads, and its rows and columns from it."""
    return np.array([*((band, 0, 0) for band in range(n_bands)), *((0, *n) for n in _NEIGHBOURS)])


def _contrasts(n_taps: int) -> FloatArray:
    """(taps, inputs): the bands stay, and the neighbours become differences from the pixel."""
    matrix, n_bands = np.eye(n_taps, dtype=np.float32), n_taps - len(_NEIGHBOURS)
    matrix[0, n_bands:] = -1
    matrix[:, n_bands:] *= _CONTRAST
    return matrix


def _blends(pixels: IntArray, side: int) -> "csr_array":
    """Each pixel's bilinear shares of the cells of all crops, which have a margin of one."""
    from scipy.sparse import csr_array

    (row, column), (down, across) = np.divmod(np.moveaxis(pixels, 2, 0) + (CELL + 1) / 2, CELL)
    first = (np.arange(len(pixels))[:, None] * side + row) * side + column
    cells = first.astype(np.int32)[..., None] + np.array([0, 1, side, side + 1], np.int32)
    shares = np.stack([y * x for y in (CELL - down, down) for x in (CELL - across, across)], axis=2)
    starts = np.arange(0, cells.size + 1, 4, dtype=np.int32)
    parts = np.float32(shares.ravel() / CELL**2), cells.ravel(), starts
    return csr_array(parts, shape=(first.size, len(pixels) * side**2))


def _side(before: FloatArray, weights: FloatArray) -> int:
    return isqrt(len(weights) // before.shape[1])
