"""Eigenvectors in float32 and in place. `numpy.linalg.eigh` would copy them to float64."""

import numpy as np

from fisherkit.arrays import FloatArray
from fisherkit.errors import InputError
from fisherkit.runtime.context import current, using

LARGEST_SIDE = 32_000  # LAPACK counts its workspace, of 2n² values, in 32 bits


def eigenvectors_in_place(matrix: FloatArray) -> FloatArray:
    """Turn the rows of a symmetric float32 `matrix` (n, n) into its eigenvectors.

    Returns their eigenvalues (n,), in increasing order.
    """
    n = len(matrix)
    if matrix.shape != (n, n) or matrix.dtype != np.float32 or not matrix.flags.carray:
        raise ValueError("The matrix must be square, float32, contiguous and writable.")
    if n > LARGEST_SIDE:
        raise InputError(f"PCA takes at most {LARGEST_SIDE:,} such vectors, not {n:,}. Give fewer.")
    if (accelerator := current().accelerator) is not None:
        return accelerator.eigenvectors_in_place(matrix)
    from scipy.linalg import eigh  # slow to import

    with using():  # only now is SciPy's own BLAS there to be kept on one thread
        values, matrix.T[...] = eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")
    return values
