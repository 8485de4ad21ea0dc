import numpy as np

from fisherkit.datasets.targets import as_targets
from fisherkit.fishnet.wsabie import fit_class_vectors, fit_coefficients, ranking_slopes


def test_the_slopes_of_cases_worked_by_hand():
    scores = np.array([[2, 1.5, 3, 0.5], [5, 0, 0, 0], [0, 9, 9, 9]], np.float32)
    is_negative = np.array([[0, 1, 1, 1], [0, 1, 1, 1], [0, 0, 0, 1]], bool)
    expected = [[-1.5, 0.75, 0.75, 0], [0, 0, 0, 0], [-1, 0, 0, 1]]
    np.testing.assert_allclose(ranking_slopes(scores, np.zeros(3, int), is_negative), expected)


def test_fewer_dimensions_than_classes_rank_new_vectors():
    rng = np.random.default_rng(0)
    labels = np.arange(900) % 15
    vectors = rng.normal(size=(15, 40))[labels] + rng.normal(0, 0.5, (900, 40))
    vectors = (vectors - vectors.mean(axis=0)).astype(np.float32)
    gram, targets = vectors @ vectors.T, as_targets(labels)
    class_vectors = fit_class_vectors(gram[:600, :600], targets.subset(slice(600)), 5, 0)
    frozen = class_vectors.copy()
    coefficients = fit_coefficients(gram, targets, np.arange(900) < 600, class_vectors, 0)
    np.testing.assert_array_equal(class_vectors, frozen)
    assert not coefficients[600:].any()
    assert np.mean((gram[600:] @ coefficients @ class_vectors.T).argmax(1) == labels[600:]) > 0.95
