import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans

from fisherkit.encoding.quantiser import ProductQuantiser, QuantisedRows
from fisherkit.errors import InputError
from fisherkit.runtime.context import using


@pytest.mark.parametrize(("n", "d", "width"), [(1, 1, 8), (70, 19, 8), (33, 7, 3), (5, 300, 8)])
def test_kernels_pick_and_return_the_nearest_centroid(kernels, n, d, width):
    rng, parts = np.random.default_rng(0), -(-d // width)
    X = rng.normal(1000, 1, (n, d)).astype(np.float32)
    books = rng.normal(1000, 1, (parts, 256, width)).astype(np.float32)
    books[-1, :, d - (parts - 1) * width :] = 0
    padded = np.pad(X, [(0, 0), (0, parts * width - d)]).reshape(n, parts, 1, width)
    distances = ((padded.astype(float) - books) ** 2).sum(axis=3)

    codes, decoded = np.empty((n, parts), np.uint8), np.empty_like(X)
    kernels.quantise(X, books, codes)
    chosen = np.take_along_axis(distances, codes[..., None], axis=2)[..., 0]
    assert_allclose(chosen, distances.min(axis=2), atol=1e-5)
    kernels.dequantise(codes, books, decoded)
    assert_array_equal(decoded, books[np.arange(parts), codes].reshape(n, -1)[:, :d])


def test_kernel_agrees_with_lloyds_k_means(kernels):
    X = np.random.default_rng(0).normal(size=(900, 8)).astype(np.float32)
    books = np.empty((1, 256, 8), np.float32)
    kernels.fit_codebooks(X, 3, books)
    expected = KMeans(256, init=X[:256], n_init=1, max_iter=3, tol=0).fit(X.astype(float))
    assert_allclose(books[0], expected.cluster_centers_, atol=1e-5)


@pytest.mark.parametrize(("n", "d"), [(1, 3), (40, 2100)])
def test_few_rows_are_kept_exactly(n, d):
    X = np.random.default_rng(0).normal(size=(n, d))
    quantiser = ProductQuantiser().fit(X)
    codes = quantiser.transform(X)
    assert (codes.dtype, codes.shape) == (np.uint8, (n, -(-d // 8)))
    assert_allclose(quantiser.inverse_transform(codes), X, atol=1e-6)


def test_repeated_rows_do_not_waste_centroids():
    X = np.zeros((2000, 8))
    X[:200] = np.random.default_rng(0).normal(size=(200, 8))
    quantiser = ProductQuantiser().fit(X)
    assert_allclose(quantiser.inverse_transform(quantiser.transform(X)), X, atol=1e-5)


def test_codes_spill_to_disk_unchanged():
    X = np.random.default_rng(0).normal(size=(600, 40))
    quantiser = ProductQuantiser().fit(X)
    expected, rows = quantiser.transform(X), np.arange(0, 600, 3)
    with using(memory=4000, jobs=3):
        spilled = quantiser.transform(X)
        found = QuantisedRows(quantiser, spilled).read(rows, slice(5, 20))
    assert not spilled.flags.owndata
    assert_array_equal(found, quantiser.inverse_transform(expected)[rows, 5:20])


@pytest.mark.parametrize("codes", [[[0, 256]], [[0, 0.5]], [[0]], [0, 0]])
def test_wrong_codes_are_refused(codes):
    with pytest.raises(InputError, match="0 to 255"):
        ProductQuantiser().fit(np.eye(16)).inverse_transform(codes)
