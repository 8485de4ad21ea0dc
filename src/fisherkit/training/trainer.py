"""A recipe is a branch before it is fitted. The trainer fits one on any rows of a training set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fisherkit.arrays import Array, FloatArray, IntArray, Rows
from fisherkit.cache.checkpoints import Checkpoint, remember
from fisherkit.cache.keys import cache_key
from fisherkit.cache.store import FeatureStore
from fisherkit.datasets.targets import POSITIVE, Targets
from fisherkit.encoding.whitening import Whitening
from fisherkit.heads.linear import LinearSVM
from fisherkit.heads.mlp import MLP
from fisherkit.heads.random_features import RandomFeatures
from fisherkit.heads.reduction import SupervisedReduction
from fisherkit.linalg.rows import RowSubset, spans
from fisherkit.pipeline.blocks import WeightedBlocks, Weights
from fisherkit.pipeline.branch import Branch, KernelHead, Scorer
from fisherkit.pipeline.embedding import Stage
from fisherkit.pipeline.features import store_folder, subset
from fisherkit.runtime.budget import require_memory
from fisherkit.runtime.context import current
from fisherkit.runtime.executors import distribute
from fisherkit.runtime.progress import track
from fisherkit.storage.objects import digest_of
from fisherkit.training.block_weights import KernelSearch
from fisherkit.training.held_out import TrainingSet

if TYPE_CHECKING:
    from fisherkit.settings import Settings

LINEAR_HEADS = ("svm", "logistic")

_ROWS_PER_OUTPUT = 3  # that a whitening learns from
_AMPLE_ROWS = 6_000  # a whitening from so many gains nothing from the held-out ones
_TRANSFORMED_ROWS = 1024
_ARRAY_SHARE = 0.1  # of the budget


@dataclass(frozen=True)
class Recipe:
    """`options` are arguments of the MLP, or `gamma` of the random features."""

    weights: Weights
    head: str
    C: float
    is_reduced: bool
    options: dict[str, Any]

    def with_options(self, **options: Any) -> "Recipe":
        return replace(self, options=self.options | options)


@dataclass(frozen=True, eq=False)
class Inputs:
    """What heads learn from. `gram` is that of `vectors`, where it is known already."""

    reduction: Stage | None
    vectors: Rows | Array
    targets: Targets
    groups: Array | None
    validation: tuple[Rows | Array, Targets] | None
    gram: FloatArray | None
    key: tuple[Any, ...] | None


class Trainer:
    """Fits recipes. A reduction is computed once for all the recipes that share it."""

    def __init__(self, data: TrainingSet, settings: "Settings") -> None:
        self.data, self.settings = data, settings
        self.kernels = KernelSearch(data, settings)
        self._reduced: dict[tuple[Any, ...], Inputs] = {}
        self._ample: dict[tuple[Any, ...], Stage] = {}

    def fit(self, recipe: Recipe, fold: int | None, n_members: int = 1) -> Branch:
        """A branch that has not seen `fold`; with None, one fitted on all training rows."""
        inputs = self.inputs(recipe, fold)
        n_members = 1 if recipe.head in LINEAR_HEADS else n_members
        heads = self.fit_heads(inputs, [(recipe, member) for member in range(n_members)])
        return Branch(recipe.weights, inputs.reduction, tuple(heads))

    def score(self, branch: Branch, fold: int) -> tuple[IntArray, FloatArray]:
        """The rows that `fold` holds out, and the branch's scores for them."""
        held = self.data.split(fold)[1]
        scores = [
            branch.class_scores([subset(each, held[span]) for each in self.data.test_views])
            for span in spans(len(held), _TRANSFORMED_ROWS)
        ]
        return held, np.vstack(scores)

    def fit_heads(self, inputs: Inputs, wanted: list[tuple[Recipe, int]]) -> list[Scorer]:
        """A head for each recipe and member number: from the cache, threads or the cluster."""
        models = [self._unfitted(recipe, member) for recipe, member in wanted]
        places: list[Checkpoint[Scorer]] = [Checkpoint((inputs.key, each)) for each in models]
        heads = [place.load() for place in places]
        todo = [number for number, head in enumerate(heads) if head is None]
        # Vectors on this machine's disk cannot travel, and one model is best given all threads.
        fitted: Iterator[Scorer] = (_fit_head(inputs, models[number]) for number in todo)
        if isinstance(inputs.vectors, np.ndarray) and len(todo) > 1:
            light = replace(inputs, reduction=None)  # which may outweigh all the rest
            fitted = distribute(_fit_head, light, [models[number] for number in todo])
        with track("Training heads", len(todo)) as advance:
            for number, head in zip(todo, fitted, strict=True):
                places[number].save(head)
                heads[number] = head
                advance()
        return [head for head in heads if head is not None]

    def inputs(self, recipe: Recipe, fold: int | None) -> Inputs:
        """The vectors of the rows outside `fold`, reduced if the recipe says so."""
        data, settings = self.data, self.settings
        name = (*recipe.weights.items(), fold)
        if recipe.is_reduced and name in self._reduced:
            return self._reduced[name]
        rows, held = (
            data.split(fold) if fold is not None else (np.flatnonzero(data.is_training), None)
        )
        samples = data.repeated(rows)
        targets = data.targets.subset(samples)
        groups = samples if data.groups is None else data.groups[samples]
        vectors: Rows | Array = data.matrix(recipe.weights, rows)
        uses_gram = recipe.is_reduced or (
            settings.solver != "sgd" and settings.quantise is not True
        )
        gram = (
            self.kernels.gram(recipe.weights, rows) if self.kernels.is_exact and uses_gram else None
        )
        # Held-out labels and groups count too: they decide a network's schedule.
        labels = data.targets.classes, data.targets.matrix, data.groups
        key = data.key and (data.key, recipe.weights, rows, labels, current().memory)
        inputs = Inputs(None, vectors, targets, groups, None, gram, key or None)
        if recipe.is_reduced:
            inputs = self._reduce(inputs, recipe, len(rows))
        if held is not None and (data.targets.matrix[held] == POSITIVE).any():
            vectors = WeightedBlocks(subset(data.test_views[0], held), recipe.weights)
            if inputs.reduction is not None:
                vectors = transform_rows(inputs.reduction, vectors, key and (key, held))
            inputs = replace(inputs, validation=(vectors, data.targets.subset(held)))
        if recipe.is_reduced:
            self._reduced = {name: inputs}
        return inputs

    def _reduce(self, inputs: Inputs, recipe: Recipe, n_samples: int) -> Inputs:
        settings, X = self.settings, inputs.vectors
        if settings.reduction == "supervised":
            require_memory(12 * X.shape[0] * settings.outputs, "the supervised reduction")
            stage = SupervisedReduction(
                settings.outputs, recipe.C, settings.whitening, settings.seed
            )
            key = inputs.key and (inputs.key, digest_of(stage), inputs.groups)
            y = _unshared(inputs.targets)
            fit = partial(stage.fit_transform, X, y, groups=inputs.groups, gram=inputs.gram)
            reduced, stage = remember((key,), lambda: (fit().astype(np.float16), stage))
            return replace(inputs, reduction=stage, vectors=reduced, gram=None, key=key)
        name = tuple(recipe.weights.items())
        if name in self._ample:
            whitening = self._ample[name]
        else:
            most = max(_AMPLE_ROWS * 2 // 3, _ROWS_PER_OUTPUT * settings.outputs)
            most_affordable = int((0.4 * current().memory / 12) ** 0.5)
            unfitted = Whitening(
                settings.outputs,
                settings.whitening,
                max_samples=min(most, most_affordable),
                random_state=settings.seed,
            )
            whitening = remember((inputs.key, unfitted), partial(unfitted.fit, X, gram=inputs.gram))
            if n_samples >= _AMPLE_ROWS:
                self._ample[name] = whitening
        key = inputs.key and (inputs.key, digest_of(whitening))
        whitened = transform_rows(whitening, X, key)
        return replace(inputs, reduction=whitening, vectors=whitened, gram=None, key=key)

    def _unfitted(self, recipe: Recipe, member: int) -> Scorer:
        settings = self.settings
        seed = int(np.random.default_rng([settings.seed, member]).integers(2**31))
        if recipe.head == "mlp":
            return MLP(class_weight=settings.class_weight, random_state=seed, **recipe.options)
        loss = "logistic" if recipe.head == "logistic" else "hinge"
        svm = LinearSVM(
            recipe.C, loss, settings.solver, settings.class_weight, settings.quantise, seed
        )
        if recipe.head in LINEAR_HEADS:
            return svm
        features = RandomFeatures(
            recipe.head, settings.random_features, random_state=seed, **recipe.options
        )
        return KernelHead(features, svm)


def transform_rows(stage: Stage, rows: Rows | Array, key: Any) -> Rows | Array:
    """The stage's output in float16: an array if it is small, else in the feature store."""
    n = rows.shape[0]
    width = stage.transform(RowSubset(rows, np.arange(1))).shape[1]
    names = [row.to_bytes(16) for row in range(n)]
    is_small = 2 * n * width <= _ARRAY_SHARE * current().memory
    folder = store_folder(2 * n * width, "the reduced vectors", is_reusable=bool(key))
    # Without a key the store is this call's alone.
    name = cache_key(key, stage) if key else np.random.default_rng().bytes(16).hex()
    store = FeatureStore(folder, name, width)
    is_missing = np.isin(np.arange(n), store.missing(names))
    with track("Reducing vectors", n) as advance:
        for span in spans(n, _TRANSFORMED_ROWS):
            if is_missing[span].any():
                store.add(names[span], stage.transform(RowSubset(rows, np.arange(n)[span])))
            advance(span.stop - span.start)
    return store.rows(names).read(np.arange(n)) if is_small else store.rows(names)


def _unshared(targets: Targets) -> Targets:
    # A file records what is shared, and a stage from the cache or a worker shares nothing.
    return replace(targets, classes=targets.classes.copy())


def _fit_head(inputs: Inputs, head: Any) -> Scorer:
    X, y, key = inputs.vectors, _unshared(inputs.targets), inputs.key
    if isinstance(head, MLP):
        return head.fit(
            X, y, groups=inputs.groups, validation=inputs.validation, checkpoint_key=key
        )
    if isinstance(head, KernelHead):
        features = transform_rows(head.features.fit(X), X, None)
        head.svm.fit(features, y, checkpoint_key=key and (key, head.features))
        return head
    return head.fit(X, y, gram=inputs.gram, checkpoint_key=key)
