"""A frozen pretrained network, from pictures to a pooled vector and a grid of tokens."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from fisherkit.arrays import BoolArray, FloatArray
from fisherkit.errors import InputError
from fisherkit.forking import fork_safe_lock
from fisherkit.images.samples import Picture
from fisherkit.nn.backbones.files import first_line, quiet_transformers
from fisherkit.nn.backbones.preprocessing import Preprocessing
from fisherkit.nn.backbones.products import NumpyProducts
from fisherkit.nn.gpu.accelerator import on_gpu
from fisherkit.runtime.blas import single_threaded_blas

_CPU_BATCH = 4  # the activations of more would not stay in cache
_LOADING = fork_safe_lock()


class LoadedBackbone:
    """A vision model of `transformers`, which any number of threads may run at once."""

    def __init__(self, folder: Path, preprocessing: Preprocessing, device: str) -> None:
        self._side, self._device = preprocessing.side, torch.device(device)
        self._bands = list(preprocessing.bands)
        self._mean = torch.tensor(preprocessing.mean, device=device)[:, None, None]
        self._deviation = torch.tensor(preprocessing.deviation, device=device)[:, None, None]
        self._module = _read_module(folder).to(device, memory_format=torch.channels_last)
        with torch.inference_mode():
            ramp = torch.linspace(-1, 1, 3 * self._side**2, device=device)
            first, again = (self._forward(ramp.view(1, 3, self._side, -1))[1] for _ in range(2))
        if not torch.allclose(first, again, rtol=1e-3, atol=1e-3):
            raise ValueError("it gives another output each time")
        self.width: int = first.shape[-1]

    def run(self, pictures: Sequence[Picture]) -> list[tuple[FloatArray, FloatArray]]:
        """Each picture's pooled vector (width,) and tokens (rows, columns, width)."""
        size = _CPU_BATCH if self._device.type == "cpu" else max(1, len(pictures))
        outputs: list[tuple[FloatArray, FloatArray]] = []
        with _one_thread(), _computing_on(self._device.type), torch.inference_mode():
            for start in range(0, len(pictures), size):
                batch = torch.cat([self._input(each) for each in pictures[start : start + size]])
                pooled, tokens = self._forward(batch)
                outputs += zip(pooled.cpu().numpy(), tokens.cpu().numpy(), strict=True)
        return outputs

    def _input(self, picture: Picture) -> torch.Tensor:
        """(1, 3, side, side): all of the picture, so that tokens cover what patches do."""
        planes = torch.tensor(picture.pixels, device=self._device).permute(2, 0, 1)
        planes = (planes.expand(3, -1, -1)[self._bands] - self._mean) / self._deviation
        if picture.mask is not None:
            # Every token sees every pixel, so what lies outside is painted over.
            planes *= torch.tensor(picture.mask, device=self._device)
        return interpolate(planes[None], (self._side,) * 2, mode="bicubic", antialias=True)

    def _forward(self, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        batch = batch.contiguous(memory_format=torch.channels_last)
        with NumpyProducts() if self._device.type == "cpu" else nullcontext():
            hidden = self._module(pixel_values=batch).last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean(dim=(2, 3)), hidden.permute(0, 2, 3, 1)
        # A transformer's class token and registers come before its square of patch tokens.
        side = math.isqrt(hidden.shape[1])
        n_leading = hidden.shape[1] - side**2
        pooled = hidden[:, 0] if n_leading else hidden.mean(dim=1)
        return pooled, hidden[:, n_leading:].unflatten(1, (side, side))


def load_backbone(
    name: str, folder: Path, digest: str, preprocessing: Preprocessing, device: str
) -> LoadedBackbone:
    """The network in a folder, which is read once for each `digest` of its files."""
    with _LOADING:
        return _open_network(name, folder, digest, preprocessing, device)


def mostly_inside(mask: BoolArray, grid: tuple[int, int]) -> BoolArray:
    """(rows × columns,): whether most of each token's cell lies inside the mask (H, W)."""
    with _one_thread():
        shares = adaptive_avg_pool2d(torch.tensor(mask, dtype=torch.float32)[None], grid)
    return shares.numpy().ravel() > 0.5


@lru_cache(maxsize=4)
def _open_network(
    name: str, folder: Path, digest: str, preprocessing: Preprocessing, device: str
) -> LoadedBackbone:
    try:
        with _one_thread(), quiet_transformers(), _computing_on(device):
            return LoadedBackbone(folder, preprocessing, device)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each architecture fails in its own way.
        raise InputError(
            f"{name} cannot be used as a pretrained network ({first_line(error)}). Give an image "
            "model that transformers has code for, such as facebook/dinov2-small."
        ) from error


def _computing_on(device: str) -> AbstractContextManager[None]:
    return nullcontext() if device == "cpu" else on_gpu()


def _read_module(folder: Path) -> Any:
    module, report = transformers.AutoModel.from_pretrained(
        folder,
        dtype=torch.float32,
        use_safetensors=True,
        trust_remote_code=False,
        local_files_only=True,
        output_loading_info=True,
    )
    # Missing weights are drawn at random. A classifier's checkpoint has no pooler, which is unused.
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise ValueError(f"its files lack {len(missing)} weights, such as {missing[0]}")
    if hasattr(module, "vision_model"):  # of a model of images and text
        module = module.vision_model
    elif module.main_input_name != "pixel_values":
        raise ValueError("it does not take images")
    return module.eval()


@contextmanager
def _one_thread() -> Iterator[None]:
    """Jobs run side by side, and PyTorch's rounding depends on how many threads each has."""
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with single_threaded_blas:
            yield
    finally:
        torch.set_num_threads(n_threads)
