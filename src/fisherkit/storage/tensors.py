"""A safetensors file with a JSON manifest and digests in its header.

The bytes are laid out here, since the safetensors library can neither stream a large or strided
array nor fill in a digest afterwards. It reads these files, which the tests check.
"""

import json
import math
import mmap
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from fisherkit.arrays import Array
from fisherkit.errors import InputError
from fisherkit.forking import cached_property
from fisherkit.storage.atomic import atomic_output
from fisherkit.storage.reading import open_replaceable

FORMAT_VERSION = 1
DTYPE_CODES: dict[str, str] = {
    "bool": "BOOL",
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
}

_DTYPES = {code: np.dtype(name).newbyteorder("<") for name, code in DTYPE_CODES.items()}
_SIGNATURE = b'{"__metadata__":{"format":"fisherkit","header_digest":"'
_LENGTH_BYTES = 8
_DIGEST_CHARACTERS = 32
_MAX_HEADER_BYTES = 100_000_000  # safetensors' limit
_ALIGNMENT = 64
_CHUNK_BYTES = 1 << 20


class DamagedFileError(InputError):
    """The file's bytes are not what fisherkit wrote."""


def write_tensors(
    path: str | os.PathLike[str], manifest: Mapping[str, Any], tensors: Mapping[str, Array]
) -> None:
    """Write `manifest` and `tensors` atomically, holding a megabyte of their data at a time."""
    # The format allows no gaps, so the widest types go first to keep every tensor aligned.
    ordered = dict(sorted(tensors.items(), key=lambda item: (-item[1].itemsize, item[0])))
    header_bytes = len(_header(manifest, ordered, "0" * _DIGEST_CHARACTERS))
    if header_bytes > _MAX_HEADER_BYTES:
        raise InputError(f"Cannot write {path}: its manifest exceeds 100 MB. Use arrays for lists.")
    digest = xxhash.xxh3_128()
    with atomic_output(path) as temporary, temporary.open("wb") as file:
        file.seek(header_bytes)
        for tensor in ordered.values():
            for chunk in byte_chunks(tensor):
                digest.update(chunk)
                file.write(chunk)
        file.seek(0)
        file.write(_header(manifest, ordered, digest.hexdigest()))


