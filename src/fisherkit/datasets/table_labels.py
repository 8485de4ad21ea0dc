"""The labels of a table's rows: from one column, several, or one column a label."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from fisherkit.datasets.folders import (
    some_of,
)
from fisherkit.datasets.table_cells import LABEL_NAMES, PLURAL_LABEL_NAMES, Table, column_key
from fisherkit.datasets.table_sheets import is_error
from fisherkit.errors import InputError

logger = logging.getLogger("fisherkit")

_FLAGS = dict.fromkeys(("true", "yes", "y", "x"), 1) | dict.fromkeys(("false", "no", "n", ""), 0)


def read_labels(
    table: Table, taken: set[int]
) -> tuple[Sequence[str | frozenset[str]], list[frozenset[str]]]:
    """Each row's label (a set, if any row has several), and its difficult labels."""
    free = [c for c, title in enumerate(table.header) if title and c not in taken]
    named = [column for column in table.named(LABEL_NAMES) if column in free]
    numbered = [
        c for c in free if re.fullmatch(r"(label|class|tag)\d+", column_key(table.header[c]))
    ]
    flagged = [] if named else [column for column in free if _holds_flags(table.columns[column])]
    filled = [column for column in free if any(table.columns[column])]
    difficult = [frozenset[str]()] * len(table.lines)

    if len(flagged) > 1:
        if others := [column for column in filled if column not in flagged]:
            logger.warning(
                "%s: not 0/1 columns, so not labels: %s.", table.path, table.titles(others)
            )
        columns = flagged
        label_sets, difficult = _read_flags(table, columns)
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

    if table.hides_errors and any("" in table.columns[column] for column in columns):
        logger.warning(
            "%s: in this format, an error such as #N/A reads as an empty cell. "
            "Save it as xlsx to have the empty labels checked.",
            table.path,
        )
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
    table: Table, named: list[int], numbered: list[int], filled: list[int]
) -> list[int]:
    if len(named) > 1:
        if column_key(table.header[named[0]]) == column_key(table.header[named[1]]):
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


def _split_cells(table: Table, column: int) -> list[frozenset[str]]:
    """The labels in each cell of a column."""
    texts = {cell: _as_label(cell) for cell in set(table.values(column))}
    separators = ";|\n"
    # Many a class has a comma in its name, so only a plural title makes it a separator.
    is_plural = column_key(table.header[column]) in PLURAL_LABEL_NAMES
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
    warn_of_twins(table, classes, "classes")
    _warn_of_joined_labels(table, classes, is_plural)
    return [labels_in[cell] for cell in table.columns[column]]


def _as_label(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\xa0", " ")


def warn_of_twins(table: Table, names: set[str], what: str) -> None:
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


def _warn_of_joined_labels(table: Table, labels: set[str], is_plural: bool) -> None:
    words_of = {label: set(label.replace(",", " ").split()) for label in labels}
    phrases = [words for words in words_of.values() if len(words) > 1]
    uses = Counter(word for words in words_of.values() for word in words)
    # Tags recur in many combinations, whereas a name mostly has a word of its own.
    shares = any if is_plural else all
    n_recombined = sum(shares(uses[word] > 1 for word in words) for words in phrases)
    are_tags = 2 * n_recombined >= len(phrases) or len(uses) < len(labels)
    joined = [
        repr(label)
        for label in sorted(labels)
        if (are_tags and len(words_of[label]) > 1)
        or ("," in label and any(part.strip() in labels for part in label.split(",")))
        or (" " in label and labels.issuperset(label.split()))
    ]
    if joined:
        logger.warning(
            "%s: read as one label each: %s. Separate several labels with ';', not with spaces "
            "or commas.",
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
    flags = {cell for cell in set(cells) if _as_flag(cell) is not None or is_error(cell)}
    return bool(flags - {""}) and sum(cell in flags for cell in cells) > len(cells) / 2


def _read_flags(
    table: Table, columns: list[int]
) -> tuple[list[frozenset[str]], list[frozenset[str]]]:
    """Each row's positive and difficult labels, from one column a label."""
    flag_of = {cell: _as_flag(cell) for c in columns for cell in set(table.values(c))}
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
