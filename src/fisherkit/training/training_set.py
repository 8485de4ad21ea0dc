"""From labelled samples to an encoded training set with its validation folds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fisherkit.arrays import Array, IntArray
from fisherkit.cache.keys import identified, short_digests
from fisherkit.datasets.splits import hold_out, make_folds
from fisherkit.datasets.targets import POSITIVE, Targets, as_targets
from fisherkit.errors import InputError
from fisherkit.heads.head import training_weights
from fisherkit.images.preparer import ImagePreparer
from fisherkit.images.samples import Sample
from fisherkit.pipeline.extractor import ORIGINAL, Extractor, Views
from fisherkit.pipeline.features import Skipped, store_features
from fisherkit.runtime.context import current
from fisherkit.runtime.progress import notice_once
from fisherkit.training.augmentation import choose_views
from fisherkit.training.channels import (
    choose_fitting_set,
    deepen,
    fit_extractor,
    n_fisher_layers,
    plan_fused,
)
from fisherkit.training.held_out import TrainingSet
from fisherkit.training.leaks import (
    notice_shared_groups,
    notice_shared_images,
    pixel_digests,
    vector_digests,
    with_copies,
)
from fisherkit.training.requirements import check_needs
from fisherkit.training.selection import open_heads
from fisherkit.training.unused_settings import notice_idle_in_classifier

if TYPE_CHECKING:
    from fisherkit.settings import Settings

_CROSS_FITTING_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Labelled:
    """Samples with their labels and, if any, their groups."""

    samples: Sequence[Sample]
    targets: Targets
    groups: Array | None = None

    def __post_init__(self) -> None:
        if self.groups is not None and self.groups.ndim != 1:
            raise InputError(f"groups has shape {self.groups.shape}. Give one group an image.")
        for name, values in (("labels", self.targets), ("groups", self.groups)):
            if values is not None and len(values) != len(self.samples):
                raise InputError(
                    f"Found inconsistent numbers of samples: {len(self.samples)} images and "
                    f"{len(values)} {name}. Give one for each image."
                )


@dataclass(frozen=True, eq=False)
class Prepared:
    """A training set, the samples of its rows, and what encoded them."""

    data: TrainingSet
    samples: list[Sample]
    extractor: Extractor
    test_views: list[Views]
    train_views: list[Views]


def prepare(
    training: Labelled,
    validation: Labelled | float | None,
    settings: "Settings",
    frozen: Extractor | None,
    skipped: Skipped,
    pixels: IntArray | None = None,
) -> Prepared:
    """Fit the channels, unless they are `frozen`, and encode every sample.

    `validation` is a set of its own, a share of the training samples, or None for k folds.
    `pixels` are the `pixel_digests` of the training samples, if they are known already.
    """
    _check_labels(training.targets, settings)
    samples, targets, n = list(training.samples), training.targets, len(training.samples)
    if isinstance(validation, Labelled):
        _check_validation(training, validation)
        samples += validation.samples
        targets = _joined(targets, validation.targets)
    known = identified(samples)
    samples, digests = (samples if current().cache is None else known), short_digests(known)
    groups = with_copies(training.groups, digests[:n])

    if frozen is None:
        fitting = choose_fitting_set(samples[:n], settings)
        _check_settings(settings, fitting.source.preparer, n, validation)
        check_needs(settings, fitting.source, len(samples), len(targets.classes))
        extractor = fit_extractor(fitting, settings)
    else:
        _check_settings(settings, frozen.preparer, n, validation)
        fused = plan_fused(settings, frozen.preparer)
        new = [channel for channel in fused if channel.name not in frozen.blocks]
        extractor = Extractor(frozen.preparer, (*frozen.channels, *new))
    is_deep = frozen is None and n_fisher_layers(settings) > 1
    if pixels is None and (is_deep or settings.augment == "pursuit"):  # these split before encoding
        pixels = pixel_digests(extractor.preparer, samples[:n])
    groups = groups if pixels is None else with_copies(groups, pixels)
    cross_folds = np.full(len(samples), -1)
    if extractor.preparer.holds_bags_:
        train_views = test_views = [ORIGINAL]
    else:
        train_views, test_views = choose_views(samples[:n], training.targets, groups, settings)
        if is_deep:
            folds = make_folds(training.targets, groups, _CROSS_FITTING_FOLDS, settings.seed)
            extractor = deepen(extractor, samples[:n], training.targets, folds, settings)
            cross_folds[:n] = folds

    views = [*train_views, *test_views]
    features = store_features(extractor, samples, views, skipped, cross_folds)
    rows, is_training = features.rows, features.rows < n
    if not is_training.any():
        raise InputError(f"None of the {n} training samples could be read. Check the files.")
    if is_training.all() and len(samples) > n:
        raise InputError("None of the validation samples could be read. Check the files.")
    targets = _without_lost_classes(targets.subset(rows), is_training)
    _check_labels(targets.subset(is_training), settings)
    samples, copies = [samples[row] for row in rows], vector_digests(features.views[views[0]])
    if not is_training.all():
        by_pixels = (
            [pixel_digests(extractor.preparer, samples)] if is_deep else []
        )  # whose vectors depend on the fold
        notice_shared_images(samples, [digests[rows], copies, *by_pixels], is_training)
    groups = with_copies(None if groups is None else groups[rows[is_training]], copies[is_training])
    groups = None if groups is None else np.resize(groups, len(rows))
    data = TrainingSet(
        [features.views[each] for each in train_views],
        [features.views[each] for each in test_views],
        targets,
        groups,
        _validation_folds(targets, groups, is_training, validation, settings),
        is_training,
        features.key and f"{features.key} {train_views} {test_views}",
    )
    return Prepared(data, samples, extractor, test_views, train_views)


def _check_labels(targets: Targets, settings: "Settings") -> None:
    if len(targets) == 0:
        raise InputError("There are no samples to train on. Give at least two classes of images.")
    if len(targets.classes) < (1 if targets.multilabel else 2):
        raise InputError(
            f"The labels have no more than one class, {targets.classes.tolist()}. "
            "Give images of at least two, such as one folder for each class."
        )
    training_weights(targets, settings.class_weight)


def _check_settings(
    settings: "Settings", preparer: ImagePreparer, n: int, validation: Labelled | float | None
) -> None:
    if preparer.holds_bags_:
        _check_bag_settings(settings)
    notice_idle_in_classifier(settings, preparer, open_heads(settings, n), validation is not None)


def _check_bag_settings(settings: "Settings") -> None:
    needs_pixels = {
        "The Fisher network": settings.arch == "fishnet",
        "Augmentation": settings.augment in ("flip", "standard") or bool(settings.views),
    }
    for name, is_asked_for in needs_pixels.items():
        if is_asked_for:
            raise InputError(
                f"{name} needs images, but these are bags of descriptors. Leave it out."
            )


def _check_validation(training: Labelled, validation: Labelled) -> None:
    def has_masks(labelled: Labelled) -> bool:
        return any(sample.mask is not None for sample in labelled.samples)

    if validation.targets.multilabel and not training.targets.multilabel:
        raise InputError(
            "The validation images have sets of labels, but the training images one each. "
            "Give labels of one kind."
        )
    notice_shared_groups(training.groups, validation.groups)
    if has_masks(training) and not has_masks(validation):
        notice_once(
            "The training images have masks, but the validation images have none. "
            "Give validation=(X, y, masks)."
        )


def _joined(training: Targets, validation: Targets) -> Targets:
    matched = as_targets(validation, training.classes)
    if not (matched.matrix == POSITIVE).any():
        raise InputError(
            "No validation label is a training class. Give labels of the same classes."
        )
    matrix = np.vstack([training.matrix, matched.matrix])
    return Targets(training.classes, matrix, training.multilabel)


def _without_lost_classes(targets: Targets, is_training: Array) -> Targets:
    is_present = (targets.matrix[is_training] == POSITIVE).any(axis=0)
    if targets.multilabel or is_present.all():
        return targets
    lost = ", ".join(map(str, targets.classes[~is_present]))
    notice_once(f"These classes have no readable training sample, and are left out: {lost}.")
    return as_targets(targets, targets.classes[is_present])


def _validation_folds(
    targets: Targets,
    groups: Array | None,
    is_training: Array,
    validation: Labelled | float | None,
    settings: "Settings",
) -> IntArray:
    if isinstance(validation, Labelled):
        folds = np.where(is_training, -1, 0)
    elif validation is None:
        folds = make_folds(targets, groups, settings.folds, settings.seed)
    else:
        folds = np.where(hold_out(targets, groups, validation, settings.seed), 0, -1)
    if folds.max() < 0:
        notice_once(
            "No sample can be held out without losing a class, so the usual options are taken "
            "and the probabilities are not calibrated."
        )
    return folds
