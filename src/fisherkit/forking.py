"""Locks that a forked child does not inherit shut, from a thread that it does not have."""

import functools
import os
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

Value = TypeVar("Value")


def fork_safe_lock() -> "threading.RLock":
    """A lock that lasts as long as the process. A fork waits until no other thread holds it."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


class cached_property(functools.cached_property[Value]):  # noqa: TID251
    """As in Python 3.12. That of 3.11 holds one lock for all instances while it computes."""

    def __init__(self, function: Callable[[Any], Value]) -> None:
        super().__init__(function)
        self.lock = nullcontext()
