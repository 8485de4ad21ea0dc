"""A branch: weighted blocks, an optional reduction, and the heads that share them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fisherkit.arrays import FloatArray, Rows
from fisherkit.heads.linear import LinearSVM
from fisherkit.heads.random_features import RandomFeatures
from fisherkit.pipeline.blocks import Blocks, WeightedBlocks, Weights
from fisherkit.pipeline.embedding import Stage


class Scorer(Protocol):
    """A fitted head."""

    def class_scores(self, X: Any) -> FloatArray: ...


@dataclass(frozen=True, eq=False)
class KernelHead:
    """A linear head on random features."""

    features: RandomFeatures
    svm: LinearSVM

    def class_scores(self, X: Any) -> FloatArray:
        return self.svm.class_scores(self.features.transform(X))


@dataclass(frozen=True, eq=False)
class Branch:
    """`share` (classes,) or a number is the factor of its scores among a classifier's branches."""

    weights: Weights
    reduction: Stage | None
    heads: tuple[Scorer, ...]
    share: float | FloatArray = 1.0

    def class_scores(self, views: Sequence[Blocks]) -> FloatArray:
        """(n, classes): the mean over views and heads, which multiplies their probabilities."""
        scores = []
        for blocks in views:
            vectors: Rows | FloatArray = WeightedBlocks(blocks, self.weights)
            if self.reduction is not None:
                vectors = self.reduction.transform(vectors)
            scores += [head.class_scores(vectors) for head in self.heads]
        return np.mean(scores, axis=0)
