"""Fine-tuning: back-propagation from the greedy model's head into its unsupervised layers.

The best epoch is found on the first fold. As with a network's schedule, the run is then repeated
up to that epoch on all training rows, so that the held-out ones are not lost to the model.
"""

import logging
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from fisherkit.arrays import IntArray
from fisherkit.cache.checkpoints import remember
from fisherkit.descriptors.scenes import Scene
from fisherkit.errors import InputError, import_extra
from fisherkit.heads.epochs import Epochs
from fisherkit.heads.head import training_weights
from fisherkit.images.views import apply_view
from fisherkit.pipeline.backbones import pooled_block
from fisherkit.pipeline.branch import Branch
from fisherkit.pipeline.embedding import Embedding
from fisherkit.pipeline.extractor import Extractor
from fisherkit.pipeline.features import Skipped, store_features, stream_features
from fisherkit.runtime.progress import notice_once, track
from fisherkit.training.channels import n_fisher_layers
from fisherkit.training.fusion import fuse_scores
from fisherkit.training.held_out import HeldOut
from fisherkit.training.selection import refit, try_heads
from fisherkit.training.train import Trained, name_layers, summarise
from fisherkit.training.trainer import Recipe, Trainer
from fisherkit.training.training_set import Prepared

if TYPE_CHECKING:
    from fisherkit.nn.tuning.tuner import Regime
    from fisherkit.settings import Settings

logger = logging.getLogger("fisherkit")

Model = tuple[Extractor, Branch]


def finetuning_settings(settings: "Settings") -> "Settings":
    """The settings with what fine-tuning implies: a whitening, and a head that has gradients."""
    conflicts = {
        "a Fisher network. Leave out --arch fishnet, or give --set fisher_layers=1": (
            n_fisher_layers(settings) > 1
        ),
        f"the head {settings.head}. Give --head logistic or --head mlp": (
            settings.head not in ("auto", "logistic", "mlp")
        ),
        "a supervised reduction. Give --set reduction=pca": settings.reduction != "pca",
    }
    for what, is_asked_for in conflicts.items():
        if is_asked_for:
            raise InputError(f"Fine-tuning cannot pass through {what}; or leave out --finetune.")
    import_extra("torch", "torch", "Fine-tuning")
    is_network = settings.arch == "hybrid" or settings.search or settings.ensemble > 1
    usual = "mlp" if is_network else "logistic"
    head = usual if settings.head == "auto" else settings.head
    return settings.model_copy(update={"arch": "hybrid", "head": head})


@dataclass(frozen=True, eq=False)
class Tuning:
    """The fine-tuning of one recipe. It must run within `nn.tuning.tuning`."""

    prepared: Prepared
    trainer: Trainer
    recipe: Recipe
    regime: "Regime"

    def search(self) -> tuple[Model | None, int, list[HeldOut]]:
        """The best epoch on the first fold, and the scores of all, from the greedy model's on.

        With them comes that epoch's model, if it has seen all training rows.
        """
        data = self.prepared.data
        rows, held = data.split(0)

        def run() -> tuple[Model | None, int, list[Any]]:
            kept, best, history = None, 0, []
            for epoch, model in enumerate(self._models(0, rows)):
                history.append(self._validate(model, held))
                logger.info("Epoch %d: %.4f on held-out images.", epoch, history[-1].score or 0)
                # The loss is the steadier guide, but no answers may be lost for it.
                is_no_worse = (history[-1].score or 0) >= (history[0].score or 0)
                if epoch == 0 or (is_no_worse and history[-1].loss < history[best].loss):
                    kept, best = None if data.is_training[held].any() else model, epoch
            return kept, best, [each.scores for each in history]

        model, best, scores = remember(self._key("search"), run)
        return model, best, [HeldOut(held, each, data.targets.subset(held)) for each in scores]

    def replay(self, epoch: int) -> Model:
        """The model after so many epochs on all training rows."""

        def run() -> Model:
            rows = np.flatnonzero(self.prepared.data.is_training)
            with closing(self._models(None, rows)) as models:
                return next(islice(models, epoch, None))

        return remember(self._key(epoch), run)

    def _key(self, stage: object) -> tuple[Any, ...]:
        data, settings = self.prepared.data, self.trainer.settings.model_dump_json()
        labels = data.targets.classes, data.targets.matrix, data.groups, data.folds
        return "fine-tuning", stage, data.key, labels, settings, asdict(self.regime)

    def _models(self, fold: int | None, rows: IntArray) -> Any:
        """The greedy model that has not seen `fold`, then what each epoch on `rows` makes of it."""
        from fisherkit.nn.tuning.tuner import Network, Tuner

        settings, targets = self.trainer.settings, self.prepared.data.targets.subset(rows)
        branch: Any = self.trainer.fit(self.recipe, fold, settings.ensemble)
        extractor: Any = self.prepared.extractor.keeping(branch.weights)
        yield extractor, branch

        epochs = Epochs(len(rows), self.regime.batch_size, settings.seed)
        n_steps = epochs.steps_per_epoch
        network = Network(extractor.channels, branch.weights, branch.reduction, branch.heads)
        tuner = Tuner(
            network,
            self.regime,
            n_steps * settings.finetune_epochs,
            settings.seed,
            extractor.preparer.max_pixels,
        )
        weights = training_weights(targets, settings.class_weight)
        weights = None if weights is None else weights / (weights.mean() or 1)
        for epoch in range(settings.finetune_epochs):
            with track(f"Fine-tuning, epoch {epoch + 1}", len(rows)) as advance:
                for _, batch in epochs.batches(epoch * n_steps, (epoch + 1) * n_steps):
                    shares = None if weights is None else weights[batch]
                    labels = targets.matrix[batch], targets.multilabel, shares
                    tuner.step([partial(self._scene, row, epoch) for row in rows[batch]], labels)
                    advance(len(batch))
            channels, whitening, heads = network.export()
            tuned = Branch(branch.weights, whitening, tuple(heads))
            yield Extractor(extractor.preparer, tuple(channels)), tuned

    def _scene(self, row: int, epoch: int) -> Scene:
        """One of a row's training views."""
        prepared, views = self.prepared, list(chain(*self.prepared.train_views))
        rng = np.random.default_rng([self.trainer.settings.seed, epoch, row])
        content = prepared.extractor.preparer.prepare(prepared.samples[row])
        return Scene(apply_view(content, views[rng.integers(len(views))]))

    def _validate(self, model: Model, rows: IntArray) -> HeldOut:
        """On the path that predictions take, so that the very model to be saved is judged."""
        (extractor, branch), prepared = model, self.prepared
        samples = [prepared.samples[row] for row in rows]
        batches = stream_features(extractor, samples, prepared.test_views, True, caches=False)
        scores = np.vstack([branch.class_scores(views) for _, views in batches])
        return HeldOut(rows, scores, prepared.data.targets.subset(rows))


