"""TIFF files of any depth and number of bands."""

import math
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from fisherkit.arrays import Array
from fisherkit.data.rasters import FIRST_FRAME_NOTE, LastBand, Raster, check_size, nominal_white

_PLAIN_COLOURS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_MAX_TRAILING_BANDS = 16


def read_tiff(file: BinaryIO) -> Raster | None:
    """The first frame with all its bands; None if it needs a palette or a colour conversion."""
    with tifffile.TiffFile(file) as tiff:
        if not tiff.pages:
            raise ValueError("it is truncated or holds no image")
        page = tiff.pages.first
        check_size(page.imagelength, page.imagewidth, page.samplesperpixel * page.imagedepth)
        if page.photometric not in _PLAIN_COLOURS:
            return None
        series = tiff.series[0]
        values = _first_frame(series)
        has_more = series.size > values.size or len(tiff.series) > 1
        orientation = page.tags.valueof("Orientation", 1)
        no_data = page.tags.valueof("GDAL_NODATA")

    valid = None if no_data is None else (values != float(no_data)).any(axis=2)
    if page.bitspersample < 8:
        values = values.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        white = 2 ** max(page.bitspersample, 8) - 1 if values.dtype.kind == "u" else 1
        values[..., 0] = white - values[..., 0]
    raster = Raster(values, valid=valid, notes=(FIRST_FRAME_NOTE,) if has_more else ())
    return _with_alpha(raster, page.extrasamples).upright(orientation)


def _first_frame(series: tifffile.TiffPageSeries) -> Array:
    """(H, W, B). Pages along a channel axis are bands; along any other they are frames."""
    page = series.keyframe
    if _is_saved_row_by_row(series):
        check_size(*series.shape)
        return series.asarray()
    n_axes = len(series.axes) - len(page.axes)
    numbers = np.arange(math.prod(series.shape[:n_axes])).reshape(series.shape[:n_axes])
    channels = numbers[tuple(slice(None) if a == "C" else 0 for a in series.axes[:n_axes])]
    check_size(page.imagelength, page.imagewidth, page.samplesperpixel * channels.size)
    planes = [_page_values(series[int(number)]) for number in channels.flat]
    return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)


def _is_saved_row_by_row(series: tifffile.TiffPageSeries) -> bool:
    """`tifffile.imwrite` saves an (H, W, 5) array as H pages that are five pixels wide."""
    return (
        series.kind == "shaped"
        and series.axes == "QYX"
        and series.shape[2] <= _MAX_TRAILING_BANDS
        and series.shape[2] < min(series.shape[:2])
    )


def _page_values(page: tifffile.TiffPage) -> Array:
    # JPEG's decoder would make up the missing rows.
    if max(np.add(page.dataoffsets, page.databytecounts)) > page.parent.filehandle.size:
        raise ValueError("it is truncated")
    # One thread: callers already read a file on each core.
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (separate, H, W, interleaved)
    return np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)


def _with_alpha(raster: Raster, extra_samples: tuple[int, ...]) -> Raster:
    values = raster.values
    if values.shape[2] not in (2, 4):
        return raster
    last_band: LastBand = "data"
    if extra_samples == (EXTRASAMPLE.UNASSALPHA,):
        last_band = "either"
    elif extra_samples == (EXTRASAMPLE.ASSOCALPHA,):
        last_band = "alpha"
        white = nominal_white(values)
        opacity = np.maximum(values[..., -1:] / np.float32(white), 1e-6)
        colours = values[..., :-1] / opacity
        values[..., :-1] = colours if white == 1 else np.minimum(np.rint(colours), white)
    return replace(raster, last_band=last_band)
