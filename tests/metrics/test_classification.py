import numpy as np
import pytest
from sklearn import metrics

from fisherkit.datasets.targets import as_targets
from fisherkit.errors import InputError
from fisherkit.metrics.classification import (
    expected_calibration_error,
    mean_class_accuracy,
    summarize,
    top_k_accuracy,
)


def test_accuracies_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels, scores = rng.integers(8, size=200), rng.random((200, 8))
    for k in (1, 5):
        expected = metrics.top_k_accuracy_score(labels, scores, k=k)
        assert top_k_accuracy(labels, scores, k) == pytest.approx(expected)
    expected = metrics.balanced_accuracy_score(labels, scores.argmax(axis=1))
    assert mean_class_accuracy(labels, scores.argmax(axis=1)) == pytest.approx(expected)


def test_ties_and_unknown_labels_earn_nothing():
    assert top_k_accuracy([0, 1, 2, 3], np.ones((4, 4)), 1) == 0.25
    assert top_k_accuracy([-1, 1], [[0, 1], [0, 1]], 5) == 0.5


@pytest.mark.parametrize("scores", [[[np.nan, 0]], np.empty((0, 2))])
def test_meaningless_scores_are_refused(scores):
    with pytest.raises(InputError):
        top_k_accuracy([0] * len(scores), scores, 1)


def test_calibration_error_by_hand():
    # One bin holds 0.95 (right) and 1.0 (wrong), another 0.55 (right): (0.95 + 0.45) / 3.
    probabilities = [[0.95, 0.05], [1.0, 0.0], [0.45, 0.55]]
    assert expected_calibration_error([0, 1, 1], probabilities) == pytest.approx(1.4 / 3)


def test_summary_matches_classes_by_name():
    targets = as_targets(["oak", "oak", "oak", "fir", "yew"])
    probabilities = [[0.9, 0.1], [0.9, 0.1], [0.1, 0.9], [0.9, 0.1], [0.1, 0.9]]
    assert summarize(targets, probabilities, ["oak", "ash"]) == pytest.approx(
        {
            "n_images": 5,
            "top1": 2 / 5,
            "top5": 3 / 5,
            "mean_class_accuracy": (2 / 3 + 0 + 0) / 3,
            "calibration_error": 0.9 - 2 / 5,
        }
    )


def test_multilabel_summary_scores_a_class_the_model_lacks_as_zero():
    targets = as_targets([{"cat"}, {"dog", "owl"}, set()])
    probabilities = [[0.9, 0.5, 0.9], [0.8, 0.5, 0.1], [0.1, 0.5, 0.2]]
    assert summarize(targets, probabilities, ["dog", "bee", "cat"]) == pytest.approx(
        {"n_images": 3, "map": (0.5 + 1 + 0) / 3, "map_voc12": (0.5 + 1 + 0) / 3}
    )
    assert summarize(targets, probabilities, ["x", "y", "z"])["map"] == 0
