"""Scoring an index on UKB or Holidays, whose file names hold the ground truth."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fisherkit.arrays import IntArray
from fisherkit.errors import InputError
from fisherkit.linalg.rows import row_batches
from fisherkit.metrics.retrieval import holidays_map, holidays_queries, ukb_score
from fisherkit.search.index import ImageIndex

_PROTOCOLS = ("ukb", "holidays")


def evaluate_index(index: ImageIndex, protocol: str) -> dict[str, Any]:
    """`n_images`, and `ukb_score` or `map`. The stored vectors are the queries."""
    if protocol.lower() not in _PROTOCOLS:
        raise InputError(f"There is no protocol {protocol!r}. Choose ukb or holidays.")
    names, vectors = index.catalogue_.names, index.vectors_
    n, width = vectors.shape

    def rankings(queries: IntArray, k: int) -> Iterator[IntArray]:
        for batch in row_batches(len(queries), max(width, 8 * k)):
            yield from vectors.neighbours(queries[batch], k)[0]

    with index._using_own_options():
        if protocol.lower() == "ukb":
            return {"n_images": n, "ukb_score": ukb_score(names, rankings(np.arange(n), min(n, 4)))}
        queries = holidays_queries(names)
        return {"n_images": n, "map": holidays_map(names, queries, rankings(queries, n))}
