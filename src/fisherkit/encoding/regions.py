"""The regions of a picture that have vectors of their own.

They are the spatial pyramid (2×2 quarters and three horizontal bands) and the centre. Statistics
are summed once, over the tiles that the regions cut each other into.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fisherkit.arrays import FloatArray

# The pyramid's tile is 2·row + column, with rows cut at 1/3, 1/2 and 2/3 of the height.
_ROW_EDGES = (np.array([1 / 3, 1 / 2, 2 / 3], np.float32) - 0.5).tolist()
_PYRAMID = [(0, 2), (1, 3), (4, 6), (5, 7), (0, 1), (2, 3, 4, 5), (6, 7)]
_CENTRE_SQUARED_RADIUS = 0.08  # the ellipse holds a quarter of the picture


class Regions(NamedTuple):
    """The whole picture, and perhaps its centre and its pyramid."""

    centre: bool
    pyramid: bool

    @property
    def n_tiles(self) -> int:
        return (2 if self.centre else 1) * (8 if self.pyramid else 1)

    def tiles_of(self, positions: Any) -> Any:
        """The tile (…) of each patch centre (…, 2 or more), in an array or a tensor."""
        x, y = positions[..., 0], positions[..., 1]
        tiles = 0 * (x >= 0)
        if self.pyramid:
            tiles = 2 * sum(y >= edge for edge in _ROW_EDGES) + (x >= 0)
        return 2 * tiles + (x * x + y * y < _CENTRE_SQUARED_RADIUS) if self.centre else tiles

    @cache  # noqa: B019 (there are four)
    def memberships(self) -> dict[str, FloatArray]:
        """By the end of a block's name, the tiles (regions, tiles) of each of its regions."""
        tiles, is_central = np.divmod(np.arange(self.n_tiles), 2 if self.centre else 1)
        blocks = {"": [tiles >= 0]}
        if self.centre:
            blocks["/centre"] = [is_central]
        if self.pyramid:
            blocks["/pyramid"] = [np.isin(tiles, region) for region in _PYRAMID]
        return {name: np.array(regions, np.float32) for name, regions in blocks.items()}
