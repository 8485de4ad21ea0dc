"""fisherkit demo"""

from importlib import import_module
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Annotated

from fisherkit.cli.commands import option
from fisherkit.cli.evaluate import evaluate
from fisherkit.cli.options import (
    CpuOptions,
    ImageOptions,
    Json,
    LabelOptions,
    ModelOptions,
    RunOptions,
    SettingOptions,
)
from fisherkit.cli.train import train
from fisherkit.errors import InputError

# Beside "classify", each has a function `demo(out, run, as_json)` in its group's package.
_TASKS = ("classify", "map", "anomaly")
_TILE = 96
_STRIDES = {"train": 64, "test": 80}
_TRAINING_SHARE = 0.6  # of a photo's width


def demo(
    *,
    task: Annotated[
        str, option("|".join(_TASKS), "What to show. [default: classify]")
    ] = "classify",
    out: Annotated[
        Path, option("DIR", "Where the images, model and report go. [default: fisherkit-demo]")
    ] = Path("fisherkit-demo"),
    run: RunOptions,
    as_json: Json = False,
) -> None:
    """Train, evaluate and write a report on sample photos, offline."""
    if task not in _TASKS:
        raise InputError(f"--task is {task}. Give one of {', '.join(_TASKS)}.")
    if task == "classify":
        _classify(out, run, as_json)
    elif run.cache is not None or run.device not in (None, "cpu"):
        raise InputError(f"--task {task} uses neither a cache nor a GPU. Leave those options out.")
    else:
        on_cpu = CpuOptions(run.jobs, run.memory, run.scheduler)
        import_module(f"{__package__}.{task}.demo").demo(out, on_cpu, as_json)


def _classify(out: Path, run: RunOptions, as_json: bool) -> None:
    import logging

    logger = logging.getLogger("fisherkit")
    cut_tiles(out)
    model, report = out / "demo.fisher", out / "report.html"
    labels, images = LabelOptions(), ImageOptions()
    logger.info("$ fisherkit train %s --out %s", out / "train", model)
    train(
        out / "train",
        out=model,
        model=ModelOptions(),
        settings=SettingOptions(),
        labels=labels,
        images=images,
        run=run,
        as_json=as_json,
    )
    logger.info("\n$ fisherkit evaluate %s %s --report %s", model, out / "test", report)
    evaluate(
        model, out / "test", report=report, labels=labels, images=images, run=run, as_json=as_json
    )
    if not as_json:
        print(
            f"\nOpen {report} to see the results.\n"
            "For your own images, put each class in a folder of its own, and run:\n"
            "  fisherkit train my-images --out my-model.fisher"
        )


def cut_tiles(folder: Path) -> None:
    """Training tiles from the left of each photo, and test tiles from the rest of it."""
    from PIL import Image

    from fisherkit.storage.atomic import atomic_output, make_folder

    held = files(__package__).joinpath("photos").iterdir()
    photos = {each.name.removesuffix(".jpg"): each for each in held if each.name.endswith(".jpg")}
    for part in _STRIDES:
        for other in (folder / part).glob("[!.]*"):
            if other.name not in photos:
                raise InputError(
                    f"{folder} holds other data, such as {other}, which the demo would mix its "
                    "own with. Give --out a new folder."
                )
    for name, photo in sorted(photos.items()):
        with photo.open("rb") as file:
            image = Image.open(file).convert("RGB")
        border = round(_TRAINING_SHARE * image.width)
        for part, (left, right) in {"train": (0, border), "test": (border, image.width)}.items():
            place, stride = folder / part / name, _STRIDES[part]
            make_folder(place)
            columns = range(left, right - _TILE + 1, stride)
            for x, y in product(columns, range(0, image.height - _TILE + 1, stride)):
                with atomic_output(place / f"{x}-{y}.png") as temporary:
                    image.crop((x, y, x + _TILE, y + _TILE)).save(
                        temporary, "PNG", compress_level=1
                    )
