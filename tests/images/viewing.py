"""What a viewer shows of an image, to compare with other decoders."""

import numpy as np

from fisherkit.images.decoding import read_raster


def read_image(source, draft_pixels=None):
    """(H, W, B): the first frame, upright and over white, in the stored number type."""
    raster = read_raster(source, draft_pixels=draft_pixels)
    has_alpha = raster.has_alpha(raster.last_band == "either" and raster.looks_like_alpha())
    values = raster.over(raster.white) if has_alpha else raster.values
    return np.ascontiguousarray(values)
