"""Holding NumPy, BLAS and PyTorch to one thread, and to fisherkit's instruction set."""

import os

_AVX2_ONLY = {
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def configure_libraries(is_tiny: bool) -> None:
    """They read these variables as they load, so call this before importing any."""
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    if is_tiny:
        return
    # An inherited choice of OpenBLAS kernel could halve the peers' speed.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    if os.environ.get("FISHERKIT_SIMD", "").lower() == "avx2":
        os.environ.update(_AVX2_ONLY)