def train_finetuned(prepared: Prepared, settings: "Settings") -> Trained:
    """As `train`, with the Fisher branch fine-tuned. A fused network stays frozen beside it."""
    from fisherkit.nn.tuning.tuner import REGIME, tuning

    trainer = Trainer(prepared.data, settings)
    pooled = settings.fuse and pooled_block(settings.fuse)
    trial = try_heads(trainer, [name for name in prepared.extractor.blocks if name != pooled])[0]
    model, epoch, history = None, 0, [trial.held_out]
    with tuning():
        run = Tuning(prepared, trainer, trial.recipe, REGIME)
        if trial.held_out.score is not None:
            model, epoch, history = run.search()
        extractor, branch = model or run.replay(epoch)
    if epoch == 0:
        notice_once("No fine-tuning did better on held-out images, so the greedy model is kept.")
    # The greedy model's own trial may have held out more folds than the first.
    held_out, weights = history[epoch] if epoch else trial.held_out, branch.weights
    branches: tuple[Branch, ...] = (branch,)
    scores = {"fine-tuned": history[epoch].score, "greedy": history[0].score}
    layers = name_layers(branch, extractor, _encoded_anew(prepared, extractor, branch), settings)

    if pooled:
        probing = Trainer(prepared.data, settings.model_copy(update={"arch": "svm"}))
        probe = try_heads(probing, [pooled])[0]
        fusion = fuse_scores([held_out, probe.held_out])
        held_out, shares = fusion.held_out, fusion.shares.tolist()
        branches = (
            replace(branch, share=fusion.factors[0]),
            refit(probing, probe, fusion.factors[1]),
        )
        weights = {name: shares[0] * each for name, each in weights.items()} | {pooled: shares[1]}
        layers["fv"] = Embedding({name: each for name, each in weights.items() if each})
        frozen = prepared.extractor.keeping([pooled]).channels
        extractor = Extractor(extractor.preparer, (*extractor.channels, *frozen))
        alone = probe.held_out.within(held_out.rows).score
        scores = {"score fusion": held_out.score, **scores, "network alone": alone}

    summary = summarise(trial, held_out, scores, prepared) | {
        "weights": weights,
        "finetuning": {"best_epoch": epoch, "validation_scores": [each.score for each in history]},
    }
    return Trained(extractor, branches, held_out.calibration, layers, summary)


def _encoded_anew(prepared: Prepared, extractor: Extractor, branch: Branch) -> Any:
    """The training set for `name_layers`, which reads its vectors only for a bag of networks."""
    if len(branch.heads) == 1:
        return prepared.data
    views = prepared.train_views[:1]
    features = store_features(extractor, prepared.samples, views, Skipped(strict=True, quiet=True))
    return replace(prepared.data, train_views=[features.views[views[0]]])
