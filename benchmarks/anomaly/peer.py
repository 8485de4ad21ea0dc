"""A detector after PatchCore (Roth et al., 2022): neighbours among a ResNet-50's cells."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch.nn import functional
from transformers import AutoModel

SIDE, BANK_CELLS = 256, 15_000
_VALUES_A_STAGE, _BLUR = 512, 4
_MEAN, _DEVIATION = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


class Peer:
    """Its bank is a random sample of the cells of `good`. It runs on one core."""

    def __init__(self, good: Sequence[Path]) -> None:
        torch.set_num_threads(1)
        self._network = AutoModel.from_pretrained("microsoft/resnet-50").eval()
        rng, share = np.random.default_rng(0), math.ceil(BANK_CELLS / len(good))
        drawn = [cells[rng.permutation(len(cells))[:share]] for cells in map(self.cells, good)]
        self._bank = torch.cat(drawn)[:BANK_CELLS]
        self._squares = self._bank.square().sum(dim=1)

    @torch.inference_mode()
    def cells(self, path: Path) -> torch.Tensor:
        """(32 · 32, 1024), from stages 2 and 3."""
        with Image.open(path) as image:
            small = image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR)
        pixels = (np.asarray(small, np.float32) / 255 - _MEAN) / _DEVIATION
        first, second, third, _ = self._network.encoder.stages
        fine = second(first(self._network.embedder(torch.tensor(pixels).permute(2, 0, 1)[None])))
        stages = []
        for grid in (fine, third(fine)):
            grid = functional.avg_pool2d(grid, 3, 1, 1)
            grid = functional.interpolate(grid, fine.shape[2:], mode="bilinear")
            stages.append(grid[0].flatten(1).T.unflatten(1, (_VALUES_A_STAGE, -1)).mean(dim=2))
        return torch.cat(stages, dim=1)

    @torch.inference_mode()
    def inspect(self, path: Path) -> tuple[float, np.ndarray]:
        """The image's score, and a map of its size."""
        cells = self.cells(path)
        # NumPy's BLAS is quicker than PyTorch's on AMD's processors.
        products = torch.from_numpy((-2 * cells).numpy() @ self._bank.numpy().T)
        squares = products.add_(self._squares).amin(dim=1) + cells.square().sum(dim=1)
        distances = squares.clamp(min=0).sqrt().reshape(1, 1, SIDE // 8, -1)
        enlarged = functional.interpolate(distances, (SIDE, SIDE), mode="bilinear")[0, 0]
        smooth = Image.fromarray(ndimage.gaussian_filter(enlarged.numpy(), _BLUR))
        with Image.open(path) as image:
            values = np.asarray(smooth.resize(image.size, Image.Resampling.BILINEAR))
        return float(distances.max()), values
