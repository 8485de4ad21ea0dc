"""A pretrained network's files: where they are, their digest, and the input that they ask for."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import huggingface_hub
from huggingface_hub.utils import disable_progress_bars

from fisherkit.errors import InputError
from fisherkit.runtime.progress import notice_once

_CONFIG, _PREPROCESSOR, _WEIGHTS = "config.json", "preprocessor_config.json", "model*.safetensors"
_USUAL_SIDE = 224
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}


class Preprocessing(NamedTuple):
    """Pixels from 0 to 1 are resized to `side` × `side`, less `mean`, over `deviation`."""

    side: int
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


@cache
def download(name: str, revision: str | None) -> Path:
    """The folder of a model on the Hugging Face Hub, which is named after its commit."""
    files = [_CONFIG, _PREPROCESSOR, _WEIGHTS, "model.safetensors.index.json"]
    try:
        with disable_progress_bars():
            folder = huggingface_hub.snapshot_download(
                name, revision=revision, allow_patterns=files
            )
    except Exception as error:  # The client raises its own, its HTTP library's and the system's.
        raise InputError(
            f"{name} is not a folder, and cannot be fetched from the Hugging Face Hub "
            f"({first_line(error)}). Check the name and the connection, or give a local folder."
        ) from error
    return Path(folder)


def digest(folder: Path, name: str) -> str:
    """The SHA-256 of the configuration and the weights."""
    if not (folder / _CONFIG).is_file():
        raise InputError(f"{name} has no {_CONFIG}. Give a folder written by `save_pretrained`.")
    weights = sorted(folder.glob(_WEIGHTS))
    if not weights:
        raise InputError(
            f"{name} has no model.safetensors, and other formats can run code as they load. "
            "Convert it with `save_pretrained`, and give that folder."
        )
    try:
        paths = [folder / _CONFIG, *weights]
        return _digest_files(*((p, p.stat().st_size, p.stat().st_ctime_ns) for p in paths))
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check it.") from error


def preprocessing(folder: Path, name: str) -> Preprocessing:
    """The size and the normalisation that the network was trained with."""
    try:
        if (folder / _PREPROCESSOR).exists():
            given = json.loads((folder / _PREPROCESSOR).read_bytes())
        else:
            notice_once(f"{name} has no {_PREPROCESSOR}, so ImageNet's normalisation is used.")
            given = {"size": json.loads((folder / _CONFIG).read_bytes()).get("image_size")}
        crop = given.get("crop_size") if given.get("do_center_crop", True) else None
        size = crop or given.get("size") or _USUAL_SIDE
        side = size.get("shortest_edge") or size["height"] if isinstance(size, dict) else size
        if not given.get("do_normalize", True):
            given |= {"image_mean": 0.0, "image_std": 1.0}
        mean, deviation = (_per_band(given.get(key, usual)) for key, usual in _IMAGENET.items())
        return Preprocessing(int(side), mean, deviation)
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(
            f"Cannot read the image size and normalisation of {name} ({first_line(error)}). "
            f"Check its {_PREPROCESSOR} and {_CONFIG}."
        ) from error


def first_line(error: Exception) -> str:
    """Another library's reason, short enough for one message."""
    return (str(error).strip().partition("\n")[0] or type(error).__name__).rstrip(".")[:200]


def _per_band(values: Any) -> tuple[float, ...]:
    return tuple(map(float, values if isinstance(values, list | tuple) else [values]))


@cache
def _digest_files(*stamps: tuple[Path, int, int]) -> str:
    hasher = hashlib.sha256()
    for path, _, _ in stamps:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: hasher)
    return hasher.hexdigest()
