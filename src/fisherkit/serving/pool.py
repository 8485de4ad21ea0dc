"""The workers, and the bounded queue before them.

They are processes: threads would wait for the interpreter behind the event loop, which halves the
rate for small images, and a decoder that crashed would take the service along.
"""

import asyncio
import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from queue import LifoQueue
from typing import Any

from starlette.exceptions import HTTPException

from fisherkit.errors import InputError
from fisherkit.images.samples import Sample
from fisherkit.serving.worker import Setup, work


class _Worker:
    def __init__(self, setup: Setup) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        self.process = context.Process(target=work, args=(setup, other_end), daemon=True)
        with other_end:
            self.process.start()

    def ask(self, *request: Any) -> Any:
        """Its answer; without a request, its word that it is ready."""
        try:
            if request:
                self._pipe.send(request)
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self.stop()
            raise ChildProcessError("A worker ended, perhaps for lack of memory") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def stop(self) -> None:
        self._pipe.close()
        self.process.kill()
        self.process.join()


class Pool:
    """`n_workers` that have each opened `file`. Only the event loop takes places and asks.

    Attributes:
        failure: Why a worker that ended could not be replaced, or None.
    """

    def __init__(self, file: Path, setup: Setup, n_workers: int, n_waiting: int) -> None:
        self.kind, self._setup, self._file, self._stamp = setup.kind, setup, file, _stamp(file)
        self.failure: str | None = None
        self._n_workers, self._n_places, self._n_taken = n_workers, n_workers + n_waiting, 0
        self._threads = ThreadPoolExecutor(n_workers, "fisherkit-request")
        self._idle: LifoQueue[_Worker] = LifoQueue()  # the last one used has the warmest cache
        try:
            for _ in range(n_workers):
                self._idle.put(_Worker(setup))
            for worker in self._idle.queue:
                self._await_start(worker)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        for worker in self._idle.queue:
            worker.stop()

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

    async def answer(self, sample: Sample, options: Any) -> str:
        """JSON, from the next free worker."""
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, self._ask, sample, options)

    def _ask(self, sample: Sample, options: Any) -> str:
        worker = self._idle.get()
        try:
            if not worker.process.is_alive():
                worker = self._replacement()
            # A lone request has every core for its image.
            return worker.ask(sample, options, self._n_workers if self._n_taken == 1 else 1)
        finally:
            self._idle.put(worker)

    def _replacement(self) -> _Worker:
        worker = _Worker(self._setup)
        try:
            self._await_start(worker)
        except InputError as error:
            worker.stop()
            self.failure = f"A worker ended, and cannot be replaced. {error}"
            raise HTTPException(503, self.failure) from None
        self.failure = None
        return worker

    def _await_start(self, worker: _Worker) -> None:
        worker.ask()
        if _stamp(self._file) != self._stamp:  # or two models would answer in turn
            raise InputError(f"{self._file} has changed meanwhile. Start the service again.")


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns
