"""Results kept in the cache, so that a run that was stopped goes on where it was."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, TypeVar

from fisherkit.cache.keys import cache_key
from fisherkit.errors import InputError
from fisherkit.runtime.context import current
from fisherkit.runtime.memory_choices import record_limits, recording_limits
from fisherkit.runtime.progress import notice_once
from fisherkit.storage.atomic import make_folder, remove_abandoned
from fisherkit.storage.objects import load_object, save_object

Value = TypeVar("Value")


class Checkpoint(Generic[Value]):
    """A place in the cache for one value, named by all that the value depends on.

    Without a cache it holds nothing, and `key_parts` is not even hashed.
    """

    def __init__(self, key_parts: tuple[Any, ...]) -> None:
        cache = current().cache
        self._path = cache and cache / "checkpoints" / f"{cache_key(*key_parts)}.fisher"

    def load(self) -> Value | None:
        """The value saved last, with read-only arrays; None if there is none or it is damaged."""
        if self._path is None or not self._path.exists():
            return None
        try:
            return load_object(self._path)
        except InputError:
            notice_once(f"The cached {self._path} is damaged or unreadable; computing it again.")
            return None

    def save(self, value: Value) -> None:
        """Replace the value, atomically."""
        if self._path is not None:
            make_folder(self._path.parent)
            remove_abandoned(self._path.parent)
            save_object(value, self._path)

    def discard(self) -> None:
        """Remove the value, if there is one."""
        if self._path is not None:
            with suppress(OSError):  # Windows may refuse while it is mapped
                self._path.unlink()


def remember(key_parts: tuple[Any, ...], compute: Callable[[], Value]) -> Value:
    """The cached value for `key_parts`, or else `compute()`, which is then cached."""
    checkpoint: Checkpoint[tuple[Value, dict[str, int], list[str]]] = Checkpoint(key_parts)
    if (kept := checkpoint.load()) is None:
        n_earlier = len(current().notices)
        with recording_limits() as limits:
            kept = compute(), limits, list(current().notices)[n_earlier:]
        checkpoint.save(kept)
    # So that neither the summary nor the notices depend on the cache.
    value, limits, notices = kept
    record_limits(limits)
    for notice in notices:
        notice_once(notice)
    return value
