"""Image search: the choice of its defaults, UKB, near-copies, and a million vectors."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import harness
from benchmarks.harness import Results
from benchmarks.retrieval.cases import (
    COLOUR_SHARES,
    DAMPINGS,
    N_QUERIES,
    N_VECTORS,
    PERTURBED_COSINE,
    QUERY_KINDS,
    SIZES,
    THRESHOLDS,
    WIDTH,
)
from benchmarks.retrieval.photographs import COPIES, VIEWS, training_photos, write_copy, write_views


def choice(options: argparse.Namespace, results: Results) -> None:
    """The candidates for the defaults, on four views each of 600 training photos."""
    import fisherkit as fk
    from fisherkit.linalg.gram import gram_of

    paths = _views(options)
    for position, n in ((False, SIZES[-1]), (True, 800)):
        settings = {"position": position, "colour_weight": 0.5}
        encoder = fk.ImageEncoder(settings=settings, cache=options.work / "cache").fit(paths[:n])
        sift, colour = np.hsplit(encoder.transform(paths[:n]), [encoder.extractor_.blocks["sift"]])
        grams = gram_of(sift), gram_of(colour)
        for share in COLOUR_SHARES:
            mixed = (1 - share) * grams[0] + share * grams[1]
            first = _damped_scores(mixed[:800, :800])
            results.record(f"colour/{position}/{share}", first)
            for size in SIZES if share == 0.65 and not position else ():
                parts = [slice(start, start + size) for start in range(0, n, size)]
                scores = [_damped_scores(mixed[part, part]) for part in parts]
                means = {name: np.mean([each[name] for each in scores]) for name in first}
                results.record(f"damping/{size}", means)


def sizes(options: argparse.Namespace, results: Results) -> None:
    """The default index against the plain vector of its own encoder, at each size."""
    paths = _views(options)
    for size, n_collections in ((20, 8), (100, 2), (SIZES[-1], 1)):
        parts = [paths[start : start + size] for start in range(0, n_collections * size, size)]
        scores = [_default_and_plain(part, options.work / "cache") for part in parts]
        means = {name: np.mean([each[name] for each in scores]) for name in scores[0]}
        results.record(f"sizes/{size}", means | {"n_collections": n_collections})


def ukb(options: argparse.Namespace, results: Results) -> None:
    """The commands with their defaults; then the plain vector, and the compressed index."""
    index, images = options.work / "ukb.index", options.data / "ukbench"
    cache = options.work / "cache"
    harness.fisherkit("index", images, "--out", index, "--rebuild", "--cache", cache)
    scores = {"default": harness.fisherkit("evaluate", index, "--protocol", "ukb").output}
    plain = _default_and_plain(sorted(images.glob("*.jpg")), cache)["plain"]
    harness.fisherkit("index", images, "--out", index, "--compress")
    scores["compressed"] = harness.fisherkit("evaluate", index, "--protocol", "ukb").output
    results.record("ukb", {"plain": plain} | {k: v["ukb_score"] for k, v in scores.items()})


def copies(options: argparse.Namespace, results: Results) -> None:
    """Copies of 100 photos, as queries among 500 photos and then as members of the collection."""
    import fisherkit as fk

    names = (options.data / "voc2007/ImageSets/Main/val.txt").read_text().split()
    held_out = [options.data / f"voc2007/JPEGImages/{name}.jpg" for name in names[:500]]
    for part, photos in (("training", training_photos(options.data, 500)), ("test", held_out)):
        index = fk.ImageIndex(cache=options.work / "cache").fit(photos)
        originals = index.paths_[:100]
        made = {
            kind: [str(write_copy(photo, kind, options.work / part)) for photo in photos[:100]]
            for kind in COPIES
        }
        record: dict[str, Any] = {"first": {}, "grouped": {}, "strangers": {}}
        for kind, paths in made.items():
            found = [matches[0].path for matches in index.search(paths, 1)]
            record["first"][kind] = int(np.sum(np.array(found) == originals))
        index.update([*photos, *(path for paths in made.values() for path in paths)])
        photo_of = {path: originals[i] for paths in made.values() for i, path in enumerate(paths)}
        for name, threshold in {"default": None, **{str(t): t for t in THRESHOLDS}}.items():
            groups = index.duplicates(threshold)
            group_of = {path: number for number, group in enumerate(groups) for path in group}
            record["grouped"][name] = {
                kind: sum(group_of.get(path, -1) == group_of.get(photo_of[path]) for path in paths)
                for kind, paths in made.items()
            }
            counts = (len({photo_of.get(path, path) for path in group}) for group in groups)
            record["strangers"][name] = sum(count for count in counts if count > 1)
        results.record(f"copies/{part}", record)


def build(options: argparse.Namespace, results: Results) -> None:
    """An exact and a compressed index of a million perturbed vectors of Imagenette's photos."""
    import fisherkit as fk

    rng = np.random.default_rng(0)
    paths = rng.permutation(sorted((options.data / "imagenette").glob("*/*/*")))
    encoder = fk.ImageEncoder("x0", preset="fast", settings={"outputs": WIDTH})
    encoder.set_params(cache=options.work / "cache").fit(paths[N_QUERIES:])
    unrelated, real = np.split(encoder.transform(paths), [N_QUERIES])
    vectors = np.empty((N_VECTORS, WIDTH), np.float16)
    for batch in np.split(vectors, 100):
        batch[:] = _perturbed(real[rng.integers(len(real), size=len(batch))], rng)
    np.savez(
        options.work / "queries.npz",
        stored=_perturbed(vectors[rng.integers(N_VECTORS, size=N_QUERIES)], rng),
        sibling=_perturbed(real[rng.integers(len(real), size=N_QUERIES)], rng),
        unrelated=unrelated,
    )
    for name in ("exact", "compressed"):
        index = fk.ImageIndex.from_vectors(vectors, compress=name == "compressed")
        fk.save(index, options.work / f"{name}.index")


