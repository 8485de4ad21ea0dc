import numpy as np
import pytest
from scipy.stats import binomtest

from fisherkit.metrics.intervals import estimate, units_of


def accuracy(is_right, groups=None, **options):
    return estimate(lambda rows: is_right[rows].mean(), units_of(groups, len(is_right)), **options)[
        0
    ]


@pytest.mark.parametrize(("k", "n"), [(160, 200), (5, 8), (30, 30), (0, 12)])
def test_independent_images_give_wilsons_interval(k, n):
    expected = binomtest(k, n).proportion_ci(method="wilson")
    value, *ends = accuracy(np.arange(n) < k)
    assert value == k / n
    assert ends == pytest.approx(list(expected), abs=0.05 * (expected.high - expected.low))


@pytest.mark.parametrize("k", [24, 30])
def test_copies_within_a_group_add_no_certainty(k):
    is_right = np.arange(30) < k
    alone, copied = accuracy(is_right), accuracy(is_right.repeat(20), np.arange(30).repeat(20))
    assert 1 <= (copied.high - copied.low) / (alone.high - alone.low) < 1.1


def test_grouped_intervals_cover_the_truth_where_ungrouped_ones_do_not():
    rng, groups = np.random.default_rng(0), np.arange(12).repeat(25)
    covered = np.zeros(2)
    for _ in range(100):
        is_right = rng.random(len(groups)) < rng.beta(2.4, 0.6, 12)[groups]
        covered += [
            e.low <= 0.8 <= e.high
            for e in (accuracy(is_right, each, n_resamples=100) for each in (groups, None))
        ]
    assert covered[0] >= 88
    assert covered[1] < 70


def test_one_group_gives_no_interval():
    value, low, high = accuracy(np.arange(10) < 7, np.zeros(10))
    assert value == 0.7
    assert np.isnan([low, high]).all()
