"""Retrieval tasks made from training photos: other views of a scene, and near-copies of a file."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

VIEWS = 4
COPIES = {
    "resized": "half the width and height",
    "recompressed": "JPEG quality 30",
    "cropped": "10% of the width and height cut, evenly",
    "cropped_corner": "the same, cut from two sides",
    "all_three": "cropped, resized and recompressed",
}

_CORNERS = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]]) / 2  # in the order of Pillow's QUAD


def training_photos(data: Path, count: int) -> list[Path]:
    """Photos of the VOC and Caltech-101 training parts in turn, in a fixed random order."""
    names = (data / "voc2007/ImageSets/Main/train.txt").read_text().split()
    voc = [data / f"voc2007/JPEGImages/{name}.jpg" for name in names]
    caltech = sorted((data / "caltech101/train").glob("*/*.jpg"))
    rng = np.random.default_rng(0)
    pairs = zip(rng.permutation(voc), rng.permutation(caltech), strict=False)
    return [photo for pair in pairs for photo in pair][:count]


def write_views(photos: list[Path], folder: Path) -> list[Path]:
    """Four views of each photo, numbered as the UKB protocol wants them."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"view{number:05}.jpg" for number in range(VIEWS * len(photos))]
    for number, path in enumerate(paths):
        if not path.exists():
            photo = Image.open(photos[number // VIEWS]).convert("RGB")
            rng = np.random.default_rng(number)
            _relit(_moved(photo, rng), rng).save(path, quality=85)
    return paths


def write_copy(photo: Path, kind: str, folder: Path) -> Path:
    """One of the `COPIES`."""
    image = Image.open(photo).convert("RGB")
    width, height = image.size
    if kind in ("cropped", "cropped_corner", "all_three"):
        start = 0 if kind == "cropped_corner" else 0.05
        image = image.crop(tuple(np.repeat([start, start + 0.9], 2) * (image.size * 2)))
    if kind in ("resized", "all_three"):
        image = image.resize((width // 2, height // 2), Image.Resampling.LANCZOS)
    path = folder / kind / f"{photo.parent.name}-{photo.stem}.jpg"
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=30 if kind in ("recompressed", "all_three") else 90)
    return path


def _moved(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """A tilted, turned and shifted window within the photo, at the photo's size."""
    angle = np.radians(rng.normal(0, 20))
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    size = np.array(photo.size)
    corners = ((_CORNERS + rng.uniform(-0.15, 0.15, (4, 2))) * size) @ turn
    corners -= corners.min(axis=0)
    corners *= rng.uniform(0.7, 1) * (size / corners.max(axis=0)).min()
    corners += rng.random(2) * (size - corners.max(axis=0))
    return photo.transform(
        photo.size, Image.Transform.QUAD, corners.ravel().tolist(), Image.Resampling.BICUBIC
    )


def _relit(view: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Another focus, exposure, white balance and tone curve, uneven light, and sensor noise."""
    values = np.asarray(view.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1)))) / 255
    y, x = np.ogrid[-0.5 : 0.5 : view.height * 1j, -0.5 : 0.5 : view.width * 1j]
    light = rng.normal(0, 0.15) + rng.normal(0, 0.2) * x + rng.normal(0, 0.2) * y
    values = values ** np.exp(rng.normal(0, 0.15)) * np.exp(
        light[..., None] + rng.normal(0, 0.04, 3)
    )
    values += rng.normal(0, 0.005, values.shape)
    return Image.fromarray((255 * values.clip(0, 1)).round().astype(np.uint8))
