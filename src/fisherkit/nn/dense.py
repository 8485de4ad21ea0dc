"""Dense SIFT and colour statistics on tensors, for a batch of pictures of any sizes.

Pictures are padded to one size. As in the kernels, each cell is computed once, into a map from
which patches are gathered; nothing that a picture's patches gather depends on the padding.
Launching an operation costs as much as running a small one, so tables of indices are made for all
levels at once.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from fisherkit.descriptors.dense import ColourStatistics, DenseSift, GridDescriptor, grey_weights
from fisherkit.descriptors.grid import CELLS_PER_SIDE, PatchGrid
from fisherkit.images.samples import Picture
from fisherkit.nn.descriptors import (
    ORIENTATIONS,
    colour_cells,
    neighbours,
    root_sift,
    sift_cells,
    sift_triangles,
    sift_window,
)
from fisherkit.nn.host_copies import padded, upload

DESCRIPTORS = (DenseSift, ColourStatistics)


class Canvas:
    """Pictures gathered on the host, ready to be fetched. A mask is one more plane.

    Tall pictures are transposed, so that they need less padding beside wide ones.
    """

    def __init__(self, pictures: Sequence[Picture], device: torch.device) -> None:
        self.device, self.n_bands = device, pictures[0].pixels.shape[2]
        self.sizes = [picture.pixels.shape[:2] for picture in pictures]
        planes = [picture.pixels.transpose(2, 0, 1) for picture in pictures]
        if any(picture.mask is not None for picture in pictures):
            for number, picture in enumerate(pictures):
                mask = np.ones(self.sizes[number], bool) if picture.mask is None else picture.mask
                planes[number] = np.concatenate([planes[number], mask[None]])
        self.is_tall = np.array([height > width for height, width in self.sizes])
        planes = [
            each.mT if tall else each for each, tall in zip(planes, self.is_tall, strict=True)
        ]
        self.planes = padded(planes, device, torch.float32)


class Pyramid:
    """The levels of a canvas on the device, and the patches of a grid on them.

    Attributes:
        positions: (B, N, 3), as in `Strip`.
        usable: (B, N), false for padding and outside a mask.
    """

    def __init__(self, canvas: Canvas, grid: PatchGrid) -> None:
        self._grid, self._device, self._n_bands = grid, canvas.device, canvas.n_bands
        self._pitch = math.gcd(grid.step, *grid.later_steps, grid.cell)
        own = [[size, *grid.level_sizes(*size)] for size in canvas.sizes]
        depth = max(map(len, own))
        # A picture that has run out of levels keeps its last size, and gives no more patches.
        sizes = np.array([each + each[-1:] * (depth - len(each)) for each in own])
        self._steps = np.array([grid.step_at(level) for level in range(depth - 1)])
        shapes = (sizes[:, 1:] - grid.patch) // self._steps[:, None] + 1
        counts = shapes.prod(axis=2) * (np.arange(1, depth) < [[len(each)] for each in own])

        laid = np.where(canvas.is_tall[:, None, None], sizes[..., ::-1], sizes)
        self._laid_sizes, self._is_tall = laid[:, 1:], canvas.is_tall
        self._levels = list(_levels(canvas.planes.to(self._device, non_blocking=True), laid))
        self._place_patches(upload(sizes[:, 1:], self._device, torch.int64), counts)
        if canvas.planes.shape[1] > self._n_bands:
            cells = (self._cell_means(level[:, -1:]) for level in self._levels)
            self.usable &= self._gather(cells).mean(dim=1) > 0.5

    def describe(self, descriptor: GridDescriptor) -> Tensor:
        """(B, N, length), finest scale first and each scale in reading order."""
        if not isinstance(descriptor, DenseSift):
            bands = (level[:, : self._n_bands] for level in self._levels)
            return self._gather(colour_cells(each, self._cell_means) for each in bands).mT
        window = upload(sift_window(self._grid.cell), self._device)
        return root_sift(self._gather(self._sift_cells()).mul_(window[:, None]), descriptor).mT

    def _place_patches(self, sizes: Tensor, counts: np.ndarray) -> None:
        """Number each picture's patches, and find their cells in the joined maps of all levels."""
        grid, pitch, device = self._grid, self._pitch, self._device
        maps = np.array([self._map_shape(level) for level in self._levels])
        areas, ends, is_tall = maps.prod(axis=1), counts.cumsum(axis=1), self._is_tall[:, None]
        strides = np.where(is_tall, 1, maps[:, 1]), np.where(is_tall, maps[:, 1], 1)
        offsets = ends - counts, areas.cumsum() - areas
        tables = np.broadcast_arrays(ends, *offsets, *strides, self._steps)
        stops, *by_level = upload(np.stack(tables), device, torch.int64)

        numbers = torch.arange(int(ends.max()), device=device).expand(len(counts), -1)
        self.usable = numbers < stops[:, -1:]
        numbers = numbers * self.usable
        levels = torch.searchsorted(stops, numbers, right=True)
        heights, lengths, starts, firsts, row_strides, column_strides, step = (
            each.gather(1, levels) for each in (*sizes.unbind(2), *by_level)
        )
        within, columns = numbers - starts, (lengths - grid.patch) // step + 1
        top, left = within // columns * step, within % columns * step
        # Rounded as the kernels' are, or one on the edge of a pyramid's region could change sides.
        centres = torch.stack([left, top], dim=2).double() + grid.patch / 2
        centres = centres / torch.stack([lengths, heights], dim=2) - 0.5
        self.positions = torch.cat([centres.float(), levels[..., None] / 2], dim=2)

        steps = torch.arange(CELLS_PER_SIDE, device=device)[:, None] * grid.cell
        rows = firsts[:, None] + (top[:, None] + steps) // pitch * row_strides[:, None]
        across = (left[:, None] + steps) // pitch * column_strides[:, None]
        self._cells = (rows[:, :, None] + across[:, None]).flatten(1, 2)  # (B, 16, N)

    def _map_shape(self, level: Tensor) -> list[int]:
        return [(side - self._grid.cell) // self._pitch + 1 for side in level.shape[2:]]

    def _gather(self, cells: Iterable[Tensor]) -> Tensor:
        """(B, 16·depth, N) from each level's map (B, depth, rows, columns)."""
        maps = torch.cat([each.flatten(2) for each in cells], dim=2)
        index = self._cells[:, :, None].expand(-1, -1, maps.shape[1], -1)
        return maps[:, None].expand(-1, index.shape[1], -1, -1).gather(3, index).flatten(1, 2)

    def _cell_means(self, planes: Tensor) -> Tensor:
        return avg_pool2d(avg_pool2d(planes, self._pitch), self._grid.cell // self._pitch, 1)

    def _sift_cells(self) -> Iterator[Tensor]:
        cell, pitch, device = self._grid.cell, self._pitch, self._device
        luma = upload(grey_weights(self._n_bands)[:, None, None], device)
        triangles = upload(sift_triangles(cell), device)
        # Transposing a picture takes each angle from a quarter turn.
        turns = np.stack([self._is_tall / 4, np.where(self._is_tall, -1, 1) / (2 * math.pi)])
        offset, gain = upload(ORIENTATIONS * turns[..., None, None, None], device)
        for level, (rows, heights), (columns, widths) in zip(
            self._levels, *self._neighbours(), strict=True
        ):
            grey = (level[:, : self._n_bands] * luma).sum(dim=1, keepdim=True)
            above, middle, below = (grey.gather(2, each) for each in _spread(rows, grey, 2))
            left, centre, right = _spread(columns, middle, 3)
            dy = below.sub_(above).div_(heights).gather(3, centre)
            dx = middle.gather(3, right).sub_(middle.gather(3, left)).div_(widths)
            angle = offset.addcmul(dy.atan2(dx), gain)
            yield sift_cells(angle, dx.hypot(dy), triangles, pitch)

    def _neighbours(self) -> Iterator[Iterable[tuple[Tensor, Tensor]]]:
        """For each axis and level, the tables of `neighbours`."""
        cell, device = self._grid.cell, self._device
        for axis in (0, 1):
            lengths = [level.shape[2 + axis] + cell - 1 for level in self._levels]
            at, (last,) = _runs(lengths, device, self._laid_sizes[..., axis] - 1)
            tables = neighbours(at, last, cell)
            yield zip(*(_split_along(each, lengths, axis) for each in tables), strict=True)


def _levels(planes: Tensor, sizes: np.ndarray) -> Iterator[Tensor]:
    """Planes (B, bands, H, W) of `sizes[:, 0]`, resized to each later size in turn."""
    old, new = sizes[:, :-1], sizes[:, 1:]
    filters = [_filters(old[..., axis], new[..., axis], axis, planes.device) for axis in (0, 1)]
    for is_resized, *both in zip((old != new).any(axis=(0, 2)), *filters, strict=True):
        for axis, (sources, weights) in enumerate(both if is_resized else (), start=2):
            (index, weight), *others = zip(_spread(sources, planes, axis), weights, strict=True)
            total = planes.gather(axis, index).mul_(weight)
            for index, weight in others:
                total.addcmul_(planes.gather(axis, index), weight)
            planes = total
        yield planes


def _filters(
    old: np.ndarray, new: np.ndarray, axis: int, device: torch.device
) -> Iterable[tuple[Tensor, Tensor]]:
    """The kernels' triangular filter, which widens when it shrinks, for sizes (B, levels).

    For each level it gives the pixels that the taps read, and their weights.
    """
    lengths, n_taps = new.max(axis=0).tolist(), math.ceil(2 * max(1, (old / new).max()))
    at, (before, after) = _runs(lengths, device, old, new)
    scale = before.double() / after
    radius, centres = scale.clamp(min=1), (at.minimum(after - 1) + 0.5) * scale - 0.5
    taps = torch.arange(1, 1 + n_taps, device=device)[:, None, None]
    sources = (centres - radius).floor().long() + taps
    inside = sources.clamp(min=0).minimum(before - 1)
    weights = (1 - (sources - centres).abs() / radius).clamp(min=0) * (sources == inside)
    tables = inside, (weights / weights.sum(dim=0)).float()
    return zip(*(_split_along(each, lengths, axis) for each in tables), strict=True)


def _runs(lengths: list[int], device: torch.device, *values: np.ndarray) -> tuple[Tensor, Tensor]:
    """For runs laid end to end, each place's number in its run, and its run's `values` (B, ·)."""
    at = np.concatenate([np.arange(each) for each in lengths])
    on_device = upload(np.vstack([at, np.vstack(values).repeat(lengths, 1)]), device, torch.int64)
    return on_device[0], on_device[1:].unflatten(0, (len(values), -1))


def _split_along(table: Tensor, lengths: list[int], axis: int) -> Sequence[Tensor]:
    """Each run of a table (…, B, ·), as (…, B, 1, n, 1) for axis 0 and (…, B, 1, 1, n) for 1."""
    shaped = table[..., None, None, :] if axis else table[..., None, :, None]
    return shaped.split(lengths, dim=axis - 2)


def _spread(indices: Tensor, planes: Tensor, axis: int) -> Sequence[Tensor]:
    """Each of several indices along one axis of the planes, as `gather` takes it."""
    shape = (-1 if each == axis else size for each, size in enumerate(planes.shape))
    return indices.expand(-1, *shape).unbind()
