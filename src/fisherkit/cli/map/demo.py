"""fisherkit demo --task map"""

import logging
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from fisherkit.cli.demo_files import write_pictures
from fisherkit.cli.map.evaluate import evaluate
from fisherkit.cli.map.predict import predict
from fisherkit.cli.map.train import train
from fisherkit.cli.options import CpuOptions

if TYPE_CHECKING:
    from fisherkit.arrays import Array

_CLASSES = ("brick", "grass", "gravel", "tissue")
_SIDE, _N_FIELDS, _SPOT_RADIUS = 640, 24, 28
_SCENES = ("scene", "other")


def demo(out: Path, run: CpuOptions, as_json: bool) -> None:
    """Learn from a spot in each field of one patchwork of photos, and map another."""
    scene, labels, other, truth = write_scenes(out)
    model, result, report = out / "map.fisher", out / "other-map.tif", out / "map-report.html"
    names = ",".join(f"{value}={name}" for value, name in enumerate(_CLASSES, start=1))
    tell = logging.getLogger("fisherkit").info
    tell("$ fisherkit map train %s --labels %s --names %s --out %s", scene, labels, names, model)
    train(scene, labels=labels, names=names, out=model, run=run, as_json=as_json)
    tell("\n$ fisherkit map predict %s %s --out %s --preview", model, other, result)
    predict(model, [str(other)], out=result, preview=True, run=run, as_json=as_json)
    tell("\n$ fisherkit map evaluate %s %s --labels %s --report %s", model, other, truth, report)
    evaluate(model, other, labels=truth, report=report, run=run, as_json=as_json)
    if not as_json:
        print(f"\nOpen {report} to see the results.")


def write_scenes(folder: Path) -> list[Path]:
    """A scene and a few spots of labels on it; another, and all its labels."""
    pictures = {}
    for half, name in enumerate(_SCENES):
        pixels, classes, depths = _patchwork(half)
        pictures[folder / f"{name}.png"] = pixels
        pictures[folder / f"{name}-labels.png"] = classes * (half or depths < _SPOT_RADIUS)
    write_pictures(pictures)
    return list(pictures)


def _patchwork(half: int) -> "tuple[Array, Array, Array]":
    """Winding fields from one half of each photo, their classes, and distances to their centres."""
    import numpy as np
    from PIL import Image

    rng = np.random.default_rng(half)
    y, x = np.mgrid[:_SIDE, :_SIDE]
    y, x = y + 14 * np.sin(x / 31), x + 14 * np.sin(y / 43)
    centres = rng.uniform(0, _SIDE, (_N_FIELDS, 2))
    distances = np.array([np.hypot(y - row, x - column) for row, column in centres])
    classes = distances.argmin(axis=0) % len(_CLASSES) + 1
    pixels = np.empty((_SIDE, _SIDE, 3), np.uint8)
    for value, name in enumerate(_CLASSES, start=1):
        with files("fisherkit.cli").joinpath("photos", f"{name}.jpg").open("rb") as file:
            photo = np.array_split(np.array(Image.open(file).convert("RGB")), 2)[half]
        tiled = np.pad(photo, [(0, _SIDE), (0, _SIDE), (0, 0)], "symmetric")[:_SIDE, :_SIDE]
        pixels[classes == value] = tiled[classes == value]
    return pixels, classes, distances.min(axis=0)
