"""Where fisherkit's time goes, and how near each stage comes to what the core can do."""

import ctypes
import subprocess
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.race import race
from benchmarks.speed.workload import Workload
from fisherkit._kernels import LEVEL
from fisherkit.descriptors.grid import PatchGrid
from fisherkit.descriptors.scenes import Scene
from fisherkit.encoding.channel import FisherChannel

_FLAGS = {"avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mavx512vnni"]}
_NAMES = {"sift": "SIFT", "lcs": "Colour"}


def stages(workload: Workload) -> dict[str, Any]:
    """Each stage's time for an image, and the work that its share of a peak is counted on."""
    grid, channels = PatchGrid(), workload.channels
    scenes = [Scene(workload.read(path)) for path in workload.images]
    statistics = [[each.statistics(each.patches(scene)) for each in channels] for scene in scenes]
    n_patches = np.mean([len(bags[0]) for bags in workload.bags])
    level_bytes = np.mean([[s.planes.nbytes for s in scene.strips(grid)] for scene in scenes], 0)

    def describe(channel: FisherChannel, image: int) -> None:
        list(channel.patches(scenes[image]))

    def accumulate(number: int, image: int) -> None:
        channel = channels[number]
        channel.mixture_.statistics(workload.bags[image][number], channel.thresholded())

    def normalise(image: int) -> None:
        for channel, sums in zip(channels, statistics[image], strict=True):
            channel.vector(sums)

    # For each stage: what to time, the peak that bounds it, and its operations or bytes.
    plan: dict[str, tuple[Any, str | None, float]] = {
        "Read and decode": (lambda image: workload.read(workload.images[image]), None, 0),
        "Pyramid": (
            lambda image: list(grid.strips(scenes[image].picture)),
            "copy",
            level_bytes[:-1].sum() + level_bytes[1:].sum(),
        ),
    }
    for channel in channels:
        product = 2 * n_patches * channel.projection_.components.size
        plan[f"{_NAMES[channel.name]} and PCA"] = partial(describe, channel), "float32", product
    for number, channel in enumerate(channels):
        name, product = _NAMES[channel.name], 2 * n_patches * 2 * channel.mixture_.means.size
        plan[f"{name} posteriors and statistics"] = partial(accumulate, number), "int8", product
    plan["Gradients, root and L2"] = normalise, "copy", 2 * sum(s[1].nbytes for s in statistics[0])

    contenders = {name: function for name, (function, _, _) in plan.items()}
    ms, _ = race(contenders, range(len(scenes)), 2 * workload.sizes.rounds)
    peaks = _peaks(workload.work)
    return {
        "ms": ms,
        "limit": {name: limit for name, (_, limit, _) in plan.items() if limit in peaks},
        "share": {
            name: round(float(work / (ms[name] * 1e6) / peaks[limit]), 3)
            for name, (_, limit, work) in plan.items()
            if limit in peaks
        },
        "peaks": peaks,
    }


def _peaks(work: Path) -> dict[str, float]:
    """Billions of operations a second, or for "copy" of bytes read and written."""
    source, target = np.ones((2, 1 << 18), np.float32)

    def copy(_: object) -> int:
        np.copyto(target, source)
        return 2 * source.nbytes

    contenders: dict[str, Any] = {"copy": copy}
    if LEVEL in _FLAGS:
        built, code = work / f"peak-{LEVEL}.so", Path(__file__).with_name("peak.cpp")
        compiler = ["c++", "-O2", "-shared", "-fPIC", *_FLAGS[LEVEL]]
        subprocess.run([*compiler, code, "-o", built], check=True)
        for name in ("float32", "int8"):
            contenders[name] = ctypes.CDLL(str(built))[name]
            contenders[name].restype, contenders[name].argtypes = ctypes.c_double, [ctypes.c_long]
    ms, counts = race(contenders, [1_000_000], 30)
    return {name: round(counts[name][0] / (ms[name] * 1e6), 1) for name in contenders}
