"""A small residual ConvNet, trained from scratch for a given time."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from fisherkit.datasets.targets import NEITHER, POSITIVE, Targets
from fisherkit.images.samples import Sample

SIDE, _SHIFT, _BATCH, _PEAK_RATE, _WARM_UP = 64, 6, 32, 3e-3, 0.15


class _Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _network(n_classes: int) -> nn.Module:
    return nn.Sequential(
        _layer(3, 32, stride=2),
        _layer(32, 64, stride=2),
        _Residual(_layer(64, 64)),
        _layer(64, 128, stride=2),
        _Residual(_layer(128, 128)),
        _layer(128, 256, stride=2),
        _Residual(_layer(256, 256)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(256, n_classes),
    ).to(memory_format=torch.channels_last)


def _read(samples: Sequence[Sample]) -> torch.Tensor:
    def read(sample: Sample) -> np.ndarray:
        with Image.open(sample.source) as image:
            return np.asarray(image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        pixels = torch.from_numpy(np.stack(list(pool.map(read, samples))))
    return (pixels.permute(0, 3, 1, 2) / 255 - 0.45) / 0.25


def _logits(network: nn.Module, images: torch.Tensor) -> torch.Tensor:
    # Far more steps in the same time, where the CPU has bfloat16.
    with torch.autocast("cpu", enabled=torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        return network(images.contiguous(memory_format=torch.channels_last)).float()


def _loss(logits: torch.Tensor, labels: torch.Tensor, multilabel: bool) -> torch.Tensor:
    if not multilabel:
        return functional.cross_entropy(logits, labels.argmax(dim=1), label_smoothing=0.1)
    is_positive, counts = (labels == POSITIVE).float(), (labels != NEITHER).float()
    return functional.binary_cross_entropy_with_logits(logits, is_positive, counts)


def train(samples: Sequence[Sample], targets: Targets, seconds: float) -> tuple[nn.Module, float]:
    """The network and its epochs. Reading counts as time, and the step size follows the clock."""
    torch.manual_seed(0)
    network = _network(len(targets.classes))
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    deadline = time.perf_counter() + seconds
    images = functional.pad(_read(samples), (_SHIFT,) * 4, mode="reflect")
    labels, started, n_seen = torch.tensor(targets.matrix), time.perf_counter(), 0
    while (now := time.perf_counter()) < deadline:
        done = (now - started) / (deadline - started)
        rate = min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        optimiser.param_groups[0]["lr"] = _PEAK_RATE * rate
        rows = torch.randint(len(images), (_BATCH,))
        y, x = torch.randint(2 * _SHIFT + 1, (2,)).tolist()
        batch = images[rows, :, y : y + SIDE, x : x + SIDE]
        batch[: _BATCH // 2] = batch[: _BATCH // 2].flip(3)
        optimiser.zero_grad()
        _loss(_logits(network, batch), labels[rows], targets.multilabel).backward()
        optimiser.step()
        n_seen += _BATCH
    return network.eval(), n_seen / len(images)


@torch.inference_mode()
def predict(network: nn.Module, samples: Sequence[Sample]) -> np.ndarray:
    """The logits (n, classes)."""
    return torch.cat([_logits(network, batch) for batch in _read(samples).split(128)]).numpy()
