"""CSV files that are safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from numbers import Real
from pathlib import Path

import numpy as np

from fisherkit.storage.atomic import atomic_output

# A spreadsheet set to another separator also starts a cell after a semicolon, tab or line break.
_CELL_START = r"(?:^|(?<=[;\t\r\n]))"
# Apostrophes already before a formula get one more, so that reading back is exact.
_FORMULA = r"""(?=['" ]*[=+\-@＝＋－＠])"""
_UNGUARDED = re.compile(_CELL_START + _FORMULA)
_GUARDED = re.compile(_CELL_START + "'" + _FORMULA)


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table whole or not at all. Text cannot act as a formula; None is an empty cell."""
    # Without the byte-order mark Excel would not read the file as UTF-8.
    with (
        atomic_output(Path(path)) as temporary,
        temporary.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        writer.writerows(map(_cell, row) for row in rows)


def unguard(text: str) -> str:
    """The text that `write_csv` was given for a cell that it wrote as `text`."""
    return _GUARDED.sub("", text) if "'" in text else text


def _cell(value: object) -> str:
    if value is None:
        return ""
    return str(value) if isinstance(value, Real | np.bool_) else _UNGUARDED.sub("'", str(value))
