"""Fitted stages and heads as functions of tensors (n, d)."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from fisherkit.nn.export.limits import cannot_export
from fisherkit.nn.perceptron import logits_of

Step = Callable[[Tensor], Tensor]


class Stages(torch.nn.Module):
    """Makes the functions, and holds their arrays.

    As buffers these stay as narrow as in the model's file; the exporter would widen a constant.
    """

    def chain(self, stages: Iterable[Any]) -> Step:
        """Each stage's `transform`, or a head's `class_scores`, in turn. None does nothing."""
        steps = [self._step(stage) for stage in stages if stage is not None]

        def apply(vectors: Tensor) -> Tensor:
            for step in steps:
                vectors = step(vectors)
            return vectors

        return apply

    def held(self, values: Any, dtype: type = np.float32) -> Tensor:
        tensor = torch.from_numpy(np.array(values, dtype, order="C"))
        self.register_buffer(str(len(self._buffers)), tensor)
        return tensor

    def _step(self, stage: Any) -> Step:
        # By name: some classes lie in layers above this one, and a subclass may do something else.
        match type(stage).__name__:
            case "LinearSVM":
                weights, intercept = self.held(stage.coef_), self.held(stage.intercept_)
                return lambda x: linear(x, weights, intercept)
            case "RoundedSVM":
                codes, steps = self.held(stage.codes_, np.int8), self.held(stage.steps_)
                intercept = self.held(stage.intercept_)
                return lambda x: linear(x, codes.float() * steps, intercept)
            case "Whitening":
                axes, mean = self.held(stage.components_, np.float16), self.held(stage.mean_)
                zeros, scale = self.held(np.zeros(len(axes))), float(stage.scale_)
                # With a bias, the product takes the matrix as it lies.
                return lambda x: unit_rows(linear(x - mean, axes.float(), zeros) * scale)
            case "SupervisedReduction":
                scores, whiten = self._step(stage.svm_), self._step(stage.whitening_)
                return lambda x: unit_rows(torch.cat([(scores(x) + 1) / 2, whiten(x)], dim=1))
            case "MLP":
                return self._perceptron(stage)
            case "HiddenLayer":
                members = [self._perceptron(each, stage.depth) for each in stage.members]
                return lambda x: torch.cat([unit_rows(each(x).relu()) for each in members], dim=1)
            case "RandomFeatureHead":
                return self.chain([stage.features, stage.svm])
            case "RandomFeatures":
                weights, gain = self.held(stage.weights_), math.sqrt(2 / stage.weights_.shape[1])
                if stage.phases_ is None:
                    return lambda x: (x @ weights).relu() * gain
                phases = self.held(stage.phases_)
                return lambda x: (x @ weights + phases).cos() * gain
        raise cannot_export(f"It has a stage {type(stage).__name__}", "Export another layer")

    def _perceptron(self, mlp: Any, depth: int | None = None) -> Step:
        weights, biases = ([*map(self.held, each[:depth])] for each in (mlp.weights_, mlp.biases_))
        return lambda x: logits_of(weights, biases, x)


def unit_rows(vectors: Tensor) -> Tensor:
    norms = torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
    return vectors / torch.where(norms > 0, norms, 1)
