import numpy as np
import pytest

from fisherkit.encoding.sketches import Folding, Sketches
from fisherkit.linalg.rows import unit_rows

ROWS = unit_rows(np.random.default_rng(0).normal(size=(40, 5000)).astype(np.float32))


@pytest.mark.parametrize(("bits", "error"), [(2, 0.1188), (4, 0.01154)])
def test_rounding_costs_what_max_gives_for_normal_values(bits, error):
    sketches = Sketches.of(ROWS, 1000, bits)
    folded, read = sketches.folding.transform(ROWS), sketches.read(np.arange(40))
    assert np.square(read - folded).sum() / 40 == pytest.approx(error / (1 - error), rel=0.15)
    np.testing.assert_allclose((read * folded).sum(axis=1), np.square(folded).sum(axis=1), 1e-3)


def test_any_columns_can_be_read_and_a_zero_row_stays_zero():
    sketches = Sketches.of(ROWS[:3], 1000, 4).extended(np.zeros((1, 5000), np.float32))
    whole = sketches.read(np.arange(4))
    assert whole.shape == (4, 1000) and not whole[3].any()
    np.testing.assert_array_equal(
        sketches.read(np.array([2]), slice(130, 777)), whole[[2], 130:777]
    )


def test_transposed_weights_score_the_whole_vector_alike():
    folding, weights = Folding.draw(5000, 300), ROWS[:2, :300]
    expected = folding.transform(ROWS) @ weights.T
    np.testing.assert_allclose(ROWS @ folding.transposed(weights).T, expected, atol=1e-6)