def million(options: argparse.Namespace, results: Results) -> None:
    """The size, speed and recall of the indexes that `build` wrote."""
    import faiss

    import fisherkit as fk

    queries = np.load(options.work / "queries.npz")
    indexes = {name: fk.load(options.work / f"{name}.index") for name in ("exact", "compressed")}
    path_bytes = sum(8 + len(name) for name in indexes["exact"].paths_)
    record: dict[str, Any] = {"bytes": {}, "recall": {}, "batch_ms": {}, "single_ms": {}}
    for name in indexes:
        size = (options.work / f"{name}.index").stat().st_size
        record["bytes"][name] = (size - path_bytes) / N_VECTORS
    for kind in QUERY_KINDS:
        best = indexes["exact"].search_vectors(queries[kind], 1)
        found = indexes["compressed"].search_vectors(queries[kind], 10)
        hits = [one[0].path in dict(ten) for one, ten in zip(best, found, strict=True)]
        record["recall"][kind] = np.mean(hits)
    flat = faiss.IndexFlatIP(WIDTH)
    for batch in np.split(indexes["exact"].vectors_.values, 100):
        flat.add(batch.astype(np.float32))
    searches = {name: index.search_vectors for name, index in indexes.items()}
    for name, search in (searches | {"flat": flat.search}).items():
        batches = [queries["stored"]] * (5 if name == "compressed" else 1)
        record["batch_ms"][name] = _median_ms(search, batches) / N_QUERIES
        record["single_ms"][name] = _median_ms(search, list(queries["stored"][:9, None]))
    results.record("million", record)


PARTS = {part.__name__: part for part in (choice, sizes, ukb, copies, build, million)}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("parts", nargs="*", help=f"among {', '.join(PARTS)}; else all")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for name in options.parts or PARTS:
        PARTS[name](options, Results("retrieval", options.results))


def _views(options: argparse.Namespace) -> list[Path]:
    return write_views(training_photos(options.data, SIZES[-1] // VIEWS), options.work / "views")


def _score(gram: np.ndarray) -> float:
    """UKB's score, for rows that come four by four."""
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-12))
    best = np.argpartition(-gram / lengths, VIEWS, axis=1)[:, :VIEWS]
    return float((best // VIEWS == np.arange(len(gram))[:, None] // VIEWS).sum(axis=1).mean())


def _damped_scores(gram: np.ndarray) -> dict[str, float]:
    means = gram.mean(axis=1)
    centred = gram - means - means[:, None] + means.mean()
    values, axes = (each[..., ::-1] for each in np.linalg.eigh(centred))
    scores = {"plain": _score(gram)}
    for name, (share, strength) in DAMPINGS.items():
        m = int(share * len(gram))
        removed = values[:m] * (1 - (values[m] / values[:m]) ** strength)
        scores[name] = _score(centred - (axes[:, :m] * removed) @ axes[:, :m].T)
    return scores


def _default_and_plain(paths: list[Path], cache: Path) -> dict[str, float]:
    import fisherkit as fk
    from fisherkit.evaluation.retrieval import evaluate_index
    from fisherkit.linalg.gram import gram_of
    from fisherkit.pipeline.embedding import Embedding

    index = fk.ImageIndex(cache=cache).fit(paths)
    score = evaluate_index(index, "ukb")["ukb_score"]
    index.layers_ = {"fv": Embedding(index.layers_["fv"].weights)}
    return {"default": score, "plain": _score(gram_of(index.embed(paths)))}


def _perturbed(vectors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal(vectors.shape, np.float32)
    moved = PERTURBED_COSINE * vectors + ((1 - PERTURBED_COSINE**2) / WIDTH) ** 0.5 * noise
    return moved / np.linalg.norm(moved, axis=1, keepdims=True)


def _median_ms(search: Callable[[np.ndarray, int], Any], batches: list[np.ndarray]) -> float:
    seconds = []
    for batch in batches:
        started = time.perf_counter()
        search(batch, 10)
        seconds.append(time.perf_counter() - started)
    return 1000 * float(np.median(seconds))


if __name__ == "__main__":
    main()
