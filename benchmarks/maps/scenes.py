"""Large rasters, pieced together from the small images of the data sets."""

import json
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from benchmarks.maps.peers import read

_TILE = 496
_TISSUE, _FIELD = 150, 3  # a Kather tile's side, and that of a square of one tissue in tiles
_APERIO = "Aperio Image Library\n{0}x{0} (240x240) JPEG/RGB Q=90|AppMag = 20|MPP = 0.495"


def write_scene(path: Path, images: list[Path], side: int) -> None:
    """A tiled, compressed scene that repeats the images."""
    tiles = [read(each)[:_TILE, :_TILE] for each in images]
    parts = (tiles[number % len(tiles)] for number in range((-(-side // _TILE)) ** 2))
    layout = {"shape": (side, side, 3), "dtype": "u1", "tile": (_TILE, _TILE)}
    tifffile.imwrite(path, parts, **layout, compression="zlib", compressionargs={"level": 1})


def write_slide(path: Path, folder: Path, n_fields: int) -> tuple[Path, Path]:
    """An SVS of `n_fields`² squares of one tissue each, from class folders; no tile repeats.

    Returns QuPath's annotations of the squares' middles, and of the whole squares.
    """
    rng, size = np.random.default_rng(0), _TISSUE * _FIELD
    tiles = {each.name: list(rng.permutation(sorted(each.iterdir()))) for each in folder.iterdir()}
    names = rng.permutation(np.resize(sorted(tiles), n_fields**2)).reshape(n_fields, n_fields)
    slide = Image.new("RGB", (side := n_fields * size, side))
    for y, x in np.ndindex(n_fields * _FIELD, n_fields * _FIELD):
        tile = read(tiles[names[y // _FIELD, x // _FIELD]].pop())
        slide.paste(Image.fromarray(tile), (x * _TISSUE, y * _TISSUE))
    options = {"compression": "jpeg", "description": _APERIO.format(side), "metadata": None}
    with tifffile.TiffWriter(path) as tiff:
        for factor, tile_size in ((1, (240, 240)), (16, None), (4, (240, 240))):  # 16: a thumbnail
            tiff.write(np.asarray(slide.reduce(factor)), tile=tile_size, **options)

    def annotations(name: str, inset: int) -> Path:
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1), (0, 0)]) * (size - 2 * inset) + inset
        features = [
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [(corners + at).tolist()]},
                "properties": {"objectType": "annotation", "classification": {"name": tissue}},
            }
            for (y, x), tissue in np.ndenumerate(names)
            for at in [(x * size, y * size)]
        ]
        file = path.with_suffix(f".{name}.geojson")
        file.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
        return file

    return annotations("middles", 50), annotations("whole", 0)
