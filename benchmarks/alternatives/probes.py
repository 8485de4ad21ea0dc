"""A linear probe on a frozen pretrained network, tuned by cross-validation."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks import harness
from fisherkit import LinearSVM
from fisherkit.datasets.dataset import Dataset, load_dataset
from fisherkit.datasets.splits import make_folds
from fisherkit.datasets.targets import NEITHER, Targets
from fisherkit.heads.probabilities import softmax
from fisherkit.images.preparer import ImagePreparer
from fisherkit.images.samples import Sample
from fisherkit.metrics.classification import summarize
from fisherkit.pipeline.backbones import PooledChannel
from fisherkit.pipeline.blocks import WeightedBlocks
from fisherkit.pipeline.extractor import ORIGINAL, Extractor
from fisherkit.pipeline.features import store_features
from fisherkit.pipeline.skipping import Skipped
from fisherkit.runtime.context import using
from fisherkit.runtime.executors import thread_map

_N_FOLDS = 3
# For vectors of unit length.
_HEADS = [("logistic", C) for C in (10, 100, 1000)] + [("svm", C) for C in (0.1, 1, 10, 100)]


def datasets(options: argparse.Namespace, name: str) -> list[Dataset]:
    """A set's training and test parts."""
    splits = [arguments[-1] for arguments in harness.parts(options.data, name)]
    return [load_dataset(options.data / name, role="train", split=split) for split in splits]


def score(name: str, targets: Targets, scores: np.ndarray, classes: np.ndarray) -> float:
    """The set's own measure of raw `scores` (n, classes), as `evaluate` computes it."""
    ranked = scores if targets.multilabel else softmax(scores.astype(np.float64))
    return summarize(targets, ranked, classes)[harness.METRICS[name]]


def extractor_of(backbone: str, training: Dataset) -> Extractor:
    """The network, reading images as `train --fuse` does, so that the two share a cache."""
    preparer = ImagePreparer().fit(training.samples)
    return Extractor(preparer, (PooledChannel.planned(backbone, preparer),))


def vectors_of(extractor: Extractor, samples: Sequence[Sample], cache: Path | None) -> np.ndarray:
    with using(cache=cache):
        stored = store_features(extractor, samples, [ORIGINAL], Skipped(strict=True))
        weights = dict.fromkeys(extractor.blocks, 1.0)
        return WeightedBlocks(stored.views[0], weights).read(stored.rows)


def tuned_probe(
    name: str, X: np.ndarray, targets: Targets, X_test: np.ndarray
) -> tuple[tuple[str, float], np.ndarray]:
    """The head and C that cross-validate best, and that head's scores for `X_test`."""
    folds = make_folds(targets, None, _N_FOLDS, seed=0)

    def validate(fold: int) -> list[float]:
        held = folds == fold
        path = _scores_along(_HEADS, X[~held], targets.subset(~held), X[held])
        return [score(name, targets.subset(held), each, targets.classes) for each in path]

    with using():
        best = _HEADS[int(np.mean(list(thread_map(validate, range(_N_FOLDS))), axis=0).argmax())]
        return best, next(_scores_along([best], X, targets, X_test))


def _scores_along(
    heads: Sequence[tuple[str, float]], X: np.ndarray, targets: Targets, X_new: np.ndarray
) -> Iterator[np.ndarray]:
    columns = targets.matrix.T if targets.multilabel else [targets.indices]
    regressions = [LogisticRegression(max_iter=1000, warm_start=True) for _ in columns]
    gram = X @ X.T
    for head, C in heads:
        if head == "svm":
            yield LinearSVM(C).fit(X, targets, gram=gram).class_scores(X_new)
        else:
            for regression, y in zip(regressions, columns, strict=True):
                regression.set_params(C=C).fit(X[y != NEITHER], y[y != NEITHER])
            yield np.column_stack([each.decision_function(X_new) for each in regressions])
