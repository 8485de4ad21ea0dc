import numpy as np
import pytest
from sklearn.metrics import recall_score

from fisherkit.datasets.targets import Targets, as_targets
from fisherkit.metrics.recall import summarize_recall


def summary_of(labels, answers):
    truth = as_targets(labels)
    return summarize_recall(truth, np.array(answers)[:, None] == truth.classes)


def test_recalls_are_scikit_learns_with_the_weakest_first():
    labels, answers = np.random.default_rng(0).integers(4, size=(2, 90))
    recalls, expected = summary_of(labels, answers), recall_score(labels, answers, average=None)
    assert list(recalls["class_recall"].items()) == [
        (str(c), pytest.approx(expected[c])) for c in expected.argsort()
    ]


@pytest.mark.parametrize(("n_found", "is_better"), [(0, False), (1, False), (4, True)])
def test_the_share_of_the_majority_is_no_skill(n_found, is_better):
    answers = [0] * (40 - n_found) + [1] * n_found
    assert summary_of([0] * 35 + [1] * 5, answers)["better_than_guessing"] is is_better


def test_one_class_alone_cannot_tell():
    assert summary_of([0, 0], [0, 0])["better_than_guessing"] is None


@pytest.mark.parametrize("multilabel", [False, True])
def test_guesses_seldom_pass(multilabel):
    rng, passed = np.random.default_rng(0), []
    for _ in range(300):
        truth, guess = np.eye(3, dtype=np.int8)[rng.choice(3, (2, 80), p=[0.6, 0.3, 0.1])]
        targets = Targets(np.arange(3), truth, multilabel)
        passed.append(summarize_recall(targets, guess > 0)["better_than_guessing"])
    assert np.mean(passed) < 0.09
    assert summarize_recall(targets, truth > 0)["better_than_guessing"]
