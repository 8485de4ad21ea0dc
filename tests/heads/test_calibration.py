import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.metrics import f1_score, precision_recall_curve

from fisherkit.datasets.targets import Targets, as_targets
from fisherkit.heads.calibration import Calibration
from fisherkit.heads.linear import LinearSVM
from fisherkit.metrics.classification import expected_calibration_error
from tests.heads.problems import digits


def tags(matrix):
    return Targets(np.arange(matrix.shape[1]), matrix.astype(np.int8), multilabel=True)


@pytest.mark.parametrize("scale", [1e-4, 1, 300])
def test_the_true_temperature_is_found(scale):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (8000, 6))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    found = Calibration().fit(scale * logits, y).probabilities(scale * logits)
    assert_allclose(found, softmax(logits, axis=1), atol=0.02)


def test_svm_scores_are_calibrated_on_new_rows():
    X, y = digits()
    scores = LinearSVM().fit(X[:100], y[:100]).class_scores(X)
    probabilities = Calibration().fit(scores[100:700], y[100:700]).probabilities(scores[700:])
    assert expected_calibration_error(y[700:], probabilities) < 0.05


def test_perfect_scores_follow_the_rule_of_succession():
    calibration = Calibration().fit(np.eye(3), [0, 1, 2])
    assert_allclose(calibration.probabilities(np.eye(3)[:1]), [[0.8, 0.1, 0.1]], atol=1e-3)


@pytest.mark.parametrize("multilabel", [False, True])
def test_misleading_flat_or_absent_scores_keep_their_order(multilabel):
    targets = Targets(np.arange(3), np.eye(3, dtype=np.int8), multilabel)
    for scores in (-np.eye(3), np.zeros((3, 3)), np.zeros((0, 3))):
        calibration = Calibration().fit(scores, targets.subset(slice(len(scores))))
        low, high = calibration.log_odds([[0, 0, 0], [1, 1, 1]])
        assert (low < high).all() and np.isfinite(high).all()


def test_unknown_labels_are_left_out():
    scores = np.vstack([np.eye(2), [[9, -9]]])
    with_unknown = Calibration().fit(scores, as_targets(["a", "b", "c"], ["a", "b"]))
    assert_allclose(with_unknown.slopes_, Calibration().fit(np.eye(2), ["a", "b"]).slopes_)


def test_each_label_gets_its_own_sigmoid_and_best_threshold():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(6000, 3))
    truth = expit(scores * [1, 2, 3] + [0, -2, -4])
    matrix = np.where(rng.random(truth.shape) < 0.2, -1, rng.random(truth.shape) < truth)
    calibration = Calibration().fit(scores, tags(matrix))
    probabilities = calibration.probabilities(scores)
    assert np.abs(probabilities - truth).mean() < 0.01
    for labels, p, threshold in zip(
        matrix.T, probabilities.T, calibration.thresholds_, strict=True
    ):
        labels, p = labels[labels >= 0], p[labels >= 0]
        precision, recall, _ = precision_recall_curve(labels, p)
        best = np.max(2 * precision * recall / (precision + recall + 1e-12))
        assert f1_score(labels, p >= threshold) == pytest.approx(best)


def test_a_label_without_positives_borrows_from_the_others():
    rng = np.random.default_rng(0)
    matrix = rng.random((100, 4)) < [0.3, 0.3, 0.3, 0]
    calibration = Calibration().fit(2 * matrix - 1 + rng.normal(0, 0.5, matrix.shape), tags(matrix))
    low, high = calibration.probabilities([[-1] * 4, [1] * 4])
    assert (low < calibration.thresholds_).all() and (calibration.thresholds_ < high).all()
