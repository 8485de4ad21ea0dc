"""Learning from held-out images how familiar an image of a known class is."""

import numpy as np

from fisherkit.arrays import IntArray, Rows
from fisherkit.datasets.splits import spread_subset
from fisherkit.encoding.sketches import Sketches
from fisherkit.linalg.gram import gram_of
from fisherkit.pipeline.blocks import MeanRows, Weights
from fisherkit.pipeline.familiarity import LEAST_LIKENESS, Familiarity, clues
from fisherkit.training.decision import lower_bound
from fisherkit.training.held_out import HeldOut
from fisherkit.training.training_set import TrainingSet

_WIDTH, _BITS = 4096, 2  # twice the width gained 0.002 of AUROC
_MOST_REFERENCES = 2000
_AMPLE_HELD_OUT = 400
_FEWEST_HELD_OUT = 4
_NEIGHBOURS = 5
# Of the clues. With several labels an image, an ordinary one may have none and so no high score.
_SHARES = {False: (0.55, 0.45), True: (1.0, 0.0)}
_SHARING = 0.7  # of a small set's images, those that use a typical Gaussian
_KEPT_SHARE = 0.96  # so that chance seldom takes it under 0.95


def learn_familiarity(
    data: TrainingSet, held_out: HeldOut, weights: Weights, is_frozen: bool, seed: int
) -> Familiarity | None:
    """None if too few images are held out to tell what is usual."""
    if len(held_out.rows) < _FEWEST_HELD_OUT:
        return None
    rows = _spread(data, np.flatnonzero(data.is_training), _MOST_REFERENCES, seed)
    if np.isin(held_out.rows, rows).sum() < _AMPLE_HELD_OUT:
        rows = np.union1d(rows, _spread(data, held_out.rows, _AMPLE_HELD_OUT, seed))
    vectors = MeanRows(data.test_blocks(rows), weights)
    sketches = Sketches.of(vectors, _WIDTH, _BITS)
    n_fitted = 0 if is_frozen else int(data.is_training.sum())
    return _fitted(weights, sketches, rows, n_fitted, data, held_out, seed)


def extend_familiarity(
    old: Familiarity, added: Rows, data: TrainingSet, held_out: HeldOut, seed: int
) -> Familiarity | None:
    """For a training set whose last rows are new, and have the vectors `added`."""
    n = len(data.targets)
    rows = np.append(old.rows, np.arange(n - added.shape[0], n))
    return _fitted(
        old.weights,
        old.references.extended(added),
        rows,
        old.n_fitted,
        data,
        held_out,
        seed,
    )


def _fitted(
    weights: Weights,
    sketches: Sketches,
    rows: IntArray,
    n_fitted: int,
    data: TrainingSet,
    held_out: HeldOut,
    seed: int,
) -> Familiarity | None:
    """Choose references among the `sketches` of these `rows`, and judge the held-out ones."""
    kept = _spread(data, rows[data.is_training[rows]], _MOST_REFERENCES, seed)
    held = _spread(data, np.intersect1d(rows, held_out.rows), _MOST_REFERENCES, seed)
    if len(held) < _FEWEST_HELD_OUT:
        return None
    used = np.union1d(kept, held)
    gram = gram_of(sketches, np.searchsorted(rows, used))
    np.fill_diagonal(gram, 0)
    to_kept = gram[:, np.isin(used, kept)]
    k = max(1, min(_NEIGHBOURS, len(kept) - 1))
    nearest = np.partition(to_kept[np.isin(used, kept)], -k, axis=1)[:, -k:]
    crowding = nearest.mean(axis=1).clip(min=LEAST_LIKENESS)
    likeness = to_kept[np.isin(used, held)]
    # A Gaussian's gradients sum to zero over the images that it was fitted to, so each of them is
    # less like the others than a new image will be.
    likeness[held < n_fitted] += (1 - likeness[held < n_fitted]) / max(n_fitted * _SHARING, 10)
    if data.groups is not None:  # a new image has no other of its group to lean on
        likeness *= (data.groups[held, None] != data.groups[kept]) | ~data.is_training[held, None]
    columns = np.full(len(kept), -1) if data.targets.multilabel else data.targets.indices[kept]
    usual = clues(likeness, columns, crowding, held_out.within(held).scores)
    ceilings = np.array([np.inf, usual[:, 1].mean()])
    factors = _SHARES[data.targets.multilabel] / usual.std(axis=0).clip(min=1e-6)
    offset = -lower_bound(np.minimum(usual, ceilings) @ factors, _KEPT_SHARE)
    references = sketches.subset(np.searchsorted(rows, kept))
    return Familiarity(
        weights, references, kept, columns, n_fitted, crowding, ceilings, factors, offset
    )


def _spread(data: TrainingSet, rows: IntArray, most: int, seed: int) -> IntArray:
    return rows[spread_subset(data.targets.subset(rows), most, seed)]
