import numpy as np
import pytest
from numpy.testing import assert_allclose

import fisherkit as fk
from fisherkit.images.views import STANDARD_VIEWS
from fisherkit.settings import PRESETS
from tests.spies import spy
from tests.synthetic import PLAIN, TINY, TINY_MLP, stripes, textures

IMAGES, LABELS = textures(6)


def fitted(images=IMAGES, labels=LABELS, **settings):
    return fk.ImageClassifier(settings=TINY | TINY_MLP | settings).fit(images, labels)


@pytest.fixture(autouse=True)
def small_pilot(monkeypatch):
    monkeypatch.setitem(PRESETS, "fast", TINY | {"features": "sift"})


@pytest.mark.parametrize(
    ("augment", "copies"), [("none", ()), ("flip", ("flip",)), ("standard", STANDARD_VIEWS)]
)
def test_network_learns_from_every_copy(monkeypatch, augment, copies):
    calls = spy(monkeypatch, fk.MLP, "fit")
    model = fitted(arch="hybrid", augment=augment, folds=2)
    assert model.summary_["views"] == ["original", *copies]
    assert calls[-1][0][1].shape[0] == len(IMAGES) * (1 + len(copies))
    assert model.score(*textures(3, seed=1)) == 1


def test_training_alone(monkeypatch):
    calls = spy(monkeypatch, fk.LinearSVM, "fit")
    images, labels = IMAGES[::3] + IMAGES[2::3], ["columns"] * 6 + ["slants"] * 6
    model = fitted(images, labels, views="rotate90", test_augment=False)
    assert model.summary_["views"] == ["original"]
    assert calls[-1][0][1].shape[0] == 24
    assert model.predict([np.rot90(image) for image in images]).tolist() == labels


def test_prediction_alone_multiplies_the_views_probabilities():
    plain, model = fitted(C=1.0), fitted(C=1.0, augment="flip", train_augment=False)
    product = plain.predict_proba(IMAGES) * plain.predict_proba(np.flip(IMAGES, axis=2))
    product **= model.calibration_.slopes_ / plain.calibration_.slopes_ / 2
    expected = product / product.sum(axis=1, keepdims=True)
    assert_allclose(model.predict_proba(IMAGES), expected, atol=1e-3)


@pytest.mark.parametrize("head", ["svm", "mlp"])
def test_both_make_a_model_blind_to_the_flip(head):
    model = fitted(head=head, augment="flip", folds=2)
    mirrored = model.predict_proba(np.flip(IMAGES, axis=2))
    assert_allclose(mirrored, model.predict_proba(IMAGES), atol=1e-4)


@pytest.mark.parametrize(
    "settings", [{}, {"test_augment": False}, {"head": "mlp", "max_epochs": 100}], ids=str
)
def test_copies_never_cross_a_split(settings):
    # A copy that had been trained on would give its twin's meaningless label away.
    noise = np.random.default_rng(0).integers(256, size=(40, 64, 64, 3), dtype=np.uint8)
    labels = np.arange(40) % 2
    model = fitted(noise, labels, views="brighten,warm", C=100.0, **settings)
    assert model.summary_["validation_score"] < 0.7 < 0.9 < model.score(noise, labels)


def test_pursuit_finds_the_quarter_turn_where_only_that_helps():
    rng, angles = np.random.default_rng(0), [0, 12, 24, 36, 60, 72]
    images = [stripes(angle + turn, rng) for turn in (0, 90) for angle in angles]
    summary = fitted(images, angles * 2, augment="pursuit", **PLAIN).summary_
    assert summary["views"][1] in ("rotate90", "rotate270")
    assert summary["validation_score"] > 0.8
    assert fitted(images, angles * 2, **PLAIN).summary_["validation_score"] < 0.5


def test_pursuit_refuses_a_flip_that_destroys_the_class():
    rng, labels = np.random.default_rng(0), [30, 150] * 10
    images = [stripes(angle, rng, noise=0.4) for angle in labels]
    summary = fitted(images, labels, augment="pursuit").summary_
    assert not any("flip" in view for view in summary["views"])
    assert summary["validation_score"] == 1
    assert fitted(images, labels, augment="flip").summary_["validation_score"] < 0.75
