"""Long-lived worker threads, and a way to tell their tasks to stop.

`ThreadPoolExecutor` would not do: it makes the process wait at exit for its longest task.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from functools import cache
from queue import SimpleQueue
from typing import Any


@dataclass
class TaskGroup:
    """Calls of one function that stop together."""

    function: Callable[[Any], Any]
    context: Context
    is_stopped: bool = False
    errors: list[BaseException] = field(default_factory=list)


_group: ContextVar[TaskGroup | None] = ContextVar("group", default=None)
_running: "set[Task]" = set()


class Task:
    """One call, started on the pool of `n_threads` threads."""

    def __init__(self, group: TaskGroup, item: Any, n_threads: int) -> None:
        self.result: Any = None
        self.error: BaseException | None = None
        self._group = group
        self._item = item
        self._is_done = False
        self._unfinished = threading.Lock()
        self._unfinished.acquire()
        _queue(n_threads).put(self)

    def wait(self, seconds: float) -> bool:
        """Whether the task ended within that time."""
        return self._is_done or self._unfinished.acquire(timeout=seconds)

    def run(self) -> None:
        _running.add(self)
        try:
            self.result = self._group.context.copy().run(self._call)
        except BaseException as error:
            self.error = error
            self._group.errors.append(error)
        _running.remove(self)
        self._item = None
        self._is_done = True
        self._unfinished.release()

    def _call(self) -> Any:
        _group.set(self._group)
        raise_if_stopped()
        return self._group.function(self._item)


def has_running_tasks() -> bool:
    """Whether any task is under way, such as a long one that was abandoned."""
    return bool(_running)


def in_worker_thread() -> bool:
    """Whether the caller is itself a task."""
    return _group.get() is not None


def raise_if_stopped() -> None:
    """End the calling task if its result is no longer wanted."""
    group = _group.get()
    if group is not None and group.is_stopped:
        raise CancelledError


@cache
def _queue(n_threads: int) -> SimpleQueue[Task]:
    queue: SimpleQueue[Task] = SimpleQueue()

    def serve() -> None:
        while True:
            queue.get().run()

    for number in range(n_threads):
        threading.Thread(target=serve, name=f"fisherkit-{number}", daemon=True).start()
    return queue


if hasattr(os, "register_at_fork"):
    # A child has none of the threads.
    os.register_at_fork(after_in_child=_queue.cache_clear)
    os.register_at_fork(after_in_child=_running.clear)
