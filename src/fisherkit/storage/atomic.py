"""Outputs that appear whole or not at all."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fisherkit.errors import InputError

_NO_SPACE = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_NOT_ALLOWED = {errno.EACCES, errno.EPERM, errno.EROFS}
_PARTIAL = ".partial-"
_ABANDONED_AFTER_SECONDS = 3600


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse, before the long work, a place where `atomic_output` would fail."""
    _create_temporary(Path(path)).unlink()


@contextmanager
def atomic_output(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield an empty hidden file beside `path`, which replaces it if the block succeeds.

    The file has the same suffix, since some writers choose a format by it. If `path` is a
    link, the file that it points to is replaced.
    """
    path = Path(path)
    temporary = _create_temporary(path)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(os.path.realpath(path))
    except OSError as error:
        about_another_file = error.filename is not None and str(error.filename) != str(temporary)
        if error.errno in _NO_SPACE or (error.errno in _NOT_ALLOWED and not about_another_file):
            raise write_error(path, error) from error
        raise
    finally:
        with suppress(OSError):
            temporary.unlink()


def remove_abandoned(folder: Path) -> None:
    """Remove the half-written files that killed runs left in one of fisherkit's own folders."""
    for partial in folder.glob(f"{_PARTIAL}*"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                partial.unlink()


def make_folder(folder: Path) -> None:
    """Create `folder` and its parents unless they exist."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise InputError(f"Cannot use {folder}: it is a file. Give a folder.") from error
    except OSError as error:
        raise write_error(folder, error) from error


def write_error(path: Path, error: OSError) -> InputError:
    """The message for a failure to write `path`."""
    if error.errno in _NO_SPACE:
        reason = "the disk is full. Free some space or choose another place"
    elif error.errno == errno.ENOENT:
        reason = f"the folder {path.parent} does not exist. Create it or choose another place"
    else:
        reason = f"{(error.strerror or str(error)).lower()}. Choose another place"
    return InputError(f"Cannot write {path}: {reason}.")


def _create_temporary(path: Path) -> Path:
    target = Path(os.path.realpath(path))
    temporary = target.parent / f"{_PARTIAL}{os.urandom(8).hex()}{path.suffix}"
    try:
        if target.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder. Give the name of a file.")
        if path.exists() and not path.is_file():
            raise InputError(f"Cannot write {path}: it is not an ordinary file. Choose another.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only. Choose another name.")
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise write_error(path, error) from error
    return temporary
