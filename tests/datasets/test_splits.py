import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fisherkit.datasets.splits import hold_out, make_folds, spread_subset
from fisherkit.datasets.targets import as_targets
from fisherkit.errors import InputError


def labels_of_sizes(*sizes):
    return as_targets(np.random.default_rng(0).permutation(np.repeat(range(len(sizes)), sizes)))


def fold_counts(targets, folds):
    return np.array([(targets.matrix[folds == k] == 1).sum(0) for k in range(folds.max() + 1)])


def test_folds_share_each_class_evenly():
    targets = labels_of_sizes(50, 23, 7, 2)
    folds = make_folds(targets, None, 5, seed=0)
    assert np.ptp(fold_counts(targets, folds), axis=0).tolist() == [0, 1, 1, 1]
    assert sorted(np.bincount(folds)) == [16, 16, 16, 17, 17]


@pytest.mark.parametrize("groups", [None, np.sqrt(np.arange(60) * 9).astype(int)])
def test_the_seed_decides(groups):
    targets = labels_of_sizes(30, 30)
    for split, setting in ((make_folds, 3), (hold_out, 0.3)):
        first, again, other = (split(targets, groups, setting, seed) for seed in (0, 0, 1))
        assert (first == again).all()
        assert (first != other).any()


def test_too_few_images_give_fewer_folds():
    folds = make_folds(as_targets(["a", "a", "only", "b", "b"]), None, 10, seed=0)
    assert folds[2] == -1
    assert sorted(folds) == [-1, 0, 1, 2, 3]


def test_nothing_is_held_out_when_each_class_is_one_group():
    targets, groups = as_targets([0, 0, 1, 1]), ["p", "p", "q", "q"]
    assert make_folds(targets, groups, 2, seed=0).tolist() == [-1] * 4
    assert not hold_out(targets, groups, 0.5, seed=0).any()


@pytest.mark.parametrize("n", [600, 30_000])
@pytest.mark.parametrize("grouped", [False, True])
def test_multilabel_splits_are_stratified(n, grouped):
    rng = np.random.default_rng(0)
    targets = as_targets(rng.random((n, 5)) < [0.9, 0.4, 0.2, 0.1, 0.05])
    groups = rng.integers(n // 2, size=n) if grouped else None
    totals = targets.matrix.sum(0)
    counts = fold_counts(targets, make_folds(targets, groups, 5, seed=0))
    np.testing.assert_allclose(counts, np.tile(totals / 5, (5, 1)), rtol=0.03, atol=2)
    held = hold_out(targets, groups, 0.3, seed=0)
    np.testing.assert_allclose(targets.matrix[held].sum(0), 0.3 * totals, rtol=0.03, atol=2)


def test_groups_of_unequal_size_fill_the_folds_evenly():
    groups = np.repeat(range(12), [40, 40] + [4] * 10)
    folds = make_folds(as_targets(np.arange(120) % 2), groups, 3, seed=0)
    assert np.bincount(folds).tolist() == [40, 40, 40]


def test_hold_out_takes_its_fraction_of_each_class():
    targets = labels_of_sizes(100, 50, 10)
    assert targets.matrix[hold_out(targets, None, 0.2, seed=0)].sum(0).tolist() == [20, 10, 2]
    assert hold_out(labels_of_sizes(2, 2), None, 0.01, seed=0).sum() == 1


@given(st.integers(0, 10**6), st.integers(1, 30), st.booleans(), st.booleans())
def test_groups_stay_whole_and_training_keeps_every_class(seed, n, multilabel, grouped):
    rng = np.random.default_rng(seed)
    for _ in range(5):
        y = rng.random((n, 4)) < rng.random(4) if multilabel else rng.integers(5, size=n)
        targets = as_targets(y)
        groups = rng.integers(6, size=n) if grouped else None
        folds = make_folds(targets, groups, int(rng.integers(2, 6)), seed)
        assert set(folds) - {-1} == set(range(folds.max() + 1))
        sides = [folds == k for k in range(folds.max() + 1)]
        for held in [*sides, hold_out(targets, groups, rng.uniform(0.05, 0.95), seed)]:
            for flag in (1, 0):
                present = targets.matrix == flag
                assert present[~held].any(0).tolist() == present.any(0).tolist()
            if grouped:
                assert not set(groups[held]) & set(groups[~held])


def test_spread_subset_is_balanced():
    targets = labels_of_sizes(100, 50, 3)
    rows = spread_subset(targets, 23, seed=0)
    assert rows.tolist() == sorted(set(rows))
    assert targets.matrix[rows].sum(0).tolist() == [10, 10, 3]
    assert spread_subset(targets, 1000, seed=0).tolist() == list(range(153))


def test_spread_subset_finds_rare_labels_and_unlabelled_rows():
    targets = as_targets([{"common"}] * 200 + [{"common", "rare"}, set()])
    assert {200, 201} < set(spread_subset(targets, 4, seed=0))


def test_wrong_settings_are_named():
    targets = labels_of_sizes(3, 3)
    with pytest.raises(InputError, match="at least 2, not 1"):
        make_folds(targets, None, 1, seed=0)
    with pytest.raises(InputError, match="between 0 and 1, not 20"):
        hold_out(targets, None, 20, seed=0)
    with pytest.raises(InputError, match="6 samples"):
        make_folds(targets, ["p"], 2, seed=0)
