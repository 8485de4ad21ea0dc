"""What a detector sees: the texture of each cell, at several levels of a pyramid."""

import numpy as np

from fisherkit._kernels import native
from fisherkit.anomaly.scanning import Piece
from fisherkit.arrays import FloatArray
from fisherkit.pipeline.cells import halved

# The side of a cell at each level, in pixels. Level n sees the image halved n times.
CELLS = (4, 4, 8, 16, 32)

# A grid (rows, columns, length), and the places down and across at which it is read, in cells.
Reading = tuple[FloatArray, FloatArray, FloatArray]


def textures(piece: Piece) -> list[FloatArray]:
    """(rows, columns, length) for each level, as `cpp/textures.h` defines them."""
    planes, grids = piece.planes, list[FloatArray]()
    for level, cell in enumerate(CELLS):
        planes = halved(planes) if level else planes
        shape = *(side // cell for side in piece.around.size), native.texture_length(len(planes))
        grids.append(np.empty(shape, np.float32))
        native.cell_textures(planes, cell >> level, piece.brightness, grids[-1])
    return grids


def read(readings: list[Reading]) -> FloatArray:
    """(down, across, all the lengths): the grids side by side, blended between their cells."""
    _, down, across = readings[0]
    length = sum(grid.shape[2] for grid, _, _ in readings)
    values = np.empty((len(down), len(across), length), np.float32)
    native.read_grids(readings, values)
    return values


def pooled(grid: FloatArray, factor: int) -> FloatArray:
    """The means of squares of `factor` cells, a power of two, then `smoothed`."""
    for _ in range(factor.bit_length() - 1):
        down, across = (np.arange(0.5, side, 2, dtype=np.float32) for side in grid.shape[:2])
        grid = read([(grid, down, across)])
    return smoothed(grid)


def smoothed(values: FloatArray) -> FloatArray:
    """Each of (rows, columns, …) blended with its neighbours, by ¼, ½, ¼ along both axes."""
    for _ in range(2):
        pairs = np.concatenate([2 * values[:1], values[1:] + values[:-1], 2 * values[-1:]])
        values = (pairs[1:] + pairs[:-1]).swapaxes(0, 1)
    return values / 16
