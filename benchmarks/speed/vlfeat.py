"""VLFeat's shared library (Debian's libvlfeat-dev) through ctypes, for benchmarks and tests."""

import ctypes
import ctypes.util
from ctypes import POINTER, c_char_p, c_double, c_float, c_int, c_size_t, c_void_p
from functools import cache

import numpy as np

from fisherkit.arrays import FloatArray

_FLOAT, _IMPROVED, _CUSTOM_START = 1, 3, 2
_Floats = np.ctypeslib.ndpointer(np.float32, flags="C")
_Doubles = np.ctypeslib.ndpointer(np.float64, flags="C")


class _SiftFilter(ctypes.Structure):
    """The start of VlDsiftFilter. Its accessors are inline, so the library lacks them."""

    _fields_ = (
        ("size_and_steps", c_int * 4),
        ("bounds", c_int * 4),
        ("geometry", c_int * 5),
        ("is_flat", c_int),
        ("window_size", c_double),
        ("n_frames", c_int),
        ("length", c_int),
        ("frames", POINTER(c_double)),
        ("descriptors", POINTER(c_float)),
    )


_Filter = POINTER(_SiftFilter)
_SIGNATURES = {
    "vl_get_version_string": (c_char_p,),
    "vl_set_num_threads": (None, c_size_t),
    "vl_dsift_new_basic": (_Filter, c_int, c_int, c_int, c_int),
    "_vl_dsift_update_buffers": (None, _Filter),
    "vl_dsift_process": (None, _Filter, _Floats),
    "vl_fisher_encode": (
        *(c_size_t, _Floats, c_int, _Floats, c_size_t, c_size_t),
        *(_Floats, _Floats, _Floats, c_size_t, c_int),
    ),
    "vl_gmm_new": (c_void_p, c_int, c_size_t, c_size_t),
    "vl_gmm_delete": (None, c_void_p),
    "vl_gmm_set_initialization": (None, c_void_p, c_int),
    "vl_gmm_set_max_num_iterations": (None, c_void_p, c_size_t),
    "vl_gmm_set_covariance_lower_bounds": (None, c_void_p, _Doubles),
    "vl_gmm_em": (c_double, c_void_p, _Floats, c_size_t),
}
_PARAMETERS = ("priors", "means", "covariances")
_SIGNATURES |= {f"vl_gmm_set_{name}": (None, c_void_p, _Floats) for name in _PARAMETERS}
_SIGNATURES |= {f"vl_gmm_get_{name}": (POINTER(c_float), c_void_p) for name in _PARAMETERS}


@cache
def library() -> ctypes.CDLL:
    """The library, on one thread. Raises `OSError` if it is not installed."""
    name = ctypes.util.find_library("vl")
    if name is None:
        raise OSError("VLFeat is not installed. On Debian: apt-get install libvlfeat-dev")
    loaded = ctypes.CDLL(name)
    for function, (result, *arguments) in _SIGNATURES.items():
        getattr(loaded, function).restype = result
        getattr(loaded, function).argtypes = arguments
    loaded.vl_set_num_threads(1)
    return loaded


def version() -> str:
    return library().vl_get_version_string().decode()


def dense_sift(grey: FloatArray, step: int = 4, cell: int = 6) -> tuple[FloatArray, FloatArray]:
    """Flat-window descriptors (n, 128) on fisherkit's grid, and their contrasts (n,).

    Both are VLFeat's own buffers, which the next image of this size overwrites.
    """
    pointer = _sift_filter(*grey.shape, step, cell)
    library().vl_dsift_process(pointer, _floats(grey))
    found = pointer.contents
    descriptors = np.ctypeslib.as_array(found.descriptors, (found.n_frames, found.length))
    return descriptors, np.ctypeslib.as_array(found.frames, (found.n_frames, 4))[:, 3]


def fisher_vector(
    descriptors: FloatArray,
    weights: FloatArray,
    means: FloatArray,
    variances: FloatArray,
    improved: bool = True,
) -> FloatArray:
    """(2·K·D,), with the signed root and L2 if `improved`."""
    out = np.empty(2 * means.size, np.float32)
    n_components, n_features = means.shape
    library().vl_fisher_encode(
        *(out, _FLOAT, _floats(means), n_features, n_components, _floats(variances)),
        *(_floats(weights), _floats(descriptors), len(descriptors), _IMPROVED * improved),
    )
    return out


def em_round(
    descriptors: FloatArray, start: tuple[FloatArray, ...], floor: FloatArray
) -> tuple[FloatArray, ...]:
    """Weights, means and variances after one round from `start`. It runs a second E step."""
    vl, (n_components, n_features) = library(), start[1].shape
    gmm = vl.vl_gmm_new(_FLOAT, n_features, n_components)
    vl.vl_gmm_set_initialization(gmm, _CUSTOM_START)
    vl.vl_gmm_set_max_num_iterations(gmm, 1)
    vl.vl_gmm_set_covariance_lower_bounds(gmm, np.ascontiguousarray(floor, np.float64))
    for name, values in zip(_PARAMETERS, start, strict=True):
        getattr(vl, f"vl_gmm_set_{name}")(gmm, _floats(values))
    vl.vl_gmm_em(gmm, _floats(descriptors), len(descriptors))
    fitted = tuple(
        np.ctypeslib.as_array(getattr(vl, f"vl_gmm_get_{name}")(gmm), values.shape).astype(float)
        for name, values in zip(_PARAMETERS, start, strict=True)
    )
    vl.vl_gmm_delete(gmm)
    return fitted


@cache
def _sift_filter(height: int, width: int, step: int, cell: int) -> "ctypes._Pointer[_SiftFilter]":
    pointer = library().vl_dsift_new_basic(width, height, step, cell)
    # VLFeat's bounds hold the cells' centres, and fisherkit's patches hold whole cells.
    centre = cell // 2
    pointer.contents.bounds[:] = centre, centre, width - cell + centre, height - cell + centre
    pointer.contents.is_flat = True
    library()._vl_dsift_update_buffers(pointer)
    return pointer


def _floats(values: FloatArray) -> FloatArray:
    return np.ascontiguousarray(values, np.float32)
