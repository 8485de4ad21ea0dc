"""The kernels of class maps, on every instruction set, against SciPy and autograd."""

import numpy as np
import pytest
from scipy import ndimage

from fisherkit.encoding.mixture import Mixture
from fisherkit.maps.features import CELL, CellChannel
from fisherkit.maps.network import _CONTRAST, _NEIGHBOURS, MapNetwork, spare_cells, taps_of
from fisherkit.maps.views import CROP

torch = pytest.importorskip("torch")
functional = torch.nn.functional

LENGTHS, MARGIN = (5, 7, 3, 4), 3


@pytest.mark.parametrize("length", [5, 16])
def test_a_window_has_the_normalised_fisher_vector_of_its_patches(kernels, length):
    rng = np.random.default_rng(0)
    weights, means = np.array([0.2, 0.3, 0.5]), rng.normal(size=(3, length)) / 2
    variances = rng.uniform(0.5, 2, means.shape)
    patches = rng.normal(size=(8, 110, length)).astype(np.float32)
    options = {"mixture": Mixture(weights, means, variances), "threshold": 1e-7}
    vectors = CellChannel(None, 1, **options).windows(patches)
    assert vectors.shape[:2] == (2, 53)
    for row, column in [(0, 0), (1, 47), (1, 48), (0, 52)]:
        window = patches[2 * row :, 2 * column :][:6, :6].reshape(36, 1, length)
        z = (window - means) / np.sqrt(variances)
        shares = weights * np.exp(-0.5 * (z**2 + np.log(variances)).sum(axis=2))
        shares = (shares / shares.sum(axis=1, keepdims=True))[..., None]
        sums = np.array([(shares * z).sum(axis=0), (shares * (z**2 - 1)).sum(axis=0) / 2**0.5])
        plain = (sums / np.sqrt(weights)[:, None]).ravel()
        expected = np.append(plain / np.abs(plain).sum(), shares.mean(axis=0))
        found = vectors[row, column]
        np.testing.assert_allclose(found * np.abs(found), expected, atol=2e-6)
    affine = rng.normal(size=(vectors.shape[2] + 1, 32)).astype(np.float32)
    reduced = CellChannel(None, 1, by_window=affine, **options).windows(patches)
    np.testing.assert_allclose(reduced, vectors @ affine[:-1] + affine[-1], atol=1e-4)


def test_warping_blends_and_mirrors_as_scipy_does(kernels):
    planes = np.random.default_rng(0).random((2, 60, 70), np.float32)
    matrix = np.array([[0.7, 0.4, -9.3], [-0.4, 0.7, 20.5]], np.float32)
    kernels.warp(planes, matrix, out := np.empty((2, 75, 75), np.float32))
    for plane, found in zip(planes, out, strict=True):
        expected = ndimage.affine_transform(plane, matrix, 0, (75, 75), order=1, mode="mirror")
        np.testing.assert_allclose(found, expected, atol=1e-4)


def scores_in_torch(network, grids, planes):
    """(crops, classes, H, W) in float64, and the tensors of the network's matrices."""
    tensors = {
        id(m): torch.tensor(m, dtype=torch.float64).requires_grad_() for m in network.matrices
    }

    def filtered(x, matrix):
        weights, side = tensors[id(matrix)], round((len(matrix) // x.shape[1]) ** 0.5)
        taps = weights[:-1].reshape(side, side, x.shape[1], -1).permute(3, 2, 0, 1)
        return functional.conv2d(x, taps, weights[-1])

    def added(x, coarse, factor):
        if coarse is None:
            return x
        fine = functional.interpolate(coarse, scale_factor=factor, mode="bilinear")
        margin = (fine.shape[2] - x.shape[2]) // 2
        return x + fine[..., margin:-margin, margin:-margin]

    cells = None
    for grid, (first, *others) in zip(grids[::-1], network.levels[::-1], strict=True):
        cells = added(filtered(torch.tensor(grid).double().permute(0, 3, 1, 2), first), cells, 2)
        for matrix in others:
            cells = filtered(cells.relu(), matrix)
    first = planes[:, :1]
    around = [_CONTRAST * (np.roll(first, (-y, -x), (2, 3)) - first) for y, x in _NEIGHBOURS]
    inputs = np.concatenate([planes, *around], axis=1)[..., MARGIN:-MARGIN, MARGIN:-MARGIN]
    units = added(filtered(torch.tensor(inputs).double(), network.by_input), cells, CELL)
    return filtered(units.relu(), network.by_unit), list(tensors.values())


@pytest.mark.parametrize("n_levels", [0, 1, 4])
def test_the_network_and_its_gradients_are_those_of_autograd(kernels, n_levels):
    rng = np.random.default_rng(0)
    network = MapNetwork.random(LENGTHS, 2, 3, rng).cut(n_levels)
    for matrix in network.matrices:
        matrix[-1] = rng.normal(size=matrix.shape[1]) / 4
    network.by_input[2:] = rng.normal(size=network.by_input[2:].shape) / 16
    sides = [(CROP // CELL >> level) + 2 * spare for level, spare in enumerate(spare_cells())]
    shapes = [(2, side, side, length) for side, length in zip(sides, LENGTHS, strict=True)]
    grids = [rng.standard_normal(shape, np.float32) for shape in shapes[:n_levels]]
    planes = rng.standard_normal((2, 2, CROP + 2 * MARGIN, CROP + 2 * MARGIN), np.float32)
    scores, tensors = scores_in_torch(network, grids, planes)

    classes, probabilities = network.classify([each[0] for each in grids], planes[0], MARGIN, True)
    np.testing.assert_allclose(probabilities, scores[0].softmax(0).detach(), atol=1e-5)
    np.testing.assert_array_equal(classes, probabilities.argmax(axis=0) + 1)

    pixels, truth = rng.integers(CROP, size=(2, 20, 2)), rng.integers(3, size=(2, 20))
    pixels[0, :2] = (0, 0), (CROP - 1, CROP - 1)
    crops, (y, x), (band, down, across) = np.c_[:2], pixels.transpose(2, 0, 1), taps_of(2).T
    places = y[..., None] + down + MARGIN, x[..., None] + across + MARGIN
    found = network.gradients(grids, pixels, planes[crops[..., None], band, *places], truth)
    picked = scores[crops, :, y, x].flatten(0, 1)
    functional.cross_entropy(picked, torch.tensor(truth).ravel()).backward()
    for gradient, tensor in zip(found, tensors, strict=True):
        np.testing.assert_allclose(gradient, tensor.grad, atol=1e-5)
