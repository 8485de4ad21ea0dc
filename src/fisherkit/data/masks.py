"""Reading and resizing masks."""

import numpy as np

from fisherkit._kernels import resize
from fisherkit.arrays import BoolArray
from fisherkit.data.images import read_raster
from fisherkit.data.samples import Source
from fisherkit.errors import UnreadableSampleError


def read_mask(source: Source, name: str, image_size: tuple[int, int]) -> BoolArray:
    """(h, w), true where `source` is neither black nor transparent.

    It may be a smaller or larger copy, but must have the image's proportions.
    """
    raster = read_raster(source, name)
    (height, width), (image_height, image_width) = raster.size, image_size
    # Rounding moves each side of the smaller one by under a pixel.
    if abs(height * image_width - width * image_height) >= max(height + width, sum(image_size)):
        raise UnreadableSampleError(
            f"Cannot use {name}: it is {width} × {height}, but the image is "
            f"{image_width} × {image_height}. Give a mask of the same size."
        )
    values = raster.over(0) if raster.has_alpha(if_unsure=True) else raster.values
    used = values > values.max() / 2 if raster.lossy else values != 0
    mask = np.any(used, axis=2)
    return mask if raster.valid is None else mask & raster.valid


def resize_mask(mask: BoolArray, height: int, width: int) -> BoolArray:
    """(height, width), true where at least half of a pixel is covered."""
    if mask.shape == (height, width):
        return mask
    return resize(mask.astype(np.uint8, order="C")[..., None], height, width, 1.0)[0] >= 0.5
