import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from fisherkit.errors import InputError
from fisherkit.images.samples import Bag, Picture
from fisherkit.images.views import STANDARD_VIEWS, TRANSFORMATIONS, apply_view, check_view


def picture_of(planes, mask=None):
    planes = np.ascontiguousarray(planes, np.float32)
    planes.flags.writeable = False
    return Picture(planes.transpose(1, 2, 0), mask, ("A note.",))


def noise(*shape):
    return picture_of(np.random.default_rng(0).random(shape))


@pytest.mark.parametrize("shape", [(3, 64, 90), (1, 32, 400), (5, 70, 33), (2, 1, 1)])
def test_every_view_is_a_valid_picture(shape):
    picture = noise(*shape)
    for view in ["original", *TRANSFORMATIONS, *STANDARD_VIEWS, "scale40+crop65+rotate-15"]:
        result = apply_view(picture, view)
        pixels = result.pixels
        assert pixels.dtype == np.float32, view
        assert pixels.transpose(2, 0, 1).flags.c_contiguous, view
        assert pixels.shape[2] == shape[0], view
        assert min(pixels.shape[:2]) >= 32, view
        assert np.isfinite(pixels).all(), view
        assert (result.mask, result.notes) == (None, picture.notes)
        assert_array_equal(apply_view(picture, view).pixels, pixels)


def test_no_two_transformations_are_alike():
    picture = noise(3, 90, 120)
    results = {apply_view(picture, v).pixels.tobytes() for v in ["original", *TRANSFORMATIONS]}
    assert len(results) == len(TRANSFORMATIONS) + 1


@pytest.mark.parametrize("view", TRANSFORMATIONS)
def test_the_mask_follows_the_pixels_and_no_border_appears(view):
    mask = np.zeros((90, 120), bool)
    mask[20:50, 25:70] = True
    result = apply_view(picture_of([0.25 + 0.5 * mask], mask), view)
    grey = result.pixels[..., 0]
    bright = grey > (grey.min() + grey.max()) / 2
    assert result.mask.dtype == bool
    assert (bright != result.mask).sum() < 0.05 * result.mask.sum()
    assert np.ptp(apply_view(picture_of(np.full((1, 90, 120), 0.5)), view).pixels) < 1e-5


def test_values_worked_by_hand():
    picture = noise(3, 50, 100)
    pixels = picture.pixels
    for view, expected in {
        "flip": pixels[:, ::-1],
        "vflip": pixels[::-1],
        "rotate90": np.rot90(pixels),
        "flip+vflip": np.rot90(pixels, 2),
        "crop80": pixels[5:45, 10:90],
        "crop_top_left+flip": pixels[:40, 79::-1],
        "warm": pixels * [1.1, 1, 0.9],
    }.items():
        assert_allclose(apply_view(picture, view).pixels, expected, rtol=1e-6, err_msg=view)
    assert apply_view(picture, "scale120").pixels.shape == (60, 120, 3)
    assert apply_view(picture, "scale40").pixels.shape == (32, 64, 3)


def test_a_small_rotation_agrees_with_scipy():
    grey = ndimage.gaussian_filter(np.random.default_rng(0).random((60, 90)), 2)
    cos, sin = np.cos(np.radians(10)), np.sin(np.radians(10))
    matrix = np.array([[cos, sin], [-sin, cos]]) / (cos + 1.5 * sin)
    centre = np.array([29.5, 44.5])
    expected = ndimage.affine_transform(
        grey, matrix, centre - matrix @ centre, order=1, mode="nearest"
    )
    assert_allclose(apply_view(picture_of([grey]), "rotate10").pixels[..., 0], expected, atol=1e-5)


def test_a_strip_longer_than_jpeg_allows():
    strip = picture_of(np.full((1, 32, 66_000), 0.4))
    assert_allclose(apply_view(strip, "jpeg70").pixels, strip.pixels, atol=0.01)


def test_bags_have_only_the_original():
    bag = Bag(np.zeros((2, 3), np.float32))
    assert apply_view(bag, "original") is bag
    with pytest.raises(InputError, match="needs images"):
        apply_view(bag, "flip")


@pytest.mark.parametrize("view", ["flp", "crop80+", ""])
def test_an_unknown_view_lists_known_ones(view):
    with pytest.raises(InputError, match="Try: flip"):
        check_view(view)
