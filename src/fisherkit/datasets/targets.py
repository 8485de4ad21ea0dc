"""Labels in the one form that heads, splits and metrics share."""

import warnings
from collections.abc import Sequence, Set
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any
from unicodedata import normalize

import numpy as np

from fisherkit.arrays import Array, IntArray
from fisherkit.datasets.folders import some_of
from fisherkit.errors import InputError
from fisherkit.forking import cached_property

POSITIVE, NEGATIVE, NEITHER = 1, 0, -1

_LABEL_COLLECTIONS = (Set, list, tuple, np.ndarray)


@dataclass(frozen=True, eq=False)
class Targets:
    """The labels of n samples over C classes.

    Attributes:
        classes: (C,) array of class names.
        matrix: (n, C) int8; 1 is positive, 0 negative and -1 neither (PASCAL VOC's "difficult").
        multilabel: Whether a sample may have any number of labels.
    """

    classes: Array
    matrix: IntArray
    multilabel: bool

    def __len__(self) -> int:
        return len(self.matrix)

    @cached_property
    def indices(self) -> IntArray:
        """(n,) the class of each single-label row; -1 where its label is not among `classes`."""
        if not self.matrix.size:
            return np.full(len(self), -1, dtype=np.intp)
        best = self.matrix.argmax(axis=1)
        return np.where(self.matrix[np.arange(len(self)), best] == POSITIVE, best, -1)

    def subset(self, rows: Any) -> "Targets":
        """The rows that indices, a boolean mask or a slice select, over the same classes."""
        return Targets(self.classes, self.matrix[rows], self.multilabel)


def as_targets(y: Any, classes: Sequence[Any] | Array | None = None) -> Targets:
    """Turn labels, collections of labels or an (n, C) indicator matrix into `Targets`.

    Given `classes`, the result has exactly those columns, matched by name: other labels are
    dropped, and a class that `y` never mentions is negative throughout.
    """
    targets = y if isinstance(y, Targets) else _parse(y)
    return targets if classes is None else _match_by_name(targets, np.asarray(classes))


def class_column(label: Any, classes: Array) -> int:
    """The class of this name, or else the only one that differs by letter case or accents' form."""
    both = [label, *classes.tolist()]
    keys = [normalize("NFC", _as_text(name)).strip().casefold() for name in both]
    label, *names = map(str, both)
    if label in names:
        return names.index(label)
    if keys[1:].count(keys[0]) == 1:
        return keys[1:].index(keys[0])
    choices = some_of(get_close_matches(label, names) or names, 10)
    raise InputError(f"The model has no class {label!r}. Choose among {choices}.")


def _parse(y: Any) -> Targets:
    if y is None:
        raise InputError("Training requires y to be passed, but the target y is None.")
    if hasattr(y, "toarray"):
        y = y.toarray()
    if hasattr(y, "__array__"):
        y = np.asarray(y)
        if y.ndim == 2:
            return _from_table(y)
        if y.ndim != 1:
            raise _unknown_label_type(f"an array of shape {y.shape}")
        if y.dtype != object:
            return _from_labels(y)
    elif isinstance(y, str | bytes | Set | dict) or not np.iterable(y):
        raise _unknown_label_type(f"a {type(y).__name__}")
    else:
        y = list(y)

    holds_collection = {issubclass(kind, _LABEL_COLLECTIONS) for kind in set(map(type, y))}
    if True not in holds_collection:
        return _from_labels(y)
    if False in holds_collection:
        raise _unknown_label_type("a mix of labels and collections of labels")
    return _from_table(np.array(list(y))) if _is_indicator(y) else _from_label_sets(y)


def _is_indicator(rows: Sequence[Any] | Array) -> bool:
    """Whether nested lists spell a matrix of flags rather than each sample's labels."""
    return len(rows[0]) > 0 and all(
        not isinstance(row, Set)
        and len(row) == len(rows[0])
        and all(np.isscalar(flag) and flag in (POSITIVE, NEGATIVE, NEITHER) for flag in row)
        for row in rows
    )


