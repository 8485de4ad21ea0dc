"""Decoded pixels at the depth they were stored in, and what a viewer does with them."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fisherkit.arrays import Array, BoolArray

MAX_PIXELS = 400_000_000
MAX_VALUES = 2_000_000_000
FIRST_FRAME_NOTE = "Only the first frame of a stack or an animation is used."

_BLOCK_VALUES = 1 << 20

LastBand = Literal["data", "alpha", "either"]


@dataclass(frozen=True, slots=True, eq=False)
class Raster:
    """One upright frame.

    Attributes:
        values: (H, W, B) numbers of any real type.
        last_band: "either" where alpha cannot be told from a band such as near infrared: arrays
            do not say, and common TIFF writers label any fourth band as alpha.
        valid: (H, W), false where there is no data; None if there is data everywhere.
        full_size: The file's (height, width), if `values` may have been decoded smaller.
        lossy: Whether the values carry JPEG's noise.
    """

    values: Array
    last_band: LastBand = "data"
    valid: BoolArray | None = None
    full_size: tuple[int, int] | None = None
    lossy: bool = False
    notes: tuple[str, ...] = ()

    @property
    def size(self) -> tuple[int, int]:
        """(height, width) at full resolution."""
        return self.full_size or self.values.shape[:2]

    def upright(self, orientation: int) -> "Raster":
        """Undo an EXIF or TIFF orientation, 1 to 8."""
        if orientation not in range(2, 9):
            return self
        height, width = self.size
        return replace(
            self,
            values=_upright(self.values, orientation),
            valid=None if self.valid is None else _upright(self.valid, orientation),
            full_size=(width, height) if orientation >= 5 else (height, width),
        )

    def looks_like_alpha(self) -> bool:
        """Whether the last band is mostly fully opaque or fully transparent."""
        band = self.values[..., -1]
        opaque = np.count_nonzero(band == _opaque(band))
        return bool(opaque and 2 * (opaque + np.count_nonzero(band == 0)) >= band.size)

    def has_alpha(self, if_unsure: bool) -> bool:
        return if_unsure if self.last_band == "either" else self.last_band == "alpha"

    def over(self, background: float) -> Array:
        """(H, W, B − 1): the other bands laid over `background`, with the last as alpha."""
        colours, alpha = self.values[..., :-1], self.values[..., -1:]
        opaque = _opaque(alpha)
        if alpha.min() >= opaque:
            return colours
        shown = np.empty(colours.shape, colours.dtype)
        if shown.dtype.kind != "f":
            background = min(background, nominal_white(shown))
        rows = max(1, _BLOCK_VALUES // colours[0].size)
        for top in range(0, len(colours), rows):
            block = slice(top, top + rows)
            opacity = np.clip(alpha[block] / np.float32(opaque), 0, 1)
            blend = colours[block] * opacity + background * (1 - opacity)
            shown[block] = blend if shown.dtype.kind == "f" else np.rint(blend)
        return shown


def nominal_white(values: Array) -> float:
    """The value that a viewer shows as white."""
    return 1.0 if values.dtype.kind == "f" else float(np.iinfo(values.dtype).max)


def check_size(height: int, width: int, n_bands: int = 1) -> None:
    """Refuse an image from its header, before memory is spent on it."""
    if height * width * n_bands == 0:
        raise ValueError("it has no pixels")
    if height * width > MAX_PIXELS or height * width * n_bands > MAX_VALUES:
        raise ValueError(
            f"at {width} × {height} it is over the limit of {MAX_PIXELS:,} pixels or "
            f"{MAX_VALUES:,} values in all bands. Cut it into tiles"
        )


def _opaque(alpha: Array) -> float:
    if alpha.dtype.kind == "u" and alpha.itemsize <= 2:
        return nominal_white(alpha)
    # Other types are mostly casts of 8-bit values, or fractions of 1.
    return 255.0 if alpha.max() > 1 else 1.0


def _upright(values: Array, orientation: int) -> Array:
    if orientation >= 5:
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values
