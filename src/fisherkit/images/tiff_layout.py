"""Which pages of a TIFF file make up its image, and along which axes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from tifffile import FILETYPE, TiffFile, TiffPage, TiffPageSeries

from fisherkit.arrays import Array
from fisherkit.images.band_axis import (
    BANDS_LAST_NOTE,
    FEW_BANDS,
    SETTLE_AXIS,
    BandAxis,
    seems_bands_last,
)
from fisherkit.images.rasters import FIRST_FRAME_NOTE, check_size

_BAND_AXES, _UNNAMED_AXES = "CS", "QI"
_PAGES_NOTE = f"Pages of TIFF files that name no axes are frames. {SETTLE_AXIS} if they are not."
_LARGER_NOTE = (
    "Some TIFF files hold a larger image after the first, which is not marked as a thumbnail and "
    "so is used. Save the larger one in a file of its own to use that."
)


@dataclass(frozen=True)
class Layout:
    """Where the first frame is. Pages along a channel axis are bands; along any other, frames.

    Attributes:
        page: The first page that is neither a thumbnail nor a mask.
        mask: GDAL's internal mask for it.
        series: The array that `page` begins, if it is more than that page.
        axes: A letter for each axis of `series`.
    """

    page: TiffPage
    mask: TiffPage | None
    series: TiffPageSeries | None
    axes: str
    notes: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        """(H, W, B) of the frame."""
        if not self._crosses_pages:
            n_bands = self.page.samplesperpixel * len(self._page_numbers)
            return self.page.imagelength, self.page.imagewidth, n_bands
        sizes = [*zip(self.axes, self._stored_shape, strict=True)]
        n_bands = math.prod(size for axis, size in sizes if axis in _BAND_AXES)
        return dict(sizes)["Y"], dict(sizes)["X"], n_bands

    @property
    def n_decoded(self) -> int:
        """How many values must be decoded to get the frame."""
        if self._crosses_pages:
            return math.prod(self._stored_shape)
        return math.prod(self.shape) * self.page.imagedepth

    def read(self) -> Array:
        """(H, W, B)."""
        if self.series is not None and self._crosses_pages:
            kept = [axis for axis in self.axes if axis in "YX" + _BAND_AXES]
            whole = self.series.asarray(maxworkers=1).reshape(self._stored_shape)
            frame = whole[tuple(slice(None) if axis in kept else 0 for axis in self.axes)]
            frame = np.moveaxis(frame, (kept.index("Y"), kept.index("X")), (0, 1))
            return frame.reshape(self.shape)
        planes = [self._plane(number) for number in self._page_numbers]
        return planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)

    def band_pages(self, level: int) -> list[TiffPage]:
        """The pages of the frame at a level of its pyramid; none unless each is a whole plane."""
        if self._crosses_pages or self.page.imagedepth > 1:
            return []
        series, tiff = self.series, self.page.parent
        if level:
            series = series or _series_of(self.page, tiff)
            levels = [] if series is None else series.levels
            if level >= len(levels):
                raise ValueError(f"it has no level {level}, only 0 to {max(1, len(levels)) - 1}")
            series = levels[level]
        if series is None:
            return [self.page]
        pages = [series[number] if number < len(series) else None for number in self._page_numbers]
        return pages if all(page is not None and page.parent is tiff for page in pages) else []

    @property
    def _stored_shape(self) -> tuple[int, ...]:
        return (self.page if self.series is None else self.series).shape

    @property
    def _crosses_pages(self) -> bool:
        """`tifffile.imwrite` saves an (H, W, 5) array as H pages that are five pixels wide."""
        tail = self.axes[-len(self.page.axes) :]
        is_moved = any(tail.find(axis) != self.page.axes.find(axis) for axis in "YX")
        return is_moved and "Y" in self.axes and "X" in self.axes

    @property
    def _page_numbers(self) -> list[int]:
        axes = self.axes[: -len(self.page.axes)]
        shape = self._stored_shape[: len(axes)]
        numbers = np.arange(math.prod(shape)).reshape(shape)
        return np.ravel(
            numbers[tuple(slice(None) if a in _BAND_AXES else 0 for a in axes)]
        ).tolist()

    def _plane(self, number: int) -> Array:
        series, page = self.series, self.page
        if series is None:
            return page_values(page)
        if number < len(series):
            if series[number] is None:
                raise ValueError("some of its bands are missing, or lie in other files")
            return page_values(series[number])
        # ImageJ may describe only the first page, and lays the others behind it.
        file = page.parent.filehandle
        if series.dataoffset is None or series.dataoffset + (number + 1) * page.nbytes > file.size:
            raise ValueError("it is truncated")
        file.seek(series.dataoffset + number * page.nbytes)
        values = file.read_array(page.parent.byteorder + page.dtype.char, page.size)
        return _bands_last(values.reshape(page.shaped))


def find_layout(tiff: TiffFile, band_axis: BandAxis, is_limited: bool = True) -> Layout:
    """The layout of an image, from the tags alone. One that is read whole `is_limited` in size."""
    if not tiff.pages:
        raise ValueError("it is truncated or holds no image")
    page = next(filter(_is_image, _all_pages(tiff)), tiff.pages.first)
    if is_limited or page.size == 0:
        check_size(page.imagelength, page.imagewidth, page.samplesperpixel * page.imagedepth)
    mask, series = mask_of(page, tiff, like=page), _series_of(page, tiff)
    others = [s.keyframe for s in tiff.series if s is not series and _is_image(s.keyframe)]
    # A slide's others are its thumbnail and label.
    others = [other for other in others if other.offset != page.offset and not page.is_svs]
    if series is not None and series.size == page.size:
        series = None
    axes, notes = (page.axes, ()) if series is None else _named_axes(series, band_axis)
    layout = Layout(page, mask, series, axes, notes)
    height, width, n_bands = layout.shape
    if is_limited:
        check_size(height, width, max(n_bands, layout.n_decoded // (height * width)))
    if others or (page if series is None else series).size > height * width * n_bands:
        notes = (FIRST_FRAME_NOTE, *notes)
    if any(other.imagelength * other.imagewidth > height * width for other in others):
        notes = (*notes, _LARGER_NOTE)
    return Layout(page, mask, series, axes, notes)


def page_values(page: TiffPage) -> Array:
    """(H, W, B) of one page."""
    check_complete(page)
    # One thread: callers already read a file on each core.
    return _bands_last(page.asarray(squeeze=False, maxworkers=1))


def check_complete(page: TiffPage) -> None:
    """Refuse a page that is cut short: JPEG's decoder would make up the missing rows."""
    if max(np.add(page.dataoffsets, page.databytecounts)) > page.parent.filehandle.size:
        raise ValueError("it is truncated")


