import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests import reference
from tests.kernels.inputs import draw, random_mixture

# Descriptors, components and dimensions: around the vector and tile sizes, and the unrolled ones.
SIZES = [
    (1, 1, 1),
    (25, 3, 2),
    (47, 17, 15),
    (101, 65, 33),
    (49, 130, 48),
    (73, 64, 61),
    (50, 31, 80),
    (23, 9, 385),
]


def posteriors(kernels, mixture, x, threshold):
    starts, components, values = kernels.Mixture(*mixture).posteriors(x, threshold)
    dense = np.zeros((len(x), len(mixture[0])))
    np.add.at(dense, (np.repeat(np.arange(len(x)), np.diff(starts)), components), values)
    return dense


def statistics(kernels, mixture, x, threshold, weights=None, regions=None, n_regions=1):
    counts = np.full((n_regions, len(mixture[0])), np.nan, np.float32)
    moments = np.full((n_regions, 2, *mixture[1].shape), np.nan, np.float32)
    total = kernels.Mixture(*mixture).statistics(x, threshold, weights, regions, counts, moments)
    return counts, moments, total


@pytest.mark.parametrize("threshold", [1e-6, 1e-4, 0.03, 1.0])
@pytest.mark.parametrize(("n", "n_components", "n_features"), SIZES)
def test_posteriors_match_the_reference(kernels, n, n_components, n_features, threshold):
    mixture = random_mixture(n_components, n_features)
    x = draw(mixture, n).astype(np.float32)
    expected = reference.posteriors(x, *mixture, threshold=threshold)
    assert_allclose(posteriors(kernels, mixture, x, threshold), expected, rtol=1e-3, atol=2e-6)


@pytest.mark.parametrize(("n", "n_components", "n_features"), SIZES)
def test_weighted_statistics_by_region_match_the_reference(kernels, n, n_components, n_features):
    mixture, rng = random_mixture(n_components, n_features), np.random.default_rng(2)
    x, weights = draw(mixture, n).astype(np.float32), rng.random(n, np.float32)
    regions = rng.integers(3, size=n, dtype=np.int32)
    counts, moments, total = statistics(kernels, mixture, x, 1e-6, weights, regions, 4)

    p = reference.posteriors(x, *mixture) * weights[:, None]
    u, inside = reference.residuals(x, *mixture[1:]), np.eye(4)[regions]
    assert_allclose(counts, inside.T @ p, atol=5e-4)
    assert_allclose(moments, np.einsum("nr,nk,mnkd->rmkd", inside, p, [u, u**2]), atol=3e-3)
    assert total == pytest.approx(weights @ reference.log_likelihoods(x, *mixture), rel=1e-5)


def test_no_descriptors_give_zeros(kernels):
    counts, moments, total = statistics(kernels, random_mixture(5, 3), np.empty((0, 3), "f"), 1e-4)
    assert (counts.any(), moments.any(), total) == (False, False, 0)


def test_hard_assignment_gives_a_tie_to_the_first(kernels):
    mixture = np.full(40, 1 / 40), np.ones((40, 3)), np.full((40, 3), 2.0)
    assert_array_equal(posteriors(kernels, mixture, np.zeros((1, 3), "f"), 1.0)[0], np.eye(40)[0])


def outlying(mixture, x, rng):
    return mixture, x * 10 ** rng.uniform(0, 4, (len(x), 1))


def spiked(mixture, x, rng):
    x[np.arange(len(x)), rng.integers(x.shape[1], size=len(x))] += 100
    return mixture, x


def badly_scaled(mixture, x, rng):
    (weights, means, variances), scales = mixture, 10 ** rng.uniform(-8, 8, x.shape[1])
    return (weights, means * scales, variances * scales**2), x * scales


def narrow_and_wide(mixture, x, rng):
    weights, means, variances = mixture
    mixture = weights, means, variances * 10 ** rng.uniform(-6, 2, (len(weights), 1))
    return mixture, draw(mixture, len(x))


def with_a_distant_gaussian(mixture, x, rng):
    mixture[1][0] += 1e5
    return mixture, draw(mixture, len(x))


def heavy_tailed(mixture, x, rng):
    return mixture, x + rng.standard_cauchy(x.shape)


