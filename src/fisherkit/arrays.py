"""Names for the array types in signatures."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
BoolArray = NDArray[np.bool_]
FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]


@runtime_checkable
class Rows(Protocol):
    """A matrix that may not fit in memory, so that stages read it batch by batch."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def read(self, rows: IntArray, columns: slice = ...) -> FloatArray:
        """The values (len(rows), columns), in a new array."""
