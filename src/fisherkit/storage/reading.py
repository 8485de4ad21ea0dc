"""Reading files that several threads share, and that others may replace meanwhile."""

import os
import sys
import threading
from collections import defaultdict
from io import BufferedReader
from pathlib import Path
from typing import IO

if sys.platform == "win32":
    from fisherkit.storage.win32 import open_shared as _opener

    # Windows has no read that leaves the file's position alone.
    _position_locks: dict[int, threading.Lock] = defaultdict(threading.Lock)
else:
    _opener = None


def open_replaceable(path: str | os.PathLike[str]) -> BufferedReader:
    """A binary file to read, which does not keep others from replacing or deleting it."""
    return open(os.fspath(path), "rb", opener=_opener)


def read_at(file: IO[bytes], count: int, offset: int) -> bytes:
    """Up to `count` bytes from `offset`. Any thread may call it, if none moves the position."""
    if sys.platform == "win32":
        with _position_locks[file.fileno()]:
            file.seek(offset)
            return file.read(count)
    else:
        return os.pread(file.fileno(), count, offset)


def stamp_of(path: Path) -> tuple[int, ...]:
    """What changes when a file does. On Windows `st_ctime` is the time of its creation."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
