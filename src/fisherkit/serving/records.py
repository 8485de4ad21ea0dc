"""Answers as plain records: what `--json` prints, and what the service sends."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fisherkit.anomaly.findings import Finding
    from fisherkit.arrays import FloatArray
    from fisherkit.estimators.classifier import ImageClassifier
    from fisherkit.images.samples import Sample
    from fisherkit.search.index import Match

UNKNOWN = "unknown"

Record = dict[str, Any]


def as_json(record: Mapping[str, Any]) -> str:
    """One object on one line, in ASCII."""
    return json.dumps(record, default=lambda value: value.tolist())


def class_records(
    classifier: "ImageClassifier",
    samples: "Sequence[Sample]",
    *,
    top_k: int | None,
    min_confidence: float,
    reject_unfamiliar: bool,
    strict: bool,
) -> Iterator[Record]:
    """One for each readable sample. A model that cannot answer so is refused at once."""
    answers: Iterator[tuple[int, float | None, FloatArray]]
    if reject_unfamiliar:
        answers = classifier.iter_familiarity(samples, strict=strict)
    else:
        rows = classifier.iter_predict_proba(samples, strict=strict)
        answers = ((row, None, probabilities) for row, probabilities in rows)

    def record(row: int, familiarity: float | None, probabilities: "FloatArray") -> Record:
        if probabilities.max() < min_confidence or (familiarity or 0) < 0:
            answer = {"labels": [UNKNOWN], "scores": [float(probabilities.max())], "unknown": True}
        else:
            answer = _best_classes(classifier, probabilities, top_k)
        extra = {} if familiarity is None else {"familiarity": familiarity}
        return {"path": samples[row].name, **answer, **extra}

    return (record(*each) for each in answers)


def defect_record(sample: "Sample", found: "Finding") -> Record:
    answer = {"score": found.score, "anomalous": found.anomalous, "boxes": found.boxes}
    return {"path": sample.name, **answer}


def match_record(query: "Sample", matches: "Sequence[Match]") -> Record:
    return {"query": query.name, "matches": [each._asdict() for each in matches]}


def _best_classes(
    classifier: "ImageClassifier", probabilities: "FloatArray", top_k: int | None
) -> Record:
    order = (-probabilities).argsort(kind="stable")
    if top_k is None and classifier.multilabel_:
        order = order[probabilities[order] >= classifier.thresholds_[order]]
    else:
        order = order[: top_k or 1]
    return {"labels": classifier.classes_[order].tolist(), "scores": probabilities[order].tolist()}
