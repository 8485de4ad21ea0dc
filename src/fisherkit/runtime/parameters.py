"""Checks of an estimator's arguments, made when it is fitted."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

from fisherkit.errors import InputError


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Refuse a value that is not among `choices`."""
    if value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def check_count(name: str, value: object) -> None:
    """Refuse anything but a whole number of at least 1."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number of at least 1, not {value!r}.")


def check_positive(name: str, value: object) -> None:
    """Refuse anything but a finite number above 0."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a finite number above 0, not {value!r}.")


def check_non_negative(name: str, value: object, below: float = math.inf) -> None:
    """Refuse anything but a number from 0 up to, and without, `below`."""
    if not isinstance(value, Real) or not 0 <= float(value) < below:
        limit = "finite" if below == math.inf else f"below {below:g}"
        raise InputError(f"{name} must be at least 0 and {limit}, not {value!r}.")
