"""Encoded vectors, addressed by the digest of the sample that they came from."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from fisherkit.arrays import Array, FloatArray, IntArray
from fisherkit.cache.directory import ShardDirectory
from fisherkit.cache.shards import DIGEST_BYTES, DIGEST_DTYPE, SUFFIX, DiskShard, MemoryShard
from fisherkit.errors import InputError
from fisherkit.runtime.progress import notice_once
from fisherkit.storage.atomic import make_folder, remove_abandoned
from fisherkit.storage.tensors import DamagedFileError

# An address is a shard's number times this, plus a row in that shard.
_SHARD_STRIDE = 1 << 32
_ABSENT = -1
_MOST_UNSORTED = 1 << 15


class StoredRows:
    """A float16 matrix of `shape` whose rows lie in shards. Any thread may read it."""

    def __init__(
        self, shards: dict[int, DiskShard | MemoryShard], addresses: IntArray, width: int
    ) -> None:
        self._shards = shards
        self._addresses = addresses
        self.shape = (len(addresses), width)

    def read(self, rows: IntArray, columns: slice = slice(None)) -> FloatArray:
        """A new float16 array (len(rows), w) of the given rows and columns."""
        width = len(range(self.shape[1])[columns])
        out = np.empty((len(rows), width), np.float16)
        if out.size == 0:
            return out
        addresses = self._addresses[rows]
        places = np.argsort(addresses, kind="stable")
        numbers, shard_rows = np.divmod(addresses[places], _SHARD_STRIDE)
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1), len(places)]):
            shard = self._shards[int(numbers[start])]
            shard.read(shard_rows[start:stop], columns, out, places[start:stop])
        return out


class FeatureStore:
    """Float16 vectors of `width` values, in shards under `folder/key`, or in memory without one.

    `key` names all that the vectors depend on besides their samples. Threads may share a store,
    and runs may share a folder.
    """

    def __init__(self, folder: Path | None, key: str, width: int) -> None:
        self.width = width
        self._lock = threading.Lock()
        self._shards: list[DiskShard | MemoryShard] = []
        self._unverified: dict[int, DiskShard] = {}
        self._known_names: set[str] = set()
        self._index = _Index()
        self.folder = None if folder is None else Path(folder).absolute() / key
        if self.folder is not None:
            self._directory = ShardDirectory(self.folder / "directory")

    def missing(self, digests: Sequence[bytes]) -> list[int]:
        """The positions in `digests` that have no sound vector yet."""
        with self._lock:
            return np.flatnonzero(self._find(digests) == _ABSENT).tolist()

    def add(self, digests: Sequence[bytes], vectors: FloatArray) -> None:
        """Store `vectors` (m, width), one for each digest, as one shard."""
        if vectors.shape != (len(digests), self.width):
            raise ValueError(f"Expected shape {(len(digests), self.width)}, not {vectors.shape}.")
        if len(digests) == 0:
            return
        keys = _as_array(digests)
        shard: DiskShard | MemoryShard
        if self.folder is None:
            shard = MemoryShard(np.array(vectors, np.float16))
        else:
            name = os.urandom(16).hex()  # so that runs that share the folder never collide
            self._known_names.add(name)
            path = self._path(name)
            make_folder(path.parent)
            remove_abandoned(path.parent)
            shard = DiskShard.write(path, keys, np.asarray(vectors, np.float16))
            self._directory.add(digests, name)
        with self._lock:
            self._append(shard, keys)

    def rows(self, digests: Sequence[bytes]) -> StoredRows:
        """The matrix that has each digest's vector as a row. None of them may be missing."""
        with self._lock:
            addresses = self._find(digests)
            if _ABSENT in addresses:
                raise KeyError(f"No vector is stored for {digests[int(addresses.argmin())].hex()}.")
            shards = {number: self._shards[number] for number in _shard_numbers(addresses)}
        return StoredRows(shards, addresses, self.width)

    def _path(self, name: str) -> Path:
        assert self.folder is not None
        return self.folder / name[:2] / f"{name}{SUFFIX}"  # small folders are quick to tidy

    def _append(self, shard: DiskShard | MemoryShard, keys: Array) -> None:
        self._index.add(keys, len(self._shards) * _SHARD_STRIDE + np.arange(len(keys)))
        self._shards.append(shard)

    def _find(self, digests: Sequence[bytes]) -> IntArray:
        """The address of each digest, in the shards that are open or else in those on disk."""
        keys = _as_array(digests)
        addresses = self._locate(keys)
        if self.folder is None or _ABSENT not in addresses:
            return addresses
        absent = (digests[row] for row in np.flatnonzero(addresses == _ABSENT).tolist())
        for name in sorted(self._directory.shards_of(absent) - self._known_names):
            self._known_names.add(name)
            if (path := self._path(name)).exists():
                self._open(path)
        return self._locate(keys)

    def _open(self, path: Path) -> None:
        try:
            shard, keys = DiskShard.open(path, self.width)
        except InputError as error:
            self._drop(path, error)
        else:
            self._unverified[len(self._shards)] = shard
            self._append(shard, keys)

    def _locate(self, keys: Array) -> IntArray:
        """The address of each key. Only the shards that are asked for get verified."""
        while True:
            addresses = self._index.find(keys)
            damaged = [number for number in _shard_numbers(addresses) if not self._is_sound(number)]
            if not damaged:
                return addresses
            self._index.remove_shards(damaged)

    def _is_sound(self, number: int) -> bool:
        if number not in self._unverified:
            return True
        shard = self._unverified[number]
        try:
            shard.verify()
        except InputError as error:
            self._drop(Path(shard.path), error)
            return False
        del self._unverified[number]
        return True

    def _drop(self, path: Path, error: InputError) -> None:
        # A file that is merely unreadable to us may be sound for another run.
        is_damaged = isinstance(error, DamagedFileError)
        if is_damaged:
            with suppress(OSError):
                path.unlink()
        notice_once(
            f"Some cached features in {self.folder} are "
            f"{'damaged' if is_damaged else 'unreadable'}; they will be computed again."
        )


