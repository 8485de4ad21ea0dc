"""Reading labelled shapes: GeoJSON, and with the extra `geo` what else GDAL reads."""

import json
import re
import struct
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fisherkit.arrays import FloatArray
from fisherkit.datasets.folders import some_of
from fisherkit.errors import InputError, import_extra
from fisherkit.images.samples import reading
from fisherkit.maps.legend import LARGEST_VALUE, Mark, unpacked
from fisherkit.runtime.progress import notice_once

_GEOJSON_SUFFIXES = (".geojson", ".json")
SHAPE_SUFFIXES = (*_GEOJSON_SUFFIXES, ".shp", ".gpkg")
_USUAL_FIELDS = ("classification", "class", "classname", "class_name", "label", "category")
_DEPTHS = {"Point": 0, "LineString": 1, "Polygon": 2}  # of the lists around a position


class Shape(NamedTuple):
    """A polygon's rings; or, unless it `is_area`, one line or point. Each is (n, 2) of x and y."""

    paths: list[FloatArray]
    is_area: bool
    mark: Mark


@dataclass(frozen=True)
class ShapeFile:
    """Attributes:
    system: The coordinate system that the file names, such as "EPSG:4326".
    is_in_pixels: Whether QuPath wrote it, which counts pixels whatever the raster's place.
    """

    name: str
    shapes: list[Shape]
    system: str | None
    is_in_pixels: bool


def read_shapes(path: Path, name: str, field: str | None) -> ShapeFile:
    """The shapes that have a class in the column `field`, or in the one that seems meant."""
    if path.suffix.lower() in _GEOJSON_SUFFIXES:
        with reading(name):
            features, system = _from_geojson(json.loads(path.read_bytes()))
    else:
        pyogrio = import_extra("pyogrio", "geo", f"Reading {name}")
        with reading(name):
            features, system = _from_gdal(pyogrio, path)
    if not features:
        return ShapeFile(name, [], system, False)
    columns = list(dict.fromkeys(column for _, cells in features for column in cells))
    is_qupath = not {"objectType", "object_type", "isLocked"}.isdisjoint(columns)
    field = _class_column(name, columns, field, is_qupath)
    marks = _marks([cells.get(field) for _, cells in features])
    if n_missing := marks.count(None):
        notice_once(f"Left out, having no {field!r}: {n_missing:,} of the shapes in {name}.")
    shapes = [
        Shape(paths, is_area, mark)
        for (parts, _), mark in zip(features, marks, strict=True)
        for paths, is_area in parts
        if mark is not None and paths and all(map(len, paths))
    ]
    is_qupath |= any(isinstance(cells.get(field), dict) for _, cells in features)
    return ShapeFile(name, shapes, system, is_qupath and system is None)


_Part = tuple[list[FloatArray], bool]
_Feature = tuple[list[_Part], dict[str, Any]]


def _from_geojson(content: Any) -> tuple[list[_Feature], str | None]:
    # QuPath also writes a bare list of features, or one alone.
    collection = content if isinstance(content, dict) else {"features": content}
    items = collection.get("features", [collection])
    if not isinstance(items, list) or not all(
        isinstance(i, dict) and "geometry" in i for i in items
    ):
        raise ValueError("it is not GeoJSON with features")
    system = ((collection.get("crs") or {}).get("properties") or {}).get("name")
    if system and (code := re.search(r"EPSG:.*?(\d+)$|CRS84$", system)):
        system = f"EPSG:{code[1] or 4326}"
    return [([*_parts(i["geometry"])], i.get("properties") or {}) for i in items], system


def _parts(geometry: dict[str, Any] | None) -> Iterator[_Part]:
    if geometry is None:
        return
    kind = geometry["type"]
    if kind == "GeometryCollection":
        yield from (part for each in geometry["geometries"] for part in _parts(each))
        return
    depth, nested = _DEPTHS[kind.removeprefix("Multi")], geometry["coordinates"]
    for each in filter(None, nested if kind.startswith("Multi") else [nested]):
        paths = ([[each]], [each], each)[depth]
        yield [_positions([position[:2] for position in path]) for path in paths], depth == 2


