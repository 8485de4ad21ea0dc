"""Rasters and shapes in files, written by other libraries than those that read them."""

import json

import numpy as np
import rasterio

PLACE = rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)


def write_geotiff(path, pixels, **options):
    bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    options = {"crs": "EPSG:32633", "transform": PLACE, "dtype": bands.dtype} | options
    with rasterio.open(path, "w", "GTiff", *bands.shape[::-1], **options) as file:
        file.write(bands)
    return path


def write_shapes(path, geometries, cells, system=None):
    pairs = zip(geometries, cells, strict=True)
    features = [{"type": "Feature", "geometry": g, "properties": c} for g, c in pairs]
    named = {"crs": {"type": "name", "properties": {"name": system}}} if system else {}
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features, **named}))
    return path
