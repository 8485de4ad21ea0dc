"""Runs `--device cuda` on a GPU if there is one, and the same code on PyTorch's CPU in any case."""

import numpy as np
import pytest
import torch

from fisherkit.nn.gpu import accelerator

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(params=["torch-cpu", pytest.param("gpu", marks=needs_gpu)])
def cuda(request, monkeypatch):
    """The name to give as `device`."""
    if request.param == "torch-cpu":
        stand_in = accelerator.TorchAccelerator(torch.device("cpu"))
        monkeypatch.setattr(accelerator, "open_accelerator", lambda name: stand_in)
    return "cuda"


def cosines(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
