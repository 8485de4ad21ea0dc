import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

import fisherkit as fk
from tests.synthetic import TINY, textures

CLASSES = np.array(["a", "b", "c", "d"])
GIVEN = {"one": "precomputed", "two": "precomputed"}


def evidence(seed, strengths, n=2000):
    """Labels, and each witness's exact log-likelihoods from independent Gaussian noise."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(4, size=n)
    return truth, [s * (s * np.eye(4)[truth] + rng.standard_normal((n, 4))) for s in strengths]


def as_inputs(logits):
    return {name: softmax(each, axis=1) for name, each in zip(GIVEN, logits, strict=True)}


def test_independent_witnesses_fuse_to_the_bayes_posterior():
    truth, logits = evidence(0, (1.0, 1.5))
    # The first is overconfident, which its own calibration must undo.
    fused = fk.FusedClassifier(GIVEN).fit(as_inputs([3 * logits[0], logits[1]]), CLASSES[truth])
    _, logits = evidence(1, (1.0, 1.5))
    probabilities = fused.predict_proba(as_inputs([3 * logits[0], logits[1]]))
    assert np.abs(probabilities - softmax(sum(logits), axis=1)).mean() < 0.015
    assert fused.fused_score_ > max(fused.scores_.values()) + 0.03


def test_of_three_classifiers_the_useless_one_gets_little_weight():
    truth, logits = evidence(0, (1.0, 1.0))
    inputs = as_inputs(logits) | {"noise": softmax(evidence(1, (1.0,))[1][0], axis=1)}
    fused = fk.FusedClassifier(dict.fromkeys(inputs, "precomputed")).fit(inputs, truth)
    assert sum(fused.weights_.values()) == pytest.approx(1)
    assert fused.weights_["noise"] < 0.1
    assert np.abs(fused.predict_proba(inputs) - softmax(sum(logits), axis=1)).mean() < 0.02


def test_a_classifier_without_a_share_is_not_needed_to_predict():
    truth, (logits,) = evidence(0, (1.5,))
    noisy = logits + 3 * np.random.default_rng(1).standard_normal(logits.shape)
    inputs = as_inputs([logits, noisy])
    fused = fk.FusedClassifier(GIVEN).fit(inputs, truth)
    assert fused.weights_ == {"one": 1.0, "two": 0.0}
    assert (fused.predict({"one": inputs["one"]}) == logits.argmax(axis=1)).all()


class Reversed:
    classes_ = CLASSES[::-1]

    def predict_proba(self, X):
        return X[:, ::-1]


def test_columns_are_matched_by_class_name():
    truth, logits = evidence(0, (1.0, 1.0))
    inputs, labels = as_inputs(logits), CLASSES[truth]
    first = LogisticRegression().fit(inputs["one"], labels)
    matched = fk.FusedClassifier([("one", first), ("two", Reversed())]).fit(inputs, labels)
    plain = fk.FusedClassifier({"one": first, "two": "precomputed"}).fit(inputs, labels)
    np.testing.assert_array_equal(matched.predict_proba(inputs), plain.predict_proba(inputs))
    assert clone(matched).fit(inputs, labels).weights_ == matched.weights_


def test_multi_label_fusion_ranks_better_than_either_part():
    rng = np.random.default_rng(0)
    truth = (rng.random((800, 3)) < 0.3).astype(int)
    inputs = {name: expit(truth + rng.standard_normal(truth.shape) - 1) for name in GIVEN}
    fused = fk.FusedClassifier(GIVEN).fit(inputs, truth)
    best = max(average_precision_score(truth, each) for each in inputs.values())
    assert average_precision_score(truth, fused.predict_proba(inputs)) > best + 0.05
    assert fused.predict(inputs).shape == truth.shape


def test_image_classifiers_share_their_input_and_are_saved_with_the_fusion(tmp_path):
    members = {
        name: fk.ImageClassifier(features=name, settings=TINY).fit(*textures())
        for name in ("sift", "lcs")
    }
    images, labels = textures(4, seed=1)
    fused = fk.FusedClassifier(members).fit(iter(images), labels)
    fk.save(fused, tmp_path / "fused.fisher")
    loaded = fk.load(tmp_path / "fused.fisher")
    np.testing.assert_array_equal(loaded.predict_proba(images), fused.predict_proba(images))
    assert loaded.scores_ == {name: each.score(images, labels) for name, each in members.items()}


EVEN = np.full((4, 4), 0.25)
OTHER_CLASSES = LogisticRegression().fit(np.eye(4), list("abcx"))


@pytest.mark.parametrize(
    ("classifiers", "X", "message"),
    [
        ([Reversed(), Reversed()], EVEN, "Give a dict of at least two"),
        ({"one": Reversed(), "two": LogisticRegression()}, EVEN, "'two' lacks.*Fit it first"),
        ({"one": Reversed(), "two": OTHER_CLASSES}, EVEN, r"'two' differ.*\['d', 'x'\]"),
        (GIVEN, {"one": EVEN}, "no entry 'two'"),
        (GIVEN, {"one": EVEN, "two": EVEN[:3]}, "'one' 4, 'two' 3"),
        (GIVEN, EVEN[:3], "3 samples but 4 labels"),
        (GIVEN, {"one": EVEN, "two": np.log(EVEN)}, "'two' must be numbers from 0 to 1"),
        (GIVEN, {"one": EVEN, "two": EVEN * np.nan}, "'two' must be numbers from 0 to 1"),
        (GIVEN, {"one": EVEN[:, :3], "two": EVEN}, r"shape is \(4, 3\)"),
    ],
)
def test_wrong_input_is_named(classifiers, X, message):
    with pytest.raises(fk.InputError, match=message):
        fk.FusedClassifier(classifiers).fit(X, CLASSES)
