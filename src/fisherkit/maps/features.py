"""What each cell of a picture shows: its own patch, and the Fisher vector of those around it.

Level 0 has cells of 4 pixels, and each further level has cells twice as wide, on the picture halved
once more. A level's windows pool the patches of the level before, so no patch is described twice.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fisherkit._kernels import native
from fisherkit.arrays import FloatArray
from fisherkit.descriptors.dense import ColourStatistics, DenseSift, GridDescriptor
from fisherkit.descriptors.grid import PatchGrid
from fisherkit.encoding.em import fit_mixture
from fisherkit.encoding.mixture import Mixture
from fisherkit.encoding.projection import Projection
from fisherkit.pipeline.cells import describe_cells, halved, reach_of
from fisherkit.runtime.executors import thread_map

CELL = 4
N_LEVELS = 4

_MOST_BANDS = 16
# Each descriptor, and how many of the leading bands it looks at.
_DESCRIPTORS = ((DenseSift(PatchGrid(CELL, 4, 1)), 1), (ColourStatistics(PatchGrid(CELL, 2, 1)), 6))
_PATCH_LENGTH, _POOLED_LENGTH = 32, 16  # a patch's values, and how many of them windows pool
_N_COMPONENTS, _WINDOW_LENGTH = 16, 32
_SPAN = 3  # cells
_THRESHOLD = 0.01
_PATCHES_FITTED, _WINDOWS_FITTED = 16_000, 4_000
_PIXELS_IN_CACHE = 16_384
_QUIETEST_BAND = 0.001  # of the strongest one's variance. Whitening would blow up mere noise.


@dataclass(frozen=True, eq=False)
class CellChannel:
    """One descriptor at one level.

    Attributes:
        by_patch: The affine map that reduces its descriptors.
        by_window: That which reduces the vector of a window of `span` cells of the next level.
    """

    descriptor: GridDescriptor
    n_bands: int
    by_patch: FloatArray | None = None
    mixture: Mixture | None = None
    by_window: FloatArray | None = None
    span: int = _SPAN
    threshold: float = _THRESHOLD

    def patches(self, planes: FloatArray, margin: int) -> FloatArray:
        """(rows, columns, length) for all but a `margin` of pixels."""
        return describe_cells(self.descriptor, planes[: self.n_bands], margin, self.by_patch)

    def windows(self, patches: FloatArray) -> FloatArray:
        """A vector for each cell of the next level whose window the `patches` fill."""
        mixture, affine = self.mixture, self.by_window
        assert mixture is not None
        n_components, n_features = mixture.means.shape
        length = n_components * (2 * n_features + 1) if affine is None else affine.shape[1]
        rows, columns = (side // 2 - self.span + 1 for side in patches.shape[:2])
        out = np.empty((rows, columns, length), np.float32)
        patches = mixture._in_kernel_frame(patches[..., :n_features])
        native.window_vectors(
            mixture._kernel, mixture.weights, self.threshold, patches, 2, self.span, affine, out
        )
        return out


@dataclass(frozen=True, eq=False)
class CellFeatures:
    """The channels of each level but the last, which has only the windows of the one before."""

    levels: list[list[CellChannel]]

    @classmethod
    def fit(cls, pictures: Sequence[FloatArray], seed: int) -> "CellFeatures":
        """Learn from squares (bands, side, side), without labels."""
        pyramid = [list(pictures)]
        while len(pyramid) < N_LEVELS - 1:
            pyramid.append([halved(each) for each in pyramid[-1]])
        plans = [(CellChannel(*each), level) for level in pyramid for each in _DESCRIPTORS]
        channels = thread_map(lambda plan: _fitted(*plan, seed), plans)
        channels = iter(list(channels))
        return cls([[next(channels) for _ in _DESCRIPTORS] for _ in pyramid])

    def of(self, planes: FloatArray, margin: int, spare: Sequence[int]) -> list[FloatArray]:
        """(rows, columns, length) for as many levels as `spare` has numbers.

        Each covers `planes` (bands, H, W) without a `margin` of pixels, and so many cells more.
        """
        grids: list[list[FloatArray]] = [[] for _ in spare]
        for level, channels in enumerate(self.levels[: len(spare)]):
            planes = halved(planes) if level else planes
            for channel in channels:
                pooled = [2 * (each + channel.span // 2) for each in spare[level + 1 : level + 2]]
                most = max([spare[level], *pooled])
                patches = channel.patches(planes, (margin >> level) - CELL * most)
                grids[level].append(trimmed(patches, most - spare[level]))
                if pooled:
                    grids[level + 1].append(channel.windows(trimmed(patches, most - pooled[0])))
        return [np.concatenate(each, axis=2) for each in grids]


def margin_for(spare: Sequence[int]) -> int:
    """The pixels that `CellFeatures.of` needs around a picture: whole cells of its last level."""
    cell = CELL << (len(spare) - 1)
    reach = max(reach_of(descriptor) for descriptor, _ in _DESCRIPTORS) + 1  # and halving's
    return cell * (spare[-1] + _SPAN // 2 + -(-reach // (2 * CELL)))


def fit_bands(pixels: FloatArray) -> FloatArray:
    """The affine map from `pixels` (n, bands) to whitened bands, the strongest first."""
    projection = Projection.fit(pixels, _MOST_BANDS)
    variances = projection.transform(pixels).var(axis=0, dtype=np.float64)
    floor = _QUIETEST_BAND * variances[0] or 1
    return (projection.affine() / np.sqrt(variances + floor)).astype(np.float32)


def whitened(planes: FloatArray, by_band: FloatArray) -> FloatArray:
    """`planes` (bands, H, W) under the map of `fit_bands`."""
    pixels = planes.reshape(len(planes), -1)
    out = np.empty((by_band.shape[1], pixels.shape[1]), np.float32)
    for start in range(0, pixels.shape[1], _PIXELS_IN_CACHE):
        part = slice(start, start + _PIXELS_IN_CACHE)
        np.matmul(by_band[:-1].T, pixels[:, part], out=out[:, part])
        out[:, part] += by_band[-1][:, None]
    return out.reshape(-1, *planes.shape[1:])


def trimmed(grid: FloatArray, n_cells: int) -> FloatArray:
    """(rows, columns, ...) without so many cells on every side."""
    return grid[n_cells : grid.shape[0] - n_cells, n_cells : grid.shape[1] - n_cells]


def _fitted(channel: CellChannel, pictures: list[FloatArray], seed: int) -> CellChannel:
    rng = np.random.default_rng(seed)

    def drawn(grids: Iterator[FloatArray], total: int) -> FloatArray:
        rows = (grid.reshape(-1, grid.shape[2]) for grid in grids)
        return np.vstack([r[rng.integers(len(r), size=total // len(pictures))] for r in rows])

    def patches() -> Iterator[FloatArray]:
        return (channel.patches(each, 2 * CELL) for each in pictures)

    sample = drawn(patches(), _PATCHES_FITTED)
    by_patch = _reduction(sample, _PATCH_LENGTH)
    sample = (sample @ by_patch[:-1] + by_patch[-1])[:, :_POOLED_LENGTH]
    mixture = fit_mixture(sample, _N_COMPONENTS, max_iter=12, seed=seed, soft=_THRESHOLD)
    channel = replace(channel, by_patch=by_patch, mixture=mixture)
    sample = drawn(map(channel.windows, patches()), _WINDOWS_FITTED)
    return replace(channel, by_window=_reduction(sample, _WINDOW_LENGTH))


def _reduction(rows: FloatArray, length: int) -> FloatArray:
    """PCA, half whitened, to values of mean variance 1."""
    projection = Projection.fit(rows, length)
    deviations = projection.transform(rows).std(axis=0, dtype=np.float64)
    scales = np.sqrt(np.maximum(deviations, 1e-4) * max(deviations.mean(), 1e-4))
    return (projection.affine() / scales).astype(np.float32)
