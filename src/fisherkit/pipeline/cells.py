"""The grid of cells over a tile: a descriptor for each, at any of several halved scales."""

import numpy as np

from fisherkit._kernels import native
from fisherkit.arrays import FloatArray
from fisherkit.descriptors.dense import GridDescriptor


def halved(planes: FloatArray) -> FloatArray:
    """(bands, H/2, W/2) from even sides. A pixel looks one pixel beyond the four it stands for."""
    half = np.empty((len(planes), planes.shape[1] // 2, planes.shape[2] // 2), np.float32)
    for band, plane in enumerate(planes):
        native.resize(plane[:, :, None], 1.0, half[band : band + 1])
    return half


def reach_of(descriptor: GridDescriptor) -> int:
    """How many pixels a patch looks beyond the cell that it is centred on."""
    grid = descriptor.grid
    # SIFT's filters pass the patch's edge by half of one of its own cells, and gradients by one.
    return (grid.patch - grid.step) // 2 + _overhang(descriptor)


def describe_cells(
    descriptor: GridDescriptor, planes: FloatArray, margin: int, affine: FloatArray | None = None
) -> FloatArray:
    """(rows, columns, length): a patch centred on each cell of `planes` (bands, H, W).

    Cells are as wide as the descriptor's step, which must be even, and cover all but a `margin` of
    at least `reach_of(descriptor)` pixels. `affine` is as for `Descriptor.describe`.
    """
    grid = descriptor.grid
    # Whole steps of spare patches keep the kernel's own borders away from the wanted ones.
    spare = -(-_overhang(descriptor) // grid.step)
    start = margin - (grid.patch - grid.step) // 2 - spare * grid.step
    height, width = planes.shape[1:]
    if start < 0:
        planes = np.pad(planes, [(0, 0), (-start, -start), (-start, -start)], "edge")
    else:
        planes = np.ascontiguousarray(planes[:, start : height - start, start : width - start])
    rows, columns = map(grid.patches_along, planes.shape[1:])
    length = descriptor.length(len(planes)) if affine is None else affine.shape[1]
    out = np.empty((rows * columns, length), np.float32)
    descriptor._kernel(planes)(None if affine is None else affine.astype(np.float32), out, None)
    return out.reshape(rows, columns, length)[spare : rows - spare, spare : columns - spare]


def _overhang(descriptor: GridDescriptor) -> int:
    return descriptor.grid.cell // 2 + 1
