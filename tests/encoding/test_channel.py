import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fisherkit as fk
from fisherkit.descriptors import dense, grid
from fisherkit.descriptors.dense import ColourStatistics, DenseSift
from fisherkit.descriptors.scenes import Scene, SceneSource
from fisherkit.encoding.channel import FisherChannel
from fisherkit.encoding.fisher import INTRA_SOFTENING
from fisherkit.encoding.sampling import draw_patches
from fisherkit.errors import InputError
from fisherkit.images.preparer import ImagePreparer
from fisherkit.images.samples import Picture, as_samples
from fisherkit.runtime.context import using
from tests import reference
from tests.kernels.inputs import photo

IMAGES = [photo(name, 90, 110) for name in ("coffee", "retina", "tissue", "grass")]
PREPARER = ImagePreparer().fit(IMAGES)


def scene_of(image, mask=None):
    return Scene(PREPARER.prepare(as_samples([image], [mask])[0]))


@pytest.fixture(scope="module", params=[DenseSift(), ColourStatistics()], ids=["sift", "lcs"])
def channel(request):
    unfitted = FisherChannel("one", request.param, 13, 7, pyramid=True)
    return unfitted.fit(SceneSource(PREPARER, as_samples(IMAGES)))


def expected_vector(channel, scene, where=lambda x, y: True):
    [patches] = channel.descriptor.describe(scene)
    centred = patches.descriptors - channel.projection_.mean
    bag = np.hstack([centred @ channel.projection_.components, patches.positions])
    chosen = where(*(patches.positions[:, :2].T + 0.5)) & np.ones(len(bag), bool)
    if patches.usable is not None:
        chosen &= patches.usable
    mixture = channel.mixture_
    return reference.fisher_vector(bag[chosen], mixture.weights, mixture.means, mixture.variances)


def test_the_pyramid_holds_the_whole_then_quarters_and_bands(channel):
    scene = scene_of(photo("coffee", 86, 107))  # no centre lies on a third of its level
    regions = [
        lambda x, y: (x < 0.5) & (y < 0.5),
        lambda x, y: (x >= 0.5) & (y < 0.5),
        lambda x, y: (x < 0.5) & (y >= 0.5),
        lambda x, y: (x >= 0.5) & (y >= 0.5),
        lambda x, y: y < 1 / 3,
        lambda x, y: (y >= 1 / 3) & (y < 2 / 3),
        lambda x, y: y >= 2 / 3,
    ]
    assert channel.blocks == {"one": 224, "one/pyramid": 7 * 224}
    whole, *parts = channel.encode([scene]).reshape(8, 224)
    assert whole @ expected_vector(channel, scene) == pytest.approx(1, abs=1e-4)
    for part, region in zip(parts, regions, strict=True):
        assert part @ expected_vector(channel, scene, region) == pytest.approx(7**-0.5, rel=1e-4)
    assert_allclose(channel.keeping(["one"]).encode([scene])[0], whole, atol=1e-4)


def test_hard_assignment_reaches_the_vector(channel):
    hard, scene = copy.copy(channel.keeping(["one"])), scene_of(IMAGES[0])
    hard.assignment = "hard"
    [patches], mixture = hard.patches(scene), hard.mixture_
    parameters = mixture.weights, mixture.means, mixture.variances
    expected = reference.fisher_vector(patches.descriptors, *parameters, hard=True)
    assert_allclose(hard.encode([scene])[0], expected, atol=1e-4)


@pytest.mark.parametrize("size", [(64, 64), (150, 170)])  # few descriptors, and many
def test_a_threshold_reaches_the_vector_and_the_file(channel, size, tmp_path):
    coarse, scene = copy.copy(channel.keeping(["one"])), scene_of(photo("coffee", *size))
    coarse.threshold = 0.2
    fk.save(coarse, tmp_path / "channel.fisher")
    coarse = fk.load(tmp_path / "channel.fisher")
    [patches], mixture = coarse.patches(scene), coarse.mixture_
    parameters = mixture.weights, mixture.means, mixture.variances
    counts = reference.posteriors(patches.descriptors, *parameters, threshold=0.2).sum(axis=0)
    assert_allclose(coarse.statistics([patches]).counts[0], counts, atol=1e-2)
    assert np.abs(channel.statistics([patches]).counts.sum(axis=0) - counts).max() > 0.1
    assert coarse.thresholded("hard") == "hard"


