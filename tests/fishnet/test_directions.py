import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.svm import SVC

from fisherkit.datasets.targets import as_targets
from fisherkit.fishnet.directions import METHODS, cross_fit_directions


def clusters(n_classes, n_each, d=60, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(n_classes), n_each)
    noise = rng.normal(size=(len(labels), d)) * 0.5 / np.arange(1, d + 1) ** 0.3
    vectors = (3 + rng.normal(size=(n_classes, d))[labels] + noise) / d**0.5
    return vectors.astype(np.float32), labels, np.arange(len(labels)) % 4


def directions(vectors, labels, folds, method, count):
    return dict(cross_fit_directions(vectors, as_targets(labels), folds, method, count, 0))


def test_scores_are_the_svms_that_never_saw_the_fold_and_the_rest_is_principal():
    vectors, labels, folds = clusters(3, 40)
    found = directions(vectors, labels, folds, "scores", 6)
    for fold, rows in found.items():
        for label in range(3):
            kept = folds != fold
            normal = SVC(kernel="linear", C=10).fit(vectors[kept], labels[kept] == label).coef_[0]
            assert rows[label] @ normal / np.linalg.norm(normal) > 0.999
    axes = PCA(3).fit(vectors).components_
    np.testing.assert_allclose(np.abs(found[-1][3:] @ axes.T), np.eye(3), atol=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("count", [3, 12])
def test_no_direction_holds_anything_of_a_held_out_vector(method, count):
    vectors, labels, folds = clusters(6, 8)
    folds[:5] = -1
    marked = np.hstack([vectors, np.eye(len(vectors), dtype=np.float32) / 2])
    for fold, rows in directions(marked, labels, folds, method, count).items():
        traces = np.abs(rows[:, -len(vectors) :]).max(axis=0)
        is_held = (folds == fold) & (fold != -1)
        assert traces[is_held].max(initial=0) < 1e-5
        assert np.median(traces[~is_held]) > 1e-3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n_classes", "count"), [(2, 3), (5, 5), (20, 6)])
def test_a_direction_means_the_same_in_every_fold(method, n_classes, count):
    vectors, labels, folds = clusters(n_classes, 24)
    found = directions(vectors, labels, folds, method, count)
    assert list(found) == [-1, 0, 1, 2, 3]
    for rows in found.values():
        assert np.sum(rows * found[-1], axis=1).min() > 0.8


@pytest.mark.parametrize("method", METHODS)
def test_few_directions_tell_a_thousand_classes_apart(method):
    vectors, labels, _ = clusters(1000, 2)
    rows = directions(vectors[::2], labels[::2], np.full(1000, -1), method, 24)[-1]
    known, new = vectors[::2] @ rows.T, vectors[1::2] @ rows.T
    nearest = (new @ known.T - (known**2).sum(axis=1) / 2).argmax(axis=1)
    assert np.mean(nearest == labels[1::2]) > 0.95


@pytest.mark.parametrize("method", METHODS)
def test_directions_follow_the_labels_rather_than_the_variance(method):
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 4
    signal = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])[labels] + rng.normal(0, 0.1, (400, 2))
    vectors = np.hstack([signal, rng.normal(0, 1.5, (400, 6))]).astype(np.float32) / 4
    rows = directions(vectors, labels, np.full(400, -1), method, 2)[-1]
    assert np.linalg.norm(rows[:, :2], axis=1).min() > 0.95


@pytest.mark.parametrize("method", METHODS)
def test_directions_that_the_data_cannot_supply_are_zero(method):
    vectors, labels, _ = clusters(2, 2)
    rows = directions(vectors, labels, np.full(4, -1), method, 10)[-1]
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), [1] * 5 + [0] * 5, atol=1e-5)
    alike = directions(np.ones((4, 8), np.float32), labels, np.arange(4) % 2, method, 3)
    assert not np.any(list(alike.values()))
