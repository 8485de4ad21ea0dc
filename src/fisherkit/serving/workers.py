"""The threads that compute answers, and the bounded queue before them."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from starlette.exceptions import HTTPException

from fisherkit.runtime.context import current, using

Result = TypeVar("Result")


class Workers:
    """A thread for each job of the current run. Only the event loop calls its methods."""

    def __init__(self, n_waiting: int) -> None:
        self._jobs, self._memory = current().jobs, current().memory
        self._n_places, self._n_taken = self._jobs + n_waiting, 0
        self._threads = ThreadPoolExecutor(self._jobs, "fisherkit-request")

    @contextmanager
    def place(self) -> Iterator[None]:
        """Held from before a body is read, so that the bodies in memory are bounded too."""
        if self._n_taken == self._n_places:
            message = f"The service is busy with {self._n_places} request(s). Try again shortly."
            raise HTTPException(503, message, {"Retry-After": "1"})
        self._n_taken += 1
        try:
            yield
        finally:
            self._n_taken -= 1

    async def run(self, work: Callable[[], Result]) -> Result:
        """`work()`, as a run of its own."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._call, work)

    def _call(self, work: Callable[[], Result]) -> Result:
        # A lone request has every thread for its image.
        with using(jobs=self._jobs if self._n_taken == 1 else 1, memory=self._memory):
            return work()
