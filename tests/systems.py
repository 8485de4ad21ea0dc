"""Marks for the tests that only some systems can run."""

import os
import sys

import pytest

IS_WINDOWS = sys.platform == "win32"

needs_posix = pytest.mark.skipif(IS_WINDOWS, reason="needs fork, links, modes, limits or signals")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_windows = pytest.mark.skipif(not IS_WINDOWS, reason="needs Windows")

# Markup for a file's name, which on Windows cannot hold angle brackets.
MARKUP, ESCAPED_MARKUP = ("b&lt;", "b&amp;lt;") if IS_WINDOWS else ("<b>&", "&lt;b&gt;&amp;")


def native(path):
    """A path with forward slashes, as this system writes it."""
    return path.replace("/", os.sep)
