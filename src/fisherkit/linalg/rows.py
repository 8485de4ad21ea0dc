"""Matrices that are read piece by piece, so that a stage's memory does not grow with its input.

The pieces depend on shapes alone, so results depend neither on jobs nor on free memory.
"""

import mmap
import os
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fisherkit._kernels import widen
from fisherkit.arrays import Array, FloatArray, IntArray, Rows
from fisherkit.errors import InputError
from fisherkit.linalg.products import matmul
from fisherkit.runtime.budget import require_disk, require_memory
from fisherkit.runtime.context import current, scratch_folder
from fisherkit.runtime.executors import thread_map
from fisherkit.runtime.progress import track
from fisherkit.storage.atomic import write_error

_PIECE_VALUES = 1 << 23  # 32 MB of float32
_NARROWEST_STRIP = 2048  # a page of float16; less would read the same page twice
_MOST_BATCH_ROWS = 2048
_GRAM_TILE = 768
_RESIDENT_SHARE = 0.25  # of the budget, for any one array that could live on disk instead


class FloatRows:
    """An array or other `Rows` of `shape`, read as contiguous float32."""

    def __init__(self, source: Array | Rows) -> None:
        self.source = source
        self.shape = (source.shape[0], source.shape[1])

    def read(self, rows: IntArray, columns: slice = slice(None)) -> FloatArray:
        """The values (len(rows), columns), in a new array."""
        if isinstance(self.source, np.ndarray):
            return as_float32(self.source[rows, columns])
        return as_float32(self.source.read(rows, columns))


class RowSubset:
    """The given rows of a matrix, without a copy."""

    def __init__(self, rows: Rows | Array, indices: IntArray) -> None:
        self._rows = FloatRows(rows)
        indices = np.asarray(indices)
        self._indices = np.flatnonzero(indices) if indices.dtype == bool else indices
        self.shape = (len(self._indices), rows.shape[1])

    def read(self, rows: IntArray, columns: slice = slice(None)) -> FloatArray:
        """The float32 values (len(rows), columns), in a new array."""
        return self._rows.read(self._indices[rows], columns)


class CentredRows:
    """A matrix less a row `mean` (d,). Products of rows far from zero would cancel in float32."""

    def __init__(self, rows: Rows | Array, mean: FloatArray) -> None:
        self._rows = FloatRows(rows)
        self._mean = mean
        self.shape = self._rows.shape

    def read(self, rows: IntArray, columns: slice = slice(None)) -> FloatArray:
        """The float32 values (len(rows), columns), in a new array."""
        values = self._rows.read(rows, columns)
        values -= self._mean[columns]
        return values


def as_rows(X: Any, fitted: Any = None) -> FloatRows:
    """`X` (n, d) as float32 `Rows`. Arrays and array-likes are checked as scikit-learn does.

    Given the estimator that was `fitted`, d must be its `n_features_in_`.
    """
    if fitted is not None:
        fitted._check_fitted()
    if not isinstance(X, Rows) and not _is_sound_array(X, least_rows=int(fitted is None)):
        from sklearn.utils import check_array  # slow to import

        try:
            X = check_array(X, dtype=[np.float32, np.float16], input_name="X")
        except ValueError as error:
            raise InputError(str(error)) from error
    if fitted is None and 0 in X.shape:
        raise InputError(f"X has shape {X.shape}. Give at least one row and one column.")
    if fitted is not None and X.shape[1] != fitted.n_features_in_:
        raise InputError(
            f"X has {X.shape[1]} features, but {type(fitted).__name__} is expecting "
            f"{fitted.n_features_in_} features as input."
        )
    return X if isinstance(X, FloatRows) else FloatRows(X)


def as_gram(gram: Any, n_rows: int) -> FloatArray:
    """A caller's Gram matrix as contiguous float32, which is no copy if it already is."""
    if np.shape(gram) != (n_rows, n_rows):
        raise InputError(
            f"gram has shape {np.shape(gram)}. Give the dot products of all rows, "
            f"of shape {(n_rows, n_rows)}."
        )
    gram = np.ascontiguousarray(gram, np.float32)
    if not np.isfinite(gram.diagonal()).all():
        raise InputError("The rows' squared lengths are NaN or too large for float32. Scale them.")
    return gram


def as_float32(matrix: Array) -> FloatArray:
    """A matrix as contiguous float32, which is no copy if it already is."""
    if matrix.dtype == np.float16 and matrix.size:
        return widen(matrix if matrix.strides[1] == 2 else np.ascontiguousarray(matrix))
    return np.ascontiguousarray(matrix, np.float32)


