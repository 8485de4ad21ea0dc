"""Pages that show queries beside their matches, and groups of near-copies."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from fisherkit.images.samples import Sample
from fisherkit.reports.page import thumbnails, write_page
from fisherkit.search.index import ImageIndex, Match

_MOST_PICTURES = 2_000  # about 15 MB
_MOST_IN_A_ROW = 100


class _Tile(NamedTuple):
    sample: Sample
    caption: str


def write_search_report(
    path: str | os.PathLike[str],
    results: Sequence[tuple[Sample, Sequence[Match]]],
    index: ImageIndex,
    index_name: str,
) -> None:
    """Each query, followed by its matches and their scores."""
    rows = (
        (query.name, [_Tile(query, "Query"), *(_tile(m.path, f"{m.score:.3f}") for m in matches)])
        for query, matches in results
    )
    _write(path, f"Matches in {index_name}", "search", rows, len(results), index)


def write_duplicates_report(
    path: str | os.PathLike[str],
    groups: Sequence[Sequence[str]],
    index: ImageIndex,
    index_name: str,
) -> None:
    """The images of each group, side by side."""
    rows = (
        (f"Group {number}: {len(group):,} images", [_tile(name, "") for name in group])
        for number, group in enumerate(groups, start=1)
    )
    _write(path, f"Near-copies in {index_name}", "duplicates", rows, len(groups), index)


def _tile(path: str, caption: str) -> _Tile:
    return _Tile(Sample(Path(path).absolute(), path), caption)


def _write(
    path: str | os.PathLike[str],
    title: str,
    kind: str,
    rows: Iterable[tuple[str, list[_Tile]]],
    n_rows: int,
    index: ImageIndex,
) -> None:
    index._layer_name()  # refuses an index that cannot read images
    shown, n_pictures = [], 0
    for heading, tiles in rows:
        if n_pictures >= _MOST_PICTURES:
            break
        first = tiles[:_MOST_IN_A_ROW]
        pictures = thumbnails((tile.sample for tile in first), index.extractor_.preparer)
        shown.append((heading, list(zip(first, pictures, strict=True)), len(tiles) - len(first)))
        n_pictures += len(first)
    write_page(path, "search.html", title, kind=kind, rows=shown, n_rows=n_rows)