def _from_gdal(pyogrio: Any, path: Path) -> tuple[list[_Feature], str | None]:
    layers = [name for name, kind in pyogrio.list_layers(path) if kind is not None]
    if len(layers) != 1:
        raise ValueError(f"it has {len(layers)} layers of shapes. Save the one with labels alone")
    about, _, geometries, columns = pyogrio.raw.read(path, layer=layers[0], force_2d=True)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return [
        (
            _from_wkb(data)[0] if data else [],
            dict(zip(about["fields"], next(rows, ()), strict=True)),
        )
        for data in geometries
    ], about["crs"]


def _from_wkb(data: bytes, at: int = 0) -> tuple[list[_Part], int]:
    """The parts of the geometry that begins `at`, and its end. Shapely would be 10 MB for this."""
    order = "<" if data[at] else ">"
    kind, count = struct.unpack_from(f"{order}II", data, at + 1)
    if kind > 3:
        parts, at = list[_Part](), at + 9
        for _ in range(count):
            more, at = _from_wkb(data, at)
            parts += more
        return parts, at
    paths, at = [], at + (9 if kind == 3 else 5)
    for _ in range(count if kind == 3 else 1):
        (n,), at = ((1,), at) if kind == 1 else (struct.unpack_from(f"{order}I", data, at), at + 4)
        paths.append(_positions(np.frombuffer(data, f"{order}f8", 2 * n, at)))
        at += 16 * n
    return [(paths, kind == 3)], at


def _positions(numbers: Any) -> FloatArray:
    positions = np.array(numbers, np.float64).reshape(-1, 2)
    if not np.isfinite(positions).all():
        raise ValueError("some of its coordinates are not numbers")
    return positions


def _class_column(name: str, columns: list[str], field: str | None, is_qupath: bool) -> str:
    if field in columns:
        return str(field)
    by_lower = {column.lower(): column for column in columns}
    for wanted in _USUAL_FIELDS if field is None else [field.lower()]:
        if wanted in by_lower:
            return by_lower[wanted]
    if field is None and is_qupath:
        raise InputError(f"No annotation in {name} has a class. Set their classes in QuPath.")
    if field is None and len(others := [each for each in columns if each.lower() != "fid"]) == 1:
        return others[0]
    if not columns:
        raise InputError(f"The shapes in {name} have no columns. Add one with each shape's class.")
    problem = "does not say which column holds the class" if field is None else f"has no {field!r}"
    raise InputError(f"{name} {problem}. Give --field one of {some_of(columns, 12)}.")


def _marks(cells: list[Any]) -> list[Mark | None]:
    """Numbers are kept as values, unless a map could not hold one of them."""
    texts, colours = zip(*map(_text_and_colour, cells), strict=True)
    are_values = all(text.isdecimal() and 0 < int(text) <= LARGEST_VALUE for text in texts if text)
    return [
        None if not text else Mark(int(text)) if are_values else Mark(None, text, colour)
        for text, colour in zip(texts, colours, strict=True)
    ]


def _text_and_colour(cell: Any) -> tuple[str, Any]:
    colour: Any = None
    if isinstance(cell, dict):  # QuPath's
        shown = cell.get("color", cell.get("colorRGB"))
        if isinstance(shown, int):
            colour = unpacked(shown)
        elif isinstance(shown, list) and len(shown) >= 3:
            colour = tuple(part & 255 if isinstance(part, int) else 0 for part in shown[:3])
        cell = cell.get("name") or ": ".join(map(str, cell.get("names", ())))
    if isinstance(cell, float):
        cell = None if np.isnan(cell) else int(cell) if cell.is_integer() else cell
    return "" if cell is None else unicodedata.normalize("NFC", str(cell).strip()), colour
