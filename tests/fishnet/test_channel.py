import copy
import pickle

import numpy as np
import pytest

from fisherkit.datasets.targets import as_targets
from fisherkit.descriptors import dense, grid
from fisherkit.descriptors.dense import DenseSift
from fisherkit.descriptors.scenes import Scene, SceneSource
from fisherkit.encoding.channel import FisherChannel
from fisherkit.errors import InputError
from fisherkit.fishnet import channel as channel_module
from fisherkit.fishnet.channel import FishnetChannel
from fisherkit.heads.linear import LinearSVM
from fisherkit.images.preparer import ImagePreparer
from fisherkit.images.samples import Picture, as_samples
from fisherkit.runtime.context import using
from fisherkit.storage.objects import load_object, save_object

SMALL = {"windows": (2, 5), "n_scores": 8, "dimensions": 13, "n_components": 4}
LABELS = np.arange(24) % 3
FOLDS = np.arange(24) // 6


def stripes(label, rng, side=64):
    angle = label * np.pi / 3 + rng.normal(0, 0.1)
    y, x = np.mgrid[:side, :side]
    wave = np.sin((x * np.cos(angle) + y * np.sin(angle)) / 2 + rng.uniform(0, 6))
    return np.clip(128 + 50 * wave + rng.normal(0, 25, wave.shape), 0, 255).astype(np.uint8)


def scenes_of(source, folds=None):
    folds = [-1] * len(source) if folds is None else folds
    pictures = map(source.preparer.prepare, source.samples)
    return [Scene(picture, row, folds[row]) for row, picture in enumerate(pictures)]


def source_of(images):
    return SceneSource(ImagePreparer().fit(images), as_samples(images))


@pytest.fixture(scope="module")
def source():
    rng = np.random.default_rng(0)
    return source_of([stripes(label, rng) for label in LABELS])


@pytest.fixture(scope="module")
def first(source):
    return FisherChannel("sift", DenseSift(), 13, n_components=4, pyramid=True).fit(source)


@pytest.fixture(scope="module")
def fit(source, first):
    def fit(labels=LABELS, folds=FOLDS, source=source, **settings):
        network = FishnetChannel(first, **{**SMALL, **settings})
        return network.fit(source, as_targets(labels), folds)

    return fit


@pytest.fixture(scope="module")
def deep(fit):
    return fit(n_layers=3)


def test_the_first_channels_threshold_reaches_every_layer(first, source):
    def vectors(assignment, threshold):
        below = copy.copy(first)
        below.assignment, below.threshold = assignment, threshold
        network = FishnetChannel(below, assignment=assignment, **SMALL)
        return network.fit(source, as_targets(LABELS), FOLDS).encode(scenes_of(source)[:2])

    np.testing.assert_array_equal(vectors("soft", 1.0), vectors("hard", None))


def test_the_first_blocks_are_the_shallow_channels(deep, first, source):
    assert deep.name == "sift"
    assert deep.blocks == {"sift": 128, "sift/pyramid": 896, "sift/fv2": 128, "sift/fv3": 128}
    vectors = deep.encode(scenes_of(source))
    assert vectors.dtype == np.float32
    np.testing.assert_array_equal(vectors[:, :1024], first.encode(scenes_of(source)))
    lengths = np.linalg.norm(vectors[:, 1024:].reshape(-1, 2, 128), axis=2)
    np.testing.assert_allclose(lengths, 1, rtol=1e-5)


@pytest.mark.parametrize(("projection", "assignment"), [("scores", "hard"), ("wsabie", "soft")])
def test_each_upper_layer_alone_classifies_new_images(fit, source, projection, assignment):
    network = fit(n_layers=3, projection=projection, assignment=assignment)
    rng = np.random.default_rng(1)
    new = network.encode(scenes_of(source_of([stripes(label, rng) for label in LABELS])))
    training = network.encode(scenes_of(source, FOLDS))
    for block in (slice(-256, -128), slice(-128, None)):
        assert LinearSVM().fit(training[:, block], LABELS).score(new[:, block], LABELS) > 0.9


def test_a_scene_is_encoded_by_the_directions_of_its_fold(deep, source):
    only_fold = copy.deepcopy(deep)
    for layer in only_fold.layers_:
        layer.blocks[-1] = layer.blocks.pop(2)
    held_out, new = scenes_of(source, [2] * 24), scenes_of(source)
    np.testing.assert_array_equal(deep.encode(held_out), only_fold.encode(new))
    assert not np.allclose(deep.encode(held_out), deep.encode(new))


def test_keeping_drops_what_prediction_does_not_need(deep, source):
    scenes = scenes_of(source)[:2]
    kept = deep.keeping(["sift", "sift/fv2"])
    assert list(kept.blocks) == ["sift", "sift/fv2"]
    assert [list(layer.blocks) for layer in kept.layers_] == [[-1]]
    np.testing.assert_array_equal(kept.encode(scenes)[:, 128:], deep.encode(scenes)[:, 1024:1152])
    assert list(deep.keeping(["sift/fv3"]).blocks) == ["sift", "sift/fv2", "sift/fv3"]
    assert type(deep.keeping(["sift"])) is FisherChannel
    assert list(deep.layers_[1].blocks) == [-1, 0, 1, 2, 3]


