"""The patches of one picture of any size. `nn/dense.py` does this for batches of known sizes."""

import math
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from fisherkit.descriptors.dense import DenseSift, GridDescriptor
from fisherkit.descriptors.grid import CELLS_PER_SIDE, PatchGrid
from fisherkit.nn import descriptors
from fisherkit.nn.export.pictures import exact, grey, resized, sides_of, size_of


class _Level(NamedTuple):
    """Cells lie every `pitch` pixels; `tops` and `lefts` are those of each patch's 4 × 4."""

    planes: Tensor
    pitch: int
    tops: Tensor
    lefts: Tensor


class Levels:
    """As a `Pyramid` of one picture.

    A graph cannot leave out a level that is too small for a patch. So it is stretched to hold
    one, and its patches are not `usable`.
    """

    def __init__(self, planes: Tensor, grid: PatchGrid) -> None:
        self._grid, self._levels = grid, list[_Level]()
        original, patch = size_of(planes), exact(grid.patch)
        positions, usable = [], []
        for level in range(grid.n_scales):
            wanted = (original * exact(2 ** (-level / 2))).round()
            size, step = wanted.maximum(patch), grid.step_at(level)
            planes, pitch = resized(planes, size), math.gcd(step, grid.cell)
            counts = ((size - patch) / exact(step) + exact(1)).long().unbind()
            tops, lefts = (torch.arange(count) * step for count in counts)
            cells = torch.arange(CELLS_PER_SIDE) * grid.cell
            places = ((each[:, None] + cells) // pitch for each in (tops, lefts))
            self._levels.append(_Level(planes, pitch, *places))

            y, x = (
                ((each.double() + patch / 2) / side - 0.5).float()
                for each, side in zip((tops, lefts), size.split(1), strict=True)
            )
            x, y = (each.expand(counts).flatten() for each in (x, y[:, None]))
            positions.append(torch.stack([x, y, torch.full_like(x, level / 2)], dim=1))
            fits = wanted >= patch if level else wanted == wanted
            usable.append((fits[:1] & fits[1:]).expand(x.shape))
        self.positions, self.usable = torch.cat(positions)[None], torch.cat(usable)[None]

    def describe(self, descriptor: GridDescriptor) -> Tensor:
        """(1, N, length), finest scale first and each scale in reading order."""
        is_sift = isinstance(descriptor, DenseSift)
        cells_of = self._sift_cells if is_sift else self._colour_cells
        values = torch.cat([_gather(cells_of(level), level) for level in self._levels])
        if isinstance(descriptor, DenseSift):
            window = torch.tensor(descriptors.sift_window(self._grid.cell), dtype=torch.float32)
            values = descriptors.root_sift(values * window, descriptor)
        return values[None]

    def _colour_cells(self, level: _Level) -> Tensor:
        means = partial(_cell_means, cell=self._grid.cell, pitch=level.pitch)
        return descriptors.colour_cells(level.planes, means)

    def _sift_cells(self, level: _Level) -> Tensor:
        cell, plane = self._grid.cell, grey(level.planes, int(level.planes.shape[1]))[0, 0]
        (rows, heights), (columns, widths) = (
            descriptors.neighbours(torch.arange(side + cell - 1), side - 1, cell)
            for side in sides_of(level.planes)
        )
        above, middle, below = plane[rows]
        dy = ((below - above) / heights[:, None]).index_select(1, columns[1])
        dx = (middle.index_select(1, columns[2]) - middle.index_select(1, columns[0])) / widths
        # ONNX has only the arctangent of a quotient.
        angle = dy.atan2(dx.masked_fill(dx == 0, 1e-30)) * (descriptors.ORIENTATIONS / math.tau)
        triangles = torch.tensor(descriptors.sift_triangles(cell), dtype=torch.float32)
        magnitude = (dx * dx + dy * dy).sqrt()
        return descriptors.sift_cells(
            angle[None, None], magnitude[None, None], triangles, level.pitch
        )


def _cell_means(planes: Tensor, cell: int, pitch: int) -> Tensor:
    """By running sums, since ONNX Runtime pools in float32 only."""
    for axis, padding in ((2, (0, 0, 1, 0)), (3, (1, 0))):
        starts = torch.arange(0, planes.shape[axis] - cell + 1, pitch)
        sums = pad(planes.cumsum(axis), padding)
        planes = sums.index_select(axis, starts + cell) - sums.index_select(axis, starts)
    return planes / exact(cell * cell)


def _gather(cells: Tensor, level: _Level) -> Tensor:
    """(patches, 16·depth) from a map (1, depth, rows, columns)."""
    index = level.tops[:, None, :, None] * cells.shape[3] + level.lefts[:, None]
    return cells[0].flatten(1).T[index.flatten(0, 1)].flatten(1)
