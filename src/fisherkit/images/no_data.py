"""GDAL's tag for the value that stands for no data."""

import numpy as np

from fisherkit.arrays import Array, BoolArray

NO_DATA_TAG = 42113

# Writers print such fills with as few as six digits, and no measurement lies near them.
_HUGE, _PRINTED_PRECISION = 1e30, 1e-5


def parse_fill(tag: str | None) -> float | None:
    """The tag's number, which some writers print with a decimal comma."""
    return float(tag.replace(",", ".")) if tag and tag.strip() else None


def known_values(values: Array, fill: float | None) -> BoolArray | None:
    """(H, W, B) or (H, W, 1), false where `values` (H, W, B) hold `fill`."""
    if fill is None:
        return None
    with np.errstate(over="ignore"):
        if values.dtype.kind == "f" and abs(fill) > _HUGE:
            low, high = sorted(fill * (1 + sign * _PRINTED_PRECISION) for sign in (-1, 1))
            known = values < low
            known |= values > high
        else:
            known = values != (values.dtype.type(fill) if values.dtype.kind == "f" else fill)
    # Every 8-bit value is also part of some colour: pure red has no gap in green and blue.
    return np.asarray(known.any(axis=2))[..., None] if values.dtype == np.uint8 else known
