"""Reading and checking bags of descriptors."""

from pathlib import Path
from typing import Any

import numpy as np

from fisherkit.arrays import Array, FloatArray
from fisherkit.errors import UnreadableSampleError
from fisherkit.images.samples import HDF5_SUFFIXES, Sample, read_member, reading


def read_bag(sample: Sample) -> Array:
    """The sample's descriptors as they are stored, unchecked. Nothing is unpickled."""
    source = sample.source
    if not isinstance(source, Path):
        return np.asanyarray(source)
    with reading(sample.name):
        if sample.member is not None:
            return read_member(source, sample.member)
        if source.suffix.lower() in HDF5_SUFFIXES:
            source.stat()  # A missing file says so.
            raise ValueError("it is not an HDF5 file with a 2-D dataset")
        # Mapping checks the header's shape against the file's size before memory is spent.
        return np.array(np.lib.format.open_memmap(source, mode="r"))


def check_bag(bag: Any, name: str, width: int | None = None) -> FloatArray:
    """`bag` as a finite, C-contiguous (n, D) array, where n may be 0 and D must be `width`.

    It is float32, or float64 if float32 cannot hold the values of its type exactly.
    """
    expected = f"Give an array of shape (n, {width or 'D'}), with one descriptor a row."
    try:
        array = np.asarray(bag)
        if array.dtype == object and array.ndim == 2:
            array = array.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise UnreadableSampleError(f"{name} is not a table of numbers. {expected}") from error
    if array.dtype.kind not in "buif":
        raise UnreadableSampleError(f"{name} does not hold real numbers. {expected}")
    if width is not None and array.shape in ((0,), (0, 0)):
        array = array.reshape(0, width)
    if array.ndim != 2 or array.shape[1] == 0 or width not in (None, array.shape[1]):
        raise UnreadableSampleError(f"{name} has shape {array.shape}. {expected}")

    dtype = np.float32 if np.can_cast(array.dtype, np.float32) else np.float64
    descriptors: FloatArray = np.ascontiguousarray(array, dtype)
    # NaN spreads to the minimum, so no array of flags is needed.
    if descriptors.size and not np.isfinite([descriptors.min(), descriptors.max()]).all():
        row = np.isfinite(descriptors).all(axis=1).argmin()
        raise UnreadableSampleError(
            f"{name} holds NaN or infinity, first in row {row}. Remove those rows."
        )
    if np.ma.is_masked(bag):
        raise UnreadableSampleError(f"{name} holds masked values. Remove those rows.")
    return descriptors
