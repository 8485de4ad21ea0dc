"""What the command line does to its process, and a library must not: signals and streams."""

import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn, TextIO

_STREAMS = ("stdin", "stdout", "stderr")


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Let SIGTERM clean up as Ctrl-C does, unless the caller handles or ignores it."""

    def unwind(number: int, frame: object) -> NoReturn:
        raise SystemExit(128 + number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def prepare_streams() -> None:
    """Make printing safe, whatever streams the process was started with."""
    for name in _STREAMS:
        if getattr(sys, name) is None:
            # This takes the closed descriptor's number, which an output file would get otherwise.
            null = os.open(os.devnull, os.O_RDWR)
            setattr(sys, name, os.fdopen(null, "r" if name == "stdin" else "w", closefd=False))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name may lie outside the console's encoding
            stream.reconfigure(errors="backslashreplace")


def tell(message: str) -> None:
    """Print to standard error. The work goes on if nobody can read it there."""
    try:
        # Looked up each time: a progress bar redirects the stream while it shows.
        print(message, file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def flush_results() -> None:
    """Write out what standard output holds, now that a failure can still be explained."""
    try:
        sys.stdout.flush()
    except OSError:
        _discard(sys.stdout)
        raise


def _discard(stream: TextIO) -> None:
    """Or Python would try the buffer again as it exits, and end with status 120."""
    with suppress(OSError), Path(os.devnull).open("w") as null:
        os.dup2(null.fileno(), stream.fileno())