def byte_chunks(array: Array) -> Iterator[memoryview]:
    """The little-endian, row-major bytes of an array of any layout, a piece at a time."""
    if array.nbytes <= _CHUNK_BYTES:
        piece = np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<"))
        yield piece.reshape(-1).view(np.uint8).data
    elif len(array) == 1:
        yield from byte_chunks(array[0])
    else:
        step = max(1, _CHUNK_BYTES * len(array) // array.nbytes)
        for start in range(0, len(array), step):
            yield from byte_chunks(array[start : start + step])


class TensorFile:
    """An open tensor file. Opening checks its header and size; `verify` checks its data.

    It keeps to the file that it opened, even if another then takes its name.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        try:
            self._file = open_replaceable(self.path)
            self.close = weakref.finalize(self, self._file.close)
            self.n_bytes = os.fstat(self._file.fileno()).st_size
            self._entries = self._read_header()
        except OSError as error:
            raise self._unreadable(error) from error
        self._position_lock = threading.Lock()
        metadata = self._entries.pop("__metadata__")
        self._data_digest = metadata["data_digest"]
        self.manifest: dict[str, Any] = json.loads(metadata["manifest"])
        data_bytes = max((entry["data_offsets"][1] for entry in self._entries.values()), default=0)
        expected = self._data_start + data_bytes
        if self.n_bytes != expected:
            raise self._damaged(f"it has {self.n_bytes:,} bytes instead of {expected:,}")

    def verify(self) -> None:
        """Raise an InputError unless every byte of data is as it was written."""
        digest = xxhash.xxh3_128()
        # Read, not mapped: mapped pages would count as resident memory.
        buffer = np.empty(min(_CHUNK_BYTES, self.n_bytes), np.uint8)
        for start in range(self._data_start, self.n_bytes, len(buffer)):
            chunk = buffer[: self.n_bytes - start]
            self._read_into(chunk, start)
            digest.update(chunk.data)
        if digest.hexdigest() != self._data_digest:
            raise self._damaged("its data do not match their checksum")

    def offset(self, name: str) -> int:
        """Where the tensor starts, in bytes from the start of the file."""
        return self._data_start + self._entries[name]["data_offsets"][0]

    def array(self, name: str) -> Array:
        """The tensor as a read-only, aligned view of the mapped file."""
        dtype, shape = _DTYPES[self._entries[name]["dtype"]], self._entries[name]["shape"]
        return np.frombuffer(self._map, dtype, math.prod(shape), self.offset(name)).reshape(shape)

    def read(self, name: str) -> Array:
        """The tensor as a read-only array that no longer depends on the file."""
        array = np.empty(self._entries[name]["shape"], _DTYPES[self._entries[name]["dtype"]])
        self._read_into(array.reshape(-1).view(np.uint8), self.offset(name))
        array.flags.writeable = False
        return array

    @cached_property
    def _map(self) -> mmap.mmap:
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def _read_header(self) -> dict[str, Any]:
        length = int.from_bytes(self._file.read(_LENGTH_BYTES), "little")
        if self._file.read(len(_SIGNATURE)) != _SIGNATURE:
            raise DamagedFileError(
                f"{self.path} is not a fisherkit file, or is damaged. "
                "Give a model, encoder or index that fisherkit wrote."
            )
        self._data_start = _LENGTH_BYTES + length
        if length > _MAX_HEADER_BYTES or self._data_start > self.n_bytes:
            raise self._damaged("it ends within its header")
        self._file.seek(_LENGTH_BYTES)
        text = self._file.read(length)
        try:
            header = json.loads(text)
            version = int(header["__metadata__"]["version"])
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged("its header cannot be read") from error
        if version > FORMAT_VERSION:
            raise newer_file_error(self.path, f"format {version}")
        if text != _sealed(text):
            raise self._damaged("its header does not match its checksum")
        return header

    def _read_into(self, buffer: Array, start: int) -> None:
        try:
            with self._position_lock:
                self._file.seek(start)
                n_read = self._file.readinto(buffer.data)
        except OSError as error:
            raise self._unreadable(error) from error
        if n_read != len(buffer):
            raise self._damaged("it was cut while being read")

    def _damaged(self, reason: str) -> DamagedFileError:
        return DamagedFileError(f"{self.path} is damaged: {reason}. Copy or make it again.")

    def _unreadable(self, error: OSError) -> InputError:
        reason = (error.strerror or str(error)).lower()
        return InputError(f"Cannot read {self.path}: {reason}. Give a file that fisherkit wrote.")


def newer_file_error(path: Path, novelty: str) -> InputError:
    """The message for a file that holds something unknown to this release."""
    return InputError(f"{path} was written by a newer fisherkit ({novelty}). Upgrade fisherkit.")


def _header(manifest: Mapping[str, Any], tensors: Mapping[str, Array], data_digest: str) -> bytes:
    header: dict[str, Any] = {
        "__metadata__": {
            "format": "fisherkit",
            "header_digest": "0" * _DIGEST_CHARACTERS,
            "version": str(FORMAT_VERSION),
            "data_digest": data_digest,
            "manifest": json.dumps(manifest, separators=(",", ":"), allow_nan=False),
        }
    }
    start = 0
    for name, tensor in tensors.items():
        header[name] = {
            "dtype": DTYPE_CODES[tensor.dtype.name],
            "shape": tensor.shape,
            "data_offsets": (start, start + tensor.nbytes),
        }
        start += tensor.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % _ALIGNMENT)
    return len(text).to_bytes(_LENGTH_BYTES, "little") + _sealed(text)


def _sealed(header: bytes) -> bytes:
    """The header with its own digest filled in, which covers all that follows it."""
    rest = header[len(_SIGNATURE) + _DIGEST_CHARACTERS :]
    return _SIGNATURE + xxhash.xxh3_128_hexdigest(rest).encode() + rest
