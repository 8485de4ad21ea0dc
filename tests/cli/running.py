"""Running the command line: in this process, or as a process of its own."""

import io
import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from textwrap import dedent

import pytest

from fisherkit.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def record(self):
        (only,) = self.records
        return only

    @property
    def table(self):
        """The printed rows, by their first cell."""
        cells = (line.partition("  ") for line in self.out.splitlines())
        return {first: rest.strip() for first, _, rest in cells}


def run(*arguments, status=0):
    out, err = io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as stop:
        main([str(each) for each in arguments])
    assert stop.value.code == status, err.getvalue()
    return Outcome(status, out.getvalue(), err.getvalue())


def refusal(*arguments):
    """The one message of a command that ends with status 2 and prints no result."""
    outcome = run(*arguments, status=2)
    (message,) = [line for line in outcome.err.splitlines() if line.startswith("Error: ")]
    assert outcome.out == ""
    assert outcome.err.endswith(message + "\n")
    return message


def start(*arguments, first="", **options):
    """A real process, which runs the Python code `first` before the command."""
    code = f"{dedent(first)}\nfrom fisherkit.cli import main\nmain()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, text=True, **pipes | options)


def finish(process, seconds=300):
    try:
        out, err = process.communicate(timeout=seconds)
    finally:
        process.kill()
    return Outcome(process.returncode, out, err)
