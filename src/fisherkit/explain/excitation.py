"""The images that excite a layer's units most (Perronnin and Larlus, figure 5)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fisherkit.arrays import FloatArray, IntArray
from fisherkit.errors import InputError
from fisherkit.estimators.image_model import ImageModel
from fisherkit.images.samples import Sample

_USUAL_UNITS = 8


class Excitation(NamedTuple):
    """The `samples` that give a unit its greatest `activations`, the greatest first."""

    unit: int
    samples: list[Sample]
    activations: list[float]


def most_exciting(
    model: ImageModel,
    samples: Sequence[Sample],
    layer: str,
    units: Sequence[int] | None,
    top_k: int,
    strict: bool = False,
) -> list[Excitation]:
    """One pass over the samples. Without `units`, some of the most selective are chosen."""
    if model.extractor_.preparer.holds_bags_:
        raise InputError(
            "The model takes bags of descriptors, which cannot be shown. Use embed for its units."
        )
    width = model._layer(layer).width(model.extractor_)
    if outside := [unit for unit in units or () if not 0 <= unit < width]:
        raise InputError(f"The layer {layer} has no unit {outside[0]}. Give 0 to {width - 1}.")
    watched = np.arange(width) if units is None else np.array(units)
    best: FloatArray = np.empty((0, len(watched)), np.float32)
    best_rows: IntArray = np.empty(best.shape, np.intp)
    count, sums = 0, np.zeros(len(watched))
    for row, vector in model.iter_embed(samples, layer, strict=strict):
        count += 1
        sums += (values := vector[watched])
        best, best_rows = _with_row(best, best_rows, row, values, top_k)
    order = np.lexsort((best_rows, -best), axis=0)
    best = np.take_along_axis(best, order, axis=0).T
    best_rows = np.take_along_axis(best_rows, order, axis=0).T
    margins = best.mean(axis=1) - sums / count
    shown = _selective(margins, best_rows) if units is None else range(len(units))
    return [
        Excitation(int(watched[i]), [samples[row] for row in best_rows[i]], best[i].tolist())
        for i in shown
    ]


def _with_row(
    best: FloatArray, best_rows: IntArray, row: int, values: FloatArray, top_k: int
) -> tuple[FloatArray, IntArray]:
    """Each unit's `top_k` values and rows (k, units), in no order, with one more row seen."""
    if len(best) < top_k:
        return np.vstack([best, values]), np.vstack([best_rows, np.full(len(values), row)])
    beaten = np.flatnonzero(values > best.min(axis=0))
    weakest = best[:, beaten].argmin(axis=0)
    best[weakest, beaten], best_rows[weakest, beaten] = values[beaten], row
    return best, best_rows


def _selective(margins: FloatArray, best_rows: IntArray) -> list[int]:
    """The units whose best images stand out most, but for those that repeat others' images."""
    order = np.argsort(-margins, kind="stable").tolist()
    chosen: list[int] = []
    seen: set[int] = set()
    for unit in order:
        rows = set(best_rows[unit].tolist())
        if margins[unit] > 0 and 2 * len(rows & seen) < len(rows):
            chosen.append(unit)
            seen |= rows
            if len(chosen) == _USUAL_UNITS:
                break
    return list(dict.fromkeys(chosen + order))[:_USUAL_UNITS]
