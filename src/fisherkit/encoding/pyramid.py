"""The spatial pyramid: 2×2 quarters and three horizontal bands.

Statistics are summed once, over the eight tiles that these regions cut each other into.
"""

import numpy as np

from fisherkit.arrays import FloatArray, IntArray

N_TILES = 8
N_REGIONS = 7

# Tile 2·row + column, with rows cut at 1/3, 1/2 and 2/3 of the height.
ROW_EDGES = np.array([1 / 3, 1 / 2, 2 / 3], np.float32) - 0.5
_REGIONS = [(0, 2), (1, 3), (4, 6), (5, 7), (0, 1), (2, 3, 4, 5), (6, 7)]
MEMBERSHIP = np.array([np.isin(range(N_TILES), tiles) for tiles in _REGIONS], np.float32)


def tiles_of(positions: FloatArray) -> IntArray:
    """The tile (n,) of each patch centre (n, 2 or more), given as x/W − ½ and y/H − ½."""
    rows = np.searchsorted(ROW_EDGES, positions[:, 1], side="right")
    return (2 * rows + (positions[:, 0] >= 0)).astype(np.int32)


def pool_regions(by_tile: FloatArray) -> FloatArray:
    """Sums (N_TILES, …) to (N_REGIONS, …)."""
    return np.tensordot(MEMBERSHIP, by_tile, axes=1)