def test_threads_share_a_large_picture_without_changing_a_bit(channel):
    scene = Scene(Picture(photo("coffee", 400, 500) / np.float32(255)))
    with using(jobs=1):
        expected = channel.encode([scene])
    with using(jobs=3):
        assert_array_equal(channel.encode([scene]), expected)
    assert expected[0, :224] @ expected_vector(channel, scene) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("count", [1, 50, 10_000])
@pytest.mark.parametrize("mask", [None, np.tri(90, 110, dtype=bool), np.eye(90, 110, dtype=bool)])
def test_drawn_patches_are_those_drawn_from_all(channel, mask, count):
    scene, descriptor = scene_of(IMAGES[0], mask), channel.descriptor
    found = descriptor.draw(scene, count, np.random.default_rng(0))
    expected = draw_patches(descriptor.describe(scene), count, np.random.default_rng(0))
    assert_array_equal(found.descriptors, expected.descriptors)
    assert_array_equal(found.positions, expected.positions)


def test_intra_normalisation_follows_the_root(channel):
    evened, scene = copy.copy(channel.keeping(["one"])), scene_of(IMAGES[1])
    evened.intra_normalise = True
    expected = reference.intra_normalised(expected_vector(channel, scene), 7, INTRA_SOFTENING)
    assert evened.encode([scene])[0] @ expected == pytest.approx(1, abs=1e-4)


def test_only_patches_inside_the_mask_count(channel):
    scene = scene_of(IMAGES[0], np.tri(90, 110, dtype=bool))
    found = channel.keeping(["one"]).encode([scene])[0]
    assert found @ expected_vector(channel, scene) == pytest.approx(1, abs=1e-4)
    no_patch = np.eye(90, 110, dtype=bool)
    assert not channel.encode([scene_of(IMAGES[0], no_patch)]).any()


@pytest.mark.parametrize("size", [(1, 1), (80, 80), (1, 300), (400, 3)])
def test_flat_tiny_and_thin_images_give_unit_vectors(channel, size):
    for image in (np.zeros((*size, 3), np.uint8), photo("coffee", *size)):
        vector = channel.encode([scene_of(image)])[0]
        assert vector.dtype == np.float32
        assert_allclose([np.linalg.norm(vector[:224]), np.linalg.norm(vector[224:])], 1, rtol=1e-5)


def test_an_image_in_strips_gives_the_same_vector(channel, monkeypatch):
    image = photo("coffee", 200, 150)
    whole = channel.encode([scene_of(image)])
    for module in (grid, dense):
        monkeypatch.setattr(module, "MOST_PATCHES", 700)
    cut = channel.encode([scene_of(image)])
    assert cut.dtype == np.float32
    assert reference.cosine(cut, whole) > 0.9995


def test_a_collection_of_flat_images_can_be_fitted(channel):
    flat = [np.full((64, 64, 3), 90, np.uint8)] * 2
    fitted = FisherChannel("one", channel.descriptor, 13, 4)
    vectors = fitted.fit(SceneSource(PREPARER, as_samples(flat))).encode([scene_of(IMAGES[0])])
    assert np.linalg.norm(vectors) == pytest.approx(1, rel=1e-5)


def test_few_descriptors_lower_the_components_with_a_notice(caplog):
    source = SceneSource(PREPARER, as_samples(IMAGES))
    with caplog.at_level("INFO", "fisherkit"):
        fitted = FisherChannel("sift", DenseSift(), 5, 256, n_descriptors=80).fit(source)
    assert_array_equal(fitted.mixture_.means.shape, (10, 8))
    assert "10 components in place of 256" in caplog.text


def test_masks_that_hide_everything_are_refused():
    source = SceneSource(PREPARER, as_samples(IMAGES, [np.zeros((90, 110), bool)] * 4))
    with pytest.raises(InputError, match="masks"):
        FisherChannel("sift", DenseSift(), 5, 4).fit(source)
