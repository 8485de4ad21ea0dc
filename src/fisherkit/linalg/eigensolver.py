"""The one LAPACK call that can take minutes, made so that other threads and Ctrl-C go on.

`scipy.linalg.eigh` holds the GIL throughout, and `numpy.linalg.eigh` works in float64.
"""

import ctypes
import threading
from collections.abc import Callable

import numpy as np

from fisherkit.arrays import FloatArray
from fisherkit.errors import InputError
from fisherkit.runtime.context import current, using
from fisherkit.runtime.threads import raise_if_stopped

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
    values = np.empty(n, np.float32)
    work = np.empty(1 + 70 * n + 2 * n * n, np.float32)
    integers = np.empty(3 + 5 * n, np.intc)
    side, n_work, n_integers, status = np.array([[n], [len(work)], [len(integers)], [-1]], np.intc)
    job, half = np.array([[b"V"], [b"L"]])
    arguments = job, half, side, matrix, side, values, work, n_work, integers, n_integers, status
    ssyevd = _lapack_routine("ssyevd", len(arguments))
    thread = threading.Thread(target=ssyevd, args=[each.ctypes for each in arguments], daemon=True)
    with using():  # only now is SciPy's own BLAS there to be kept on one thread
        thread.start()
        while thread.is_alive():
            thread.join(0.1)
            raise_if_stopped()
    if status[0] != 0:
        raise np.linalg.LinAlgError(f"The eigensolver failed, with status {status[0]}.")
    return values


def _lapack_routine(name: str, n_arguments: int) -> Callable[..., None]:
    from scipy.linalg import cython_lapack  # slow to import

    capsule, pointer, api = cython_lapack.__pyx_capi__[name], ctypes.c_void_p, ctypes.pythonapi
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    address_of = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", api)
    )
    return ctypes.CFUNCTYPE(None, *[pointer] * n_arguments)(address_of(capsule, name_of(capsule)))
