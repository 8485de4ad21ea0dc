"""Time fisherkit beside its peers. FISHERKIT_SIMD=avx2 holds all of them to AVX2."""

import os
from importlib import import_module

from benchmarks.harness import Results, parser
from benchmarks.speed import tables

# Each row, and the module that measures it.
ROWS = {
    "encoding": "rows",
    "sift": "rows",
    "pipeline": "rows",
    "mixture": "mixture",
    "mlp": "rows",
    "threads": "rows",
    "networks": "rows",
    "stages": "stages",
    "startup": "rows",
}
_AVX2_ONLY = {
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--only", choices=ROWS, action="append", help="may be repeated")
    arguments.add_argument("--tiny", action="store_true", help="check that it runs; save nothing")
    options = arguments.parse_args()
    if options.data is None:
        arguments.error("give --data, or set FISHERKIT_DATA")
    _configure_libraries(options.tiny)

    from threadpoolctl import threadpool_info

    from benchmarks.speed import vlfeat
    from benchmarks.speed.workload import PAPER, TINY, Workload
    from fisherkit._kernels import LEVEL
    from fisherkit.runtime.context import using

    work = options.work / "speed"
    work.mkdir(parents=True, exist_ok=True)
    workload = Workload(options.data, work, TINY if options.tiny else PAPER)
    results = Results("speed", options.results)
    for row in options.only or ROWS:
        measure = getattr(import_module(f"benchmarks.speed.{ROWS[row]}"), row)
        with using(jobs=1):
            entry = measure(workload)
        if options.tiny:
            print(row, entry, flush=True)
        else:
            blas = sorted({each.get("architecture", "") for each in threadpool_info()} - {""})
            results.record(f"{LEVEL}/{row}", entry | {"openblas": blas, "vlfeat": vlfeat.version()})
    if not options.tiny:
        print(tables._races(results.entries, LEVEL))


def _configure_libraries(is_tiny: bool) -> None:
    """They read these variables as they load, so nothing above may import them."""
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    if is_tiny:
        return
    # An inherited choice of OpenBLAS kernel could halve the peers' speed.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    if os.environ.get("FISHERKIT_SIMD", "").lower() == "avx2":
        os.environ.update(_AVX2_ONLY)


if __name__ == "__main__":
    main()
