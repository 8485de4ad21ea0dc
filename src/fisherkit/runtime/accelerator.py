"""What stages ask of a GPU. `fisherkit.nn.gpu` provides it."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any, Protocol

from fisherkit.arrays import FloatArray, Rows
from fisherkit.errors import InputError, import_extra


class Accelerator(Protocol):
    """Twins of the heavy steps, equal to them up to rounding. Arrays come and go as NumPy's.

    Any thread may call them.
    """

    device: Any

    def has_twin(self, channel: Any) -> bool:
        """Whether `encode` takes this channel."""

    def encode(self, channels: Sequence[Any], scenes: Sequence[Any]) -> list[FloatArray]:
        """As each channel's `encode`."""

    def expectation(self, descriptors: FloatArray, weights: FloatArray | None) -> Any:
        """As `encoding.em.expectation_on_cpu`."""

    def gram(self, strips: Iterable[FloatArray]) -> FloatArray:
        """The exactly symmetric dot products (n, n) of rows that come in strips (n, ·)."""

    def eigenvectors_in_place(self, matrix: FloatArray) -> FloatArray:
        """As `runtime.eigensolver.eigenvectors_in_place`."""

    def combine(self, rows: Rows, coefficients: FloatArray, out: FloatArray) -> None:
        """`out = coefficients.T @ rows`."""

    def project(self, rows: Rows, axes: FloatArray) -> FloatArray:
        """`rows @ axes.T`, (n, m). `axes` (m, d) is sent once, so it must never change."""

    def outputs(
        self, weights: Sequence[FloatArray], biases: Sequence[FloatArray], rows: Rows
    ) -> FloatArray:
        """The last output of `heads.layers.forward`, for all the rows."""

    def descent(
        self, mlp: Any, state: dict[str, Any]
    ) -> AbstractContextManager[Callable[..., float]]:
        """A twin of the `MLP`'s step. `state` is brought up to date when the block ends."""


def open_device(device: str) -> Accelerator | None:
    """The accelerator of a GPU, None for the CPU, or an error that says what is missing."""
    name = str(device).strip().lower()
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise InputError(
            f"There is no device {device!r}. Give cpu, cuda, or one GPU by number, such as cuda:1."
        )
    if name == "cpu":
        return None
    import_extra("torch", "torch", f"The device {name}")
    # By name, as saved kinds are: the stages that it imitates lie above this module.
    return import_module("fisherkit.nn.gpu.accelerator").open_accelerator(name)
