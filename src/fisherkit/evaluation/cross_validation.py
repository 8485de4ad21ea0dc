"""Cross-validation in which every fold fits its own encoder and makes its own choices."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone

from fisherkit.arrays import Array, IntArray
from fisherkit.datasets.csv_output import write_csv
from fisherkit.datasets.dataset import Dataset
from fisherkit.datasets.folders import some_of
from fisherkit.datasets.splits import make_folds
from fisherkit.datasets.targets import POSITIVE
from fisherkit.descriptors.scenes import SceneSource
from fisherkit.errors import InputError
from fisherkit.estimators.classifier import ImageClassifier
from fisherkit.estimators.image_model import as_model
from fisherkit.evaluation.outcomes import outcomes_of
from fisherkit.evaluation.predictions import Predictions
from fisherkit.metrics.classification import summarize
from fisherkit.pipeline.image_memory import check_image_memory
from fisherkit.pipeline.skipping import readable_rows
from fisherkit.runtime.context import using
from fisherkit.training.channels import new_preparer
from fisherkit.training.leaks import pixel_digests, with_copies

if TYPE_CHECKING:
    from fisherkit.settings import Settings

logger = logging.getLogger("fisherkit")


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The out-of-fold `predictions`, and the fold (n,) of each, counted from 1.

    `folds` holds plain values for people to read, and `first` is the first fold's classifier.
    """

    predictions: Predictions
    fold_of_row: IntArray
    folds: list[dict[str, Any]]
    first: ImageClassifier

    def write_table(self, path: Path) -> None:
        """A row for each image: its label, its answer, and the probability of every class."""
        outcomes, dataset = outcomes_of(self.predictions), self.predictions.dataset
        names = np.array(outcomes.names, dtype=object)
        columns: dict[str, Any] = {
            "path": [sample.name for sample in dataset.samples],
            **({} if dataset.groups is None else {"group": dataset.groups}),
            "fold": self.fold_of_row,
            "label": [";".join(names[flags]) for flags in outcomes.is_positive],
            "predicted": [";".join(names[flags]) for flags in outcomes.is_given],
        }
        columns |= zip((f"p({n})" for n in names), outcomes.probabilities.round(6).T, strict=True)
        write_csv(path, list(columns), zip(*columns.values(), strict=True))


def cross_validate(classifier: ImageClassifier, dataset: Dataset, n_folds: int) -> CrossValidation:
    """Answer each image with a copy of `classifier` that saw neither it nor its group."""
    if n_folds < 2:
        raise InputError(f"The number of folds is {n_folds}. Give 2 or more.")
    settings, n_given = classifier._resolve_settings(), len(dataset)
    with using():
        # Found first, so that folds are balanced without the others, and each is named once.
        source = _source(classifier, dataset, settings)
        dataset = dataset.subset(readable_rows(source, classifier.strict))
        groups = with_copies(dataset.groups, pixel_digests(source.preparer, dataset.samples))
        targets, folds = dataset.targets(), _folds(dataset, groups, n_folds, settings.seed)
        probabilities, thresholds = np.zeros((2, *targets.matrix.shape))
        summaries = []
        for fold in range(folds.max() + 1):
            logger.info("Fold %d of %d", fold + 1, folds.max() + 1)
            kept, held = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            training = dataset.subset(kept)
            model = clone(classifier).fit(training.samples, targets.subset(kept), training.groups)
            answers = model.predict_proba(dataset.subset(held).samples)
            cells = np.ix_(held, np.flatnonzero(np.isin(targets.classes, model.classes_)))
            probabilities[cells], thresholds[cells] = answers, model.calibration_.thresholds_
            score = None
            if (targets.matrix[held] == POSITIVE).any():
                measures = summarize(targets.subset(held), answers, model.classes_)
                score = measures["map" if targets.multilabel else "top1"]
            summaries.append(
                {"fold": fold + 1, "n_training_images": len(kept), "n_images": len(held)}
                | {"score": score}
                | {key: model.summary_[key] for key in ("head", "weights")}
            )
            if fold == 0:
                first = model
    rows = np.flatnonzero(folds >= 0)
    predictions = Predictions(
        dataset.subset(rows),
        targets.classes,
        probabilities[rows],
        thresholds[rows],
        n_given - len(dataset),
    )
    return CrossValidation(predictions, folds[rows] + 1, summaries, first)


def _source(classifier: ImageClassifier, dataset: Dataset, settings: "Settings") -> SceneSource:
    if classifier.encoder is None:
        preparer = new_preparer(settings.model_copy(update={"draft": True}))
        check_image_memory(preparer, dataset.samples)
        preparer.fit(dataset.samples)
    else:
        preparer = as_model(classifier.encoder).extractor_.preparer
        check_image_memory(preparer, dataset.samples)
    return SceneSource(preparer, dataset.samples)


def _folds(dataset: Dataset, groups: Array | None, n_folds: int, seed: int) -> IntArray:
    targets = dataset.targets()
    folds = make_folds(targets, groups, n_folds, seed)
    unit = "image" if dataset.groups is None else "group"
    if not (targets.matrix[folds >= 0] == POSITIVE).any():
        raise InputError(
            f"No labelled {unit} can be held out without losing a class. "
            f"Give at least two {unit}s of each class."
        )
    if folds.max() + 1 < n_folds:
        logger.warning("There are %ss for %d folds only, not %d.", unit, folds.max() + 1, n_folds)
    if (is_kept := folds < 0).any():
        untested = ~(targets.matrix[~is_kept] == POSITIVE).any(axis=0)
        names = some_of([str(name) for name in targets.classes[untested]])
        logger.warning(
            "%d of %d images stay in training and are not scored, or a fold would lack a class.%s",
            is_kept.sum(),
            len(folds),
            names and f" These classes are never tested: {names}.",
        )
    return folds
