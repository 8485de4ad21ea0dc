"""Tables 3 and 4 of Perronnin and Larlus, from a source model of Imagenette and Caltech-101."""

import argparse
import csv
from pathlib import Path
from typing import Any

from benchmarks import harness
from benchmarks.harness import Results, table

# Colour's share and C are fixed at the usual values, which spares their search.
SOURCE = "--arch hybrid --set outputs=1024 --set hidden=512,512 --set colour_weight=0.2 --set C=10"
SOURCES = {
    "bag-512": "--ensemble 8 --set bag_outputs=512",
    "bag-4096": "--ensemble 8 --set bag_outputs=4096",
    "single": "",
}
# Each row's title, source model and layer.
SEARCHES = {
    "fv": ("fv", "single", "fv"),
    "x0": ("x0", "single", "x0"),
    "x1": ("x1", "single", "x1"),
    "x2": ("x2", "single", "x2"),
    "x1-bag-512": ("x1, Bag-8 + PCA", "bag-512", "x1"),
    "x1-bag-4096": ("x1, Bag-8 + PCA at full size", "bag-4096", "x1"),
    "x2-bag-512": ("x2, Bag-8 + PCA", "bag-512", "x2"),
    "x2-bag-4096": ("x2, Bag-8 + PCA at full size", "bag-4096", "x2"),
    "target": ("the target alone: `index` with no encoder", None, None),
}
LINEAR, NETWORK, AUGMENT = "--head svm", "--head mlp --set hidden=512", "--augment standard"
# Each row's source model, layer and other arguments of `train`.
CLASSIFIERS = {
    "fv/linear": ("single", "fv", LINEAR),
    "x0/linear": ("single", "x0", LINEAR),
    "x1/linear": ("single", "x1", LINEAR),
    "x2/linear": ("single", "x2", LINEAR),
    "x2/network": ("single", "x2", NETWORK),
    "target/linear": (None, None, LINEAR),
    "target/network": (None, None, NETWORK),
    "x2/linear/augment": ("single", "x2", f"{LINEAR} {AUGMENT}"),
    "x2/network/augment": ("single", "x2", f"{NETWORK} {AUGMENT}"),
    "x2/linear/augment/bag": ("bag-512", "x2", f"{LINEAR} {AUGMENT}"),
    "x2/network/augment/bag": ("bag-512", "x2", f"{NETWORK} {AUGMENT} --ensemble 8"),
    "target/linear/augment": (None, None, f"{LINEAR} {AUGMENT}"),
}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--resume", action="store_true", help="keep the models and rows there are")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    results, cache = Results("transfer", options.results), ["--cache", options.work / "cache"]
    done = set(results.entries) if options.resume else set()

    def encoder(source: str | None, layer: str | None) -> list[object]:
        return ["--encoder", options.work / f"{source}.fisher", "--layer", layer] if source else []

    for name, arguments in SOURCES.items():
        model = options.work / f"{name}.fisher"
        if f"source/{name}" not in done or not model.exists():
            words = f"{SOURCE} {arguments}".split()
            trained = harness.fisherkit("train", _labels(options), "--out", model, *words, *cache)
            kept = ("n_images", "validation_score")
            results.record(f"source/{name}", {key: trained.output[key] for key in kept})
    for name, (_, source, layer) in SEARCHES.items():
        if f"ukb/{name}" not in done:
            index, images = options.work / "transfer.index", options.data / "ukbench"
            arguments = ["--out", index, "--rebuild", *encoder(source, layer), *cache]
            width = harness.fisherkit("index", images, *arguments).output["dimensions"]
            score = harness.fisherkit("evaluate", index, "--protocol", "ukb").output["ukb_score"]
            results.record(f"ukb/{name}", {"score": score, "dimensions": width})
    for name, (source, layer, words) in CLASSIFIERS.items():
        if f"voc/{name}" not in done:
            arguments = [*encoder(source, layer), *words.split(), *cache]
            arguments += [] if source else harness.PLAIN  # as the source's vectors are
            score = harness.train_and_test(options, "voc2007", *arguments)["score"]
            results.record(f"voc/{name}", {"score": score})


def _labels(options: argparse.Namespace) -> Path:
    """A table of both sets' training images."""
    path = options.work / "source.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label"])
        for name in ("imagenette", "caltech101"):
            images = sorted((options.data / name / "train").absolute().glob("*/*"))
            writer.writerows((image, f"{name}-{image.parent.name}") for image in images)
    return path


def retrieval(entries: dict[str, Any]) -> str:
    rows = [
        [title, f"{entry['dimensions']:,}", f"{entry['score']:.3f}"]
        for name, (title, _, _) in SEARCHES.items()
        if (entry := entries.get(f"ukb/{name}"))
    ]
    return table(["Vector", "Values", "UKB, of 4"], rows)


def classification(entries: dict[str, Any]) -> str:
    rows = []
    for name in sorted(CLASSIFIERS, key=lambda name: (name.startswith("target"), name)):
        features, head, *extras = name.split("/")
        if entry := entries.get(f"voc/{name}"):
            flags = ("yes" if extra in extras else "no" for extra in ("augment", "bag"))
            title = "the target alone" if features == "target" else features
            rows.append([title, head, *flags, f"{entry['score']:.3f}"])
    return table(["Features", "Head", "Augmentation", "Bagging", "mAP"], rows)


if __name__ == "__main__":
    main()
