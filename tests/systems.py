"""Marks for the tests that only some systems can run."""

import sys

import pytest

IS_WINDOWS = sys.platform == "win32"

needs_posix = pytest.mark.skipif(IS_WINDOWS, reason="needs fork, links, modes, limits or signals")
needs_windows = pytest.mark.skipif(not IS_WINDOWS, reason="needs Windows")
