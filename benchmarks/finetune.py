"""What `--finetune` gains over the same model with only its head trained as long, by size."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict, replace
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from sklearn.model_selection import train_test_split

import fisherkit as fk
from benchmarks import harness

SETS = {"caltech101": "test", "imagenette": "val"}
SIZES = (16, 64, 256)
HELD_OUT = 0.2  # of the training part, for validation
# The layers that each kind of fine-tuning leaves frozen.
FROZEN = {"head": ("whitening", "mixture", "pca"), "all": ()}
UNTUNED: dict[str, dict[str, Any]] = {
    "greedy": {"arch": "hybrid", "head": "logistic", "settings": {"outputs": 1024}},
    "svm": {"arch": "svm", "settings": {"symmetry": False}},
}
COLUMNS = {"svm": "Linear SVM", "greedy": "Greedy", "head": "Head only", "all": "`--finetune`"}


def measure_row(options: argparse.Namespace, name: str, size: int) -> dict[str, Any]:
    """The entry of one set and size. Its models share a cache, so their times would say nothing."""
    found = {kind: measure(options, name, size, kind) for kind in COLUMNS}
    gains = found["all"][1] - found["head"][1]
    return {
        "set": name,
        "size": size,
        "seed": options.seed,
        "gain": gains.mean(),
        "standard_error": gains.std(ddof=1) / np.sqrt(len(gains)),
        **{kind: entry for kind, (entry, _) in found.items()},
    }


def measure(options: argparse.Namespace, name: str, size: int, kind: str) -> tuple[Any, np.ndarray]:
    """One model's entry, and each test image's term of its score."""
    import torch

    from fisherkit.nn.tuning import tuner

    labelled, test = (
        sorted((options.data / name / part).glob("*/*")) for part in ("train", SETS[name])
    )
    training, held = train_test_split(
        labelled, test_size=HELD_OUT, stratify=_labels(labelled), random_state=options.seed
    )
    model = fk.ImageClassifier(
        n_components=size,
        random_state=options.seed,
        n_jobs=options.jobs,
        device=options.device,
        cache=options.work / f"finetune-{name}-{size}",
        **UNTUNED.get(kind, {"finetune": True}),
    )
    regime = replace(tuner.REGIME, **dict.fromkeys(FROZEN.get(kind, ()), 0))
    with mock.patch.object(tuner, "REGIME", regime):
        model.fit(training, _labels(training), validation=(held, _labels(held)))

    labels = _labels(test)
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    is_by_class = harness.METRICS[name] == "mean_class_accuracy"
    weights = len(labels) / (len(counts) * counts[classes]) if is_by_class else 1.0
    terms = weights * (model.predict(test) == labels)
    entry = {"score": terms.mean(), **model.summary_.get("finetuning", {})}
    if kind in FROZEN:
        entry["regime"] = asdict(regime)
    entry["device"] = (
        "CPU" if options.device == "cpu" else torch.cuda.get_device_name(options.device)
    )
    print(name, size, kind, entry, file=sys.stderr, flush=True)
    return entry, terms


def _labels(paths: list[Path]) -> np.ndarray:
    return np.array([path.parent.name for path in paths])


def gain_table(entries: dict[str, Any]) -> str:
    rows: list[list[object]] = []
    for entry in sorted(entries.values(), key=lambda each: (each["set"], each["size"])):
        scores = [f"{100 * entry[kind]['score']:.1f}" for kind in COLUMNS]
        gain = f"{100 * entry['gain']:+.1f} ± {100 * entry['standard_error']:.1f}"
        rows.append(
            [harness.TITLES[entry["set"]], entry["size"], *scores, gain, entry["all"]["best_epoch"]]
        )
    table = harness.table(
        ["Set", "K", *COLUMNS.values(), "Gain over head only", "Best epoch"], rows
    )
    origins = sorted(
        {f"{each['all']['device']}, commit `{each['commit']}`" for each in entries.values()}
    )
    return f"{table}\n\nMeasured on: {'; '.join(origins)}."


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=1, help="rows measured at once")
    parser.add_argument("--jobs", type=int, help="threads for each row")
    options = parser.parse_args()
    results = harness.Results("finetune", options.results)
    with ProcessPoolExecutor(
        options.processes, get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        cases = product(options.sets, options.sizes)
        for row in as_completed(pool.submit(measure_row, options, *case) for case in cases):
            entry = row.result()
            results.record(f"{entry['set']}-{entry['size']}", entry)


if __name__ == "__main__":
    main()
