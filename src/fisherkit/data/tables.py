"""Label tables (CSV, TSV, xlsx) as people and spreadsheets save them."""

# Paths are strings, as in `folders`.
# ruff: noqa: PTH100, PTH112, PTH113, PTH118, PTH120

import csv
import io
import json
import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, time
from functools import cached_property, partial
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from fisherkit.data.csv_output import unguard
from fisherkit.data.folders import (
    FileIndex,
    LabelledFile,
    as_prefix,
    files_in,
    is_sample_name,
    list_files,
    some_of,
)
from fisherkit.errors import InputError

logger = logging.getLogger("fisherkit")

WORKBOOK_SUFFIXES = frozenset({".xlsx", ".xlsm", ".xls", ".ods"})
TABLE_SUFFIXES = WORKBOOK_SUFFIXES | {".csv", ".tsv", ".tab", ".txt"}
WHOLE = "all"  # the name of the only part of a data set that is not split
MAX_TABLE_BYTES = 1 << 30
MAX_TITLE_ROWS = 50

# Column names as `_key` spells them, the most telling first.
_PATH_NAMES = (
    *("path", "filepath", "imagepath", "imgpath", "file", "filename", "fname", "imagefile"),
    *("imagename", "image", "img", "photo", "picture", "paths", "files", "filenames", "images"),
    *("imageid", "imgid", "name", "id"),
)
_PLURAL_LABEL_NAMES = ("labels", "classes", "categories", "tags", "targets")
_LABEL_NAMES = (
    *("label", "labelname", "class", "classname", "classlabel", "category", "tag", "target"),
    *_PLURAL_LABEL_NAMES,
)
_SPLIT_NAMES = ("split", "set", "subset", "partition")
_FLAGS = dict.fromkeys(("true", "yes", "y", "x"), 1) | dict.fromkeys(("false", "no", "n", ""), 0)
_PADDING = "\0\ufeff\u200b \t"
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class _Row(NamedTuple):
    line: int
    cells: list[str]


# One way to see a file as rows: a sheet or a separator, with a source of its non-empty rows.
_Reading = tuple[str, Callable[[], Iterator[_Row]]]


@dataclass(frozen=True)
class _Table:
    """Cleaned cells, column by column."""

    path: Path
    header: list[str]
    lines: list[int]
    columns: list[list[str]]

    def named(self, names: Iterable[str]) -> list[int]:
        """The columns with one of `names`, in the order of `names`."""
        keys = [_key(title) for title in self.header]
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


def read_label_table(
    path: Path, group: str | None = None, exclude: Path | None = None
) -> dict[str, list[LabelledFile]]:
    """The files of each value of the table's split column, or of the single part `WHOLE`."""
    table = _read_table(path)
    path_column = _path_column(table)
    cells = table.filled(path_column, "file name")
    located = _locate_files(table, cells, exclude)
    taken = {path_column}
    groups: Sequence[str | None] = [None] * len(table.lines)
    if group is not None:
        taken.add(group_column := _group_column(table, group))
        groups = table.filled(group_column, "group")
        _warn_of_twins(table, set(table.columns[group_column]), "groups")
    parts = [WHOLE] * len(table.lines)
    if (split_column := _split_column(table, taken)) is not None:
        taken.add(split_column)
        parts = [name.casefold() for name in table.filled(split_column, "split")]
    labels, difficult = _read_labels(table, taken)

    files: dict[str, list[LabelledFile]] = defaultdict(list)
    first_row: dict[str, int] = {}
    for row, (found, name) in enumerate(located):
        first = first_row.setdefault(found, row)
        if first == row:
            file = LabelledFile(found, name, labels[row], difficult[row], groups[row])
            files[parts[row]].append(file)
            continue
        compared = {"label": labels, "flag": difficult, "group": groups, "split": parts}
        for what, values in compared.items():
            if values[row] != values[first]:
                hint = ", with several labels written as 'cat; dog'" if what == "label" else ""
                raise table.error(
                    row,
                    f"{cells[row]} has another {what} on line {table.lines[first]}, which "
                    f"conflicts with this one. Keep one row for each file{hint}.",
                )
    if repeats := len(cells) - len(first_row):
        logger.warning("%s: rows left out for repeating an earlier one: %d.", path, repeats)
    return dict(files)


def role_of(name: str) -> str | None:
    """Which of "train", "val" and "test" a part's name means, if any."""
    match = re.fullmatch(
        r"(?:.*[ _-])?(?:(train)(?:ing)?|(val)(?:id|idate|idation)?|(test)(?:ing)?)"
        r"(?:[ _-]?(?:set|data|images))?",
        name.casefold(),
    )
    return None if match is None else "".join(match.groups(""))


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


# From a file to rows and columns.


def _read_table(path: Path) -> _Table:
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
    return _Table(path, header, [row.line for row in rows], columns)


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


def _key(title: str) -> str:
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
        if place not in with_files and any(_key(cell) in _PATH_NAMES for cell in cells)
    ]
    for header in naming_files:
        if any(_key(title) in _LABEL_NAMES for title in header.titles):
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


# What each column means.


