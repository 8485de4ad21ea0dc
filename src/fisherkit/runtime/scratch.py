"""Temporary folders that do not outlive their run, however it ends."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fisherkit.storage.atomic import write_error

_PREFIX = "fisherkit-scratch-"


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """A private folder in `parent`. A lock beside it tells other runs that its owner is alive."""
    from filelock import FileLock  # slow to import, and most runs need no scratch space

    for leftover in parent.glob(f"{_PREFIX}{'[0-9a-f]' * 16}"):
        with suppress(OSError):  # Timeout is one
            lock = FileLock(_lock_path(leftover))
            lock.acquire(timeout=0)
            _remove(leftover, lock)

    folder = parent / f"{_PREFIX}{os.urandom(8).hex()}"
    lock = FileLock(_lock_path(folder), thread_local=False)
    try:
        try:
            lock.acquire()
            folder.mkdir(mode=0o700)
        except OSError as error:
            raise write_error(folder, error) from error
        yield folder
    finally:
        _remove(folder, lock)


def _lock_path(folder: Path) -> Path:
    return folder.with_suffix(".lock")


def _remove(folder: Path, lock: Any) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    lock.release()  # first, since Windows cannot delete an open file
    with suppress(OSError):
        _lock_path(folder).unlink()
