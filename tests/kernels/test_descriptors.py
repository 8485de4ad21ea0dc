import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from tests.kernels.inputs import photo

# Height, width, step and cell.
GRIDS = [
    (37, 53, 4, 6),
    (24, 24, 4, 6),
    (23, 60, 4, 6),
    (41, 35, 3, 5),
    (33, 67, 7, 4),
    (9, 13, 1, 2),
    (5, 7, 1, 1),
    (61, 47, 19, 3),
]


def room(shape, step, cell, width):
    return np.full((len(reference.corners(*shape, step, cell)), width), np.nan, np.float32)


def sift(kernels, grey, step=4, cell=6, min_contrast=0.0, root=True, affine=None):
    out = room(grey.shape, step, cell, 128 if affine is None else affine.shape[1])
    kernels.dense_sift(grey, step, cell, min_contrast, root, affine, out)
    return out


def colour(kernels, planes, step=4, cell=6, affine=None):
    width = 32 * len(planes) if affine is None else affine.shape[1]
    out = room(planes.shape[1:], step, cell, width)
    kernels.colour_statistics(planes, step, cell, affine, out)
    return out


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize(("height", "width", "step", "cell"), GRIDS)
def test_sift_matches_the_reference(kernels, height, width, step, cell):
    grey = noise(height, width)
    plain = reference.dense_sift(grey, step, cell, root=False)
    assert_allclose(sift(kernels, grey, step, cell, root=False), plain, atol=1e-4)
    # Squared, since the root magnifies the arctangent's error in bins that are almost empty.
    rooted = reference.dense_sift(grey, step, cell)
    assert_allclose(sift(kernels, grey, step, cell) ** 2, rooted**2, atol=2e-5)


@pytest.mark.parametrize(
    ("dx", "dy", "orientation"), [(1, 0, 0), (1, 1, 1), (0, 1, 2), (-1, 0, 4), (1, -1, 7)]
)
def test_a_ramp_fills_one_orientation(kernels, dx, dy, orientation):
    y, x = np.mgrid[:24, :24].astype(np.float32)
    shares = (sift(kernels, (dx * x + dy * y) / 64) ** 2).reshape(16, 8).sum(axis=0)
    assert_allclose(shares, np.eye(8)[orientation], atol=1e-4)


def test_flat_and_faint_patches_give_zeros(kernels):
    assert not sift(kernels, np.full((30, 31), 0.7, np.float32)).any()
    fading = noise(24, 120) * np.geomspace(0.002, 0.2, 120, dtype=np.float32)
    is_kept = reference.dense_sift(fading, min_contrast=0.005).any(axis=1)
    assert 5 < is_kept.sum() < len(is_kept) - 5
    assert_array_equal(sift(kernels, fading, min_contrast=0.005).any(axis=1), is_kept)


@pytest.mark.parametrize(("step", "cell"), [(4, 6), (3, 5), (8, 4)])
@pytest.mark.parametrize("name", ["coffee", "gravel"])
def test_sift_agrees_with_vlfeat_on_textured_patches(kernels, vlfeat, name, step, cell):
    grey = photo(name, 131, 173).mean(axis=2, dtype=np.float32) / 255
    expected, contrasts = vlfeat.dense_sift(grey, step, cell)
    found, is_textured = sift(kernels, grey, step, cell, 0.01, root=False), contrasts > 0.0101
    assert is_textured.mean() > 0.5
    cosines = reference.cosine(found[is_textured], expected[is_textured])
    assert cosines.mean() >= 0.999
    assert cosines.min() >= 0.99
    assert not found[contrasts < 0.0099].any()


@pytest.mark.parametrize(("height", "width", "step", "cell"), GRIDS)
def test_colour_statistics_match_the_reference(kernels, height, width, step, cell):
    for bands in (1, 3, 5):
        planes = noise(bands, height, width)
        expected = reference.colour_statistics(planes, step, cell)
        assert_allclose(colour(kernels, planes, step, cell), expected, atol=1e-5)


def test_a_faint_texture_on_a_bright_ground_keeps_its_deviation(kernels):
    planes = 0.9 + 1e-3 * noise(3, 28, 33)
    expected = reference.colour_statistics(planes)
    assert_allclose(colour(kernels, planes), expected, rtol=2e-3)


@pytest.mark.parametrize("width", [1, 19, 48, 80, 131])
def test_a_fused_projection_is_the_product_afterwards(kernels, width):
    for describe, image in [(sift, noise(45, 51)), (colour, noise(3, 45, 51))]:
        plain = describe(kernels, image).astype(np.float64)
        affine = noise(plain.shape[1] + 1, width) - 0.5
        expected = plain @ affine[:-1] + affine[-1]
        assert_allclose(describe(kernels, image, affine=affine), expected, atol=2e-5)


def test_an_output_of_the_wrong_size_is_refused(kernels):
    out = np.empty((2, 128), np.float32)
    with pytest.raises(ValueError, match="patches"):
        kernels.dense_sift(noise(24, 24), 4, 6, 0.0, True, None, out)
    with pytest.raises(ValueError, match="patches"):
        kernels.colour_statistics(noise(4, 24, 24), 4, 6, None, out)
    for patch in (-1, 2):
        with pytest.raises(ValueError, match="chosen"):
            kernels.dense_sift(noise(24, 28), 4, 6, 0.0, True, None, out, np.array([0, patch]))
