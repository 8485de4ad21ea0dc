import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

import fisherkit as fk
from fisherkit.encoding.channel import FisherChannel
from tests.synthetic import TINY, TINY_FISHNET, collages, textures

NETWORK = {"outputs": 12, "hidden": (16, 10), "max_epochs": 30, "bag_outputs": 6}
IMAGES, LABELS = textures(10)
NEW_IMAGES, NEW_LABELS = textures(12, seed=1)


@pytest.fixture(scope="module")
def single():
    settings = TINY | {key: value for key, value in NETWORK.items() if key != "bag_outputs"}
    return fk.ImageClassifier("hybrid", settings=settings).fit(IMAGES, LABELS)


@pytest.fixture(scope="module")
def bag():
    return fk.ImageClassifier("hybrid", ensemble=3, settings=TINY | NETWORK).fit(IMAGES, LABELS)


def hidden(member, x0, depth):
    values = x0.astype(float)
    for weights, biases in list(zip(member.weights_, member.biases_, strict=True))[:depth]:
        values = np.maximum(0, values @ weights + biases)
    return normalize(values)


@pytest.mark.parametrize("depth", [1, 2])
def test_a_hidden_layer_is_the_networks_own(single, depth):
    expected = hidden(single.branches_[0].heads[0], single.embed(NEW_IMAGES, "x0"), depth)
    np.testing.assert_allclose(single.embed(NEW_IMAGES, f"x{depth}"), expected, atol=2e-3)


def test_a_bags_layer_is_the_whitened_concatenation_of_its_members(bag):
    def joined(images):
        x0 = bag.embed(images, "x0")
        return np.hstack([hidden(member, x0, 2) for member in bag.branches_[0].heads])

    pca = PCA(6).fit(joined(IMAGES))
    variances = pca.explained_variance_
    shrinkage = bag.layers_["x2"].stages[-1].shrinkage
    expected = pca.transform(joined(NEW_IMAGES)) / np.sqrt(variances + shrinkage * variances.mean())
    vectors = bag.embed(NEW_IMAGES, "x2")
    assert vectors.shape == (36, 6)
    # Distances, since each axis has an arbitrary sign.
    np.testing.assert_allclose(pdist(vectors), pdist(normalize(expected)), atol=5e-3)


def test_an_unknown_layer_lists_those_there_are(bag):
    with pytest.raises(fk.InputError, match="fv, x0, x1, x2"):
        fk.ImageClassifier(encoder=bag, layer="x3").fit(IMAGES, LABELS)


@pytest.mark.parametrize(
    ("layer", "options"),
    [
        ("fv", {}),
        ("x0", {"augment": "flip"}),
        ("x1", {"head": "logistic"}),
        ("x2", {"head": "mlp", "ensemble": 2, "augment": "flip", "settings": {"hidden": (16,)}}),
        ("x1", {"arch": "hybrid", "settings": {"hidden": (16,)}}),
    ],
)
def test_a_model_on_a_frozen_layer_stands_alone(layer, options, bag, tmp_path):
    fk.save(bag, tmp_path / "source")
    if layer == "fv":  # whose channels would otherwise be weighed anew
        options = {"settings": {"colour_weight": bag.summary_["weights"].get("lcs", 0)}}
    names = [label.upper() for label in NEW_LABELS]
    model = fk.ImageClassifier(encoder=tmp_path / "source", layer=layer, **options)
    fk.save(model.fit(NEW_IMAGES, names), tmp_path / "model")
    (tmp_path / "source").unlink()
    loaded = fk.load(tmp_path / "model")
    assert loaded.score(IMAGES, [label.upper() for label in LABELS]) >= 0.9
    np.testing.assert_array_equal(loaded.predict_proba(IMAGES), model.predict_proba(IMAGES))
    np.testing.assert_allclose(loaded.embed(IMAGES), bag.embed(IMAGES, layer), atol=2e-3)


@pytest.mark.parametrize("head", ["svm", "mlp"])
def test_a_frozen_layer_serves_several_labels_an_image(head, single):
    settings = {"hidden": (32,)} if head == "mlp" else None
    model = fk.ImageClassifier(encoder=single, layer="x0", head=head, settings=settings)
    assert model.fit(*collages(60)).score(*collages(20, seed=1)) >= 0.7


def test_a_fisher_layer_transfers():
    source = fk.ImageClassifier("fishnet", settings=TINY | TINY_FISHNET).fit(IMAGES, LABELS)
    model = fk.ImageClassifier(encoder=source, layer="fv2").fit(NEW_IMAGES, NEW_LABELS)
    np.testing.assert_allclose(model.embed(IMAGES), source.embed(IMAGES, "fv2"), atol=2e-3)


def test_layers_share_the_cached_vectors_below_them(bag, tmp_path, monkeypatch):
    def fit(layer, cache):
        model = fk.ImageClassifier(encoder=bag, layer=layer, augment="flip", cache=cache)
        return model.fit(NEW_IMAGES, NEW_LABELS).predict_proba(NEW_IMAGES)

    expected = fit("x2", None)
    fit("x0", tmp_path)
    monkeypatch.delattr(FisherChannel, "encode")
    np.testing.assert_array_equal(fit("x2", tmp_path), expected)


def test_a_frozen_layer_s_vector_does_not_depend_on_the_call_that_cached_it(bag, tmp_path):
    model = fk.ImageClassifier(encoder=bag, layer="x1").fit(NEW_IMAGES, NEW_LABELS)
    expected = model.predict_proba(IMAGES)
    for image in IMAGES[::2]:
        model.set_params(cache=tmp_path).predict([image])
    np.testing.assert_array_equal(model.predict_proba(IMAGES), expected)