def spans(length: int, step: int) -> list[slice]:
    """Consecutive slices of at most `step` that cover `length`."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def row_batches(n_rows: int, width: int) -> list[IntArray]:
    """Consecutive row numbers, in batches of a bounded size at that `width`."""
    step = min(_MOST_BATCH_ROWS, max(1, _PIECE_VALUES // width))
    return [np.arange(span.start, span.stop) for span in spans(n_rows, step)]


def sample_rows(rows: Rows, most: int, rng: np.random.Generator) -> RowSubset:
    """At most `most` of the rows, drawn at random and kept in their order."""
    return RowSubset(rows, np.sort(rng.permutation(rows.shape[0])[:most]))


def map_rows(function: Callable[[FloatArray], Array], rows: Rows | Array) -> Array:
    """`function` of each float32 batch (b, d) in turn, stacked. It may overwrite its batch."""
    rows = FloatRows(rows)
    batches = row_batches(*rows.shape) or [np.arange(0)]
    first = function(rows.read(batches[0]))
    if len(batches) == 1:
        return first
    result = np.empty((rows.shape[0], *first.shape[1:]), first.dtype)
    result[batches[0]] = first
    for batch in batches[1:]:
        result[batch] = function(rows.read(batch))
    return result


def mean_of(rows: Rows | Array) -> FloatArray:
    """The float32 mean row (d,)."""
    rows = FloatRows(rows)
    total = np.zeros(rows.shape[1])
    for batch in row_batches(*rows.shape):
        total += rows.read(batch).sum(axis=0, dtype=np.float64)
    return (total / rows.shape[0]).astype(np.float32)


def gram_of(rows: Rows | Array, indices: IntArray | None = None) -> FloatArray:
    """The exactly symmetric float32 dot products (n, n) of all the rows, or of those given."""
    rows = FloatRows(rows) if indices is None else RowSubset(rows, indices)
    n, d = rows.shape
    strips = _strips(n, d)
    require_memory(4 * n * n + 6 * n * strips[0].stop, f"the Gram matrix of {n:,} vectors")
    if (accelerator := current().accelerator) is not None:
        return accelerator.gram(rows.read(np.arange(n), columns) for columns in strips)
    gram = np.zeros((n, n), np.float32)
    tiles = list(combinations_with_replacement(spans(n, _GRAM_TILE), 2))

    def add(strip: FloatArray, tile: tuple[slice, slice]) -> None:
        gram[tile] += strip[tile[0]] @ strip[tile[1]].T

    with track("Comparing vectors", len(strips)) as advance:
        for columns in strips:
            list(thread_map(partial(add, rows.read(np.arange(n), columns)), tiles))
            advance()
    for first, second in tiles:
        if first != second:
            gram[second, first] = gram[first, second].T
    return gram


def combine_rows(
    rows: Rows | Array,
    coefficients: FloatArray,
    dtype: DTypeLike = np.float32,
    out: FloatArray | None = None,
) -> FloatArray:
    """`coefficients.T @ rows`, (m, d), for coefficients (n, m). Only a strip is ever in float32."""
    rows = FloatRows(rows)
    (n, d), m = rows.shape, coefficients.shape[1]
    result = np.empty((m, d), dtype) if out is None else out
    if (accelerator := current().accelerator) is not None:
        accelerator.combine(rows, coefficients, result)
        return result
    strips = _strips(max(n, m), d)
    with track("Combining vectors", len(strips)) as advance:
        for columns in strips:
            total = np.zeros((m, columns.stop - columns.start), np.float32)
            for span in spans(n, _PIECE_VALUES // total.shape[1]):
                values = rows.read(np.arange(span.start, span.stop), columns)
                total += matmul(coefficients[span].T, values)
            result[:, columns] = total
            release(result)
            advance()
    return result


def allocate(shape: tuple[int, int], dtype: DTypeLike, purpose: str) -> Array:
    """An empty matrix: in memory if it is small beside the budget, else on a scratch file."""
    n_bytes = shape[0] * shape[1] * np.dtype(dtype).itemsize
    if n_bytes <= _RESIDENT_SHARE * current().memory:
        return np.empty(shape, dtype)
    folder = scratch_folder()
    require_disk(folder, n_bytes, purpose)
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            # Claim the space now: a full disk would kill the process that writes to a map.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, n_bytes)
            file.truncate(n_bytes)
            return np.ndarray(shape, dtype, buffer=mmap.mmap(file.fileno(), n_bytes))
    except OSError as error:
        raise write_error(folder, error) from error


def release(array: Array) -> None:
    """Stop the pages of a large array that was allocated or loaded as a map counting as held."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    # A caller's own np.memmap may be copy-on-write, and would lose its changes.
    is_ours = isinstance(owner, mmap.mmap) and not isinstance(array, np.memmap)
    is_large = array.nbytes > _RESIDENT_SHARE * current().memory
    if is_ours and is_large and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)


def _strips(n_rows: int, width: int) -> list[slice]:
    return spans(width, max(_NARROWEST_STRIP, _PIECE_VALUES // max(1, n_rows)))


def _is_sound_array(X: Any, least_rows: int) -> bool:
    if type(X) not in (np.ndarray, np.memmap) or X.dtype not in (np.float32, np.float16):
        return False
    if X.ndim != 2 or X.shape[0] < least_rows or X.shape[1] == 0:
        return False
    step = max(1, _PIECE_VALUES // X.shape[1])
    return all(np.isfinite(X[span]).all() for span in spans(len(X), step))
