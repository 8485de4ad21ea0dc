"""Training a classifier: choose on held-out images, refit on all, and name the layers."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fisherkit.encoding.whitening import Whitening
from fisherkit.heads.calibration import Calibration
from fisherkit.heads.mlp import MLP
from fisherkit.pipeline.backbones import pooled_block
from fisherkit.pipeline.blocks import WeightedBlocks, normalised
from fisherkit.pipeline.branch import Branch
from fisherkit.pipeline.embedding import Embedding, HiddenLayer
from fisherkit.pipeline.extractor import Extractor
from fisherkit.pipeline.features import subset
from fisherkit.runtime.progress import notice_once
from fisherkit.training.fusion import Candidate, on_common_rows, try_fusions
from fisherkit.training.held_out import HeldOut, TrainingSet
from fisherkit.training.selection import Trial, try_heads
from fisherkit.training.trainer import LINEAR_HEADS, Trainer
from fisherkit.training.training_set import Prepared

if TYPE_CHECKING:
    from fisherkit.settings import Settings

_ROWS_FOR_A_BAG = 8_000  # that the PCA of its members' layers learns from


@dataclass(frozen=True, eq=False)
class Trained:
    """The parts of a fitted classifier. `summary` holds plain values, for people to read."""

    extractor: Extractor
    branches: tuple[Branch, ...]
    calibration: Calibration
    layers: dict[str, Embedding]
    summary: dict[str, Any]


def train(prepared: Prepared, settings: "Settings") -> Trained:
    """Choose the branch, fit it on all training rows and calibrate it on held-out scores."""
    data, extractor = prepared.data, prepared.extractor
    candidates = _compare(Trainer(data, settings), list(extractor.blocks))
    chosen = next(iter(candidates.values()))
    best, held_out = chosen.parts[0].trial, chosen.held_out
    if settings.ensemble > 1 and best.recipe.head in LINEAR_HEADS:
        notice_once("A linear head is the same from every seed, so the ensemble has one member.")
    branches = chosen.refit()
    compared = on_common_rows([each.held_out for each in candidates.values()])
    scores = {name: each.score for name, each in zip(candidates, compared, strict=True)}

    layers = name_layers(branches[0], extractor, data, settings) | {"fv": Embedding(chosen.weights)}
    used = {name for layer in layers.values() for name in layer.weights}
    summary = summarise(best, held_out, scores, prepared) | {"weights": chosen.weights}
    return Trained(extractor.keeping(used), branches, held_out.calibration, layers, summary)


def _compare(trainer: Trainer, blocks: list[str]) -> dict[str, Candidate]:
    """What the settings leave open, the best first."""
    if trainer.settings.fuse is not None and len(blocks) > 1:
        return try_fusions(trainer, blocks, pooled_block(trainer.settings.fuse))
    return {trial.recipe.head: Candidate.of(trainer, trial) for trial in try_heads(trainer, blocks)}


def summarise(
    best: Trial, held_out: HeldOut, candidates: dict[str, float | None], prepared: Prepared
) -> dict[str, Any]:
    """What was chosen, and how it did."""
    recipe, data = best.recipe, prepared.data
    options = {name: value for name, value in recipe.options.items() if value is not None}
    return {
        "n_images": int(data.is_training.sum()),
        "head": recipe.head,
        "options": options if recipe.head == "mlp" else {"C": recipe.C, **options},
        "weights": recipe.weights,
        "views": [view for views in prepared.test_views for view in views],
        "metric": "map" if data.targets.multilabel else "accuracy",
        "validation_score": held_out.score,
        "n_validation_images": len(held_out.rows),
        "candidates": candidates,
        "history": best.history,
    }


def name_layers(
    branch: Branch, extractor: Extractor, data: TrainingSet, settings: "Settings"
) -> dict[str, Embedding]:
    """fv, then fv2, … of a Fisher network, then x0 and the hidden layers x1, …"""
    layers = {"fv": Embedding(branch.weights)}
    for name in extractor.blocks:
        depth = re.search(r"/(fv\d+)$", name)
        if depth and (name in branch.weights or settings.arch == "fishnet"):
            layers[depth[1]] = Embedding(normalised({name: 1.0}))
    below = () if branch.reduction is None else (branch.reduction,)
    if below:
        layers["x0"] = Embedding(branch.weights, below)
    members = tuple(head for head in branch.heads if isinstance(head, MLP))
    n_hidden = len(members[0].hidden) if members else 0
    if len(members) > 1:
        order = np.random.default_rng(settings.seed).permutation(np.flatnonzero(data.is_training))
        blocks = subset(data.train_views[0], np.sort(order[:_ROWS_FOR_A_BAG]))
        inputs: Any = WeightedBlocks(blocks, branch.weights)
        inputs = inputs if branch.reduction is None else branch.reduction.transform(inputs)
    for number in range(1, n_hidden + 1):
        stages: tuple[Any, ...] = (HiddenLayer(members, number),)
        if len(members) > 1:
            whitening = Whitening(
                settings.bag_outputs, settings.whitening, random_state=settings.seed
            )
            stages += (whitening.fit(stages[0].transform(inputs)),)
        layers[f"x{number}"] = Embedding(branch.weights, below + stages)
    return layers
