"""What the command line does to its process, and a library must not: signals and streams."""

import errno
import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import glob
from pathlib import Path
from typing import NoReturn, TextIO

_STREAMS = ("stdin", "stdout", "stderr")
_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGBREAK") if hasattr(signal, name)]


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Let SIGTERM or Ctrl-Break clean up as Ctrl-C does, unless the caller has seen to it."""

    def unwind(number: int, frame: object) -> NoReturn:
        raise SystemExit(128 + number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    ours = [each for each in _STOPS if is_main_thread and signal.getsignal(each) == signal.SIG_DFL]
    for number in ours:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in ours:
            signal.signal(number, signal.SIG_DFL)


def given_arguments() -> list[str]:
    """The process's arguments. On Windows the shell leaves `*`, `?` and `~` to the program."""
    if sys.platform != "win32":
        return sys.argv[1:]
    return [each for argument in sys.argv[1:] for each in _expanded(argument)]


def _expanded(argument: str) -> list[str]:
    """Click would also take the brackets of a[1].png for a pattern, and read a1.png."""
    if argument.startswith(("~/", "~\\")):
        argument = str(Path(argument).expanduser())
    is_pattern = "*" in argument or "?" in argument
    matches = glob(argument.replace("[", "[[]"), recursive=True) if is_pattern else []  # noqa: PTH207
    return sorted(matches) or [argument]


def is_closed_pipe(error: OSError) -> bool:
    """Whether a write failed because its reader has left. Windows calls that invalid."""
    is_invalid = sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    return is_invalid or isinstance(error, BrokenPipeError)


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
