"""From a CSV, TSV or xlsx file, as people and spreadsheets save it, to a header and columns."""

import csv
import io
import json
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fisherkit.data.csv_output import unguard
from fisherkit.data.folders import (
    is_sample_name,
    some_of,
)
from fisherkit.errors import InputError

logger = logging.getLogger("fisherkit")

WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xls", ".ods"})
TABLE_SUFFIXES = WORKBOOK_SUFFIXES | {".csv", ".tsv", ".tab", ".txt"}
MAX_TABLE_BYTES = 1 << 30
MAX_TITLE_ROWS = 50

# Column names as `column_key` spells them, the most telling first.
PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "fname", "imagefile"),
    *("imagename", "image", "img", "photo", "picture", "paths", "files", "filenames", "images"),
    *("imageid", "imgid", "name", "id"),
)
PLURAL_LABEL_NAMES = ("labels", "classes", "categories", "tags", "targets")
LABEL_NAMES = (
    *("label", "labelname", "class", "classname", "classlabel", "category", "tag", "target"),
    *PLURAL_LABEL_NAMES,
)
_PADDING = "\0\ufeff\u200b \t"


class _Row(NamedTuple):
    line: int
    cells: list[str]


# One way to see a file as rows: a sheet or a separator, with a source of its non-empty rows.
_Reading = tuple[str, Callable[[], Iterator[_Row]]]


@dataclass(frozen=True)
class Table:
    """Cleaned cells, column by column."""

    path: Path
    header: list[str]
    lines: list[int]
    columns: list[list[str]]

    def named(self, names: Iterable[str]) -> list[int]:
        """The columns with one of `names`, in the order of `names`."""
        keys = [column_key(title) for title in self.header]
        return [column for name in names for column, key in enumerate(keys) if key == name]

    def filled(self, column: int, what: str) -> list[str]:
        """A column in which no cell may be empty."""
        cells = self.columns[column]
        if "" in cells:
            raise self.error(cells.index(""), f"the {what} is empty. Fill it in or remove the row.")
        return cells

    def titles(self, columns: Iterable[int] | None = None) -> str:
        chosen = self.header if columns is None else [self.header[column] for column in columns]
        return some_of([repr(title) for title in chosen if title], most=12)

    def error(self, row: int, message: str) -> InputError:
        return InputError(f"{self.path}, line {self.lines[row]}: {message}")


def read_text(path: Path) -> str:
    """A text file in UTF-8 or UTF-16, without its byte-order mark."""
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the file.") from error
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise InputError(
            f"{path}, line {line}: the text is not UTF-8. Save the file again in that encoding "
            "(in Excel, as 'CSV UTF-8' or xlsx)."
        ) from error


def read_table(path: Path) -> Table:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise InputError(f"{path} is over 1 GiB. Remove the columns that hold no labels.")
    is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    readings = list(_sheets(path) if is_workbook else _delimited(path))
    headers = [_find_header(_top(rows)) for _, rows in readings]
    if not any(header.certainty for header in headers):
        raise InputError(
            f"{path} has no column of files beside one of labels. "
            "Start it with a header such as 'path,label', then one row for each image."
        )
    best = max(range(len(readings)), key=lambda reading: headers[reading].certainty)
    if is_workbook and sum(header.certainty > 0 for header in headers) > 1:
        logger.warning("%s has several tables; using the sheet %r.", path, readings[best][0])

    header, start = headers[best].titles, headers[best].first_data_row
    rows = [row for row in islice(readings[best][1](), start, None) if row.cells != header]
    if not rows:
        raise InputError(f"{path} has a header but no rows. Add one for each image.")
    for row in rows:
        if len(row.cells) > len(header) and not is_workbook:
            raise InputError(
                f"{path}, line {row.line}: there are {len(row.cells)} cells under a header of "
                f"{len(header)}. Name every column, and put a cell that holds a comma in quotes."
            )
    columns = [
        [row.cells[column] if column < len(row.cells) else "" for row in rows]
        for column in range(len(header))
    ]
    return Table(path, header, [row.line for row in rows], columns)


def _top(rows: Callable[[], Iterator[_Row]]) -> list[_Row]:
    top: list[_Row] = []
    # Quotes may make no sense under the wrong separator. The chosen one is read again in full.
    with suppress(InputError):
        top.extend(islice(rows(), MAX_TITLE_ROWS + 2))
    return top


def _delimited(path: Path) -> Iterator[_Reading]:
    """The rows under each separator; the right one is that under which a header appears."""
    lines = io.StringIO(read_text(path), newline="").readlines()

    def rows(separator: str) -> Iterator[_Row]:
        parse = partial(csv.reader, delimiter=separator, skipinitialspace=True)
        reader, line = parse(lines), 1
        try:
            for record in reader:
                if reader.line_num > line:
                    # Unless it is properly quoted, a stray quote has swallowed the next rows.
                    next(parse(lines[line - 1 : reader.line_num], strict=True))
                if cells := _clean(map(unguard, record)):
                    yield _Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{path}, line {line}: {error}. Look for a stray quote.") from error

    return ((separator, partial(rows, separator)) for separator in "\t,;|")


def _sheets(path: Path) -> Iterator[_Reading]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with path.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        for sheet in workbook.sheets_metadata:
            if sheet.visible == SheetVisibleEnum.Visible:
                records = workbook.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
                cleaned = (_clean(map(_as_typed, record)) for record in records)
                rows = [_Row(line, cells) for line, cells in enumerate(cleaned, start=1) if cells]
                yield sheet.name, rows.__iter__
    except (CalamineError, OSError) as error:
        raise InputError(
            f"Cannot read {path} as a workbook ({error}). Save it again, with no password."
        ) from error


def _as_typed(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return unguard(str(value))


def _clean(record: Iterable[str]) -> list[str]:
    """Cells without the spaces around them, and without the empty ones at the end."""
    cells = [cell.strip().strip(_PADDING) for cell in record]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def column_key(title: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFC", title).casefold())


class _Header(NamedTuple):
    certainty: int
    titles: list[str]
    first_data_row: int


def _find_header(top: list[_Row]) -> _Header:
    """The row that looks most like column names, by what it says or by what follows it."""
    wide = [(place, row.cells) for place, row in enumerate(top) if sum(map(bool, row.cells)) > 1]
    with_files = [place for place, cells in wide if any(map(is_sample_name, cells))]
    naming_files = [
        _Header(3, cells, place + 1)
        for place, cells in wide
        if place not in with_files and any(column_key(cell) in PATH_NAMES for cell in cells)
    ]
    for header in naming_files:
        if any(column_key(title) in LABEL_NAMES for title in header.titles):
            return header._replace(certainty=4)

    first = with_files[0] if with_files else len(top)
    if above := [header for header in naming_files if header.first_data_row <= first]:
        return max(reversed(above), key=lambda header: len(header.titles))
    if with_files and first - 1 in dict(wide):
        return _Header(2, top[first - 1].cells, first)
    if with_files and len(cells := top[first].cells) == 2:
        return _Header(
            1, ["path", "label"] if is_sample_name(cells[0]) else ["label", "path"], first
        )
    return _Header(0, [], 0)
