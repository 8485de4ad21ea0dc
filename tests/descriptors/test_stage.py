import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import fisherkit as fk
from tests import reference
from tests.kernels.inputs import photo


def test_a_file_an_image_and_an_array_give_the_reference(tmp_path):
    pixels = photo("coffee", 67, 81)
    Image.fromarray(pixels).save(path := tmp_path / "coffee.png")
    images = iter([path, Image.fromarray(pixels), pixels])
    bags = fk.DenseDescriptors("lcs", step=5, cell=3, scales=1).fit_transform(images)
    expected = reference.colour_statistics(np.moveaxis(pixels, 2, 0) / 255, 5, 3)
    assert [bag.dtype for bag in bags] == [np.float32] * 3
    assert_allclose(bags, [expected] * 3, atol=1e-5)


@pytest.mark.parametrize("size", [(90, 90), (1, 1), (1, 500), (700, 2)])
def test_flat_images_of_any_shape_have_no_gradient_and_no_deviation(size):
    flat = np.full((*size, 3), (51, 102, 204), np.uint8)
    [sift] = fk.DenseDescriptors("sift").fit_transform([flat])
    [colour] = fk.DenseDescriptors("lcs").fit_transform([flat])
    assert len(sift) == len(colour) > 0
    assert not sift.any()
    assert_allclose(colour, np.tile([0.2, 0, 0.4, 0, 0.8, 0], (len(colour), 16)), atol=1e-5)


def test_masks_go_with_their_images():
    images, half = [photo("grass", 64, 64)] * 3, np.tile(np.arange(64) < 30, (64, 1))
    bags = fk.DenseDescriptors(scales=1).fit_transform(images, masks=[None, half, half & False])
    assert [bag.shape for bag in bags] == [(121, 128), (55, 128), (0, 128)]


@pytest.mark.parametrize("wrong", [{"kind": "hog"}, {"step": 0}, {"cell": 1.5}, {"scales": -1}])
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(fk.InputError, match=next(iter(wrong))):
        fk.DenseDescriptors(**wrong).fit([photo("grass", 64, 64)])


def test_copies_give_the_same_bits(tmp_path):
    images = [photo("cell", 70, 65)]
    stage = fk.DenseDescriptors("lcs", step=7).fit(images)
    fk.save(stage, tmp_path / "stage.fisher")
    for copy in (fk.load(tmp_path / "stage.fisher"), pickle.loads(pickle.dumps(stage))):
        assert_array_equal(copy.transform(images), stage.transform(images))


def test_a_grid_search_over_a_pipeline_finds_that_only_colour_tells_tints_apart():
    greys = np.split(photo("gravel", 64, 512), 8, axis=1)
    tiles = [
        (grey * tint).astype(np.uint8) for tint in ((1, 1, 0.5), (1, 0.5, 1)) for grey in greys
    ]
    pipeline = make_pipeline(fk.DenseDescriptors(), fk.BagOfWords(4, pca=8), fk.LinearSVM())
    grid = {"densedescriptors__kind": ["sift", "lcs"]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(tiles, [0] * 8 + [1] * 8)
    assert (search.best_params_, search.best_score_) == ({"densedescriptors__kind": "lcs"}, 1)
