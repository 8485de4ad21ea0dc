"""The image classifier."""

import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from fisherkit.arrays import Array, FloatArray, IntArray
from fisherkit.base import Classifier
from fisherkit.datasets.targets import POSITIVE, as_targets
from fisherkit.errors import InputError
from fisherkit.estimators.image_model import ImageModel
from fisherkit.images.samples import as_samples
from fisherkit.pipeline.blocks import Blocks
from fisherkit.pipeline.embedding import frozen_extractor
from fisherkit.pipeline.extractor import Extractor
from fisherkit.pipeline.skipping import Skipped
from fisherkit.runtime.memory_choices import recording_limits

if TYPE_CHECKING:
    from fisherkit.settings import Settings


class ImageClassifier(ImageModel, Classifier):
    """Learns classes from images: paths, PIL images or arrays.

    An argument that is None is left to `settings`, and then to the preset.

    Args:
        arch: "auto", "svm", "hybrid" or "fishnet".
        preset: "fast", "default", "accurate", "paper-hybrid" or "paper-fishnet".
        head: "auto", "svm", "logistic", "mlp", "rbf" or "arccos".
        features: Among "sift", "lcs" and the names of pretrained networks.
        n_components: K, the Gaussians of each mixture.
        ensemble: The members of a bag of networks.
        augment: "none", "flip", "standard" or "pursuit".
        test_augment: Whether predictions use the transformed copies too.
        class_weight: "balanced", or a dict from class to what a miss of it costs.
        recall: A dict from class to the share of its images to catch, such as {"crack": 0.95}.
        encoder: A fitted model or its file, whose `layer` is used frozen in place of new features.
        layer: That layer's name.
        fuse: A pretrained network to fuse with, by Hugging Face name or folder.
        finetune: Whether to back-propagate into the unsupervised layers.
        settings: Any other settings, by the names in the manual.
        strict: Whether `fit` refuses an unreadable image, rather than naming and skipping it.
        random_state: The seed; 0 if None. One seed gives one model.
        n_jobs: Compute threads; None uses all CPUs.
        memory: The budget of the whole process, such as "4G".
        cache: A folder that keeps vectors and finished steps between runs.
        client: A Dask client to spread the work with, or its scheduler's address.
        device: "cpu" or "cuda".
        verbose: Whether to show progress.

    Attributes:
        classes_: (classes,), the columns of `predict_proba`.
        multilabel_: Whether an image may have any number of labels.
        summary_: What was chosen, and its score on held-out images.
        settings_: Every setting, as used.
    """

    # The frozen layers are saved among the model's own, so the whole source need not be.
    run_params = (*ImageModel.run_params, "encoder")
    added_params = ("recall",)
    _setting_params = (
        "arch",
        "head",
        "features",
        "n_components",
        "ensemble",
        "augment",
        "test_augment",
        "class_weight",
        "recall",
        "fuse",
        "finetune",
    )

    summary_: dict[str, Any]

    def __init__(
        self,
        arch: str | None = None,
        *,
        preset: str = "default",
        head: str | None = None,
        features: str | Sequence[str] | None = None,
        n_components: int | None = None,
        ensemble: int | None = None,
        augment: str | None = None,
        test_augment: bool | None = None,
        class_weight: str | Mapping[Any, float] | None = None,
        recall: Mapping[Any, float] | None = None,
        encoder: ImageModel | str | os.PathLike[str] | None = None,
        layer: str = "fv",
        fuse: str | None = None,
        finetune: bool | None = None,
        settings: dict[str, Any] | None = None,
        strict: bool = False,
        random_state: int | None = None,
        n_jobs: int | None = None,
        memory: int | str | None = None,
        cache: str | os.PathLike[str] | None = None,
        client: Any = None,
        device: str | None = None,
        verbose: bool = False,
    ) -> None:
        self.arch = arch
        self.preset = preset
        self.head = head
        self.features = features
        self.n_components = n_components
        self.ensemble = ensemble
        self.augment = augment
        self.test_augment = test_augment
        self.class_weight = class_weight
        self.recall = recall
        self.encoder = encoder
        self.layer = layer
        self.fuse = fuse
        self.finetune = finetune
        self.settings = settings
        self.strict = strict
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.memory = memory
        self.cache = cache
        self.client = client
        self.device = device
        self.verbose = verbose

    def fit(
        self,
        X: Iterable[Any],
        y: Any,
        groups: Any = None,
        *,
        masks: Any = None,
        validation: tuple[Any, ...] | float | None = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn from images and their labels: one each, a set each, or a 0/1 matrix.

        Args:
            groups: (n,). Options are chosen by cross-validation that keeps each group together.
            validation: In its place, the share of images to hold out, or other images: (X, y),
                (X, y, masks) or (X, y, masks, groups).
            sample_weight: (n,), how much each image counts in the head's loss. An image of weight
                0 is left out; the others count equally in validation.
        """
        # Training needs libraries that are slow to import, and predicting does not.
        from fisherkit.training import leaks
        from fisherkit.training.build_set import build_training_set
        from fisherkit.training.finetuning import finetuning_settings
        from fisherkit.training.labelled import Labelled, as_validation
        from fisherkit.training.train import train

        settings, skipped = self._resolve_settings(), Skipped(self.strict)
        training, held = Labelled.of(X, y, masks, groups, sample_weight), as_validation(validation)
        with self._using_own_options(), recording_limits() as limits:
            frozen, inherited, settings = self._frozen_layers(settings)
            settings = finetuning_settings(settings) if settings.finetune else settings
            data = build_training_set(training, held, settings, skipped, frozen, inherited)
            extractor, branches, calibration, layers, summary = train(data, settings)
            skipped.report(len(data.samples) + skipped.count)

            self.extractor_, self.branches_ = extractor, branches
            self.calibration_, self.layers_ = calibration, layers
            self.classes_, self.multilabel_ = data.targets.classes, data.targets.multilabel
            self.views_, self.settings_ = list(data.test_views), settings.model_dump()
            summary["memory_choices"] |= limits
            self.summary_ = summary | {"n_skipped": skipped.count}
            self.taught_by_ = leaks.record_teachers(self, training.samples, inherited)
            self.has_frozen_layer_ = frozen is not None
        return self

    @property
    def thresholds_(self) -> FloatArray:
        """(classes,), the probability from which `predict` gives a label of multi-label data."""
        return self.calibration_.thresholds_

    def predict_proba(self, X: Iterable[Any], *, masks: Any = None) -> FloatArray:
        """Calibrated probabilities (n, classes). An unreadable image is an error."""
        return self._as_matrix(self.iter_predict_proba(X, masks=masks, strict=True))

    def iter_predict_proba(
        self, X: Iterable[Any], *, masks: Any = None, strict: bool = False
    ) -> Generator[tuple[int, FloatArray]]:
        """`predict_proba` in bounded memory: each image's position in `X`, and its row (classes,).

        An unreadable image is named and left out, or refused if `strict`.
        """
        self._check_fitted()
        return self._stream_scores(X, masks, strict, self.calibration_.probabilities)

    def decision_function(self, X: Iterable[Any], *, masks: Any = None) -> FloatArray:
        """Calibrated logits (n, classes), or (n,) in favour of the second of two classes.

        For multi-label data, each is counted from its label's threshold.
        """
        self._check_fitted()
        logits = self._as_matrix(self._stream_scores(X, masks, True, self.calibration_.log_odds))
        if self.multilabel_:
            thresholds = self.thresholds_.clip(1e-15, 1 - 1e-15)
            return logits - np.log(thresholds / (1 - thresholds))
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict(self, X: Iterable[Any], *, masks: Any = None) -> Array:
        """The best class (n,); for multi-label data, a 0/1 matrix (n, classes)."""
        probabilities = self.predict_proba(X, masks=masks)
        if self.multilabel_:
            return (probabilities >= self.thresholds_).astype(int)
        return self.classes_[probabilities.argmax(axis=1)]

    def score(
        self, X: Iterable[Any], y: Any, sample_weight: Any = None, *, masks: Any = None
    ) -> float:
        """The share of images whose label, or whole set of labels, is predicted."""
        self._check_fitted()
        if self.multilabel_:
            y = (as_targets(y, self.classes_).matrix == POSITIVE).astype(int)
        return super().score(X if masks is None else as_samples(X, masks), y, sample_weight)

    def _stream_scores(
        self, X: Iterable[Any], masks: Any, strict: bool, calibrated: Callable[[Any], FloatArray]
    ) -> Generator[tuple[int, FloatArray]]:
        def answer(views: list[Blocks]) -> FloatArray:
            return calibrated(sum(b.share * b.class_scores(views) for b in self.branches_))

        blocks = (name for branch in self.branches_ for name in branch.weights)
        return self._stream(X, masks, strict, blocks, answer, self.views_)

    def _as_matrix(self, rows: Iterable[tuple[int, FloatArray]]) -> FloatArray:
        return np.fromiter((row for _, row in rows), np.dtype((float, (len(self.classes_),))))

    def _loaded_from(self, file: str | os.PathLike[str]) -> Self:
        self._has_lost_encoder = getattr(self, "has_frozen_layer_", False)
        return self

    def _frozen_layers(
        self, settings: "Settings"
    ) -> "tuple[Extractor | None, IntArray | None, Settings]":
        """The encoder's layer, if there is one, what it was `taught_by`, and the settings."""
        from fisherkit.training.leaks import NOBODY, taught_by
        from fisherkit.training.unused_settings import inherit

        if (source := self._frozen_source(self.encoder, self.layer)) is None:
            return None, NOBODY, settings
        if settings.arch == "fishnet" or settings.finetune:
            raise InputError("An encoder's layers stay frozen. Leave out fishnet and finetune.")
        embedding, preparer = source._layer(self.layer), copy(source.extractor_.preparer)
        settings = inherit(settings, source.settings_)
        preparer.max_pixels = settings.max_pixels
        extractor = Extractor(preparer, source.extractor_.channels)
        name = self.layer.lower()
        return frozen_extractor(extractor, name, embedding), taught_by(source, name), settings
