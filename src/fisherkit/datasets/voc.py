"""The PASCAL VOC layout: JPEGImages/ID.jpg and ImageSets/Main/CLASS_SPLIT.txt."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from fisherkit.datasets.folders import FileIndex, LabelledFile, as_prefix, list_files
from fisherkit.datasets.table_cells import read_text
from fisherkit.errors import InputError

_LISTS = Path("ImageSets", "Main")
_PRESENT, _DIFFICULT, _ABSENT = "1", "0", "-1"


def find_voc_root(folder: Path) -> Path | None:
    """`folder`, or the one year's folder below it, if it has the VOC layout."""
    if (folder / _LISTS).is_dir():
        return folder
    patterns = ("VOC*", "VOCdevkit/VOC*")
    roots = sorted(
        root for pattern in patterns for root in folder.glob(pattern) if (root / _LISTS).is_dir()
    )
    if len(roots) > 1:
        raise InputError(f"{folder} holds several VOC sets. Give one of them, such as {roots[0]}.")
    return roots[0] if roots else None


def voc_splits(root: Path) -> dict[str, dict[str, Path]]:
    """For each split that has labels, the list of each class."""
    lists = {
        path.stem: path
        for path in sorted((root / _LISTS).glob("*.txt"))
        if not path.name.startswith(".")
    }
    splits: dict[str, dict[str, Path]] = defaultdict(dict)
    for stem, path in lists.items():
        # Classes and splits may both contain "_": a split's own list says where to cut.
        cuts = [place for place, character in enumerate(stem) if character == "_"]
        if cuts and not any(other.endswith(f"_{stem}") and _is_bare(path) for other in lists):
            known = (cut for cut in cuts if (own := lists.get(stem[cut + 1 :])) and _is_bare(own))
            cut = next(known, cuts[-1])
            splits[stem[cut + 1 :]][stem[:cut]] = path
    if not splits:
        raise InputError(
            f"{root / _LISTS} has no class lists. Add one for each class and split, "
            "such as cat_train.txt, with an image's name and 1, 0 or -1 on each line."
        )
    return dict(splits)


def read_voc_split(root: Path, class_lists: dict[str, Path]) -> list[LabelledFile]:
    """The images of one split with their labels, in the order of the lists."""
    images = root / "JPEGImages"
    absolute, shown = as_prefix(images.absolute()), as_prefix(images)
    index = FileIndex(list_files(images))
    closest = cache(lambda name: index.closest(name.split("/"), name.count("/") + 1))
    flags_of: dict[str, dict[str, str]] = defaultdict(dict)
    for label, path in class_lists.items():
        for line, name, flag in _read_class_list(path):
            if len(found := closest(name)) != 1:
                problem = "has several images" if found else "has no image"
                raise InputError(
                    f"{path}, line {line}: {images} {problem} named {name}. "
                    "Keep exactly one, or remove the name from the lists."
                )
            if flags_of[found[0]].setdefault(label, flag) != flag:
                raise InputError(f"{path}, line {line}: {name} had another flag above. Keep one.")

    files = [
        LabelledFile(
            absolute + relative,
            shown + relative,
            frozenset(label for label, flag in flags.items() if flag == _PRESENT),
            frozenset(label for label, flag in flags.items() if flag == _DIFFICULT),
        )
        for relative, flags in flags_of.items()
    ]
    if not any(file.labels for file in files):
        example = next(iter(class_lists.values()))
        raise InputError(f"No image is flagged 1 in lists such as {example}. Choose another split.")
    return files


def _is_bare(path: Path) -> bool:
    """Whether a list holds names alone, as a split's own list does."""
    return len(read_text(path).lstrip().partition("\n")[0].split()) == 1


def _read_class_list(path: Path) -> Iterator[tuple[int, str, str]]:
    for line, text in enumerate(read_text(path).splitlines(), start=1):
        if fields := text.strip().rsplit(maxsplit=1):
            if len(fields) != 2 or fields[1] not in (_PRESENT, _DIFFICULT, _ABSENT):
                raise InputError(
                    f"{path}, line {line}: {text!r:.60} should be an image's name, "
                    "then 1 (present), 0 (difficult) or -1 (absent)."
                )
            yield line, fields[0], fields[1]
