"""fisherkit embed"""

from pathlib import Path
from typing import Annotated

from fisherkit.cli.destinations import check_output
from fisherkit.cli.options import ImageOptions, Json, Paths, RunOptions, argument, option
from fisherkit.cli.output import print_json


def embed(
    model: Annotated[Path, argument("MODEL", "A classifier or an encoder.")],
    paths: Paths,
    *,
    out: Annotated[Path, option("FILE.npz", "Gets the arrays paths and vectors.")],
    layer: Annotated[str, option("L", "fv, fv2, x0, x1, ... [default: fv]")] = "fv",
    images: ImageOptions,
    run: RunOptions,
    as_json: Json = False,
) -> None:
    """Write a layer's unit-length vector for each image."""
    import numpy as np

    from fisherkit.linalg.allocation import allocate, release
    from fisherkit.runtime.budget import require_disk
    from fisherkit.storage.archive import write_vectors

    source, samples = images.open_model(model), images.find(paths)
    check_output(out, "vectors", model, samples=samples)
    width = source._layer(layer).width(source.extractor_)
    require_disk(out.absolute().parent, 4 * len(samples) * width, "the vectors")
    names: list[str] = []
    with run.apply():
        # How many are readable is known only at the end, and the file's header comes first.
        vectors = allocate((len(samples), width), np.float32, "the vectors")
        for rows, batch in source._stream_layer(samples, layer, images.strict):
            vectors[len(names) : len(names) + len(rows)] = batch
            names += [samples[row].name for row in rows]
            release(vectors)
        write_vectors(out, names, vectors[: len(names)], after_chunk=lambda: release(vectors))
    if as_json:
        print_json({"out": str(out), "n_images": len(names), "width": width})
    else:
        print(f"Wrote {len(names):,} vectors of {width:,} values to {out}")