def _path_column(table: _Table) -> int:
    named = table.named(_PATH_NAMES)
    with_extensions = [
        column
        for column in (*named, *range(len(table.header)))
        if any(map(is_sample_name, table.columns[column][:MAX_TITLE_ROWS]))
    ]
    return (with_extensions or named)[0]


def _group_column(table: _Table, group: str) -> int:
    if not (found := table.named([_key(group)])):
        raise InputError(
            f"{table.path} has no column {group!r} to group by. Choose among {table.titles()}."
        )
    return found[0]


def _split_column(table: _Table, taken: set[int]) -> int | None:
    for column in table.named(_SPLIT_NAMES):
        is_split = _key(table.header[column]) == "split" and any(table.columns[column])
        if column not in taken and (is_split or any(map(role_of, set(table.columns[column])))):
            return column
    return None


def _read_labels(
    table: _Table, taken: set[int]
) -> tuple[Sequence[str | frozenset[str]], list[frozenset[str]]]:
    """Each row's label (a set, if any row has several), and its difficult labels."""
    free = [c for c, title in enumerate(table.header) if title and c not in taken]
    named = [column for column in table.named(_LABEL_NAMES) if column in free]
    numbered = [c for c in free if re.fullmatch(r"(label|class|tag)\d+", _key(table.header[c]))]
    flagged = [] if named else [column for column in free if _holds_flags(table.columns[column])]
    filled = [column for column in free if any(table.columns[column])]
    difficult = [frozenset[str]()] * len(table.lines)

    if len(flagged) > 1:
        if others := [column for column in filled if column not in flagged]:
            logger.warning(
                "%s: not 0/1 columns, so not labels: %s.", table.path, table.titles(others)
            )
        label_sets, difficult = _read_flags(table, flagged)
        unusual = (
            row for row, labels in enumerate(label_sets) if len(labels) != 1 or difficult[row]
        )
    else:
        columns = _label_columns(table, named, numbered, filled)
        by_column = [_split_cells(table, column) for column in columns]
        label_sets = by_column[0]
        if len(by_column) > 1:
            label_sets = [frozenset().union(*row) for row in zip(*by_column, strict=True)]
        unusual = (row for row, labels in enumerate(label_sets) if len(labels) > 1)

    if (row := next(unusual, None)) is not None:
        # One slip of the hand can cause this, so say where.
        notice = "%s is read as multi-label, since line %d has not exactly one label."
        logger.warning(notice, table.path, table.lines[row])
        return label_sets, difficult
    if not all(label_sets):
        row = label_sets.index(frozenset())
        raise table.error(row, "the label is empty. Fill it in or remove the row.")
    return [label for (label,) in label_sets], difficult


def _label_columns(
    table: _Table, named: list[int], numbered: list[int], filled: list[int]
) -> list[int]:
    if len(named) > 1:
        if _key(table.header[named[0]]) == _key(table.header[named[1]]):
            raise InputError(
                f"{table.path} has two columns named {table.titles(named[:1])}. Rename one, or "
                "call them 'label 1' and 'label 2' if both hold labels."
            )
        logger.warning("%s: the labels are those under %s.", table.path, table.titles(named[:1]))
    if columns := named[:1] + numbered:
        return columns
    if len(filled) != 1:
        raise InputError(
            f"{table.path} has no column of labels among {table.titles()}. Name one 'label'."
        )
    return filled


def _split_cells(table: _Table, column: int) -> list[frozenset[str]]:
    """The labels in each cell of a column."""
    texts = {cell: _as_label(cell) for cell in set(table.columns[column])}
    separators = ";|\n"
    # Many a class has a comma in its name, so only a plural title makes it a separator.
    is_plural = _key(table.header[column]) in _PLURAL_LABEL_NAMES
    if is_plural and not any(mark in text for text in texts.values() for mark in separators):
        separators = ","
    labels_in = {}
    for cell, text in texts.items():
        if listed := re.fullmatch(r"""\[\s*(?:(["']).*\1|[\d, ]*)\s*\]""", text):
            # A Python or JSON list, as pandas writes one.
            labels = ["".join(item) for item in re.findall(r"""'(.*?)'|"(.*?)"|(\d+)""", listed[0])]
        else:
            labels = re.split(f"[{separators}]", text)
        labels_in[cell] = frozenset(filter(None, map(str.strip, labels)))
    classes = set().union(*labels_in.values())
    _warn_of_twins(table, classes, "classes")
    _warn_of_joined_labels(table, classes)
    return [labels_in[cell] for cell in table.columns[column]]


def _as_label(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ")


def _warn_of_twins(table: _Table, names: set[str], what: str) -> None:
    spelling: dict[str, str] = {}
    twins = []
    for name in sorted(names):
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).removesuffix(".0")
        if (first := spelling.setdefault(plain, name)) != name:
            twins.append(f"{first!r} and {name!r}")
    if twins:
        logger.warning(
            "%s: spelt differently, so different %s: %s.", table.path, what, some_of(twins)
        )


