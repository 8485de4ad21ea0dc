"""What every descriptor gives, and the descriptor for users' own bags."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fisherkit.arrays import BoolArray, FloatArray
from fisherkit.descriptors.scenes import Scene
from fisherkit.images.samples import Bag


@dataclass(frozen=True)
class Patches:
    """Descriptors on one or more grids, grid after grid, each in reading order.

    Attributes:
        descriptors: (n, D).
        positions: (n, 3) of x/W − ½, y/H − ½ and log₂ scale; None for a user's bag.
        grids: The rows and columns of each grid.
        usable: (n,), false outside the mask; None without one.
    """

    descriptors: FloatArray
    positions: FloatArray | None = None
    grids: tuple[tuple[int, int], ...] = ()
    usable: BoolArray | None = None

    def masked(self) -> "Patches":
        """The usable patches alone, which no longer fill grids."""
        if self.usable is None:
            return self
        positions = None if self.positions is None else self.positions[self.usable]
        return Patches(self.descriptors[self.usable], positions)


class Descriptor(Protocol):
    """Turns a scene into patches, in chunks of bounded size."""

    def describe(self, scene: Scene, affine: FloatArray | None = None) -> Iterator[Patches]:
        """With `affine` (length + 1, D), each descriptor x becomes x · affine[:-1] + affine[-1]."""


def project(descriptors: FloatArray, affine: FloatArray | None) -> FloatArray:
    """Apply an `affine` as `Descriptor.describe` defines it."""
    return descriptors if affine is None else np.asarray(descriptors @ affine[:-1] + affine[-1])


@dataclass(frozen=True)
class OwnDescriptors:
    """The descriptors that a bag already holds."""

    def describe(self, scene: Scene, affine: FloatArray | None = None) -> Iterator[Patches]:
        assert isinstance(scene.content, Bag)
        yield Patches(project(scene.content.descriptors, affine))
