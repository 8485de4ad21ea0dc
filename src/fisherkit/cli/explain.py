"""fisherkit explain"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from fisherkit.cli.destinations import check_output
from fisherkit.cli.options import ImageOptions, Json, ModelFile, RunOptions, argument, option
from fisherkit.cli.output import print_json, print_table
from fisherkit.errors import InputError

if TYPE_CHECKING:
    from fisherkit.estimators.classifier import ImageClassifier

_ROUNDING = 1e-3


def explain(
    model: ModelFile,
    path: Annotated[str, argument("PATH", "One image.")],
    *,
    out: Annotated[Path, option("FILE.png", "The picture to write.")],
    label: Annotated[
        str | None, option("CLASS", "The class to explain. [default: the most probable]")
    ] = None,
    images: ImageOptions,
    run: RunOptions,
    as_json: Json = False,
) -> None:
    """Show where in an image the evidence for a class lies."""
    import logging

    from fisherkit.explain.attribution import attribute
    from fisherkit.pipeline.extractor import ORIGINAL
    from fisherkit.reports.figures import check_figure_name, write_evidence

    check_figure_name(out)
    classifier, samples = images.open_classifier(model), images.find([path])
    if len(samples) > 1:
        raise InputError(f"{path} holds {len(samples):,} samples. Give one.")
    sample = samples[0]
    check_output(out, "picture", model, samples=samples)
    column = None if label is None else _column_of(label, classifier)
    with run.apply():
        probabilities = classifier.predict_proba(samples)[0]
        column = int(probabilities.argmax()) if column is None else column
        attribution = attribute(classifier, sample, column)

    name, probability = classifier.classes_.tolist()[column], float(probabilities[column])
    unplaced = attribution.score - attribution.intercept - attribution.placed
    caption = f"probability {probability:.1%}, score {attribution.score:.2f}"
    if list(classifier.views_) != [ORIGINAL]:
        caption += " in the original view"
        logging.getLogger("fisherkit").info(
            "The probability comes from several views; the score and the map are the original's."
        )
    write_evidence(out, attribution, str(name), caption)
    if as_json:
        record: dict[str, Any] = {
            "path": sample.name,
            "label": name,
            "probability": probability,
            "score": attribution.score,
            "intercept": attribution.intercept,
            "blocks": attribution.blocks,
            "unplaced": unplaced,
        }
        print_json(record | ({"shares": attribution.descriptor_shares()} if sample.is_bag else {}))
        return
    parts = {**attribution.blocks, "intercept": attribution.intercept}
    rows = [
        ("Class", name),
        ("Probability", f"{probability:.3f}"),
        ("Score", f"{attribution.score:+.3f}"),
    ]
    rows += [(f"  {part}", f"{share:+.3f}") for part, share in parts.items()]
    if abs(unplaced) > _ROUNDING * max(1, abs(attribution.score)):
        rows.append(("Not on the map", f"{unplaced:+.3f}, of a vector that has no patches"))
    print_table([*rows, ("Saved", out)])


def _column_of(label: str, classifier: "ImageClassifier") -> int:
    """The class of this name, or else the only one that differs by letter case or accents' form."""
    from difflib import get_close_matches
    from unicodedata import normalize

    from fisherkit.datasets.folders import some_of

    names = [str(name) for name in classifier.classes_]
    keys = [normalize("NFC", name).strip().casefold() for name in (label, *names)]
    if label in names:
        return names.index(label)
    if keys[1:].count(keys[0]) == 1:
        return keys[1:].index(keys[0])
    choices = some_of(get_close_matches(label, names) or names, 10)
    raise InputError(f"The model has no class {label!r}. Choose among {choices}.")
