"""Keeps BLAS on one thread: its rounding depends on how many it has, and ours must not."""

import sys
from typing import Any

import numpy as np  # noqa: F401  (loads the BLAS that is to be limited)
from threadpoolctl import ThreadpoolController

from fisherkit.forking import fork_safe_lock


class _SingleThreadedBlas:
    """A re-entrant context. The limit is process-wide, so it lasts until the last holder leaves."""

    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._n_holders = 0
        self._libraries: list[Any] = []
        self._found_with_scipy: bool | None = None
        self._original_threads: dict[str, int] = {}

    def __enter__(self) -> None:
        with self._lock:
            # Finding libraries takes milliseconds, so look again only once SciPy brings its own.
            has_scipy = "scipy.linalg.lapack" in sys.modules
            if has_scipy != self._found_with_scipy:
                self._libraries = ThreadpoolController().select(user_api="blas").lib_controllers
                self._found_with_scipy = has_scipy
            for library in self._libraries:
                if library.filepath not in self._original_threads:
                    self._original_threads[library.filepath] = library.num_threads
                    library.set_num_threads(1)
            self._n_holders += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._n_holders -= 1
            if self._n_holders == 0:
                for library in self._libraries:
                    library.set_num_threads(self._original_threads.pop(library.filepath))


single_threaded_blas = _SingleThreadedBlas()
