"""Stratified splits that keep a group together and leave every class something to train on.

All of them move *units*: a group where groups are given, otherwise one sample.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fisherkit.arrays import Array, BoolArray, FloatArray, IntArray
from fisherkit.datasets.targets import NEGATIVE, POSITIVE, Targets
from fisherkit.errors import InputError

NEVER_HELD_OUT = -1

# Placing units one by one balances best, but it is a Python loop. Past this many, chance
# evens out what dealing them like cards does not.
_MOST_UNITS_PLACED_SINGLY = 10_000

Groups = Sequence[Any] | Array | None


def make_folds(targets: Targets, groups: Groups, n_folds: int, seed: int | None) -> IntArray:
    """(n,) the fold in which each sample is held out, numbered from 0 without gaps.

    -1 marks a sample that is never held out, because training would lose a class without it.
    There are fewer than `n_folds` folds, or even none, if too few units can be held out.
    """
    if n_folds < 2:
        raise InputError(f"The number of folds must be at least 2, not {n_folds}.")
    unit_of_row, counts = _count_by_unit(targets, groups)
    folds = np.full(counts.shape[0], NEVER_HELD_OUT)
    movable = _movable_units(counts)
    if n_folds := min(n_folds, len(movable)):
        shares = np.full(n_folds, 1 / n_folds)
        folds[movable] = _distribute(counts[movable], shares, np.random.default_rng(seed))
        _keep_every_class_in_training(folds, counts)
        _keep_negatives_in_training(folds, targets, unit_of_row)
        held = folds != NEVER_HELD_OUT
        folds[held] = np.unique(folds[held], return_inverse=True)[1]
    return folds[unit_of_row]


def hold_out(targets: Targets, groups: Groups, fraction: float, seed: int | None) -> BoolArray:
    """(n,) True for about `fraction` of each class; the other rows still hold every class.

    At least one unit is held out, unless training can spare none.
    """
    if not 0 < fraction < 1:
        raise InputError(f"The fraction held out must lie between 0 and 1, not {fraction}.")
    unit_of_row, counts = _count_by_unit(targets, groups)
    folds = np.full(counts.shape[0], NEVER_HELD_OUT)
    movable = _movable_units(counts)
    if len(movable):
        rng = np.random.default_rng(seed)
        sides = _distribute(counts[movable], np.array([fraction, 1 - fraction]), rng)
        folds[movable[sides == 0]] = 0
        _keep_every_class_in_training(folds, counts)
        if not (folds == 0).any():
            shuffled = rng.permutation(movable)
            folds[shuffled[np.bincount(unit_of_row)[shuffled].argmin()]] = 0
        _keep_negatives_in_training(folds, targets, unit_of_row)
    return folds[unit_of_row] == 0


def spread_subset(targets: Targets, size: int, seed: int | None) -> IntArray:
    """Sorted indices of min(`size`, n) random rows, as equally many of each class as there are."""
    if size >= len(targets):
        return np.arange(len(targets))
    shuffled = np.random.default_rng(seed).permutation(len(targets))
    rows, columns = _positives(targets)
    # Rows without a label take turns as one more class.
    unlabelled = np.flatnonzero(np.bincount(rows, minlength=len(targets)) == 0)
    rows = np.concatenate([rows, unlabelled])
    columns = np.concatenate([columns, np.full(len(unlabelled), len(targets.classes))])

    order = np.lexsort((shuffled[rows], columns))
    rows, columns = rows[order], columns[order]
    turn_in_class = np.arange(len(rows)) - np.searchsorted(columns, columns)
    first_turn = np.full(len(targets), len(targets))
    np.minimum.at(first_turn, rows, turn_in_class)
    return np.sort(np.lexsort((shuffled, first_turn))[: max(size, 0)])


def _positives(targets: Targets) -> tuple[IntArray, IntArray]:
    if targets.multilabel:
        rows, columns = np.nonzero(targets.matrix == POSITIVE)
        return rows, columns
    rows = np.flatnonzero(targets.indices >= 0)
    return rows, targets.indices[rows]


def _count_by_unit(targets: Targets, groups: Groups) -> tuple[IntArray, csr_array]:
    """Each row's unit, and (units, strata) counts of samples. The last stratum is all samples."""
    n, n_strata = targets.matrix.shape
    if groups is None:
        unit_of_row = np.arange(n)
    elif np.shape(groups) != (n,):
        raise InputError(f"Give one group a sample: {n} samples, but groups of {np.shape(groups)}.")
    else:
        unit_of_row = np.unique(np.asarray(groups).astype(str), return_inverse=True)[1]

    entries = [_positives(targets)]
    if targets.multilabel:
        # For a label that most samples have, it is the negatives that are rare.
        common = np.count_nonzero(targets.matrix, axis=0) >= n / 2
        rows, columns = np.nonzero(targets.matrix[:, common] == NEGATIVE)
        entries.append((rows, n_strata + columns))
        n_strata += int(common.sum())
    entries.append((np.arange(n), np.full(n, n_strata)))
    rows, strata = (np.concatenate(side) for side in zip(*entries, strict=True))
    shape = (unit_of_row.max(initial=-1) + 1, n_strata + 1)
    return unit_of_row, csr_array((np.ones(len(rows)), (unit_of_row[rows], strata)), shape=shape)


