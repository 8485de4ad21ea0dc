"""The fast layer against a literal one, which builds each window's Fisher vector."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm

from fisherkit.descriptors.patches import Patches
from fisherkit.encoding.mixture import Mixture
from fisherkit.encoding.projection import Projection
from fisherkit.fishnet import layer as layer_module
from fisherkit.fishnet.layer import FisherLayer, as_blocks

GRIDS = ((9, 12), (4, 3), (1, 1), (1, 5))
K, D = 3, 7


@pytest.fixture(autouse=True)
def each_instruction_set(kernels, monkeypatch):
    monkeypatch.setattr(layer_module, "native", kernels)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def mixture(rng):
    means, variances = 0.6 * rng.normal(size=(K, D)), rng.uniform(0.4, 2.5, (K, D))
    return Mixture(np.array([0.5, 0.2, 0.3]), means, variances)


def random_patches(rng, usable_share=None):
    n = sum(height * width for height, width in GRIDS)
    usable = None if usable_share is None else rng.random(n) < usable_share
    descriptors, positions = (rng.normal(size=(n, d)).astype(np.float32) for d in (D, 3))
    return Patches(descriptors, positions, GRIDS, usable)


def window_vector(descriptors, mixture, assignment):
    deviations = np.sqrt(mixture.variances)
    densities = norm.logpdf(descriptors[:, None], mixture.means, deviations).sum(axis=2)
    posteriors = softmax(densities + np.log(mixture.weights), axis=1)
    if assignment == "hard":
        posteriors = np.eye(K)[posteriors.argmax(axis=1)]
    u = (descriptors[:, None] - mixture.means) / deviations
    weighted = (posteriors / np.sqrt(mixture.weights))[..., None]
    return np.append((weighted * u).sum(axis=0), (weighted * (u**2 - 1)).sum(axis=0) / 2**0.5)


def literal_stacks(patches, mixture, assignment, directions, windows, stride, shared_root):
    """Yields each stack, the patch at its centre and its window."""
    start = 0
    usable = np.ones(len(patches.descriptors), bool) if patches.usable is None else patches.usable
    if shared_root:
        whole = np.abs(window_vector(patches.descriptors[usable], mixture, assignment))
        whole = whole.reshape(2, K, D)
        directions = directions / np.sqrt(whole + 0.3 * whole.mean((0, 2), keepdims=True)).ravel()
    for height, width in patches.grids:
        cells = start + np.arange(height * width).reshape(height, width)
        start += cells.size
        for q in windows:
            for i in range(min(stride, height) // 2, height, stride):
                for j in range(min(stride, width) // 2, width, stride):
                    parts = []
                    for top, left in ((i - q, j - q), (i - q, j), (i, j - q), (i, j)):
                        inside = cells[max(top, 0) : top + q, max(left, 0) : left + q].ravel()
                        descriptors = patches.descriptors[inside[usable[inside]]].astype(float)
                        parts.append(directions @ window_vector(descriptors, mixture, assignment))
                    stack = np.concatenate(parts)
                    yield stack / (np.linalg.norm(stack) or 1), cells[i, j], q


@pytest.mark.parametrize("shared_root", [True, False])
@pytest.mark.parametrize("assignment", ["hard", "soft"])
@pytest.mark.parametrize(
    ("n_directions", "windows", "stride", "usable_share"),
    [(32, (3, 5), 2, None), (21, (1, 20), 3, 0.6), (1, (2,), 4, None)],
)
def test_the_fast_layer_equals_the_literal_one(
    rng, mixture, assignment, n_directions, windows, stride, usable_share, shared_root
):
    patches = random_patches(rng, usable_share)
    directions = rng.normal(size=(n_directions, 2 * K * D))
    literal = literal_stacks(patches, mixture, assignment, directions, windows, stride, shared_root)
    stacks, centres, sizes = map(np.array, zip(*literal, strict=True))
    positions = patches.positions[centres] + np.outer(np.log2(sizes), [0, 0, 1])
    parts = mixture, assignment, {-1: as_blocks(directions, mixture)}, windows, stride, shared_root

    plain = FisherLayer(*parts).transform(patches)
    np.testing.assert_allclose(plain.descriptors, stacks, atol=2e-5)

    pca = Projection.fit(stacks, 18)
    reduced = FisherLayer(*parts, (2, 3, 0.5), pca).transform(patches)
    expected = np.hstack([(stacks - pca.mean) @ pca.components, positions * [2, 3, 0.5]])
    np.testing.assert_allclose(reduced.descriptors, expected, atol=2e-5)
    assert sum(height * width for height, width in reduced.grids) == len(stacks)
    if usable_share:
        np.testing.assert_array_equal(reduced.usable, patches.usable[centres])


def test_each_grid_and_window_gives_a_grid(rng, mixture):
    blocks = {-1: rng.normal(size=(K, 2 * D, 4)).astype(np.float32)}
    grids = (
        FisherLayer(mixture, "hard", blocks, (3, 50), 2, True).transform(random_patches(rng)).grids
    )
    assert grids == ((4, 6), (4, 6), (2, 1), (2, 1), (1, 1), (1, 1), (1, 2), (1, 2))


def test_a_fold_has_its_own_directions(rng, mixture):
    patches, whole = random_patches(rng), rng.normal(size=(K, 2 * D, 4)).astype(np.float32)
    layer = FisherLayer(mixture, "hard", {-1: whole, 0: -whole}, (3,), 2, True)
    usual = layer.transform(patches).descriptors
    np.testing.assert_array_equal(layer.transform(patches, 0).descriptors, -usual)
    np.testing.assert_array_equal(layer.transform(patches, 1).descriptors, usual)
    np.testing.assert_array_equal(layer.without_folds().transform(patches, 0).descriptors, usual)


def test_a_small_window_stays_exact_in_a_large_grid(kernels, rng):
    features = (100 + rng.normal(size=(300, 200, 2))).astype(np.float32)
    out = np.empty((1, 8), np.float32)
    kernels.stack_windows(features, np.array([1]), np.array([299]), np.array([199]), None, out)
    corner = features[-2:, -2:].ravel()
    np.testing.assert_allclose(out[0], corner / np.linalg.norm(corner), rtol=1e-6)


def test_a_gaussian_that_the_mixture_lacks_is_refused(kernels, mixture):
    blocks, descriptors = np.zeros((K, 2 * D, 4), np.float32), np.zeros((1, D), np.float32)
    posteriors = np.array([0, 1]), np.array([K], np.int32), np.ones(1, np.float32)
    gaussians, out = (mixture.weights, mixture.means, mixture.variances), blocks[0, :1].copy()
    with pytest.raises(ValueError, match="must name a Gaussian"):
        kernels.project_patches(*gaussians, blocks, descriptors, *posteriors, True, out)
