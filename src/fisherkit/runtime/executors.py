"""Ordered, lazy maps over threads or a cluster."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from contextvars import copy_context
from functools import partial
from typing import Any, TypeVar

from fisherkit.runtime.blas import single_threaded_blas
from fisherkit.runtime.cluster import cluster_map
from fisherkit.runtime.context import current
from fisherkit.runtime.threads import Task, TaskGroup, in_worker_thread, raise_if_stopped

Item = TypeVar("Item")
Result = TypeVar("Result")
Shared = TypeVar("Shared")

_TASKS_PER_THREAD = 2
_GRACE_SECONDS = 2.0


def thread_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`function(item)` for each item, in order, on `current().jobs` threads.

    At most two items a thread are taken ahead. A map within a task runs inline, so the threads
    never exceed the jobs. After an error or Ctrl-C, running tasks end at their next `thread_map`
    or progress step.
    """
    jobs = current().jobs
    # A lone item stays on this thread, which leaves the pool to the maps within it.
    if jobs == 1 or in_worker_thread() or (isinstance(items, Sized) and len(items) <= 1):
        return _inline_map(function, items)
    return _pooled_map(TaskGroup(function, copy_context()), items, jobs)


def distribute(
    function: Callable[[Shared, Item], Result], shared: Shared, items: Iterable[Item]
) -> Iterator[Result]:
    """`function(shared, item)` for each item, in order: on the cluster if any, else on threads.

    `shared` travels to each worker once. A task may run twice, if its worker dies.
    """
    run = current()
    if run.client is None:
        return thread_map(partial(function, shared), items)
    return cluster_map(run, function, shared, items)


def _inline_map(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    for item in items:
        raise_if_stopped()
        with single_threaded_blas:
            result = function(item)
        yield result
        del result  # may be large, and the next is about to be made


def _pooled_map(group: TaskGroup, items: Iterable[Any], jobs: int) -> Iterator[Any]:
    pending: deque[Task] = deque()
    with single_threaded_blas:
        try:
            for item in items:
                pending.append(Task(group, item, jobs))
                if len(pending) == _TASKS_PER_THREAD * jobs:
                    yield _next_result(group, pending)
            while pending:
                yield _next_result(group, pending)
        finally:
            group.is_stopped = True
            deadline = time.monotonic() + _GRACE_SECONDS
            for task in pending:
                task.wait(max(0.0, deadline - time.monotonic()))


def _next_result(group: TaskGroup, pending: deque[Task]) -> Any:
    # Errors come in the order of the items, unless that means waiting for a long task.
    while not pending[0].wait(_GRACE_SECONDS):
        if group.errors:
            raise group.errors[0]
    task = pending.popleft()
    if task.error is not None:
        raise task.error
    return task.result
