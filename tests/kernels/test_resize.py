import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from tests import reference

SIZES = [
    ((37, 53), (26, 37)),
    ((37, 53), (37, 53)),
    ((19, 7), (64, 33)),
    ((101, 17), (3, 49)),
    ((1, 1), (17, 5)),
    ((33, 35), (1, 1)),
    ((2, 300), (5, 31)),
]


def resized(kernels, pixels, size, gain=1.0):
    out = np.full((pixels.shape[2], *size), np.nan, np.float32)
    kernels.resize(pixels, gain, out)
    return out


@pytest.mark.parametrize(("size", "new_size"), SIZES)
def test_every_pixel_type_matches_the_reference(kernels, size, new_size):
    for dtype, white, bands in [(np.uint8, 255, 3), (np.uint16, 65535, 5), (np.float32, 2, 1)]:
        pixels = np.random.default_rng(0).uniform(0, white, (*size, bands)).astype(dtype)
        expected = reference.resize(pixels, *new_size) / white
        assert_allclose(resized(kernels, pixels, new_size, 1 / white), expected, atol=1e-6)


@pytest.mark.parametrize(("size", "new_size"), SIZES)
def test_it_is_pillows_bilinear_filter(kernels, size, new_size):
    grey = np.random.default_rng(0).random(size, np.float32)
    expected = Image.fromarray(grey).resize(new_size[::-1], Image.Resampling.BILINEAR)
    assert_allclose(resized(kernels, grey[..., None], new_size)[0], expected, atol=1e-6)


def test_shapes_that_disagree_are_refused(kernels):
    with pytest.raises(ValueError, match="bands"):
        kernels.resize(np.zeros((4, 4, 3), np.uint8), 1.0, np.empty((2, 4, 4), np.float32))