def with_equal_features(mixture, x, rng):
    """Every feature rounds the same way, so without a dither the errors would add up."""
    weights, means, variances = mixture
    means, variances, x = (np.repeat(a[:, :1], a.shape[1], axis=1) for a in (means, variances, x))
    return (weights, means, variances * 10 ** rng.uniform(-2, 0, (len(weights), 1))), x


def with_twins_far_apart(mixture, x, rng):
    """Two clusters, within which 8 bits cannot tell the Gaussians apart."""
    mixture[1][::2] += 300
    return mixture, draw(mixture, len(x))


def in_levels(mixture, x, rng):
    """As a patch's scale does, one feature rules out many Gaussians for whole runs of rows."""
    _, means, variances = mixture
    means[:, 0], variances[:, 0] = 4.5 * rng.integers(4, size=len(means)), 1
    x[:, 0] = 4.5 * (np.arange(len(x)) // 35)
    return mixture, x


SPOILS = [
    in_levels,
    outlying,
    spiked,
    badly_scaled,
    narrow_and_wide,
    with_a_distant_gaussian,
    heavy_tailed,
    with_equal_features,
    with_twins_far_apart,
]


@pytest.mark.parametrize("spoil", SPOILS)
def test_ranking_in_low_precision_loses_no_gaussian(kernels, spoil):
    mixture = random_mixture(70, 21)
    mixture, x = spoil(mixture, draw(mixture, 300), np.random.default_rng(3))
    x = x.astype(np.float32)
    expected = reference.posteriors(x, *mixture, threshold=1e-4)
    assert_allclose(posteriors(kernels, mixture, x, 1e-4), expected, atol=1e-3)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(SPOILS), max_size=3, unique=True),
    st.integers(1, 90),
    st.integers(1, 200),
    st.sampled_from([1e-4, 1e-2, 1.0]),
    st.integers(0, 2**32),
)
def test_no_data_hides_a_gaussian_that_counts(kernels, spoils, k, n_features, threshold, seed):
    mixture, rng = random_mixture(k, n_features, seed), np.random.default_rng(seed)
    x = draw(mixture, 40, seed)
    for spoil in spoils:
        mixture, x = spoil(mixture, x, rng)
    x, mixture = x.astype(np.float32), (mixture[0], mixture[1].astype("f").astype("d"), mixture[2])
    squares = reference.residuals(x, *mixture[1:]) ** 2
    scores = np.log(mixture[0]) - (squares + np.log(mixture[2])).sum(axis=2) / 2
    best = scores.max(axis=1, keepdims=True)
    over, blur = scores - best - np.log(threshold), 1e-3 + 1e-5 * np.abs(best)  # of float32
    is_kept = posteriors(kernels, mixture, x, threshold) > 0
    assert is_kept.any(axis=1).all()
    assert is_kept[over > blur].all()
    assert not is_kept[over < -blur].any()


@pytest.mark.parametrize("n_features", [3000, 33_000])  # few bits are left to each, then none
def test_very_long_descriptors_find_their_gaussian(kernels, n_features):
    mixture = random_mixture(5, n_features)
    x = draw(mixture, 9).astype(np.float32)
    expected = reference.posteriors(x, *mixture, threshold=1.0)
    assert_array_equal(posteriors(kernels, mixture, x, 1.0), expected)


@pytest.mark.parametrize("spoil", [heavy_tailed, in_levels])
def test_a_descriptors_neighbours_change_none_of_its_bits(kernels, spoil):
    mixture, rng = random_mixture(70, 21), np.random.default_rng(4)
    mixture, x = spoil(mixture, draw(mixture, 150), rng)
    x, order = x.astype(np.float32), rng.permutation(150)
    expected = posteriors(kernels, mixture, x, 1e-4)[order[:77]]
    assert_array_equal(posteriors(kernels, mixture, x[order[:77]], 1e-4), expected)


def test_arguments_that_would_leave_their_arrays_are_refused(kernels):
    mixture, x = random_mixture(5, 3), np.zeros((2, 3), np.float32)
    with pytest.raises(ValueError, match="descriptors"):
        statistics(kernels, mixture, np.zeros((2, 4), np.float32), 1e-4)
    with pytest.raises(ValueError, match="regions"):
        statistics(kernels, mixture, x, 1e-4, regions=np.int32([0, 1]))
    with pytest.raises(ValueError, match="weights"):
        statistics(kernels, mixture, x, 1e-4, weights=np.ones(3, np.float32))
