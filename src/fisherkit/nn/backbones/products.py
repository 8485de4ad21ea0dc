"""A network's matrix products on NumPy's BLAS. PyTorch's own runs at half the speed on AMD CPUs."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_POINTWISE = ((0, 0), (1, 1), 1)  # a convolution's padding, dilation and groups


class NumpyProducts(TorchFunctionMode):
    """Within it, this thread's linear layers and 1×1 convolutions use NumPy. Inference only."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not kwargs and function is torch.nn.functional.linear:
            return _linear(*args)
        if not kwargs and function is torch.conv2d and args[4:] == _POINTWISE:
            planes, weight, bias, (down, across) = args[:4]
            if weight.shape[2:] == (1, 1):
                pixels = planes[:, :, ::down, ::across].permute(0, 2, 3, 1)
                return _linear(pixels, weight[:, :, 0, 0], bias).permute(0, 3, 1, 2)
        return function(*args, **(kwargs or {}))


def _linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
    product = torch.from_numpy(x.flatten(0, -2).numpy() @ weight.detach().numpy().T)
    product = product.view(*x.shape[:-1], -1)
    return product if bias is None else product.add_(bias)
