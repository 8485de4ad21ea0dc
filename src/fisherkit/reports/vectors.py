"""A layer's vectors of many images, written to a file that may exceed memory."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fisherkit.estimators.image_model import ImageModel
from fisherkit.images.samples import Sample
from fisherkit.linalg.allocation import allocate, release
from fisherkit.runtime.budget import require_disk
from fisherkit.runtime.context import using
from fisherkit.storage.archive import write_vectors

_ROWS_IN_MEMORY = 32


def write_layer(
    path: Path, model: ImageModel, samples: Sequence[Sample], layer: str, strict: bool
) -> tuple[int, int]:
    """Write the readable samples' names and vectors, and give the shape of those."""
    width = model._layer(layer).width(model.extractor_)
    require_disk(path.absolute().parent, 4 * len(samples) * width, "the vectors")
    names: list[str] = []
    with using(memory=model.memory, cache=model.cache):
        # How many are readable is known only at the end, and the file's header comes first.
        vectors = allocate((len(samples), width), np.float32, "the vectors")
        for row, vector in model.iter_embed(samples, layer, strict=strict):
            vectors[len(names)] = vector
            names.append(samples[row].name)
            if len(names) % _ROWS_IN_MEMORY == 0:
                release(vectors)
        write_vectors(path, names, vectors[: len(names)], after_chunk=lambda: release(vectors))
    return len(names), width
