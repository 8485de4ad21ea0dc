"""Showing people an image as a model reads it, whatever its depth and bands."""

import numpy as np
from PIL import Image

from fisherkit.errors import UnreadableSampleError
from fisherkit.images.preparer import ImagePreparer
from fisherkit.images.samples import Picture, Sample


def as_image(picture: Picture) -> Image.Image:
    """8-bit RGB from the first three bands, or from the first alone if there are fewer."""
    bands = [0, 1, 2] if picture.pixels.shape[2] >= 3 else [0, 0, 0]
    return Image.fromarray(np.rint(255 * picture.pixels[..., bands].clip(0, 1)).astype(np.uint8))


def small_image(sample: Sample, preparer: ImagePreparer, side: int) -> Image.Image | None:
    """The image within a square of `side` pixels; None for a bag or an unreadable file."""
    if sample.is_bag:
        return None
    try:
        picture = preparer.prepare(sample)
    except UnreadableSampleError:
        return None
    assert isinstance(picture, Picture)
    image = as_image(picture)
    image.thumbnail((side, side), Image.Resampling.LANCZOS)
    return image
