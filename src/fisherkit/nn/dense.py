"""Dense SIFT and colour statistics on tensors, for a batch of pictures of any sizes.

Pictures are padded to one size. As in the kernels, each cell is computed once, into a map from
which patches are gathered; nothing that a picture's patches gather depends on the padding.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from fisherkit.data.samples import Picture
from fisherkit.descriptors.dense import ColourStatistics, DenseSift, GridDescriptor, grey_weights
from fisherkit.descriptors.grid import CELLS_PER_SIDE, PatchGrid
from fisherkit.nn.transfer import padded, upload

DESCRIPTORS = (DenseSift, ColourStatistics)

_ORIENTATIONS = 8
_CLIP = 0.2
_TINY = 1e-30


class Level(NamedTuple):
    """`planes` (B, bands, H, W), and each picture's own height and width, `sizes` (B, 2)."""

    planes: Tensor
    sizes: Tensor


class Canvas:
    """Pictures gathered on the host, ready to be fetched. A mask is one more plane."""

    def __init__(self, pictures: Sequence[Picture], device: torch.device) -> None:
        self.device, self.n_bands = device, pictures[0].pixels.shape[2]
        self.sizes = [picture.pixels.shape[:2] for picture in pictures]
        planes = [picture.pixels.transpose(2, 0, 1) for picture in pictures]
        if any(picture.mask is not None for picture in pictures):
            for number, picture in enumerate(pictures):
                mask = np.ones(self.sizes[number], bool) if picture.mask is None else picture.mask
                planes[number] = np.concatenate([planes[number], mask[None]])
        self.planes = padded(planes, device, torch.float32)


