"""Flaws for choosing settings without a test image. They share no code with those of training."""

import io

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

SMALL = ("pit", "crack")
LARGE = ("shade", "grain", "smear", "warp", "band", "graft", "rash")


def flawed(
    image: np.ndarray, kind: str | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A uint8 image (height, width, bands) with one flaw, or with none, and where that lies."""
    old = image.astype(np.float32)
    cover = _cover(kind, *old.shape[:2], rng)[..., None]
    strength = 1 if kind in SMALL else rng.uniform(0.3, 1)
    new = old + strength * cover * (_filling(kind, old, rng) - old) if kind else old
    # Compression wipes out the traces of editing, which no real defect has.
    Image.fromarray(new.round().clip(0, 255).astype(np.uint8).squeeze()).save(
        file := io.BytesIO(), "JPEG", quality=95
    )
    return np.asarray(Image.open(file)), cover[..., 0] > 0.3


def _cover(kind: str | None, height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    pen = ImageDraw.Draw(canvas := Image.new("L", (width, height)))
    centre = complex(*(rng.uniform(0.15, 0.85, 2) * (width, height)))
    if kind == "crack":
        steps = 5 * np.exp(1j * (rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.5, 10)))
        pen.line([(each.real, each.imag) for each in centre + steps.cumsum()], 255, 2)
    elif kind == "band":
        reach = rng.permutation([rng.uniform(3, 16), height + width])
        middle = np.array([centre.real, centre.imag])
        pen.rectangle([*(middle - reach), *(middle + reach)], 255)
    elif kind:
        radius = rng.uniform(3, 6) if kind == "pit" else rng.uniform(15, 65)
        corners = radius * rng.uniform(0.6, 1.3, 9) * np.exp(2j * np.pi * np.arange(9) / 9)
        pen.polygon([(each.real, each.imag) for each in centre + corners], 255)
    softness = 0.6 if kind in SMALL else rng.uniform(1, 3 if kind == "band" else 8)
    return ndimage.gaussian_filter(np.asarray(canvas, np.float32) / 255, softness)


def _filling(kind: str, old: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
        return ndimage.gaussian_filter(values, (sigma, sigma, 0))

    def field(sigma: float) -> np.ndarray:
        values = blurred(rng.standard_normal((*old.shape[:2], 1), np.float32), sigma)
        return values / values.std()

    def moved(down: np.ndarray, across: np.ndarray) -> np.ndarray:
        planes = old.transpose(2, 0, 1)
        return np.dstack(
            [ndimage.map_coordinates(x, (down, across), order=2, mode="mirror") for x in planes]
        )

    sign, (y, x) = rng.choice([-1, 1]), np.indices(old.shape[:2], np.float32)
    if kind in SMALL:
        return old * rng.uniform(0.4, 0.7)
    if kind == "shade":
        return old * (1 + sign * rng.uniform(0.1, 0.25))
    if kind == "grain":
        return old + (old - blurred(old, 4)) * sign * rng.uniform(0.25, 0.5)
    if kind == "smear":
        return blurred(old, rng.uniform(0.6, 1.2))
    if kind == "warp":
        return moved(y + 2 * field(6)[..., 0], x + 2 * field(6)[..., 0])
    if kind == "band":
        down, across = 1 + sign * rng.permutation([rng.uniform(0.1, 0.3), 0])
        return moved(y * down, x * across) * rng.uniform(0.92, 1.08)
    if kind == "graft":
        turned = ndimage.rotate(old, rng.uniform(10, 90), reshape=False, order=1, mode="mirror")
        return blurred(old, 6) + turned - blurred(turned, 6)
    return old * (1 + sign * 0.35 * (field(2) - 1.3).clip(0, 1))  # a rash, outlined as a whole


def weave(height: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """A uint8 picture of a plain cloth, with a camera's noise."""
    down, across = (np.sin(rng.uniform(0, 7) + 0.8 * np.arange(n)) for n in (height, width))
    noise = 4 * rng.standard_normal((height, width), np.float32)
    return (110 + 25 * np.outer(down, across) + noise).astype(np.uint8)
