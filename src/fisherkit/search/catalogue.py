"""Which images an index holds, and where they are once the index or the images have moved."""

# Paths are strings here, since a million `Path` objects take several times longer to make.
# ruff: noqa: PTH100, PTH110, PTH118, PTH120

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from fisherkit.arrays import IntArray
from fisherkit.cache.keys import short_digests
from fisherkit.datasets.folders import as_prefix
from fisherkit.images.samples import Sample

_PROBED_NAMES = 16


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The name and content of each row.

    Attributes:
        names: Paths below `root`, with forward slashes; plain names if `root` is None.
        digests: (n,) 64 bits of each sample's digest.
        root: The absolute folder that holds all the files.
        shows_relative: Whether the user named the files by relative paths.
        route: In a saved index, the way from its own folder to `root`.
    """

    names: list[str]
    digests: IntArray
    root: str | None = None
    shows_relative: bool = False
    route: str | None = None

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        """The catalogue of `identified` samples."""
        keys = short_digests(samples)
        if all(isinstance(sample.source, Path) for sample in samples):
            places = [place_of(sample) for sample in samples]
            with suppress(ValueError):  # on several drives
                root = os.path.commonpath({os.path.dirname(place) for place in places})
                start = len(as_prefix(Path(root)))
                names = [place[start:].replace(os.sep, "/") for place in places]
                return cls(names, keys, root, not Path(samples[0].name).is_absolute())
        return cls([sample.name for sample in samples], keys)

    def __len__(self) -> int:
        return len(self.names)

    def keeping(self, rows: IntArray) -> Self:
        return replace(self, names=[self.names[row] for row in rows], digests=self.digests[rows])

    def paths(self, rows: IntArray | None = None) -> list[str]:
        """Paths that open from the current folder: of the given rows, or of all."""
        names = self.names if rows is None else [self.names[row] for row in rows]
        if self.root is None:
            return list(names)
        root = Path(self.root)
        if self.shows_relative and root.is_relative_to(Path.cwd()):
            root = root.relative_to(Path.cwd())
        prefix = as_prefix(root)
        return [prefix + name for name in (names if os.sep == "/" else map(_native, names))]

    def rows_of(self, other: "Catalogue") -> IntArray:
        """For each row of `other`, a row of this catalogue with the same content, or -1."""
        order = np.argsort(self.digests, kind="stable")
        rows = order[np.searchsorted(self.digests, other.digests, sorter=order) % len(self)]
        return np.where(self.digests[rows] == other.digests, rows, -1)

    def saved_at(self, file: str | os.PathLike[str]) -> Self:
        if self.root is not None:
            with suppress(ValueError):  # on another drive
                route = os.path.relpath(self.root, os.path.dirname(os.path.abspath(file)))
                return replace(self, route=route.replace(os.sep, "/"))
        return replace(self, route=None)

    def loaded_from(self, file: str | os.PathLike[str]) -> Self:
        """The images are looked for by their route from `file` first, then where they were."""
        if self.root is None or self.route is None:
            return self
        moved = os.path.abspath(os.path.join(os.path.dirname(os.path.abspath(file)), self.route))
        names = self.names[:: max(1, len(self) // _PROBED_NAMES)]
        # A bag within an HDF5 file is named "file:dataset".
        files = {each for name in names for each in (name, name.partition(":")[0])}

        def n_found(root: str) -> int:
            return sum(os.path.exists(os.path.join(root, name)) for name in files)

        is_moved = n_found(moved) >= max(1, n_found(self.root))
        return replace(self, root=moved if is_moved else self.root, route=None)


def _native(name: str) -> str:
    """With the system's separator, except within the name of an HDF5 dataset."""
    file, colon, member = name.partition(":")
    return file.replace("/", os.sep) + colon + member


def place_of(sample: Sample) -> str:
    """The absolute path of a sample in a file, followed by its dataset if the file has several."""
    path = str(sample.source)
    if f"{os.sep}..{os.sep}" in path:  # after a link, that is not the folder written before it
        path = os.path.join(os.path.realpath(os.path.dirname(path)), Path(path).name)
    member = f":{sample.member}"
    return path + member if sample.member and sample.name.endswith(member) else path
