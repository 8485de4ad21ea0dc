"""A model's layers as embeddings, and a frozen layer as the channel of another model."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from fisherkit._kernels import narrow
from fisherkit.arrays import FloatArray, Rows
from fisherkit.descriptors.scenes import Scene
from fisherkit.encoding.fisher import unit_rows
from fisherkit.heads.mlp import MLP
from fisherkit.linalg.rows import FloatRows, spans
from fisherkit.pipeline.blocks import Block, Blocks, WeightedBlocks, Weights
from fisherkit.pipeline.devices import encode_channels, notice_channels_on_cpu
from fisherkit.pipeline.extractor import SAMPLES_PER_TASK, Extractor
from fisherkit.runtime.executors import thread_map

_CACHED_VALUES = 1 << 18  # whose copies stay in a core's cache


class Stage(Protocol):
    """A fitted map from vectors to vectors."""

    def transform(self, X: Any) -> FloatArray: ...


@dataclass(frozen=True, eq=False)
class HiddenLayer:
    """Hidden layer `depth` of each member of a bag, at unit length, side by side."""

    members: tuple[MLP, ...]
    depth: int

    def transform(self, X: Any) -> FloatArray:
        return np.hstack([unit_rows(each.activations(X, self.depth)) for each in self.members])


@dataclass(frozen=True, eq=False)
class Embedding:
    """Weighted blocks, then stages, then unit length."""

    weights: Weights
    stages: tuple[Stage, ...] = ()

    def transform(self, blocks: Blocks) -> FloatArray:
        """(n, width) in float32."""
        vectors: Rows | FloatArray = WeightedBlocks(blocks, self.weights)
        for stage in self.stages:
            vectors = stage.transform(vectors)
        rows, result = FloatRows(vectors), np.empty(vectors.shape, np.float32)

        def fill(span: slice) -> None:
            result[span] = unit_rows(rows.read(np.arange(span.start, span.stop)))

        list(thread_map(fill, spans(len(result), math.ceil(_CACHED_VALUES / rows.shape[1]))))
        return result

    def width(self, extractor: Extractor) -> int:
        """The length of this layer's vectors."""
        widths = extractor.blocks
        zeros = {
            name: Block(np.zeros((1, widths[name]), np.float32), slice(0, widths[name]))
            for name in self.weights
        }
        return self.transform(zeros).shape[1]


@dataclass(frozen=True, eq=False)
class FrozenChannel:
    """A layer of another model, as one block."""

    name: str
    extractor: Extractor
    embedding: Embedding
    width: int

    batch_size = SAMPLES_PER_TASK  # a whitening matrix is read once for each batch

    @property
    def blocks(self) -> dict[str, int]:
        return {self.name: self.width}

    def keeping(self, blocks: Collection[str]) -> "FrozenChannel":
        return self

    def check_bag(self, descriptors: FloatArray, name: str) -> None:
        self.extractor.check_bag(descriptors, name)

    def encode(self, scenes: Sequence[Scene]) -> FloatArray:
        blocks: dict[str, Block] = {}
        notice_channels_on_cpu(self.extractor.channels)
        for number, encoded in enumerate(encode_channels(self.extractor.channels, scenes)):
            # Rounded as in the store, so that the layer sees what it was trained on.
            vectors = narrow(encoded)
            blocks |= {
                name: Block(vectors, at) for name, at in self.extractor.columns(number).items()
            }
        return self.embedding.transform(blocks)


def frozen_extractor(extractor: Extractor, name: str, embedding: Embedding) -> Extractor:
    """An extractor whose blocks are those of one layer."""
    extractor = extractor.keeping(embedding.weights)
    # A channel may keep other blocks too, such as those below a Fisher layer.
    if not embedding.stages and set(extractor.blocks) == set(embedding.weights):
        return extractor
    channel = FrozenChannel(name, extractor, embedding, embedding.width(extractor))
    return Extractor(extractor.preparer, (channel,))
