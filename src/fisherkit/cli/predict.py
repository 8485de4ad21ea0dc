"""fisherkit predict"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from fisherkit.cli.commands import option
from fisherkit.cli.destinations import check_output
from fisherkit.cli.options import ImageOptions, Json, ModelFile, Paths, RunOptions
from fisherkit.cli.output import print_json, print_table
from fisherkit.errors import InputError

if TYPE_CHECKING:
    from fisherkit import ImageClassifier
    from fisherkit.arrays import FloatArray

UNKNOWN = "unknown"


def predict(
    model: ModelFile,
    paths: Paths,
    *,
    top_k: Annotated[
        int | None, option("K", "Give the K best classes. [default: the predicted ones]")
    ] = None,
    min_confidence: Annotated[
        float, option("P", "Answer 'unknown' when the best probability is under P.")
    ] = 0.0,
    out: Annotated[Path | None, option("FILE.csv", "Write a table in place of printing.")] = None,
    images: ImageOptions,
    run: RunOptions,
    as_json: Json = False,
) -> None:
    """Classify images."""
    if top_k is not None and top_k < 1:
        raise InputError(f"--top-k is {top_k}. Give 1 or more.")
    if not 0 <= min_confidence <= 1:
        raise InputError(f"--min-confidence is {min_confidence}. Give a number from 0 to 1.")
    classifier, samples = images.open_classifier(model, run), images.find(paths)
    check_output(out, "table", model, samples=samples)

    def records() -> Iterator[dict[str, Any]]:
        for row, probabilities in classifier.iter_predict_proba(samples, strict=images.strict):
            answer = _answer(classifier, probabilities, top_k, min_confidence)
            record = {"path": samples[row].name, **answer}
            if as_json:
                print_json(record)
            yield record

    if out is not None:
        _write_table(out, records(), classifier, top_k)
    elif as_json:
        for _ in records():
            pass
    else:
        print_table([(each["path"], _as_text(each)) for each in records()])


def _answer(
    classifier: "ImageClassifier", probabilities: "FloatArray", top_k: int | None, least: float
) -> dict[str, Any]:
    order = (-probabilities).argsort(kind="stable")
    if probabilities[order[0]] < least:
        return {"labels": [UNKNOWN], "scores": [float(probabilities[order[0]])], "unknown": True}
    if top_k is None and classifier.multilabel_:
        order = order[probabilities[order] >= classifier.thresholds_[order]]
    else:
        order = order[: top_k or 1]
    return {"labels": classifier.classes_[order].tolist(), "scores": probabilities[order].tolist()}


def _as_text(record: dict[str, Any]) -> str:
    pairs = zip(record["labels"], record["scores"], strict=True)
    return ", ".join(f"{label} ({score:.3f})" for label, score in pairs) or "(no label)"


def _write_table(
    path: Path, records: Iterator[dict[str, Any]], classifier: "ImageClassifier", top_k: int | None
) -> None:
    from fisherkit.datasets.csv_output import write_csv

    if top_k is None and classifier.multilabel_:
        joined = (
            (r["path"], ";".join(map(str, r["labels"])), ";".join(f"{s:.6f}" for s in r["scores"]))
            for r in records
        )
        write_csv(path, ["path", "labels", "scores"], joined)
        return
    n_ranks = min(top_k or 1, len(classifier.classes_))
    suffixes = ["", *(f"_{rank}" for rank in range(2, n_ranks + 1))]
    header = ["path", *(f"{name}{suffix}" for suffix in suffixes for name in ("label", "score"))]

    def cells(record: dict[str, Any]) -> list[Any]:
        pairs = zip(record["labels"], record["scores"], strict=True)
        row = [
            record["path"],
            *(cell for label, score in pairs for cell in (label, round(score, 6))),
        ]
        return row + [""] * (len(header) - len(row))

    write_csv(path, header, map(cells, records))
