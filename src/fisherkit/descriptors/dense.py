"""Dense SIFT and local colour statistics, with their projection fused into the kernels."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fisherkit._kernels import native
from fisherkit.arrays import FloatArray
from fisherkit.descriptors.grid import CELLS_PER_SIDE, MOST_PATCHES, PatchGrid, Strip
from fisherkit.descriptors.patches import Patches
from fisherkit.descriptors.scenes import Scene

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class GridDescriptor:
    """A descriptor that a kernel computes for every patch of a strip."""

    grid: PatchGrid = field(default_factory=PatchGrid)

    def length(self, n_bands: int) -> int:
        """The number of values in a descriptor, before any projection."""
        raise NotImplementedError

    def _fill(self, planes: FloatArray, affine: FloatArray | None, out: FloatArray) -> None:
        raise NotImplementedError

    def describe(self, scene: Scene, affine: FloatArray | None = None) -> Iterator[Patches]:
        width = self.length(scene.picture.pixels.shape[2]) if affine is None else affine.shape[1]
        affine = None if affine is None else affine.astype(np.float32)
        for strips in _chunks(scene.strips(self.grid)):
            positions = np.concatenate([strip.positions for strip in strips])
            descriptors = np.empty((len(positions), width), np.float32)
            start = 0
            for strip in strips:
                self._fill(strip.planes, affine, descriptors[start : start + len(strip.positions)])
                start += len(strip.positions)
            masks = [strip.usable for strip in strips if strip.usable is not None]
            grids = tuple(strip.shape for strip in strips)
            yield Patches(descriptors, positions, grids, np.concatenate(masks) if masks else None)


@dataclass(frozen=True)
class DenseSift(GridDescriptor):
    """RootSIFT of the grey image; index = orientation + 8·(cell x) + 32·(cell y).

    A patch whose contrast is under `min_contrast` gives zeros, as a flat one does.
    """

    min_contrast: float = 0.0005

    def length(self, n_bands: int) -> int:
        return CELLS_PER_SIDE**2 * 8

    def _fill(self, planes: FloatArray, affine: FloatArray | None, out: FloatArray) -> None:
        grid = self.grid
        native.dense_sift(grey(planes), grid.step, grid.cell, self.min_contrast, True, affine, out)


@dataclass(frozen=True)
class ColourStatistics(GridDescriptor):
    """The mean and standard deviation of each band, in each of a patch's 4×4 cells."""

    def length(self, n_bands: int) -> int:
        return CELLS_PER_SIDE**2 * 2 * n_bands

    def _fill(self, planes: FloatArray, affine: FloatArray | None, out: FloatArray) -> None:
        native.colour_statistics(planes, self.grid.step, self.grid.cell, affine, out)


def grey_weights(n_bands: int) -> FloatArray:
    """Each band's share of grey: luma for three bands, else equal shares."""
    return _LUMA if n_bands == 3 else np.full(n_bands, 1 / n_bands, np.float32)


def grey(planes: FloatArray) -> FloatArray:
    """(bands, H, W) to (H, W)."""
    if len(planes) == 1:
        return planes[0]
    return (grey_weights(len(planes)) @ planes.reshape(len(planes), -1)).reshape(planes.shape[1:])


def _chunks(strips: list[Strip]) -> Iterator[list[Strip]]:
    chunk: list[Strip] = []
    for strip in strips:
        if chunk and sum(len(each.positions) for each in (*chunk, strip)) > MOST_PATCHES:
            yield chunk
            chunk = []
        chunk.append(strip)
    yield chunk
