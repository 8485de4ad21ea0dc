"""An image with a detector's map and boxes laid over it."""

import copy
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from fisherkit.anomaly.detector import AnomalyDetector
from fisherkit.anomaly.findings import Finding
from fisherkit.images.samples import Picture, Sample
from fisherkit.reports.pictures import as_image
from fisherkit.storage.atomic import atomic_output

_FILE_PIXELS = 4_000_000
_YELLOW, _RED, _BOX = (255, 220, 0), (255, 30, 0), (0, 230, 255)
_OPACITY = 0.45


def plain_image(detector: AnomalyDetector, sample: Sample, max_pixels: int) -> Image.Image:
    """The image as the detector reads it, with no more pixels than that."""
    preparer = copy.copy(detector.inspector_.scanner.preparer)
    picture = preparer.set_params(max_pixels=max_pixels, min_side=1).prepare(sample)
    assert isinstance(picture, Picture)
    return as_image(picture)


def overlay(image: Image.Image, finding: Finding, threshold: float) -> Image.Image:
    """Yellow up to the threshold, and from there to red at the image's own peak."""
    scores = np.asarray(Image.fromarray(finding.map).resize(image.size, Image.Resampling.BOX))
    peak = max(finding.score, 1.5 * threshold)
    heat = ((scores - threshold) / (peak - threshold)).clip(0, 1)[..., None]
    # The halo of a strong defect would otherwise hide what is around it.
    opacity = _OPACITY * (scores / max(threshold, finding.score / 2)).clip(0, 1)[..., None]
    colours = np.array(_YELLOW, np.float32) + heat * np.subtract(_RED, _YELLOW, dtype=np.float32)
    pixels = np.asarray(image)
    shown = Image.fromarray(np.rint(pixels + opacity * (colours - pixels)).astype(np.uint8))
    pen, zoom = ImageDraw.Draw(shown), image.width / finding.size[1]
    width = max(2, max(image.size) // 500)
    for box in finding.boxes:
        corners = np.multiply(box, zoom) + np.multiply([-1, -1, 1, 1], width)
        pen.rectangle(corners.clip(0, np.tile(image.size, 2) - 1).tolist(), None, _BOX, width)
    return shown


def write_overlay(path: Path, detector: AnomalyDetector, sample: Sample, finding: Finding) -> None:
    """As a PNG file."""
    image = overlay(plain_image(detector, sample, _FILE_PIXELS), finding, detector.threshold_)
    with atomic_output(path) as temporary:
        image.save(temporary, "PNG", compress_level=1)
