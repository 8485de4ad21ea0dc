"""Fisher vectors in PyTorch."""

from fisherkit.errors import import_extra

import_extra("torch", "torch", "fisherkit.nn")

from fisherkit.nn.pooling import FisherPooling  # noqa: E402

__all__ = ["FisherPooling"]
