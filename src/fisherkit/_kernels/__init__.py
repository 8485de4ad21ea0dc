"""The compiled kernels, built once for each instruction set. `native` is the one in use.

The environment variable FISHERKIT_SIMD forces one: baseline, avx2, avxvnni or avx512 on x86, and
baseline or dotprod on ARM.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from fisherkit._kernels import _baseline
from fisherkit.arrays import Array, FloatArray
from fisherkit.errors import InputError

LEVELS = _baseline.supported_levels()
LEVEL = os.environ.get("FISHERKIT_SIMD", "").lower() or LEVELS[-1]
if LEVEL not in LEVELS:
    raise InputError(f"FISHERKIT_SIMD is '{LEVEL}', but this CPU runs only {', '.join(LEVELS)}.")

if TYPE_CHECKING:
    native = _baseline
else:
    native = import_module(f"{__name__}._{LEVEL}")


def resize(pixels: Array, height: int, width: int, gain: float = 1.0) -> FloatArray:
    """(H, W, bands) of uint8, uint16 or float32 to float32 planes (bands, height, width)."""
    planes = np.empty((pixels.shape[2], height, width), np.float32)
    native.resize(pixels, gain, planes)
    return planes


def widen(halves: FloatArray) -> FloatArray:
    """A float16 matrix with contiguous rows, as float32."""
    floats = np.empty(halves.shape, np.float32)
    native.widen(halves.view(np.uint16), floats)
    return floats


def narrow(floats: FloatArray) -> FloatArray:
    """A float32 matrix, rounded to float16."""
    halves = np.empty(floats.shape, np.float16)
    native.narrow(floats, halves.view(np.uint16))
    return halves
