"""Small seeded sets of images and bags, and settings under which they train in a blink."""

import numpy as np
from PIL import Image

TINY = {
    "step": 8,
    "scales": 1,
    "sift_dimensions": 8,
    "colour_dimensions": 4,
    "n_components": 4,
    "mixture_descriptors": 2000,
}
PLAIN = {"symmetry": False}  # where a test needs turned or mirrored stripes to look new
TINY_MLP = {"outputs": 8, "hidden": (16,), "max_epochs": 30}
TINY_FISHNET = {"windows": (2,), "layer_scores": 4, "layer_dimensions": 6, "layer_components": 2}

# The direction in which each class's stripes alternate, in degrees.
ANGLES = {"columns": 0, "rows": 90, "slants": 45}


def as_options(*settings):
    """Settings as arguments of the command line."""
    merged = {key: value for each in settings for key, value in each.items()}
    return [part for key, value in merged.items() for part in ("--set", f"{key}={value}")]


def stripes(angle, rng, size=64, period=8.0, noise=0.08, grey=False):
    """A noisy grating, (size, size, 3) or if `grey` (size, size), in uint8. Its tint is random."""
    y, x = np.mgrid[:size, :size]
    along = x * np.cos(np.radians(angle)) + y * np.sin(np.radians(angle))
    wave = 0.5 + 0.3 * np.sin(2 * np.pi * (along / period + rng.random()))
    values = wave + noise * rng.standard_normal(wave.shape)
    values = values if grey else values[..., None] * rng.uniform(0.7, 1, 3)
    return (255 * values.clip(0, 1)).astype(np.uint8)


def textures(n_per_class=8, seed=0, **options):
    """Images of the classes in `ANGLES`, which take turns, and their labels."""
    # With little noise each class gets Gaussians of its own, whose gradients are then near zero.
    options = {"noise": 0.3} | options
    rng = np.random.default_rng(seed)
    labels = list(ANGLES) * n_per_class
    return [stripes(ANGLES[label] + rng.normal(0, 4), rng, **options) for label in labels], labels


def collages(n=40, seed=0):
    """Images that hold any number of the textures side by side, and their sets of labels."""
    rng = np.random.default_rng(seed)
    label_sets = [{name for name in ANGLES if rng.random() < 0.5} for _ in range(n)]
    images = [
        np.hstack(
            [
                stripes(angle, rng, period=8 if name in labels else np.inf)
                for name, angle in ANGLES.items()
            ]
        )
        for labels in label_sets
    ]
    return images, label_sets


def bags(n_per_class=8, seed=0, width=6, offset=0.0):
    """Ragged float32 bags around `offset`, whose classes differ in spread, and their labels."""
    rng = np.random.default_rng(seed)
    spreads = {"narrow": 0.4, "wide": 1.5}
    labels = list(spreads) * n_per_class
    drawn = [rng.normal(offset, spreads[label], (rng.integers(40, 80), width)) for label in labels]
    return [bag.astype(np.float32) for bag in drawn], labels


def write_class_folders(folder, items, labels, suffix=".png"):
    """Save images, or bags with the suffix ".npy", as folder/label/number. Returns the paths."""
    paths = [folder / label / f"{number:04}{suffix}" for number, label in enumerate(labels)]
    for path, item in zip(paths, items, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix == ".npy":
            np.save(path, item)
        else:
            Image.fromarray(item).save(path)
    return paths


def scenes(count=1, side=160, seed=0):
    """Scenes and their labels: stripes (3) and noise (7) of one colour, and redder discs (9)."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:side, :side]
    images, labels = [], []
    for _ in range(count):
        down, across, shift = rng.uniform(0, 80, 3)
        classes = np.where((x + y / 3 + shift) % 160 < 80, 3, 7).astype(np.uint8)
        classes[np.hypot((y + down) % 80 - 40, (x + across) % 80 - 40) < 13] = 9
        waves = np.sin(np.where(classes == 3, 0.9 * x + 0.4 * y, rng.uniform(0, 44, x.shape)))
        tints = np.where(classes[..., None] == 9, (170, 90, 90), (120, 130, 120))
        pixels = tints + 40 * waves[..., None] + rng.normal(0, 3, tints.shape)
        images.append(pixels.astype(np.uint8))
        labels.append(classes)
    return images, labels
