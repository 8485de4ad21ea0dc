"""Fashion-MNIST as folders of PNG files, from Debian's package dataset-fashion-mnist."""

import gzip
from pathlib import Path

import numpy as np
from PIL import Image

SOURCE = Path("/usr/share/datasets/fashion-mnist")


def write_folders(work: Path, n_train: int = 60_000, n_test: int = 10_000) -> Path:
    """A folder with the first images of `train` and `test`. It is written once."""
    folder = work / f"fashion-{n_train}-{n_test}"
    if (folder / ".complete").exists():
        return folder
    for part, prefix, count in (("train", "train", n_train), ("test", "t10k", n_test)):
        images = _read(f"{prefix}-images-idx3-ubyte.gz", header=16).reshape(-1, 28, 28)
        labels = _read(f"{prefix}-labels-idx1-ubyte.gz", header=8)
        for label in np.unique(labels):
            (folder / part / str(label)).mkdir(parents=True, exist_ok=True)
        for row in range(count):
            Image.fromarray(images[row]).save(folder / part / str(labels[row]) / f"{row}.png")
    (folder / ".complete").touch()
    return folder


def _read(name: str, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((SOURCE / name).read_bytes()), np.uint8, offset=header)