def test_a_saved_or_pickled_network_gives_the_same_bits(deep, source, tmp_path):
    scenes = scenes_of(source, FOLDS)[::5]
    expected = deep.encode(scenes)
    save_object(deep, tmp_path / "network")
    for restored in (load_object(tmp_path / "network"), pickle.loads(pickle.dumps(deep))):
        np.testing.assert_array_equal(restored.encode(scenes), expected)


def test_jobs_do_not_change_the_result(fit, source):
    results = []
    for jobs in (1, 3):
        with using(jobs=jobs):
            results.append(fit().encode(scenes_of(source, FOLDS)))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("projection", ["scores", "wsabie"])
@pytest.mark.parametrize(
    ("labels", "folds"),
    [
        (LABELS % 2, FOLDS),
        (np.arange(24), np.full(24, -1)),
        (np.random.default_rng(0).integers(-1, 2, (24, 5)), FOLDS),
        ([{"only"} if label else set() for label in LABELS], FOLDS),
    ],
    ids=["two classes", "a class each", "multi-label", "one label"],
)
def test_any_labels_give_full_directions(fit, source, projection, labels, folds):
    network = fit(labels, folds, projection=projection)
    assert all(np.abs(each).max(axis=(0, 1)).all() for each in network.layers_[0].blocks.values())
    vectors = network.encode(scenes_of(source, folds))[:, -128:]
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)


@pytest.mark.parametrize("shape", [(24, 24), (5, 7), (24, 200)])
def test_an_image_smaller_than_the_windows_has_every_block(deep, shape):
    pixels = np.random.default_rng(0).random((*shape, 1), np.float32)
    upper = deep.encode([Scene(Picture(pixels))])[0, -256:].reshape(2, 128)
    np.testing.assert_allclose(np.linalg.norm(upper, axis=1), 1, rtol=1e-5)


def test_what_lies_well_outside_the_mask_changes_nothing(deep):
    rng = np.random.default_rng(0)
    pixels, mask = rng.random((48, 160, 1), np.float32), np.zeros((48, 160), bool)
    mask[:, :60] = True
    changed = pixels.copy()
    changed[:, 100:] = rng.random((48, 60, 1))
    one, other, empty, unmasked = deep.encode(
        [
            Scene(Picture(pixels, mask)),
            Scene(Picture(changed, mask)),
            Scene(Picture(pixels, np.zeros_like(mask))),
            Scene(Picture(pixels)),
        ]
    )
    np.testing.assert_allclose(one, other, atol=1e-4)
    assert not empty.any()
    assert not np.allclose(one[-128:], unmasked[-128:], atol=1e-2)


def test_chunks_add_up(fit, source, monkeypatch):
    deep = fit(n_layers=3, shared_root=False)
    whole = deep.encode(scenes_of(source)[:1])
    monkeypatch.setattr(dense, "MOST_PATCHES", grid.PatchGrid().patches_along(64) ** 2)
    assert len(list(deep.first.patches(scenes_of(source)[0]))) > 1
    np.testing.assert_allclose(deep.encode(scenes_of(source)[:1]), whole, atol=1e-3)


def test_unreadable_rows_are_left_out(fit, source, tmp_path):
    (tmp_path / "broken.png").write_bytes(b"not an image")
    samples = [*as_samples([tmp_path / "broken.png"]), *source.samples]
    network = fit(np.append(1, LABELS), np.append(0, FOLDS), SceneSource(source.preparer, samples))
    for fold, blocks in fit().layers_[0].blocks.items():
        np.testing.assert_allclose(network.layers_[0].blocks[fold], blocks, rtol=1e-5)


def test_a_large_source_is_learned_from_a_balanced_subset(fit, source, monkeypatch):
    for limit in ("_MOST_SAMPLES", "_SAMPLES_FOR_SPREADS", "_SAMPLES_FOR_MIXTURE"):
        monkeypatch.setattr(channel_module, limit, 9)
    labels, passes = np.append(LABELS, np.zeros(24 * 99, int)), []

    class Watched(SceneSource):
        def map(self, function, shared, description, rows=None):
            passes.append(np.bincount(labels[rows]).tolist())
            return super().map(function, shared, description, rows)

    fit(labels, np.tile(FOLDS, 100), Watched(source.preparer, source.samples * 100))
    assert passes == [[3, 3, 3]] * 3


@pytest.mark.parametrize(
    "setting",
    [
        {"n_layers": 0},
        {"windows": 5},
        {"windows": []},
        {"windows": [5, 0]},
        {"windows": [5, [9]]},
        {"windows": "5,9"},
        {"stride": 1.5},
        {"projection": "pca"},
        {"assignment": "fuzzy"},
    ],
    ids=str,
)
def test_a_wrong_setting_is_named(fit, setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        fit(**setting)


def test_bags_are_refused(fit, tmp_path):
    np.save(tmp_path / "bag.npy", np.ones((5, 4)))
    with pytest.raises(InputError, match="needs images"):
        fit(source=source_of([tmp_path / "bag.npy"] * 24))
