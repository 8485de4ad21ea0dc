import numpy as np
from numpy.testing import assert_allclose
from sklearn.metrics.pairwise import rbf_kernel

from fisherkit.heads.random_features import RandomFeatures

X = np.random.default_rng(0).normal(size=(12, 5)) / 3


def test_products_approach_the_rbf_kernel():
    features = RandomFeatures("rbf", 50_000, gamma=0.7).fit_transform(X)
    assert_allclose(features @ features.T, rbf_kernel(X, gamma=0.7), atol=0.02)


def test_products_approach_the_arc_cosine_kernel():
    lengths = np.outer(*[np.linalg.norm(X, axis=1)] * 2)
    angles = np.arccos((X @ X.T / lengths).clip(-1, 1))
    kernel = lengths * (np.sin(angles) + (np.pi - angles) * np.cos(angles)) / np.pi
    features = RandomFeatures("arccos", 50_000).fit_transform(X)
    assert_allclose(features @ features.T, kernel, atol=0.02)
