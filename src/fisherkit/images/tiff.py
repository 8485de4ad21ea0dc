"""TIFF files of any depth and number of bands."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from fisherkit.arrays import Array
from fisherkit.images.band_axis import BandAxis
from fisherkit.images.formats import open_image
from fisherkit.images.no_data import NO_DATA_TAG, known_values, parse_fill
from fisherkit.images.pil_images import pillow_raster
from fisherkit.images.rasters import (
    DISPLAY_TABLE_NOTE,
    PILLOW_MAX_PIXELS,
    LastBand,
    Raster,
    check_size,
    row_blocks,
    tiff_loss,
    turned_upright,
)
from fisherkit.images.tiff_layout import Layout, check_complete, find_layout, page_values

_PLAIN_COLOURS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_DISPLAY_TABLES = (PHOTOMETRIC.PALETTE, PHOTOMETRIC.MINISWHITE)

_is_reading = ContextVar("is_reading", default=False)
# tifffile complains of no-data tags that are read well here. A program's own calls still hear it.
tifffile.logger().addFilter(
    lambda record: not (_is_reading.get() and "GDAL_NODATA" in record.getMessage())
)


@contextmanager
def quiet_about_no_data() -> Iterator[None]:
    token = _is_reading.set(True)
    try:
        yield
    finally:
        _is_reading.reset(token)


@contextmanager
def open_tiff(file: BinaryIO, band_axis: BandAxis) -> Iterator[Layout]:
    """The layout of a file within the limits, which can be read until the block ends."""
    with quiet_about_no_data(), tifffile.TiffFile(file) as tiff:
        layout = find_layout(tiff, band_axis)
        if needs_conversion(layout):
            check_size(*layout.shape, most_pixels=PILLOW_MAX_PIXELS)
        yield layout


def needs_conversion(layout: Layout) -> bool:
    """Whether Pillow must turn a palette or another colour space into RGB."""
    return layout.page.photometric not in _PLAIN_COLOURS and not _has_display_table(layout)


def read_tiff(file: BinaryIO, band_axis: BandAxis) -> Raster:
    """The first frame with all its bands, upright."""
    with open_tiff(file, band_axis) as layout:
        orientation = layout.page.tags.valueof("Orientation", 1)
        if needs_conversion(layout):
            raster = _converted(file, layout)
        else:
            set_fill(layout.page)
            raster = as_raster(layout, layout.read()).upright(orientation)
        if layout.mask is None:
            return raster
        known = turned_upright(page_values(layout.mask)[..., :1] != 0, orientation)
    return replace(raster, known=known if raster.known is None else known & raster.known)


def _has_display_table(layout: Layout) -> bool:
    """ImageJ saves the colours in which it showed the measurements as if they were the image's."""
    return layout.page.parent.is_imagej and layout.page.photometric in _DISPLAY_TABLES


def _converted(file: BinaryIO, layout: Layout) -> Raster:
    check_complete(layout.page)
    if layout.page.is_subifd:
        raise ValueError("its image lies inside its thumbnail's directory. Save it as plain RGB")
    image = open_image("TIFF", file)
    image.seek(layout.page.index)
    image.load()  # which also turns it upright
    return replace(pillow_raster(image), notes=layout.notes)


def set_fill(page: tifffile.TiffPage) -> float:
    """Tell a page the value of the tiles that a sparse file leaves out, and return it."""
    if (fill := parse_fill(page.tags.valueof(NO_DATA_TAG))) is not None:
        with suppress(OverflowError, ValueError), np.errstate(over="ignore"):
            page.nodata = page.dtype.type(fill)
    return page.nodata


def as_raster(layout: Layout, values: Array) -> Raster:
    """What the stored `values` (H, W, B) of an image or a window mean. It may change them."""
    page, notes = layout.page, layout.notes
    known = known_values(values, parse_fill(page.tags.valueof(NO_DATA_TAG)))
    if page.bitspersample < 8:
        values = values.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    white = 2 ** max(page.bitspersample, 8) - 1 if values.dtype.kind == "u" else 1
    if _has_display_table(layout):
        notes = (*notes, DISPLAY_TABLE_NOTE)
    elif page.photometric == PHOTOMETRIC.MINISWHITE:
        np.subtract(white, values[..., 0], out=values[..., 0])
    raster = Raster(
        values,
        known=known,
        opaque=white if 8 < page.bitspersample < 16 else None,
        lossy=tiff_loss(page.compression),
        notes=notes,
    )
    return _with_alpha(raster, page.extrasamples)


def _with_alpha(raster: Raster, extra_samples: tuple[int, ...]) -> Raster:
    values = raster.values
    if values.shape[2] not in (2, 4):
        return raster
    last_band: LastBand = "data"
    if extra_samples == (EXTRASAMPLE.UNASSALPHA,):
        last_band = "either"
    elif extra_samples == (EXTRASAMPLE.ASSOCALPHA,):
        last_band = "alpha"
        white = raster.white
        for rows in row_blocks(values):
            opacity = np.maximum(values[rows, :, -1:] / np.float32(white), 1e-6)
            colours = values[rows, :, :-1] / opacity
            values[rows, :, :-1] = colours if white == 1 else np.minimum(np.rint(colours), white)
    return replace(raster, last_band=last_band)
