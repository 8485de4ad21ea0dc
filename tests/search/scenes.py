"""Small seeded pictures that differ from one another as photos of different things do."""

import numpy as np
from PIL import Image, ImageDraw

SMALL = {
    "step": 6,
    "scales": 2,
    "sift_dimensions": 16,
    "colour_dimensions": 12,
    "n_components": 8,
    "mixture_descriptors": 4000,
}


def scene(seed, size=96):
    """Overlapping shapes in a palette of the scene's own."""
    rng = np.random.default_rng(seed)
    palette = [tuple(colour) for colour in rng.integers(0, 256, (4, 3)).tolist()]
    image = Image.new("RGB", (size, size), palette[0])
    draw = ImageDraw.Draw(image)
    for number in range(24):
        corners = rng.integers(0, size, 2) + rng.integers(-25, 25, (3, 2))
        draw.polygon(corners.ravel().tolist(), palette[number % 4])
    return image


def write_scenes(folder, seeds):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{seed:03}.png" for seed in seeds]
    for seed, path in zip(seeds, paths, strict=True):
        scene(seed).save(path)
    return paths


def clustered(n, width, seed=0):
    """Unit float32 vectors around 50 centres."""
    rng = np.random.default_rng(seed)
    vectors = rng.normal(size=(50, width))[rng.integers(50, size=n)] + rng.normal(size=(n, width))
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
