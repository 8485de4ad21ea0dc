"""From patches' shares to pixels."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array

from fisherkit.arrays import FloatArray, IntArray

_FOCUS = 12
_LEAST_PULL = 1e-12


def heat_map(shares: FloatArray, boxes: FloatArray, height: int, width: int) -> FloatArray:
    """(height, width): each of the `shares` (n,) spread over the pixels of its box (n, 4).

    A patch across an object's edge owes its share to the side that the object is on. So within
    its box, a share is drawn to where a first, blurred map is strongest, of either sign.
    """
    if not shares.any():
        return np.zeros((height, width))
    (down, rows), (across, columns) = _tents(boxes[:, 1::2], height), _tents(boxes[:, ::2], width)

    def spread(values: FloatArray) -> FloatArray:
        on_grid = csr_array((values, (rows, columns)), shape=(down.shape[0], across.shape[0]))
        return down.T @ (on_grid @ across).toarray()

    small_patch = np.quantile(boxes[:, 2:] - boxes[:, :2], 0.25, axis=0)[::-1] * (height, width)
    blurred = np.abs(gaussian_filter(spread(shares), small_patch, mode="constant"))
    pull = (blurred / (blurred.max() or 1)) ** _FOCUS + _LEAST_PULL
    heat = pull * spread(shares / (down @ pull @ across.T)[rows, columns])
    return gaussian_filter(heat, small_patch / 8)  # or the boxes' edges would show as streaks


def _tents(spans: FloatArray, size: int) -> tuple[csr_array, IntArray]:
    """Weights (m, size) that fade from each distinct span's centre, and which (n,) each one has."""
    distinct, numbers = np.unique(spans, axis=0, return_inverse=True)
    start, stop = size * distinct.T[..., None].astype(np.float64)
    reach = np.maximum((stop - start + 1) / 2, 1)
    weights = (1 - np.abs(np.arange(size) + 0.5 - (start + stop) / 2) / reach).clip(0)
    return csr_array(weights / weights.sum(axis=1, keepdims=True)), numbers.ravel()
