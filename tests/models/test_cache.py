"""What a cache spares a second run, and what is left without one."""

import logging
import tempfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import fisherkit as fk
from fisherkit.data.samples import as_samples
from fisherkit.encoding.channel import FisherChannel
from fisherkit.models import features, recipes
from fisherkit.runtime.context import using
from fisherkit.storage.tensors import TensorFile
from tests.models.spies import Encodings, narrow_pursuit, spy
from tests.synthetic import TINY, TINY_NETWORK, textures, write_class_folders

IMAGES, LABELS = textures(12)


@pytest.fixture
def paths(tmp_path):
    return write_class_folders(tmp_path / "data", IMAGES, LABELS)


@pytest.fixture
def classifier(tmp_path):
    def make(cache=tmp_path / "cache", **settings):
        return fk.ImageClassifier(settings=TINY | {"folds": 2} | settings, cache=cache, n_jobs=1)

    return make


@pytest.fixture
def encodings(monkeypatch):
    return Encodings(monkeypatch)


def test_another_head_fits_no_mixture_and_encodes_nothing(
    classifier, paths, encodings, monkeypatch
):
    classifier().fit(paths, LABELS)
    assert len(encodings.take()) == 36
    mixtures = spy(monkeypatch, FisherChannel, "fit")
    cached = classifier(arch="hybrid", **TINY_NETWORK).fit(paths, LABELS)
    probabilities = cached.predict_proba(paths)
    assert (encodings.take(), mixtures) == ([], [])
    fresh = classifier(None, arch="hybrid", **TINY_NETWORK).fit(paths, LABELS)
    assert_array_equal(probabilities, fresh.predict_proba(paths))


def test_only_added_and_changed_images_are_encoded(classifier, paths, encodings, caplog):
    caplog.set_level(logging.INFO, "fisherkit")
    classifier().fit(paths[:-2], LABELS[:-2])
    assert "cached encoder is kept" not in caplog.text
    encodings.take()
    Image.fromarray(IMAGES[0][::-1]).save(paths[0])
    paths[1] = paths[1].rename(paths[1].with_name("renamed.png"))
    assert classifier().fit(paths, LABELS).summary_["validation_score"] == 1
    assert encodings.take() == sorted(map(str, [paths[0], *paths[-2:]]))
    assert "cached encoder is kept" in caplog.text


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"step": 7}, {"min_side": 70}, {"augment": "flip"}], ids=str
)
def test_other_settings_never_get_stale_vectors(classifier, change):
    images, labels = IMAGES[:9], LABELS[:9]
    classifier().fit(images, labels)
    cached, fresh = classifier(**change), classifier(None, **change)
    assert_array_equal(
        *(each.fit(images, labels).predict_proba(images) for each in (cached, fresh))
    )


def test_other_labels_masks_or_images_never_get_a_stale_model(classifier):
    settings = {"class_weight": {"columns": 0.01}, "C": 1.0, "colour_weight": 0.2}
    classifier(**settings).fit(IMAGES, LABELS)
    renamed = [{"columns": "arches", "rows": "columns"}.get(label, label) for label in LABELS]
    masks = [np.tile(np.arange(64) < 32, (64, 1))] * 36
    for data, options in [
        ((IMAGES, renamed), {}),
        ((IMAGES, LABELS), {"masks": masks}),
        (textures(12, seed=1), {}),
    ]:
        models = classifier(**settings), classifier(None, **settings)
        assert_array_equal(
            *(each.fit(*data, **options).predict_proba(IMAGES[:3]) for each in models)
        )


def test_cached_head_of_numbered_classes_is_saved_as_a_fresh_one(classifier, tmp_path):
    for name in ("fresh", "cached"):
        fk.save(classifier().fit(IMAGES[:9], np.arange(9) % 3), tmp_path / name)
    assert (tmp_path / "cached").read_bytes() == (tmp_path / "fresh").read_bytes()


def test_pursuit_chooses_the_same_with_a_cache(classifier, monkeypatch, encodings):
    narrow_pursuit(monkeypatch)
    mixtures = spy(monkeypatch, FisherChannel, "fit")
    settings = {"augment": "pursuit", "pursuit_images": 10}
    for model in (classifier(None, **settings), classifier(**settings)):
        model.fit(IMAGES[:21], LABELS[:21])
    assert_array_equal(mixtures[2][0][0].mixture_.means, mixtures[5][0][0].mixture_.means)
    encodings.take()
    model.fit(IMAGES[:21], LABELS[:21])
    assert encodings.take() == []


def test_damaged_files_are_computed_again(classifier, paths, encodings, tmp_path, caplog):
    expected = classifier().fit(paths, LABELS).predict_proba(paths)
    shard = min((tmp_path / "cache").rglob("*.shard"), key=lambda path: path.stat().st_size)
    names = {sample.digest(): sample.name for sample in as_samples(paths)}
    lost = [names[digest.tobytes()] for digest in TensorFile(shard).read("digests")]
    places = dict.fromkeys((tmp_path / "cache" / "checkpoints").iterdir(), -1)
    for path, place in (places | {shard: TensorFile(shard).offset("vectors")}).items():
        content = bytearray(path.read_bytes())
        content[place] ^= 1
        path.write_bytes(content)
    encodings.take()
    assert_array_equal(classifier().fit(paths, LABELS).predict_proba(paths), expected)
    assert len(lost) == 1  # in so small a set, a shard holds one image
    assert encodings.take() == lost
    assert "are damaged" in caplog.text


def test_finished_members_and_epochs_survive(classifier, monkeypatch):
    settings = {"arch": "hybrid", "ensemble": 3, **TINY_NETWORK}
    step, steps, limit = fk.MLP._step, [], np.inf

    def counted(network, *arguments):
        if len(steps) == limit:
            raise KeyboardInterrupt
        steps.append(network.random_state)
        return step(network, *arguments)

    monkeypatch.setattr(fk.MLP, "_step", counted)
    expected = classifier(None, **settings).fit(IMAGES, LABELS).predict_proba(IMAGES)
    last_member, steps_of_last = steps[-1], steps.count(steps[-1])
    steps, limit = [], len(steps) - 1
    with pytest.raises(KeyboardInterrupt):
        classifier(**settings).fit(IMAGES, LABELS)
    steps, limit = [], np.inf
    assert_array_equal(classifier(**settings).fit(IMAGES, LABELS).predict_proba(IMAGES), expected)
    assert set(steps) == {last_member} and len(steps) < steps_of_last


def test_random_features_do_not_pile_up_in_the_cache(classifier, tmp_path, monkeypatch):
    for module, share in ((features, "_IN_MEMORY_SHARE"), (recipes, "_ARRAY_SHARE")):
        monkeypatch.setattr(module, share, 0)
    classifier(head="arccos", random_features=32).fit(IMAGES, LABELS)
    assert len(list((tmp_path / "cache" / "features").iterdir())) == 2
    assert {path.name for path in (tmp_path / "cache").iterdir()} == {"features", "checkpoints"}


def test_data_sets_of_one_run_do_not_meet_in_scratch_space(monkeypatch, tmp_path):
    monkeypatch.setattr(features, "_IN_MEMORY_SHARE", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = fk.ImageClassifier(encoder=fk.ImageEncoder(settings=TINY).fit(IMAGES))
    with using():
        model.fit(IMAGES, LABELS)
        model.fit(IMAGES[1:], LABELS[1:])
        assert list(tmp_path.rglob("*.shard"))
    assert model.score(IMAGES, LABELS) == 1
    assert list(tmp_path.iterdir()) == []
