"""The encoder, and the kinds of image that reach it."""

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import fisherkit as fk
from tests.synthetic import TINY, textures

IMAGES, LABELS = textures(4, period=6)  # one period a cell, so that the phase matters little


@pytest.fixture(scope="module")
def encoder():
    return fk.ImageEncoder("x0", settings=TINY | {"outputs": 5, "n_components": 1}).fit(IMAGES)


def test_layers_have_unit_length_and_part_the_classes(encoder):
    assert_array_equal(encoder.transform(IMAGES), encoder.embed(IMAGES, "x0"))
    assert encoder.transform([]).shape == (0, 5)
    vectors = encoder.embed(IMAGES, "fv")
    assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    neighbours = (vectors @ vectors.T - 2 * np.eye(12)).argmax(axis=1)
    assert np.take(LABELS, neighbours).tolist() == LABELS


def test_the_same_picture_in_any_form_gives_the_same_vector(encoder, tmp_path):
    image, deep = IMAGES[0], IMAGES[0] * np.uint16(257)
    Image.fromarray(image).save(tmp_path / "8.png")
    tifffile.imwrite(tmp_path / "16.tif", deep)
    forms = [Image.fromarray(image), np.asfortranarray(image), deep, image / 255]
    vectors = encoder.embed([image, *forms, tmp_path / "8.png", str(tmp_path / "16.tif")])
    assert_allclose(vectors, np.tile(vectors[0], (7, 1)), atol=2e-3)


def test_flat_tiny_and_thin_images_give_finite_vectors(encoder):
    shapes = [(64, 64, 3), (1, 1, 3), (1, 1), (1, 900, 3), (700, 2)]
    odd = [np.full(shape, value, np.uint8) for shape in shapes for value in (0, 200)]
    assert_allclose(np.linalg.norm(encoder.transform(odd), axis=1), 1, rtol=1e-5)
    model = fk.ImageClassifier(settings=TINY).fit(odd, ["dark", "light"] * 5)
    assert np.isfinite(model.predict_proba(odd + IMAGES)).all()


def test_pixels_far_outside_a_mask_have_no_effect(encoder):
    images = [np.hstack([IMAGES[0], IMAGES[0], other]) for other in IMAGES[1:3]]
    masks = [np.tile(np.arange(192) < 64, (64, 1))] * 2
    assert_array_equal(*encoder.transform(images, masks=masks))
    assert not np.allclose(*encoder.transform(images), atol=0.1)
    with pytest.raises(ValueError, match="no pixel holds data inside its mask"):
        encoder.transform(images[:1], masks=[np.zeros((64, 192), bool)])


@pytest.mark.parametrize(("symmetry", "blocks"), [(False, {"sift"}), (True, {"sift", "lcs"})])
def test_grey_collection_has_a_colour_channel_only_with_symmetry(symmetry, blocks):
    greys, labels = textures(4, grey=True)
    as_colour = [np.dstack([image] * 3) for image in greys]
    settings = TINY | {"symmetry": symmetry}
    first, second = (
        fk.ImageClassifier(settings=settings).fit(X, labels) for X in (greys, as_colour)
    )
    assert set(first.summary_["weights"]) == blocks
    assert_array_equal(first.predict_proba(as_colour), second.predict_proba(greys))
    assert first.score(IMAGES, LABELS) == 1


def test_fifth_band_can_carry_the_class():
    images = [np.dstack([np.full((64, 64, 4), 99, np.uint8), image[..., 0]]) for image in IMAGES]
    model = fk.ImageClassifier(n_components=1, settings=TINY).fit(images, LABELS)
    assert model.summary_["validation_score"] == 1
    blind = model.set_params(settings=TINY | {"bands": (0, 1, 2)}).fit(images, LABELS)
    assert blind.score(images, LABELS) < 0.5


@pytest.mark.parametrize("layer", ["fv", "x0"])
def test_unreadable_image_is_named_in_fit_and_refused_in_transform(layer, caplog):
    images = [*IMAGES, "absent.png"]
    encoder = fk.ImageEncoder(layer, settings=TINY).fit(images)
    assert "Cannot read absent.png" in caplog.text and "Skipped 1 of 13" in caplog.text
    with pytest.raises(fk.InputError, match=r"absent\.png"):
        encoder.transform(images)
    with pytest.raises(fk.InputError, match=r"absent\.png"):
        encoder.set_params(strict=True).fit(images)


def test_an_image_with_too_little_data_for_one_patch_gets_no_class():
    model, spot = fk.ImageClassifier(settings=TINY).fit(IMAGES, LABELS), np.zeros((64, 64), bool)
    spot[20:30, 20:30] = True
    with pytest.raises(fk.InputError, match="image 0: no patch of 24 pixels"):
        model.predict(IMAGES[:1], masks=[spot])
    spot[8:40, 8:40] = True
    assert model.predict(IMAGES[:1], masks=[spot]).tolist() == LABELS[:1]
