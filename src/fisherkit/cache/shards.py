"""The pieces of a feature store: float16 rows in memory or in one tensor file."""

import os
from dataclasses import dataclass
from io import FileIO
from itertools import pairwise
from pathlib import Path

import numpy as np

from fisherkit.arrays import Array, IntArray
from fisherkit.errors import InputError
from fisherkit.runtime.context import current
from fisherkit.storage.reading import stamp_of
from fisherkit.storage.tensors import DamagedFileError, TensorFile, write_tensors

DIGEST_BYTES = 16
DIGEST_DTYPE = np.dtype(f"S{DIGEST_BYTES}")
SUFFIX = ".shard"

_ITEM_BYTES = np.dtype(np.float16).itemsize
_CHEAP_GAP_BYTES = 8192  # reading this much more costs less than another system call
_MOST_BYTES_A_READ = 16 << 20


@dataclass(frozen=True, slots=True)
class MemoryShard:
    """Rows held in memory."""

    vectors: Array

    def read(self, rows: IntArray, columns: slice, out: Array, places: IntArray) -> None:
        """`out[places] = vectors[rows, columns]`."""
        for row, place, count in _runs(rows, places, len(self.vectors)):
            out[place : place + count] = self.vectors[row : row + count, columns]


@dataclass(frozen=True, slots=True)
class DiskShard:
    """Rows in a file that never changes, and that is open only during a read."""

    path: str
    offset: int
    width: int

    @classmethod
    def write(cls, path: Path, digests: Array, vectors: Array) -> "DiskShard":
        """Write a new shard, atomically."""
        tensors = {"digests": digests.view(np.uint8).reshape(-1, DIGEST_BYTES), "vectors": vectors}
        write_tensors(path, {"width": vectors.shape[1]}, tensors)
        shard, _ = cls.open(path, vectors.shape[1])
        current().verified_files.add(shard._identity())
        return shard

    @classmethod
    def open(cls, path: Path, width: int) -> tuple["DiskShard", Array]:
        """The shard in a file, not yet verified, and the digests of its rows."""
        file = TensorFile(path)
        if file.manifest.get("width") != width:
            raise InputError(f"{path} does not hold vectors of {width} values.")
        digests = file.read("digests").reshape(-1).view(DIGEST_DTYPE)
        return cls(str(path), file.offset("vectors"), width), digests

    def verify(self) -> None:
        """Raise an InputError unless the file is sound. It is read through once in a run."""
        verified = current().verified_files
        identity = self._identity()
        if identity not in verified:
            TensorFile(self.path).verify()
            verified.add(identity)

    def read(self, rows: IntArray, columns: slice, out: Array, places: IntArray) -> None:
        """`out[places] = vectors[rows, columns]`. Not mapped: that would count as resident."""
        first, _, step = columns.indices(self.width)
        row_bytes = _ITEM_BYTES * self.width
        gap_bytes = row_bytes - _ITEM_BYTES * out.shape[1]
        by_row = step == 1 and gap_bytes > _CHEAP_GAP_BYTES
        longest_run = 1 if by_row else max(1, _MOST_BYTES_A_READ // row_bytes)
        try:
            with FileIO(self.path) as file:
                for row, place, count in _runs(rows, places, longest_run):
                    target, start = out[place : place + count], self.offset + row * row_bytes
                    if by_row or (step == 1 and gap_bytes == 0):
                        self._fill(target, file, start + _ITEM_BYTES * first)
                    else:
                        whole = np.empty((count, self.width), np.float16)
                        self._fill(whole, file, start)
                        target[...] = whole[:, columns]
        except OSError as error:
            raise self._lost(error) from error

    def _fill(self, target: Array, file: FileIO, start: int) -> None:
        if hasattr(os, "preadv"):  # one system call for two
            n_read = os.preadv(file.fileno(), [target.data], start)
        else:
            file.seek(start)
            n_read = file.readinto(target.data)
        if n_read != target.nbytes:
            raise DamagedFileError(f"{self.path} was cut while in use. Run again to rebuild it.")

    def _identity(self) -> tuple[str, tuple[int, ...]]:
        try:
            return self.path, stamp_of(Path(self.path))
        except OSError as error:
            raise self._lost(error) from error

    def _lost(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot read the cached features in {self.path}: {error.strerror}. Keep the cache "
            "in place during a run, where every worker can read it, and run again."
        )


def _runs(rows: IntArray, places: IntArray, longest: int) -> list[tuple[int, int, int]]:
    """(row, place, count) for each stretch in which rows and places both count up by one."""
    if len(rows) == 1:  # the usual case in a shuffled batch
        return [(int(rows[0]), int(places[0]), 1)]
    breaks = np.flatnonzero((np.diff(rows) != 1) | (np.diff(places) != 1)) + 1
    row_list, place_list = rows.tolist(), places.tolist()
    return [
        (row_list[first], place_list[first], min(longest, stop - first))
        for start, stop in pairwise([0, *breaks.tolist(), len(rows)])
        for first in range(start, stop, longest)
    ]
