"""Reading an image from a file, a PIL image or an array."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from PIL import Image, ImageFile

from fisherkit.arrays import Array, BoolArray
from fisherkit.data.rasters import FIRST_FRAME_NOTE, LastBand, Raster, check_size, nominal_white
from fisherkit.data.samples import Source, decoded, orientation_of, reading
from fisherkit.errors import import_extra

# For each format, how its files begin and the name of Pillow's plugin.
_FORMATS = {
    "JPEG": (rb"\xff\xd8\xff", "Jpeg"),
    "PNG": (rb"\x89PNG", "Png"),
    "TIFF": (rb"II[*+]\x00|MM\x00[*+]", "Tiff"),
    "WebP": (rb"RIFF....WEBP", "WebP"),
    "BMP": (rb"BM", "Bmp"),
    "GIF": (rb"GIF8[79]a", "Gif"),
    "PNM": (rb"P[1-6]\s", "Ppm"),
    "JPEG 2000": (rb"\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51", "Jpeg2K"),
    "AVIF": (rb"....ftyp.{0,24}avi[fs]", "Avif"),
    "HEIC": (rb"....ftyp(he[iv][cxms]|m[is]f1)", "Heif"),
}
_PLAIN_MODES = frozenset({"L", "RGB", "LA", "RGBA", "I", "F", "I;16", "I;16L", "I;16B", "I;16N"})
_PNG_DEPTH_OFFSET = 24


def read_image(source: Source | str, *, draft_pixels: int | None = None) -> Array:
    """The first frame as a viewer shows it: upright, over white, in the stored number type.

    Args:
        source: A path, a PIL image or an (H, W[, B]) array.
        draft_pixels: Lets a JPEG file be decoded smaller, to no fewer pixels than this.

    Returns:
        (H, W, B), perhaps read-only.
    """
    raster = read_raster(source, draft_pixels=draft_pixels)
    has_alpha = raster.has_alpha(raster.last_band == "either" and raster.looks_like_alpha())
    values = raster.over(nominal_white(raster.values)) if has_alpha else raster.values
    return np.ascontiguousarray(values)


def read_raster(
    source: Source | str, name: str | None = None, *, draft_pixels: int | None = None
) -> Raster:
    """Decode `source`, or raise an `UnreadableSampleError` that calls it `name`."""
    with reading(name or (str(source) if isinstance(source, str | Path) else "the image")):
        if isinstance(source, Image.Image):
            check_size(source.height, source.width)
            with decoded(source):
                return _checked(_from_pillow(source))
        if isinstance(source, np.ndarray):
            return _checked(_from_array(source))
        with Path(source).open("rb") as file:
            return _checked(_from_file(file, draft_pixels))


def read_shape(source: Source, name: str) -> tuple[int, int, int]:
    """Height, width and bands as stored, from a file's header alone. A palette counts as three."""
    with reading(name):
        if isinstance(source, np.ndarray):
            height, width, bands = np.atleast_3d(source).shape
            return height, width, bands
        if isinstance(source, Image.Image):
            return _pillow_shape(source)
        with source.open("rb") as file:
            if (kind := _format_of(file)[0]) != "TIFF":
                return _pillow_shape(_pillow_opener(kind)(file))
            import tifffile

            with tifffile.TiffFile(file) as tiff:
                page, sizes = tiff.pages.first, tiff.series[0].sizes
                bands = max(page.samplesperpixel, sizes.get("channel", 1))
                return page.imagelength, page.imagewidth, 3 if page.colormap is not None else bands


def _pillow_shape(image: Image.Image) -> tuple[int, int, int]:
    return image.height, image.width, 3 if image.mode == "P" else len(image.getbands())


def _format_of(file: BinaryIO) -> tuple[str, bytes]:
    header = file.read(64)
    file.seek(0)
    kind = next((k for k in _FORMATS if re.match(_FORMATS[k][0], header, re.DOTALL)), None)
    if kind is None:
        raise ValueError(f"it is not one of {', '.join(_FORMATS)}" if header else "it is empty")
    return kind, header


def _from_file(file: BinaryIO, draft_pixels: int | None) -> Raster:
    kind, header = _format_of(file)
    if kind == "TIFF":
        from fisherkit.data.tiff import read_tiff

        if raster := read_tiff(file):
            return raster
        file.seek(0)

    image = _pillow_opener(kind)(file)
    height, width = image.height, image.width
    check_size(height, width)
    # A phone's JPEG may carry a preview or a depth map, which is no animation.
    is_stack = kind != "JPEG" and getattr(image, "is_animated", False)
    if draft_pixels and kind == "JPEG" and height * width > draft_pixels:
        scale = math.sqrt(draft_pixels / (height * width))
        image.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))

    values = _beyond_pillow(kind, header, image, file)
    if values is None:
        image.load()
        values = _pillow_values(image)
    raster = Raster(
        values,
        _last_band(values, "alpha"),
        full_size=(height, width) if kind == "JPEG" else None,
        lossy=kind == "JPEG",
        notes=(FIRST_FRAME_NOTE,) if is_stack else (),
    )
    return raster.upright(orientation_of(image))