class Pyramid:
    """The levels of a canvas on the device, and the patches of a grid on them.

    With `most`, a picture with more patches keeps a random choice of so many.

    Attributes:
        positions: (B, N, 3), as in `Strip`.
        usable: (B, N), false for padding and outside a mask.
    """

    def __init__(
        self,
        canvas: Canvas,
        grid: PatchGrid,
        most: int | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        self._grid, self._device, self._n_bands = grid, canvas.device, canvas.n_bands
        self._pitch = math.gcd(grid.step, grid.cell)
        own = [[size, *grid.level_sizes(*size)] for size in canvas.sizes]
        depth = max(map(len, own))
        # A picture that has run out of levels keeps its last size, and gives no more patches.
        sizes = np.array([each + each[-1:] * (depth - len(each)) for each in own])
        shapes = (sizes[:, 1:] - grid.patch) // grid.step + 1
        counts = shapes.prod(axis=2) * (np.arange(1, depth) < [[len(each)] for each in own])

        on_device = upload(sizes, self._device, torch.int64)
        level = Level(canvas.planes.to(self._device, non_blocking=True), on_device[:, 0])
        self._levels = []
        for number in range(1, depth):
            old, new = sizes[:, number - 1], sizes[:, number]
            if (old != new).any():
                level = _resized(level, on_device[:, number], new.max(axis=0), (old / new).max())
            self._levels.append(level)
        self._place_patches(on_device[:, 1:], counts)
        if level.planes.shape[1] > self._n_bands:
            self.usable &= self._gather(self._mask_cells).mean(dim=1) > 0.5
        if most is not None and most < self.usable.shape[1]:
            self._keep(most, generator)

    def describe(self, descriptor: GridDescriptor) -> Tensor:
        """(B, N, length), finest scale first and each scale in reading order."""
        if not isinstance(descriptor, DenseSift):
            return self._gather(self._colour_cells).mT
        cell = self._grid.cell
        luma = upload(grey_weights(self._n_bands), self._device)[:, None, None]
        values = self._gather(lambda level: self._sift_cells(level, luma))
        values *= upload(_window(cell), self._device)[:, None]
        is_flat = values.sum(dim=1, keepdim=True) < descriptor.min_contrast * (3 * cell + 1) ** 2
        limit = _CLIP * torch.linalg.vector_norm(values, dim=1, keepdim=True)
        values.clamp_(max=limit.masked_fill_(is_flat, 0))
        return values.div_(values.sum(dim=1, keepdim=True) + _TINY).sqrt_().mT

    def _place_patches(self, sizes: Tensor, counts: np.ndarray) -> None:
        """Number each picture's patches, and find their cells in the joined maps of all levels."""
        grid, pitch, device = self._grid, self._pitch, self._device
        maps = np.array([self._map_shape(level) for level in self._levels])
        areas = maps.prod(axis=1)
        firsts, widths = upload(np.stack([areas.cumsum() - areas, maps[:, 1]]), device, torch.int64)
        ends = counts.cumsum(axis=1)
        starts, stops = upload(np.stack([ends - counts, ends]), device, torch.int64)

        numbers = torch.arange(int(ends.max()), device=device).expand(len(counts), -1)
        self.usable = numbers < stops[:, -1:]
        numbers = numbers * self.usable
        levels = torch.searchsorted(stops, numbers, right=True)
        heights, lengths = (each.gather(1, levels) for each in sizes.unbind(2))
        within, columns = (
            numbers - starts.gather(1, levels),
            (lengths - grid.patch) // grid.step + 1,
        )
        top, left = within // columns * grid.step, within % columns * grid.step
        # Rounded as the kernels' are, or one on the edge of a pyramid's region could change sides.
        centres = torch.stack([left, top], dim=2).double() + grid.patch / 2
        centres = centres / torch.stack([lengths, heights], dim=2) - 0.5
        self.positions = torch.cat([centres.float(), levels[..., None] / 2], dim=2)

        steps, width = torch.arange(CELLS_PER_SIDE, device=device) * grid.cell, widths[levels]
        rows = firsts[levels][:, None] + (top[:, None] + steps[:, None]) // pitch * width[:, None]
        across = (left[:, None] + steps[:, None]) // pitch
        self._cells = (rows[:, :, None] + across[:, None]).flatten(1, 2)  # (B, 16, N)

    def _keep(self, most: int, generator: torch.Generator | None) -> None:
        draws = torch.rand(self.usable.shape, generator=generator, device=self._device)
        kept = (draws + self.usable).topk(most, dim=1).indices.sort(dim=1).values
        self.usable = self.usable.gather(1, kept)
        self.positions = self.positions.take_along_dim(kept[:, :, None], dim=1)
        self._cells = self._cells.take_along_dim(kept[:, None], dim=2)

    def _map_shape(self, level: Level) -> list[int]:
        return [(side - self._grid.cell) // self._pitch + 1 for side in level.planes.shape[2:]]

    def _gather(self, cells_of: Callable[[Level], Tensor]) -> Tensor:
        """(B, 16·depth, N) from each level's map (B, depth, rows, columns)."""
        maps = torch.cat([cells_of(level).flatten(2) for level in self._levels], dim=2)
        index = self._cells[:, :, None].expand(-1, -1, maps.shape[1], -1)
        return maps[:, None].expand(-1, index.shape[1], -1, -1).gather(3, index).flatten(1, 2)

    def _mask_cells(self, level: Level) -> Tensor:
        return avg_pool2d(level.planes[:, -1:], self._grid.cell, self._pitch)

    def _colour_cells(self, level: Level) -> Tensor:
        planes = level.planes[:, : self._n_bands].double()  # E[x²] − E[x]² cancels in float32
        means = avg_pool2d(planes, self._grid.cell, self._pitch)
        squares = avg_pool2d(planes * planes, self._grid.cell, self._pitch)
        deviations = (squares - means * means).float().clamp_(min=0).sqrt_()
        return torch.stack([means.float(), deviations], dim=2).flatten(1, 2)

    def _sift_cells(self, level: Level, luma: Tensor) -> Tensor:
        cell, pitch = self._grid.cell, self._pitch
        grey = (level.planes[:, : self._n_bands] * luma).sum(dim=1)
        # The pixels under all the triangular filters, with replicated borders.
        rows, columns = (
            _neighbours(level.sizes[:, axis], cell // 2 - cell + 1, grey.shape[1 + axis] + cell - 1)
            for axis in (0, 1)
        )
        above, middle, below = (_take(grey, 1, each) for each in rows)
        dy = _take((below - above) / (rows[2] - rows[0])[:, :, None], 2, columns[1])
        dx = _take(middle, 2, columns[2]) - _take(middle, 2, columns[0])
        dx /= (columns[2] - columns[0])[:, None]

        angle = torch.atan2(dy, dx)[:, None] * (_ORIENTATIONS / (2 * math.pi))
        magnitude, lower = torch.hypot(dx, dy)[:, None], angle.floor()
        share, bins = (angle - lower) * magnitude, lower.long()
        maps = grey.new_zeros(len(grey), _ORIENTATIONS, *dx.shape[1:])
        maps.scatter_(1, bins % _ORIENTATIONS, magnitude - share)
        maps.scatter_(1, (bins + 1) % _ORIENTATIONS, share)
        # A triangular filter is a box filter applied twice.
        maps = avg_pool2d(avg_pool2d(maps, (cell, 1), 1), (cell, 1), (pitch, 1), divisor_override=1)
        return avg_pool2d(avg_pool2d(maps, (1, cell), 1), (1, cell), (1, pitch), divisor_override=1)


def _take(values: Tensor, axis: int, index: Tensor) -> Tensor:
    """Each picture's own `index` (B, n) along one axis."""
    shape = [-1 if each == axis else size for each, size in enumerate(values.shape)]
    return values.gather(axis, _along(index, axis, values.ndim).expand(shape))


def _along(values: Tensor, axis: int, ndim: int) -> Tensor:
    return values.reshape(len(values), *(-1 if each == axis else 1 for each in range(1, ndim)))


def _neighbours(sizes: Tensor, first: int, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """For central differences that are one-sided at the borders: before, at and after."""
    last = sizes[:, None] - 1
    at = torch.arange(first, first + count, device=sizes.device).clamp(min=0).minimum(last)
    return (at - 1).clamp(min=0), at, (at + 1).minimum(last)


def _resized(level: Level, sizes: Tensor, shape: Sequence[int], most_shrunk: float) -> Level:
    """The kernels' triangular filter, which widens when it shrinks."""
    planes, device = level.planes, sizes.device
    taps = torch.arange(1, 1 + math.ceil(2 * max(1, most_shrunk)), device=device)[:, None, None]
    for axis in (0, 1):
        old, new = level.sizes[:, axis, None], sizes[:, axis, None]
        scale = old.double() / new
        radius = scale.clamp(min=1)
        at = torch.arange(int(shape[axis]), device=device).minimum(new - 1)
        centres = (at + 0.5) * scale - 0.5
        sources = (centres - radius).floor().long() + taps
        inside = sources.clamp(min=0).minimum(old - 1)
        weights = (1 - (sources - centres).abs() / radius).clamp(min=0) * (sources == inside)
        weights = (weights / weights.sum(dim=0)).float()
        total = _take(planes, 2 + axis, inside[0]).mul_(_along(weights[0], 2 + axis, 4))
        for index, weight in zip(inside[1:], weights[1:], strict=True):
            total.addcmul_(_take(planes, 2 + axis, index), _along(weight, 2 + axis, 4))
        planes = total
    return Level(planes, sizes)


def _window(cell: int) -> np.ndarray:
    """The flat window (128,): each cell weighs the mean over it of a Gaussian two cells wide."""
    centres = cell * (np.arange(CELLS_PER_SIDE)[:, None] - 1.5)
    means = np.exp(-(((np.arange(1 - cell, cell) - centres) / (2 * cell)) ** 2) / 2).mean(axis=1)
    return np.outer(means, means).repeat(_ORIENTATIONS)