def _movable_units(counts: csr_array) -> IntArray:
    """The units that are not the only one of any stratum."""
    in_one_unit = np.bincount(counts.indices, minlength=counts.shape[1]) == 1
    return np.flatnonzero(counts @ in_one_unit.astype(float) == 0)


def _distribute(counts: csr_array, shares: FloatArray, rng: np.random.Generator) -> IntArray:
    """(units,) a part for each unit, so that each part gets its share of every stratum."""
    one_class_each = counts.data.max() == 1 and np.diff(counts.indptr).max() <= 2
    if one_class_each or counts.shape[0] > _MOST_UNITS_PLACED_SINGLY:
        return _deal(counts, shares, rng)
    return _place_singly(counts, shares, rng)


def _deal(counts: csr_array, shares: FloatArray, rng: np.random.Generator) -> IntArray:
    """Line the units up by what they hold, then deal them out in turn."""
    n_units, starts = counts.shape[0], counts.indptr[:-1]
    rarity_rank = np.lexsort((rng.permutation(counts.shape[1]), counts.sum(axis=0))).argsort()
    rarity_rank[-1] = counts.shape[1]
    ranks = rarity_rank[counts.indices]
    rarest = np.minimum.reduceat(ranks, starts)
    # The counts as digits of one number, rarest first, so that like units become neighbours.
    places = ranks - np.repeat(rarest, np.diff(counts.indptr))
    makeup = np.add.reduceat(counts.data * 8.0 ** -np.minimum(places, 20), starts)
    sizes = np.maximum.reduceat(counts.data, starts)
    shuffled = rng.permutation(n_units)
    order = shuffled[np.lexsort((sizes[shuffled], makeup[shuffled], rarest[shuffled]))]

    # Each part's turns are evenly spaced, at the rate of its share.
    turns = [(np.arange(int(n_units * share) + 1) + 0.5) / share for share in shares]
    part_of_turn = np.repeat(np.arange(len(shares)), [len(times) for times in turns])
    parts = np.empty(n_units, dtype=np.intp)
    parts[order] = part_of_turn[np.concatenate(turns).argsort(kind="stable")[:n_units]]
    return parts


def _place_singly(counts: csr_array, shares: FloatArray, rng: np.random.Generator) -> IntArray:
    """Give each unit, weightiest first, to the part that is shortest of its strata."""
    totals = np.maximum(counts.sum(axis=0), 1)
    weight = np.maximum.reduceat(counts.data / totals[counts.indices], counts.indptr[:-1])
    # The jitter lets the seed matter even where no two groups are of one size.
    order = np.argsort(-weight * rng.uniform(1, 1.5, len(weight)))
    importance = totals**-0.5  # a sample too few matters more in a rare stratum
    shortfall = np.zeros((len(shares), counts.shape[1]))
    parts = np.empty(counts.shape[0], dtype=np.intp)
    for unit in order:
        entries = slice(counts.indptr[unit], counts.indptr[unit + 1])
        strata, amounts = counts.indices[entries], counts.data[entries]
        shortfall[:, strata] += shares[:, None] * amounts
        parts[unit] = np.argmax(shortfall[:, strata] @ (amounts * importance[strata]))
        shortfall[parts[unit], strata] -= amounts
    return parts


def _keep_every_class_in_training(folds: IntArray, counts: csr_array) -> None:
    """Where one fold took all of a stratum, mark its smallest unit as never held out."""
    sizes = np.maximum.reduceat(counts.data, counts.indptr[:-1])
    by_stratum = counts.tocsc()
    for units in np.split(by_stratum.indices, by_stratum.indptr[1:-1]):
        if len(units) and folds[units].min() == folds[units].max() != NEVER_HELD_OUT:
            folds[units[sizes[units].argmin()]] = NEVER_HELD_OUT


def _keep_negatives_in_training(folds: IntArray, targets: Targets, unit_of_row: IntArray) -> None:
    """Negatives too common to be a stratum can still all fall in a fold of over half the rows."""
    sizes = np.bincount(folds[unit_of_row] + 1)[1:]
    if targets.multilabel and sizes.max(initial=0) > len(targets) / 2:
        for flags in targets.matrix.T:
            units = unit_of_row[flags == NEGATIVE]
            if len(units) and (folds[units] == sizes.argmax()).all():
                folds[units[0]] = NEVER_HELD_OUT
