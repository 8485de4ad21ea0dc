import numpy as np
import pytest

from fisherkit.heads.muon import _orthogonal


@pytest.mark.parametrize("shape", [(288, 32), (3, 32)])
def test_a_step_keeps_the_directions_of_its_gradient_and_evens_their_sizes(shape):
    rng = np.random.default_rng(0)
    left, _, right = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    gradient = (left * np.geomspace(1, 0.03, min(shape)) @ right).astype(np.float32)
    sizes = left.T @ _orthogonal(gradient) @ right.T
    np.testing.assert_allclose(sizes, np.eye(min(shape)), atol=0.35)
