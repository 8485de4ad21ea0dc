"""Real files of every format, against decoders that the reader does not use for them."""

import cv2
import imagecodecs
import numpy as np
import png
import pytest
import tifffile
from PIL import Image
from skimage.color import lab2xyz

from fisherkit.images.preparer import ImagePreparer
from fisherkit.images.samples import IMAGE_SUFFIXES, as_samples
from tests.images.viewing import read_image


def fractions(values):
    return np.atleast_3d(values) / np.iinfo(values.dtype).max


def over_white(values):
    if values.shape[2] not in (2, 4):
        return values
    return values[..., :-1] * values[..., -1:] + 1 - values[..., -1:]


def by_pypng(path):
    # Raw rows, since `asDirect` drops the bits that an sBIT chunk calls insignificant.
    width, height, rows, info = png.Reader(bytes=path.read_bytes()).read()
    values = np.array([list(row) for row in rows]).reshape(height, width, -1)
    if not info["greyscale"] and info["planes"] == 1:
        return over_white(np.array(info["palette"])[values[..., 0]] / 255)
    shown = over_white(values / (2 ** info["bitdepth"] - 1))
    if "transparent" in info:
        shown[(values == info["transparent"]).all(axis=2)] = 1
    return shown


def by_opencv(path):
    values = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if values.ndim == 3 and values.shape[2] == 4:
        return over_white(fractions(values[..., [2, 1, 0, 3]]))
    # Unlike IMREAD_UNCHANGED, this applies the orientation.
    return fractions(
        cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
    )[..., ::-1]


def by_libavif(path):
    return over_white(fractions(imagecodecs.avif_decode(path.read_bytes())))


def by_colour(path):
    return fractions(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB))


def by_premultiplied(path):
    values = fractions(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED))
    return values[..., 2::-1] + 1 - values[..., 3:]


def by_lab(path):
    lab = tifffile.imread(path)
    xyz = lab2xyz(np.dstack([lab[..., 0] / 2.55, lab[..., 1:].view(np.int8)]), illuminant="D50")
    srgb_from_d50 = [
        [3.1339, -1.6169, -0.4906],
        [-0.9788, 1.9161, 0.0335],
        [0.0719, -0.229, 1.4052],
    ]
    linear = np.clip(xyz @ np.transpose(srgb_from_d50), 0, 1)
    return np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def by_turning(path):
    """OpenCV misses the orientation of these WebP files, so it is taken from their names."""
    values = by_opencv(path)
    mirrored, quarters = TURNS[int(path.stem[-1])]
    return np.rot90(values[:, ::-1] if mirrored else values, quarters)


def by_palette(path):
    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        return fractions(page.colormap.T[page.asarray().astype(int)])


TURNS = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}
# The decoder, and the largest difference allowed, in 8-bit steps.
BY_SUFFIX = {".png": (by_pypng, 0.51), ".avif": (by_libavif, 1.01)}
BY_NAME = {
    "pil_sample_cmyk.jpg": (by_colour, 2.01),
    "tiff_strip_cmyk_jpeg.tif": (by_colour, 1.01),
    "tiff_16bit_RGBa.tiff": (by_premultiplied, 0.01),
    "multipage.tiff": (by_palette, 0.01),
    "hopper.Lab.tif": (by_lab, 12),
    **{f"hopper_orientation_{number}.webp": (by_turning, 0.51) for number in TURNS},
}


@pytest.fixture(scope="module")
def files(data_folder):
    found = [p for p in sorted((data_folder / "formats").rglob("*.*")) if p.suffix != ".README"]
    assert len(found) > 200
    assert {path.suffix for path in found} <= IMAGE_SUFFIXES
    return found


def test_every_file_agrees_with_another_decoder(files):
    wrong = {}
    for path in files:
        decode, steps = BY_NAME.get(path.name) or BY_SUFFIX.get(path.suffix, (by_opencv, 0.51))
        values = read_image(path)
        if values.dtype == np.uint16:
            steps = 0.01
        ours, theirs = fractions(values), decode(path)
        if ours.shape[:2] != theirs.shape[:2]:
            wrong[path.name] = ours.shape, theirs.shape
        elif (difference := 255 * np.abs(ours - theirs).max()) > steps:
            wrong[path.name] = difference, 255 * np.abs(ours - theirs).mean()
    assert not wrong


def test_a_pil_image_gives_what_its_file_gives(files):
    for path in files:
        from_file = read_image(path)
        # Pillow has already lost these files' depth or transparency.
        if from_file.dtype == np.uint8 and path.name != "tbbn0g04.png":
            with Image.open(path) as image:
                np.testing.assert_array_equal(read_image(image), from_file, err_msg=path.name)


def test_one_preparer_takes_them_all(files):
    samples = as_samples(files)
    preparer = ImagePreparer().fit(samples)
    for sample in samples:
        pixels = preparer.prepare(sample).pixels
        assert pixels.shape[2] == 3
        assert min(pixels.shape[:2]) >= 64
        assert -1e-6 <= pixels.min() <= pixels.max() <= 1 + 1e-5, sample.name
