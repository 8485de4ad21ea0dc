"""Vectors kept whole, and compared with every query."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fisherkit.arrays import FloatArray, IntArray
from fisherkit.linalg.allocation import allocate, release
from fisherkit.linalg.products import matmul
from fisherkit.linalg.rows import as_float32, row_batches, spans

_BLOCK_VALUES = 1 << 23


@dataclass(frozen=True, eq=False)
class ExactVectors:
    """`values` (n, d) are float16 rows of unit length, perhaps mapped from a file."""

    values: FloatArray

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    def read(self, rows: IntArray, columns: slice = slice(None)) -> FloatArray:
        """The float32 values (len(rows), columns), in a new array."""
        values = as_float32(self.values[rows, columns])
        release(self.values)
        return values

    def mapped(self, function: Callable[[FloatArray], FloatArray], width: int) -> "ExactVectors":
        """The vectors that `function` makes of these, batch by batch."""
        values = allocate((self.shape[0], width), np.float16, "the index")
        for rows in row_batches(*self.shape):
            values[rows] = function(self.read(rows))
            release(values)
        return ExactVectors(values)

    def merged(self, added: "ExactVectors", sources: IntArray) -> "ExactVectors":
        """The rows `sources` of these vectors followed by the `added` ones."""
        n, width = self.shape
        values = allocate((len(sources), width), np.float16, "the index")
        for rows in row_batches(len(sources), width):
            is_old = sources[rows] < n
            values[rows[is_old]] = self.values[sources[rows[is_old]]]
            values[rows[~is_old]] = added.values[sources[rows[~is_old]] - n]
            for each in (values, self.values, added.values):
                release(each)
        return ExactVectors(values)

    def search(self, queries: FloatArray, k: int) -> tuple[IntArray, FloatArray]:
        """The rows and cosines (q, k) of the best k ≤ n matches of unit `queries` (q, d)."""
        n, width = self.shape
        rows = np.zeros((len(queries), k), np.intp)
        scores = np.full((len(queries), k), -np.inf, np.float32)
        for span in spans(n, max(1, _BLOCK_VALUES // max(width, len(queries)))):
            block = matmul(queries, self.values[span].T)
            release(self.values)
            # Once the best so far are good, most blocks improve on few queries.
            improved = np.flatnonzero(block.max(axis=1) > scores[:, -1])
            block = block[improved]
            columns = np.argpartition(block, -min(k, block.shape[1]), axis=1)[:, -k:]
            rows[improved], scores[improved] = best_first(
                np.hstack([rows[improved], span.start + columns]),
                np.hstack([scores[improved], np.take_along_axis(block, columns, axis=1)]),
                k,
            )
        return rows, scores.clip(-1, 1)

    def neighbours(self, rows: IntArray, k: int) -> tuple[IntArray, FloatArray]:
        """`search` with some of the stored vectors as queries."""
        return self.search(self.read(rows), k)

    def scores(self, rows: IntArray, others: IntArray) -> FloatArray:
        """The cosines (len(rows), len(others)) among the stored vectors."""
        return matmul(self.read(rows), self.read(others).T)


def best_first(rows: IntArray, scores: FloatArray, k: int) -> tuple[IntArray, FloatArray]:
    """The k best candidates of each query, of (q, m). Equal scores go by row."""
    order = np.lexsort((rows, -scores), axis=1)[:, :k]
    return np.take_along_axis(rows, order, axis=1), np.take_along_axis(scores, order, axis=1)
