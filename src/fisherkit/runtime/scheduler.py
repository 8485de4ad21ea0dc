"""The connection to a Dask scheduler. Dask waits for ever; nothing here does."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from fisherkit.errors import InputError, import_extra

Result = TypeVar("Result")

PATIENCE_SECONDS = 15.0  # for a scheduler to accept a connection, or a first worker to join
_BUSY_SCHEDULER_SECONDS = 60.0  # it answers late while it passes on a large model
_POLL_SECONDS = 0.5

logger = logging.getLogger("fisherkit")


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of the scheduler at `address`, once that has a worker."""
    distributed = import_extra("distributed", "cluster", "Running on a Dask cluster")
    try:
        client = distributed.Client(address, timeout=PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}. Start one with `dask scheduler` "
            "and give the address that it prints, such as tcp://host:8786."
        ) from error
    try:
        wait_for_threads(client)
        yield client
    finally:
        with suppress(OSError):
            client.close(timeout=2)


def wait_for_threads(client: Any) -> int:
    """The cluster's number of threads, after a short wait if it has none."""
    deadline = None
    while (n_threads := _count_threads(client)) == 0:
        address = client.scheduler.address
        if deadline is None:
            deadline = time.monotonic() + PATIENCE_SECONDS
            logger.warning("Waiting for a worker to join the Dask scheduler at %s.", address)
        elif time.monotonic() > deadline:
            raise InputError(
                f"The Dask scheduler at {address} has no workers. "
                f"Start some with `dask worker {address}` and run again."
            )
        time.sleep(_POLL_SECONDS)
    return n_threads


def watched(client: Any, call: Callable[[], Result]) -> Result:
    """The result of a blocking Dask call, given up if the scheduler or all workers are lost."""
    outcome = in_background(call)
    while not wait([outcome], timeout=_POLL_SECONDS).done:
        wait_for_threads(client)
    if outcome.exception() is not None:
        _count_threads(client)  # a lost scheduler shows up as many kinds of error
    return outcome.result()


def in_background(call: Callable[[], Result]) -> Future[Result]:
    """Run `call` on a thread that can be abandoned."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="fisherkit-dask", daemon=True).start()
    return outcome


def lost_scheduler_error() -> InputError:
    """The message for a scheduler that went away."""
    return InputError(
        "The connection to the Dask scheduler was lost. Start the scheduler and run again; "
        "with --cache, finished work is kept."
    )


def _count_threads(client: Any) -> int:
    answer = in_background(client.nthreads)
    deadline = time.monotonic() + _BUSY_SCHEDULER_SECONDS
    while client.status == "running" and time.monotonic() < deadline:
        if wait([answer], timeout=_POLL_SECONDS).done:
            if answer.exception() is None:
                return sum(answer.result().values())
            break
    raise lost_scheduler_error()