def _bands_last(values: Array) -> Array:
    planes = values[:, 0]  # (separate, H, W, interleaved)
    return np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)


def _all_pages(tiff: TiffFile) -> Iterator[TiffPage]:
    for page in tiff.pages:
        yield page.aspage()
        yield from (child.aspage() for child in page.pages or ())


def _is_image(page: TiffPage) -> bool:
    return not page.subfiletype & (FILETYPE.REDUCEDIMAGE | FILETYPE.MASK)


def _series_of(page: TiffPage, tiff: TiffFile) -> TiffPageSeries | None:
    return next((each for each in tiff.series if each.keyframe.offset == page.offset), None)


def mask_of(page: TiffPage, tiff: TiffFile, like: TiffPage) -> TiffPage | None:
    """The mask of an image or of an overview `like` it. It follows the image."""
    for other in _all_pages(tiff):
        if _is_image(other) and other.offset != page.offset:
            break
        if other.is_mask and other.shaped[2:4] == like.shaped[2:4]:
            return other
    return None


def _named_axes(series: TiffPageSeries, band_axis: BandAxis) -> tuple[str, tuple[str, ...]]:
    """The axes, with those of a bare array filled in, and any doubt about them."""
    axes, shape = series.axes.replace("XY", "YX"), series.shape[-3:]
    if not axes.endswith("YX") or len(axes) < 3 or axes[-3] not in _UNNAMED_AXES:
        return axes, ()
    if band_axis is not None:
        return axes[:-3] + ("CYX" if band_axis == "first" else "YXC"), ()
    if series.kind != "shaped" and not series.keyframe.software.startswith("tifffile"):
        return axes, ()
    if seems_bands_last(shape):
        return axes[:-3] + "YXC", (BANDS_LAST_NOTE,) if shape[2] > FEW_BANDS else ()
    if shape[2] < min(shape[:2]) or shape[0] == shape[1] != shape[2]:
        raise ValueError(
            f"its shape {shape} may be a stack of frames or (height, width, bands). {SETTLE_AXIS}, "
            "or save it with its axes, such as metadata={'axes': 'YXC'} or 'ZYX'"
        )
    return axes, (_PAGES_NOTE,)
