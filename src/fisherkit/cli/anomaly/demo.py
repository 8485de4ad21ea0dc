"""fisherkit demo --task anomaly"""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from fisherkit.cli.anomaly.evaluate import evaluate
from fisherkit.cli.anomaly.options import PartOptions
from fisherkit.cli.anomaly.predict import predict
from fisherkit.cli.anomaly.train import train
from fisherkit.cli.demo_files import write_pictures
from fisherkit.cli.options import CpuOptions

if TYPE_CHECKING:
    from numpy.random import Generator

    from fisherkit.arrays import Array

_SIDE, _HOLE, _RIM = 224, 34, 100
_N_TRAINING, _N_GOOD, _N_EACH_DEFECT = 150, 30, 4
_DEFECTS = ("crack", "pit", "stain")


def demo(out: Path, run: CpuOptions, as_json: bool) -> None:
    """Learn from drawn washers, and inspect others that have defects."""
    data, model, overlays = out / "washers", out / "washers.fisher", out / "washers-overlays"
    write_pictures(_pictures(data))
    good, cracks, report = data / "train/good", data / "test/crack", out / "washers-report.html"
    images, tell = PartOptions(), logging.getLogger("fisherkit").info
    tell("$ fisherkit anomaly train %s --out %s", good, model)
    train(good, out=model, images=images, run=run, as_json=as_json)
    tell("\n$ fisherkit anomaly predict %s %s --overlays %s", model, cracks, overlays)
    predict(model, [str(cracks)], overlays=overlays, images=images, run=run, as_json=as_json)
    tell("\n$ fisherkit anomaly evaluate %s %s --report %s", model, data, report)
    evaluate(model, data, report=report, images=images, run=run, as_json=as_json)
    if not as_json:
        print(f"\nOpen {report} to see the results.")


def _pictures(folder: Path) -> "dict[Path, Array]":
    """In the layout of MVTec AD."""
    import numpy as np

    rng = np.random.default_rng(0)
    pictures = {f"train/good/{n:03}.png": _washer(rng) for n in range(_N_TRAINING)}
    pictures |= {f"test/good/{n:02}.png": _washer(rng) for n in range(_N_GOOD)}
    for kind in _DEFECTS:
        for n in range(_N_EACH_DEFECT):
            cover, gain = _defect(kind, rng)
            pictures[f"test/{kind}/{n:02}.png"] = _washer(rng) * (1 + cover * (gain - 1))
            pictures[f"ground_truth/{kind}/{n:02}_mask.png"] = 255 * (cover > 0.25)
    return {folder / name: each.clip(0, 255).astype(np.uint8) for name, each in pictures.items()}


def _washer(rng: "Generator") -> "Array":
    """Turned metal on a dark belt. Its place, grooves, sheen and exposure vary."""
    import numpy as np

    y, x = np.mgrid[:_SIDE, :_SIDE] - rng.normal(_SIDE / 2, 2, (2, 1, 1))
    radius, angle = np.hypot(y, x), np.arctan2(y, x)
    grooves = np.interp(radius, np.arange(_SIDE), rng.normal(0, 7, _SIDE))
    metal = 140 + grooves + 25 * np.cos(2 * angle + rng.uniform(0, 2 * np.pi))
    depth = np.minimum(radius - _HOLE, _RIM - radius)
    metal += 45 * np.exp(-((depth - 2) ** 2) / 4)
    light = 45 + depth.clip(0, 1) * (metal - 45) + rng.normal(0, 4, radius.shape)
    return light * rng.uniform(0.75, 1.15)


def _defect(kind: str, rng: "Generator") -> "tuple[Array, float]":
    """How much of each pixel it covers, and by what it multiplies the light there."""
    import numpy as np
    from PIL import Image, ImageDraw, ImageFilter

    pen = ImageDraw.Draw(canvas := Image.new("L", (_SIDE, _SIDE)))
    centre = (1 + 1j) * _SIDE / 2 + (_HOLE + _RIM) / 2 * np.exp(2j * np.pi * rng.random())
    if kind == "crack":
        steps = 3 * np.exp(1j * (rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.6, 11)))
        pen.line([(each.real, each.imag) for each in centre + steps.cumsum()], 255, 1)
    else:
        radii = (3 if kind == "pit" else 14) * rng.uniform(0.6, 1.3, 9)
        corners = centre + radii * np.exp(2j * np.pi * np.arange(9) / 9)
        pen.polygon([(each.real, each.imag) for each in corners], 255)
    blur, gain = {"crack": (0.5, 0.5), "pit": (0.5, 0.55), "stain": (3, 0.7)}[kind]
    return np.asarray(canvas.filter(ImageFilter.GaussianBlur(blur))) / 255, gain