class _Index:
    """Addresses by digest: sorted arrays, at 24 bytes a row, and a small dict of recent rows."""

    def __init__(self) -> None:
        self._keys = np.empty(0, DIGEST_DTYPE)
        self._addresses = np.empty(0, np.int64)
        self._recent: dict[bytes, list[int]] = {}

    def add(self, keys: Array, addresses: IntArray) -> None:
        for key, address in zip(keys.tolist(), addresses.tolist(), strict=True):
            self._recent.setdefault(key, []).append(address)
            if len(self._recent) >= _MOST_UNSORTED:
                self._merge()

    def find(self, keys: Array) -> IntArray:
        """The earliest address of each key, or `_ABSENT`."""
        if len(keys) >= _MOST_UNSORTED:
            self._merge()
        addresses = np.full(len(keys), _ABSENT, np.int64)
        if len(self._keys):
            nearest = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
            addresses = np.where(self._keys[nearest] == keys, self._addresses[nearest], _ABSENT)
        if self._recent:
            absent = np.flatnonzero(addresses == _ABSENT)
            addresses[absent] = [self._recent.get(k, [_ABSENT])[0] for k in keys[absent].tolist()]
        return addresses

    def remove_shards(self, numbers: list[int]) -> None:
        self._merge()
        kept = ~np.isin(self._addresses // _SHARD_STRIDE, numbers)
        self._keys, self._addresses = self._keys[kept], self._addresses[kept]

    def _merge(self) -> None:
        pairs = [(key, address) for key in sorted(self._recent) for address in self._recent[key]]
        if pairs:
            keys, addresses = zip(*pairs, strict=True)
            new_keys = np.array(keys, DIGEST_DTYPE)
            places = np.searchsorted(self._keys, new_keys, side="right")
            self._keys = np.insert(self._keys, places, new_keys)
            self._addresses = np.insert(self._addresses, places, addresses)
            self._recent.clear()


def _as_array(digests: Sequence[bytes]) -> Array:
    if any(len(digest) != DIGEST_BYTES for digest in digests):
        raise ValueError(f"A digest must have {DIGEST_BYTES} bytes.")
    return np.array(digests, DIGEST_DTYPE)


def _shard_numbers(addresses: IntArray) -> list[int]:
    return np.unique(addresses[addresses != _ABSENT] // _SHARD_STRIDE).tolist()
