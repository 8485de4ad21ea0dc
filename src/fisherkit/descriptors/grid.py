"""The patch grid: where patches lie, at every scale of an image."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from fisherkit._kernels import native
from fisherkit.arrays import BoolArray, FloatArray
from fisherkit.images.samples import Picture

CELLS_PER_SIDE = 4
# A larger level is cut into strips, so that its descriptors are never all in memory.
MOST_PATCHES = 1 << 16


@dataclass(frozen=True)
class Strip:
    """Whole rows of patches at one scale: usually all of them.

    Attributes:
        planes: (bands, h, w), the pixels that the patches cover.
        shape: Rows and columns of patches.
        positions: (rows × columns, 3) in reading order: the centre as x/W − ½ and y/H − ½, and the
            log₂ of the scale.
        usable: (rows × columns,), whether a patch lies mostly inside the mask; None without one.
    """

    planes: FloatArray
    shape: tuple[int, int]
    positions: FloatArray
    usable: BoolArray | None


@dataclass(frozen=True)
class PatchGrid:
    """Patches of 4×4 cells of `cell` pixels, every `step` pixels, on a pyramid of ratio √2."""

    step: int = 4
    cell: int = 6
    n_scales: int = 5

    @property
    def patch(self) -> int:
        """The side of a patch, in pixels of its own level."""
        return CELLS_PER_SIDE * self.cell

    def patches_along(self, size: int) -> int:
        """How many patches fit along `size` pixels."""
        return max(0, (size - self.patch) // self.step + 1)

    def level_sizes(self, height: int, width: int) -> list[tuple[int, int]]:
        """The height and width of each level that holds a patch. The first always does."""
        factors = (2 ** (-level / 2) for level in range(1, self.n_scales))
        smaller = [(round(height * factor), round(width * factor)) for factor in factors]
        first = max(height, self.patch), max(width, self.patch)
        return [first, *(size for size in smaller if min(size) >= self.patch)]

    # Collections mostly repeat a few sizes, and for small images this is much of the work.
    @lru_cache(maxsize=64)  # noqa: B019 (grids are few and tiny)
    def positions(self, height: int, width: int, level: int, rows: range) -> FloatArray:
        """(len(rows) × columns, 3) as in `Strip`, for a level of this size."""
        columns = self.patches_along(width)
        positions = np.empty((len(rows), columns, 3), np.float32)
        positions[..., 0] = (np.arange(columns) * self.step + self.patch / 2) / width - 0.5
        positions[..., 1] = (np.array(rows)[:, None] * self.step + self.patch / 2) / height - 0.5
        positions[..., 2] = level / 2
        positions.flags.writeable = False
        return positions.reshape(-1, 3)

    def strips(self, picture: Picture) -> Iterator[Strip]:
        """The picture's patches, finest scale first. Each level is resized from the one before."""
        planes = np.ascontiguousarray(picture.pixels.transpose(2, 0, 1))
        mask = None if picture.mask is None else picture.mask[None].astype(np.float32)
        for level, (height, width) in enumerate(self.level_sizes(*planes.shape[1:])):
            planes = _resized(planes, height, width)
            mask = None if mask is None else _resized(mask, height, width)
            n_rows, n_columns = self.patches_along(height), self.patches_along(width)
            rows_per_strip = max(1, MOST_PATCHES // n_columns)
            for first in range(0, n_rows, rows_per_strip):
                rows = range(first, min(first + rows_per_strip, n_rows))
                pixels = slice(first * self.step, rows.stop * self.step + self.patch - 1)
                yield Strip(
                    np.ascontiguousarray(planes[:, pixels]),
                    (len(rows), n_columns),
                    self.positions(height, width, level, rows),
                    None if mask is None else self._mostly_inside(mask[0, pixels]),
                )

    def _mostly_inside(self, mask: FloatArray) -> BoolArray:
        for axis in (0, 1):
            windows = np.lib.stride_tricks.sliding_window_view(mask, self.patch, axis)
            mask = (windows[:: self.step] if axis == 0 else windows[:, :: self.step]).mean(axis=-1)
        return mask.ravel() > 0.5


def _resized(planes: FloatArray, height: int, width: int) -> FloatArray:
    if planes.shape[1:] == (height, width):
        return planes
    resized = np.empty((len(planes), height, width), np.float32)
    for band, plane in enumerate(planes):
        native.resize(plane[:, :, None], 1.0, resized[band : band + 1])
    return resized
