"""The training set with its folds, and how held-out scores are judged."""

from dataclasses import dataclass

import numpy as np

from fisherkit.arrays import Array, BoolArray, FloatArray, IntArray, Rows
from fisherkit.datasets.targets import NEITHER, POSITIVE, Targets
from fisherkit.forking import cached_property
from fisherkit.heads.calibration import Calibration
from fisherkit.metrics.precision import mean_average_precision
from fisherkit.pipeline.blocks import Blocks, StackedRows, WeightedBlocks, Weights
from fisherkit.pipeline.features import subset


@dataclass(frozen=True)
class TrainingSet:
    """Encoded samples. All views of a sample share its row, and so its fold.

    Attributes:
        train_views, test_views: The blocks that heads learn from, and that they predict from.
        folds: (n,) the fold that holds each row out, or -1.
        is_training: (n,) false for the user's own validation samples, which no final model sees.
        key: Stands for the vectors in cache keys; None without a cache.
    """

    train_views: list[Blocks]
    test_views: list[Blocks]
    targets: Targets
    groups: Array | None
    folds: IntArray
    is_training: BoolArray
    key: str | None

    def split(self, fold: int) -> tuple[IntArray, IntArray]:
        """The rows to train on, and the rows held out."""
        return np.flatnonzero(self.folds != fold), np.flatnonzero(self.folds == fold)

    def folds_holding(self, n_rows: int) -> list[int]:
        """The first folds that hold out `n_rows` between them, or all."""
        sizes = np.bincount(self.folds[self.folds >= 0])
        return np.flatnonzero(np.cumsum(sizes) - sizes < n_rows).tolist()

    def matrix(self, weights: Weights, rows: IntArray) -> Rows:
        """The vectors of these rows, view after view."""
        return StackedRows(
            [WeightedBlocks(subset(each, rows), weights) for each in self.train_views]
        )

    def repeated(self, rows: IntArray) -> IntArray:
        """The sample behind each row of `matrix`."""
        return np.tile(rows, len(self.train_views))


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`scores` (len(rows), classes) from models that never saw these sorted `rows`."""

    rows: IntArray
    scores: FloatArray
    targets: Targets

    @classmethod
    def join(cls, parts: list[tuple[IntArray, FloatArray]], targets: Targets) -> "HeldOut":
        """From each fold's rows and scores. `targets` are those of all rows."""
        rows = np.concatenate([np.arange(0), *(rows for rows, _ in parts)])
        scores = np.vstack([np.empty((0, len(targets.classes))), *(scores for _, scores in parts)])
        order = np.argsort(rows)
        return cls(rows[order], scores[order], targets.subset(rows[order]))

    def within(self, rows: IntArray) -> "HeldOut":
        kept = np.isin(self.rows, rows)
        return HeldOut(self.rows[kept], self.scores[kept], self.targets.subset(kept))

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration().fit(self.scores, self.targets)

    @cached_property
    def losses(self) -> FloatArray:
        """Each row's Brier score after calibration: far less noisy than right or wrong."""
        errors = self.calibration.probabilities(self.scores) - (self.targets.matrix == POSITIVE)
        return np.square(errors * (self.targets.matrix != NEITHER)).sum(axis=1)

    @cached_property
    def loss(self) -> float:
        """What every choice minimises."""
        return float(self.losses.mean()) if len(self.rows) else 0.0

    @cached_property
    def score(self) -> float | None:
        """What users are told: accuracy, or mAP for multi-label data. None if nothing is known."""
        if not (self.targets.matrix == POSITIVE).any():
            return None
        if self.targets.multilabel:
            return mean_average_precision(self.targets.matrix, self.scores, "voc07")
        return float(np.mean(self.scores.argmax(axis=1) == self.targets.indices))

    def clearly_beats(self, other: "HeldOut") -> bool:
        """Whether the loss is lower by a standard error, on the rows that both hold."""
        ours, theirs = self.within(other.rows), other.within(self.rows)
        if len(ours.rows) < 2:
            return False
        gains = theirs.losses - ours.losses
        return bool(gains.mean() > gains.std(ddof=1) / np.sqrt(len(gains)))