def _from_table(table: Array) -> Targets:
    if table.shape[1] == 1:
        from sklearn.exceptions import DataConversionWarning  # slow to import, rarely needed

        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples,), for example using ravel().",
            DataConversionWarning,
            stacklevel=2,
        )
        return _from_labels(table[:, 0])
    if not ((table == POSITIVE) | (table == NEGATIVE) | (table == NEITHER)).all():
        raise _unknown_label_type("a matrix with values other than 0, 1 and -1")
    return Targets(np.arange(table.shape[1]), table.astype(np.int8), multilabel=True)


def _from_labels(labels: Sequence[Any] | Array) -> Targets:
    classes, columns = _encode(labels)
    matrix = np.zeros((len(columns), len(classes)), dtype=np.int8)
    matrix[np.arange(len(columns)), columns] = POSITIVE
    return Targets(classes, matrix, multilabel=False)


def _from_label_sets(label_sets: Sequence[Any] | Array) -> Targets:
    classes, columns = _encode([label for labels in label_sets for label in labels])
    rows = np.repeat(np.arange(len(label_sets)), [len(labels) for labels in label_sets])
    matrix = np.zeros((len(label_sets), len(classes)), dtype=np.int8)
    matrix[rows, columns] = POSITIVE
    return Targets(classes, matrix, multilabel=True)


def _encode(labels: Sequence[Any] | Array) -> tuple[Array, IntArray]:
    """The sorted classes, and each label's place among them."""
    if isinstance(labels, np.ndarray) and labels.dtype != object:
        _check_discrete(labels)
        return np.unique(labels, return_inverse=True)

    # Checked before NumPy sees them, since it would turn a NaN among strings into "nan".
    kinds = set(map(type, labels))
    if not all(issubclass(kind, str) for kind in kinds):
        for row, label in enumerate(labels):
            if label is None or (isinstance(label, float | np.floating) and np.isnan(label)):
                raise _unknown_label_type(f"y contains NaN or None, first at position {row}")
        if not all(issubclass(kind, int | float | np.number | np.bool_) for kind in kinds):
            names = " and ".join(sorted(kind.__name__ for kind in kinds))
            raise _unknown_label_type(f"labels of type {names}")
        _check_discrete(np.array(list(labels)))
    names_in_order = sorted(set(labels))
    column_of = {name: column for column, name in enumerate(names_in_order)}
    columns = np.fromiter(map(column_of.__getitem__, labels), dtype=np.intp, count=len(labels))
    is_text = all(isinstance(name, str) for name in names_in_order)
    dtype = object if is_text and isinstance(labels, np.ndarray) else None
    return np.array(names_in_order, dtype=dtype), columns


def _check_discrete(labels: Array) -> None:
    if labels.dtype.kind == "c":
        raise _unknown_label_type("Complex data not supported")
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all():
            row = np.isfinite(labels).argmin()
            raise _unknown_label_type(f"y contains NaN or infinity, first at position {row}")
        if (fractional := labels != np.floor(labels)).any():
            raise _unknown_label_type(f"continuous, such as {labels[fractional][0]}")


def _unknown_label_type(found: str) -> InputError:
    return InputError(
        f"Unknown label type: {found}. Give each sample one label (all text or all whole "
        "numbers), a set of such labels, or a row of a 0/1 matrix."
    )


def _match_by_name(targets: Targets, classes: Array) -> Targets:
    known, wanted = targets.classes.tolist(), classes.tolist()
    if known == wanted:
        return Targets(classes, targets.matrix, targets.multilabel)
    # A model trained on the integers 3 and 7 meets them again as the folders "3" and "7".
    by_value = {name: column for column, name in enumerate(known)}
    by_text = {_as_text(name): column for column, name in enumerate(known)}
    columns = np.array(
        [by_value.get(name, by_text.get(_as_text(name), -1)) for name in wanted], dtype=np.intp
    )
    if not known or not wanted:
        return Targets(classes, np.zeros((len(targets), len(wanted)), np.int8), targets.multilabel)
    if targets.multilabel and known == list(range(len(known))) and (columns < 0).all():
        raise InputError(
            "The columns of a 0/1 matrix have no names to match with classes such as "
            f"{wanted[:3]}. Give each sample a set of class names instead."
        )
    matrix = targets.matrix.take(columns, axis=1)
    matrix[:, columns < 0] = NEGATIVE
    return Targets(classes, matrix, targets.multilabel)


def _as_text(label: object) -> str:
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