def _pillow_opener(kind: str) -> Callable[[BinaryIO], ImageFile.ImageFile]:
    """The plugin's own class: `Image.open` has a process-wide size limit below a large frame."""
    plugin = _FORMATS[kind][1]
    if kind == "HEIC":
        module = import_extra("pillow_heif", "heic", "a HEIC file")
    else:
        module = import_module(f"PIL.{plugin}ImagePlugin")
    return getattr(module, f"{plugin}ImageFile")


def _beyond_pillow(
    kind: str, header: bytes, image: ImageFile.ImageFile, file: BinaryIO
) -> Array | None:
    """(H, W, B) for the files whose depth Pillow would change; None for the rest."""
    if kind == "PNM" and header.startswith(b"P6") and image.tile[0].codec_name == "ppm":
        return _deep_ppm(image, file)
    if kind == "PNM" and image.mode == "I":
        return np.atleast_3d(np.asarray(image).astype(np.uint16))
    # Pillow also misses the transparent grey of a PNG file of fewer than 8 bits.
    keyed_grey = image.mode in ("1", "L") and "transparency" in image.info
    deep_png = kind == "PNG" and (header[_PNG_DEPTH_OFFSET] == 16 or keyed_grey)
    if not deep_png and not (kind == "JPEG 2000" and image.mode in _PLAIN_MODES):
        return None
    import imagecodecs

    file.seek(0)
    decode = imagecodecs.png_decode if deep_png else imagecodecs.jpeg2k_decode
    return np.atleast_3d(decode(file.read()))


def _deep_ppm(image: ImageFile.ImageFile, file: BinaryIO) -> Array | None:
    white = cast(tuple[str, int], image.tile[0].args)[1]
    if white <= 255:
        return None
    file.seek(image.tile[0].offset)
    n_bytes = 6 * image.height * image.width
    if len(data := file.read(n_bytes)) < n_bytes:
        raise ValueError("it is truncated")
    values = np.frombuffer(data, ">u2").reshape(image.height, image.width, 3)
    return np.rint(np.minimum(values, white) * np.float32(65535 / white)).astype(np.uint16)


def _from_pillow(image: Image.Image) -> Raster:
    values = _pillow_values(image)
    is_first_of_many = image.format != "MPO" and getattr(image, "is_animated", False)
    notes = (FIRST_FRAME_NOTE,) if is_first_of_many and image.tell() == 0 else ()
    raster = Raster(values, _last_band(values, "alpha"), lossy=image.format == "JPEG", notes=notes)
    return raster.upright(orientation_of(image))


def _pillow_values(image: Image.Image) -> Array:
    if image.mode == "La":
        image = image.convert("LA")
    elif image.mode in ("1", "L", "RGB") or image.mode not in _PLAIN_MODES:
        mode = "L" if image.mode in ("1", "L") else "RGB"
        mode += "A" if image.has_transparency_data else ""
        if mode != image.mode:
            image = image.convert(mode)
    return np.atleast_3d(np.asarray(image))


def _from_array(array: Array) -> Raster:
    if array.ndim not in (2, 3):
        raise ValueError(f"its shape is {array.shape}, not (height, width[, bands])")
    if array.ndim == 3 and array.shape[0] <= 4 and min(array.shape[1:]) > 16:
        raise ValueError(
            f"its shape {array.shape} seems to put the bands first. "
            "Put them last, with numpy.moveaxis(image, 0, -1)"
        )
    values = np.atleast_3d(np.asarray(array))
    check_size(*values.shape)
    valid = None
    if np.ma.is_masked(array):
        valid = _in_all_bands(~np.atleast_3d(np.ma.getmaskarray(array)))
    return Raster(values, _last_band(values, "either"), valid)


def _in_all_bands(flags: BoolArray) -> BoolArray:
    return np.asarray(flags.all(axis=2))


def _last_band(values: Array, meaning: LastBand) -> LastBand:
    return meaning if values.shape[2] in (2, 4) else "data"


def _checked(raster: Raster) -> Raster:
    """Real numbers in the machine's byte order, with NaN and infinity marked as no data."""
    values, valid = raster.values, raster.valid
    if values.dtype.kind not in "buif":
        raise ValueError(f"its values are of type {values.dtype}, not real numbers")
    if values.dtype == np.uint8:
        return raster
    if values.dtype.kind == "b":
        values = values * np.uint8(255)
    elif values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        valid = _in_all_bands(finite) if valid is None else valid & _in_all_bands(finite)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    return replace(raster, values=values, valid=valid)
