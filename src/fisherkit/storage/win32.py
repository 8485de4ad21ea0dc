"""What Windows needs for files to behave as they do elsewhere."""

import ctypes
import errno
import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

assert sys.platform == "win32"

import msvcrt  # noqa: E402
from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID  # noqa: E402

_GENERIC_READ, _SHARE_ALL, _OPEN_EXISTING = 0x80000000, 7, 3
_SHARING_VIOLATION = 32
_PAUSES = (0.01, 0.05, 0.2, 0.75)  # seconds
_RESERVED, _LONGEST_NAME = '<>:"|?*', 255

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateFileW.argtypes = LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
_kernel32.CreateFileW.restype = HANDLE
_kernel32.VirtualUnlock.argtypes = LPVOID, ctypes.c_size_t


def open_shared(path: str, flags: int) -> int:
    """An opener for reading. Python's own forbids renaming or deleting the file meanwhile."""
    if Path(path).is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    handle = _kernel32.CreateFileW(path, _GENERIC_READ, _SHARE_ALL, None, _OPEN_EXISTING, 0, None)
    if handle == HANDLE(-1).value:
        code = ctypes.WinError(ctypes.get_last_error()).errno or errno.EINVAL
        raise OSError(code, os.strerror(code), path)
    return msvcrt.open_osfhandle(handle, flags)


def check_replaceable(target: Path) -> None:
    """Raise the error that `replace` would meet."""
    if set(target.name) & set(_RESERVED):
        raise OSError(errno.EINVAL, f"a name cannot hold any of {' '.join(_RESERVED)}")
    if len(target.name) > _LONGEST_NAME:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
    if target.exists():
        _patiently(lambda: target.replace(target))


def replace(new: Path, target: Path, spare: Path) -> None:
    """Give `new` the name `target`, whose present file may be open through `open_shared`."""

    def attempt() -> None:
        try:
            new.replace(target)
        except PermissionError:
            if not target.exists():
                raise
            # An open file cannot be replaced, but it can step aside.
            target.rename(spare)
            try:
                new.replace(target)
            except BaseException:
                spare.rename(target)
                raise
            with suppress(OSError):  # It goes when its last reader closes it.
                os.close(os.open(spare, os.O_RDONLY | os.O_TEMPORARY))

    _patiently(attempt)


def release_pages(address: int, n_bytes: int) -> None:
    """Unlocking pages that are not locked takes them out of the working set."""
    _kernel32.VirtualUnlock(address, n_bytes)


def _patiently(action: Callable[[], object]) -> None:
    """Virus scanners and indexers hold a new file for a moment."""
    for pause in (*_PAUSES, None):
        try:
            action()
            return
        except PermissionError as error:
            if pause is not None:
                time.sleep(pause)
            elif error.winerror == _SHARING_VIOLATION:
                raise OSError(errno.EBUSY, "in use") from error
            else:
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES)) from error
