import numpy as np
import pytest
from numpy.testing import assert_allclose

from fisherkit.linalg.eigensolver import eigenvectors_in_place


@pytest.mark.parametrize("n", [1, 2, 90])
def test_rows_become_orthonormal_eigenvectors(n):
    half = np.random.default_rng(0).normal(size=(n, n))
    matrix = half + half.T
    rows = matrix.astype(np.float32)
    values = eigenvectors_in_place(rows)
    assert_allclose(values, np.linalg.eigvalsh(matrix), atol=1e-4)
    assert_allclose(rows.T * values @ rows, matrix, atol=1e-4)
    assert_allclose(rows @ rows.T, np.eye(n), atol=1e-5)


@pytest.mark.parametrize(
    "matrix", [np.eye(3), np.eye(4, dtype="f4")[:3, :3], np.ones((2, 3), "f4")]
)
def test_memory_that_lapack_would_misread_is_refused(matrix):
    with pytest.raises(ValueError, match="square, float32"):
        eigenvectors_in_place(matrix)
