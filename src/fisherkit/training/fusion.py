"""Fusing a Fisher model with a pretrained network: by their kernels, or by their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from fisherkit.arrays import FloatArray
from fisherkit.pipeline.blocks import Weights
from fisherkit.pipeline.branch import Branch
from fisherkit.training.block_weights import climb
from fisherkit.training.held_out import HeldOut
from fisherkit.training.selection import Trial, refit, try_heads
from fisherkit.training.trainer import Trainer

_WEIGHTS = np.linspace(0, 1, 11).tolist()


@dataclass(frozen=True, eq=False)
class ScoreFusion:
    """A weighted mean of several parts' calibrated log-scores.

    Attributes:
        shares: (parts,): how much of the fused scores' spread comes from each. They sum to one.
        factors: (parts, classes): what each part's raw scores are multiplied by.
        held_out: The fused scores.
    """

    shares: FloatArray
    factors: FloatArray
    held_out: HeldOut


@dataclass(frozen=True, eq=False)
class Part:
    """A branch to be, with its `share` and `factor` as in `ScoreFusion`."""

    trainer: Trainer
    trial: Trial
    share: float = 1.0
    factor: float | FloatArray = 1.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """A classifier to be: one branch or several, and how they did together."""

    parts: tuple[Part, ...]
    held_out: HeldOut

    @classmethod
    def of(cls, trainer: Trainer, trial: Trial) -> "Candidate":
        return cls((Part(trainer, trial),), trial.held_out)

    @property
    def weights(self) -> Weights:
        """Each block's share of the whole."""
        return {
            name: float(part.share * weight)
            for part in self.parts
            for name, weight in part.trial.recipe.weights.items()
        }

    def refit(self) -> tuple[Branch, ...]:
        """Its branches, fitted on all training rows."""
        return tuple(refit(part.trainer, part.trial, part.factor) for part in self.parts)


def fuse_scores(parts: Sequence[HeldOut]) -> ScoreFusion:
    """The weights of least loss, each improved in turn, on the rows that all parts hold out."""
    parts = on_common_rows(parts)
    slopes = np.stack([part.calibration.slopes_ for part in parts])
    spreads = np.array([_spread(part) for part in parts])

    def fused(weights: FloatArray) -> ScoreFusion:
        # Calibration flattens a useless part, whose weight alone would overstate its say.
        shares = weights * spreads / (weights @ spreads)
        factors = weights[:, None] * slopes
        scores = np.einsum("pc,pnc->nc", factors, [part.scores for part in parts])
        return ScoreFusion(shares, factors, HeldOut(parts[0].rows, scores, parts[0].targets))

    def improved(weights: FloatArray, part: int) -> FloatArray:
        alone = np.eye(len(parts))[part]
        rest = weights * (1 - alone)
        if not rest.any():
            return weights
        options = [weight * alone + (1 - weight) * rest / rest.sum() for weight in _WEIGHTS]
        start = int(np.abs(np.subtract(_WEIGHTS, weights[part])).argmin())
        options[start] = weights
        return climb(options, start, lambda option: fused(option).held_out.loss)

    # Of two parts, one's weight settles the other's.
    turns = [0] if len(parts) < 3 else 2 * list(range(len(parts)))
    return fused(reduce(improved, turns, np.full(len(parts), 1 / len(parts))))


def on_common_rows(parts: Sequence[HeldOut]) -> list[HeldOut]:
    """The scores of the rows that all parts held out, so that they can be compared."""
    rows = reduce(np.intersect1d, (part.rows for part in parts))
    return [part if len(part.rows) == len(rows) else part.within(rows) for part in parts]


def try_fusions(trainer: Trainer, blocks: Sequence[str], pooled: str) -> dict[str, Candidate]:
    """Each part alone and both kinds of fusion, the best first. `pooled` is the network's block."""
    fisher = try_heads(trainer, [name for name in blocks if name != pooled])[0]
    kernels = try_heads(trainer, blocks)[0]
    # The hybrid's whitening and hidden layers are for Fisher vectors; the network has its own.
    probing = trainer
    if trainer.settings.arch == "hybrid":
        probing = Trainer(trainer.data, trainer.settings.model_copy(update={"arch": "svm"}))
    network = try_heads(probing, [pooled])[0]

    fusion = fuse_scores([fisher.held_out, network.held_out])
    parts = map(Part, (trainer, probing), (fisher, network), fusion.shares, fusion.factors)
    candidates = {
        "kernel fusion": Candidate.of(trainer, kernels),
        "score fusion": Candidate(tuple(part for part in parts if part.share), fusion.held_out),
        "fisher alone": Candidate.of(trainer, fisher),
        "network alone": Candidate.of(probing, network),
    }
    compared = on_common_rows([each.held_out for each in candidates.values()])
    losses = {name: each.loss for name, each in zip(candidates, compared, strict=True)}
    return {name: candidates[name] for name in sorted(losses, key=losses.__getitem__)}


def _spread(part: HeldOut) -> float:
    """How far the calibrated logits move from sample to sample; 1 if nothing is known."""
    if len(part.rows) < 2:
        return 1.0
    logits = part.calibration.log_odds(part.scores)
    if not part.targets.multilabel:
        logits = logits - logits.mean(axis=1, keepdims=True)
    return max(float(logits.std(axis=0).mean()), 1e-9)
