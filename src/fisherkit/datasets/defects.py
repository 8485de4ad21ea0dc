"""Folders of good and defective parts: the MVTec layout, or plain `good` and `bad`."""

import logging
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from fisherkit.datasets.folders import list_files, read_class_folders, some_of, subfolders
from fisherkit.errors import InputError
from fisherkit.images.samples import Sample

logger = logging.getLogger("fisherkit")

_GOOD = ("good", "ok", "normal")
_TRUTH = "ground_truth"


class Part(NamedTuple):
    """A test image, the folder that it lies in, and the file that shows its defects, if any."""

    sample: Sample
    folder: str
    is_defective: bool
    truth: Path | None


def good_folder(folder: Path) -> Path:
    """The folder of good training images: itself, unless it is the root of a set."""
    inner = _child(folder, "train") or folder
    inner = _child(inner, *_GOOD) or inner
    if inner != folder:
        logger.info("Learning from %s only.", inner)
    return inner


def find_parts(data: Path, exclude: Path | None = None) -> list[Part]:
    """The test images of a set. Each folder but the good one holds defective parts."""
    if not data.is_dir():
        raise InputError(f"There is no folder at {data}. Give one that holds `good` and `bad`.")
    test = _child(data, "test") or data
    if _child(test, *_GOOD) is None:
        raise InputError(
            f"{test} has no folder named `good`. Put good parts in `good`, and defective ones in "
            "`bad` or in a folder for each kind of defect."
        )
    files = [
        (file, Path(file.path).relative_to(test.absolute()).with_suffix(""))
        for file in read_class_folders(test, exclude)
        if str(file.labels).lower() not in (_TRUTH, "train")
    ]
    truth = _child(test, _TRUTH)
    if truth is None and test.resolve().name.lower() == "test":
        truth = _child(test.resolve().parent, _TRUTH)
    drawn = {
        Path(name).with_name(Path(name).stem.removesuffix("_mask")): truth / name
        for name in (list_files(truth) if truth else [])
        if truth and Path(name).stem != "_mask"
    }
    bad = [key for _, key in files if key.parts[0].lower() not in _GOOD]
    stems = Counter(key.name for key in bad)
    truths = {
        key: drawn.get(key) or (drawn.get(Path(key.name)) if stems[key.name] == 1 else None)
        for key in bad
    }
    if truth and (missing := [str(key) for key in truths if truths[key] is None]):
        logger.warning(
            "Left out of the pixel AUROC, having no mask in %s: %s.", truth, some_of(missing)
        )
    return [
        Part(Sample(Path(file.path), file.name), str(file.labels), key in truths, truths.get(key))
        for file, key in files
    ]


def _child(folder: Path, *names: str) -> Path | None:
    held = subfolders(folder) if folder.is_dir() else []
    return next((folder / each for each in held if each.lower() in names), None)
