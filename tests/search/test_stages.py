import numpy as np
import pytest

from fisherkit.encoding.sketches import Folding
from fisherkit.search.stages import Damping
from tests.search.scenes import clustered


@pytest.mark.parametrize("strength", [0.5, 1.0])
def test_damping_matches_a_float64_decomposition(strength):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(64, 200)) * 0.8 ** np.arange(200) + 0.1).astype(np.float32)
    _, singular, axes = np.linalg.svd(rows - rows.mean(axis=0, dtype=np.float64))
    gains = np.ones(200)
    gains[:4] = (singular[4] / singular[:4]) ** strength
    others = rng.normal(size=(5, 200)).astype(np.float32)
    expected = (others - rows.mean(axis=0) * 64 / 72) @ axes.T * gains @ axes
    np.testing.assert_allclose(Damping.fit(rows, strength).transform(others), expected, atol=3e-3)


@pytest.mark.parametrize("n", [1, 2, 40])
def test_equal_rows_are_not_centred_away(n):
    rows = np.tile(clustered(1, 64), (n, 1))
    damped = Damping.fit(rows, 1.0).transform(rows)
    np.testing.assert_allclose(damped / np.linalg.norm(damped[0]), rows, atol=1e-4)


def test_folding_by_hand():
    folding = Folding(np.array([1, -1, -1, 1, 1], np.int8), 2)
    assert folding.transform(np.array([[1, 2, 3, 4, 5]], np.float32)).tolist() == [[3, 2]]


def test_folding_keeps_cosines_of_positive_vectors_too():
    rows = np.abs(clustered(40, 10_000))
    folded = Folding.draw(10_000, 1024).transform(rows)
    assert np.abs(folded @ folded.T - rows @ rows.T).std() < 1 / 32
    assert np.abs(folded @ folded.T - rows @ rows.T).mean() < 2 / 32
