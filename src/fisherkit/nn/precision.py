"""Keeps a GPU in float32. With TF32's 10 bits, its vectors could not share the CPU's cache."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from fisherkit.forking import fork_safe_lock

_lock = fork_safe_lock()
_holders: list[object] = []
_restore = ExitStack()


@contextmanager
def full_float32() -> Iterator[None]:
    """Turn TF32 off. The switches are process-wide, so it lasts until the last holder leaves."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    with _lock:
        if not _holders:
            _restore.enter_context(_without_tf32(cudnn, cudnn.conv, cudnn.rnn))
            _restore.enter_context(_without_tf32(matmul, matmul))
        _holders.append(None)
    try:
        yield
    finally:
        with _lock:
            _holders.pop()
            if not _holders:
                _restore.close()


@contextmanager
def _without_tf32(library: Any, *operations: Any) -> Iterator[None]:
    """PyTorch has an old switch and a new one, and raises an error where the two disagree."""
    before = [operation.fp32_precision for operation in operations]
    library.allow_tf32 = False
    for operation in operations:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        library.allow_tf32 = "tf32" in before
        for operation, precision in zip(operations, before, strict=True):
            operation.fp32_precision = precision