def _warn_of_joined_labels(table: _Table, labels: set[str]) -> None:
    joined = [
        repr(label)
        for label in sorted(labels)
        if ("," in label and any(part.strip() in labels for part in label.split(",")))
        or (" " in label and labels.issuperset(label.split()))
    ]
    if joined:
        logger.warning(
            "%s: read as one label each: %s. Separate several labels with ';'.",
            table.path,
            some_of(joined),
        )


def _as_flag(cell: str) -> int | None:
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        return _FLAGS.get(cell.casefold())
    return int(number) if number in (1, 0, -1) else None


def _holds_flags(cells: list[str]) -> bool:
    """Whether a column is of flags. A few other values are slips, to be reported."""
    flags = {cell for cell in set(cells) if _as_flag(cell) is not None}
    return bool(flags - {""}) and sum(cell in flags for cell in cells) > len(cells) / 2


def _read_flags(
    table: _Table, columns: list[int]
) -> tuple[list[frozenset[str]], list[frozenset[str]]]:
    """Each row's positive and difficult labels, from one column a label."""
    flag_of = {cell: _as_flag(cell) for c in columns for cell in set(table.columns[c])}
    # In a table of 1 and -1 alone, -1 is simply "no".
    has_zeros = any(cell and flag == 0 for cell, flag in flag_of.items())
    positive: list[list[str]] = [[] for _ in table.lines]
    difficult: list[list[str]] = [[] for _ in table.lines]
    for column in columns:
        if table.header.count(table.header[column]) > 1:
            raise InputError(
                f"{table.path} has two columns named {table.titles([column])}. Rename one."
            )
        label = _as_label(table.header[column])
        for row, cell in enumerate(table.columns[column]):
            if (flag := flag_of[cell]) is None:
                raise table.error(
                    row,
                    f"{cell!r} under {label!r} is not 0 or 1. Correct it, or remove the column "
                    "if it is not a label.",
                )
            if has_zeros and not cell:
                raise table.error(row, f"the cell under {label!r} is empty. Write 0 or 1 in it.")
            if flag == 1:
                positive[row].append(label)
            elif flag == -1 and has_zeros:
                difficult[row].append(label)
    return list(map(frozenset, positive)), list(map(frozenset, difficult))


# From cells to files.


def _locate_files(table: _Table, cells: list[str], exclude: Path | None) -> list[tuple[str, str]]:
    """The absolute path that each cell means, and the name to show for it."""
    finder = _FileFinder(table.path.parent, cells, exclude)
    located, missing = [], []
    for row, cell in enumerate(cells):
        found = finder.find(cell)
        if len(found) > 1:
            raise table.error(
                row, f"{cell} could be {some_of(found)}. Write its folder and extension."
            )
        if found:
            located.append((_absolute(found[0]), found[0]))
        else:
            missing.append(row)
    if missing:
        lines = some_of([str(table.lines[row]) for row in missing[1:]])
        raise table.error(
            missing[0],
            f"the file {cells[missing[0]]!r:.200} is not in or below {table.path.parent.absolute()}"
            f"{f' (more are missing on lines {lines})' if lines else ''}. "
            "Correct the path or remove the row.",
        )
    return located


def _absolute(path: str) -> str:
    # After a link, only the file system knows where ".." leads.
    if ".." in path:
        folder, name = os.path.split(path)
        return os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(path)


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]


class _FileFinder:
    """Finds the files that a table in `folder` names, perhaps written on another computer."""

    def __init__(self, folder: Path, cells: list[str], exclude: Path | None) -> None:
        self._folder, self._cells, self._exclude = folder, cells, exclude
        self._prefix = as_prefix(folder)
        self._beside: dict[str, FileIndex] = {}

    def find(self, cell: str) -> list[str]:
        path = cell.replace("\\", "/")
        is_absolute = _ABSOLUTE.match(path) is not None
        prefix = "" if is_absolute else self._prefix
        for direct in (prefix + cell, prefix + path):
            if os.path.isfile(direct):
                return [direct]
        parts = _parts(path) or [path]
        parent = os.path.dirname(prefix + path)
        if (is_absolute or ".." in parts) and os.path.isdir(parent):
            if parent not in self._beside:
                self._beside[parent] = FileIndex(files_in(Path(parent)))
            return self._beside[parent].closest(parts[-1:])
        # Any folder that tells rows apart must match, or dogs/1.jpg would stand in for cats/1.jpg.
        at_least = len(parts) - self._shared_depth if is_absolute else len(parts)
        if found := self._below.closest(parts, at_least):
            return [self._prefix + file.removeprefix(self._root) for file in found]
        return [path] if os.path.isfile(path) else []

    @cached_property
    def _root(self) -> str:
        return as_prefix(self._folder.resolve())

    @cached_property
    def _below(self) -> FileIndex:
        return FileIndex(self._root + file for file in list_files(self._folder, self._exclude))

    @cached_property
    def _shared_depth(self) -> int:
        """How many leading folders all the absolute paths have in common."""
        paths = (cell.replace("\\", "/").casefold() for cell in self._cells)
        folders = {path.rpartition("/")[0] for path in paths if _ABSOLUTE.match(path)}
        levels = zip(*map(_parts, folders), strict=False)
        return len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
