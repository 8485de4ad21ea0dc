"""What `--finetune` gains over the same model with only its head trained as long, by size."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from itertools import product
from multiprocessing import get_context
from typing import Any
from unittest import mock

import numpy as np

import fisherkit as fk
from benchmarks import harness

SETS = {"caltech101": "test", "imagenette": "val"}
SIZES = (16, 64, 256)
# The layers that each kind of fine-tuning leaves frozen.
FROZEN = {"head": ("whitening", "mixture", "pca"), "all": ()}
UNTUNED: dict[str, dict[str, Any]] = {
    "greedy": {"arch": "hybrid", "head": "logistic", "settings": {"outputs": 1024}},
    "svm": {"arch": "svm"},
}
COLUMNS = {"svm": "Linear SVM", "greedy": "Greedy", "head": "Head only", "all": "`--finetune`"}


def measure(options: argparse.Namespace, name: str, size: int, kind: str) -> tuple[Any, np.ndarray]:
    """One model's entry, and each test image's term of its score."""
    import torch

    from fisherkit.nn import tuning

    training, test = (
        sorted((options.data / name / part).glob("*/*")) for part in ("train", SETS[name])
    )
    model = fk.ImageClassifier(
        n_components=size,
        random_state=options.seed,
        n_jobs=options.jobs,
        device=options.device,
        **UNTUNED.get(kind, {"finetune": True}),
    )
    regime = replace(tuning.REGIME, **dict.fromkeys(FROZEN.get(kind, ()), 0))
    started = time.perf_counter()
    with mock.patch.object(tuning, "REGIME", regime):
        model.fit(training, [path.parent.name for path in training])
    seconds = time.perf_counter() - started

    labels = np.array([path.parent.name for path in test])
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    is_by_class = harness.METRICS[name] == "mean_class_accuracy"
    weights = len(labels) / (len(counts) * counts[classes]) if is_by_class else 1.0
    terms = weights * (model.predict(test) == labels)
    entry = {
        "score": terms.mean(),
        "seconds": round(seconds, 1),
        **model.summary_.get("finetuning", {}),
    }
    if kind in FROZEN:
        entry["regime"] = asdict(regime)
    entry["device"] = (
        "CPU" if options.device == "cpu" else torch.cuda.get_device_name(options.device)
    )
    return entry, terms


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
    parser.add_argument("--processes", type=int, default=1, help="models trained at once")
    parser.add_argument("--jobs", type=int, help="threads for each model")
    options = parser.parse_args()
    results, cases = (
        harness.Results("finetune", options.results),
        list(product(options.sets, options.sizes)),
    )
    with ProcessPoolExecutor(
        options.processes, get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        runs = {
            (case, kind): pool.submit(measure, options, *case, kind)
            for case, kind in product(cases, reversed(COLUMNS))
        }
        for name, size in cases:
            found = {kind: runs[(name, size), kind].result() for kind in COLUMNS}
            gains = found["all"][1] - found["head"][1]
            entry = {
                "set": name,
                "size": size,
                "seed": options.seed,
                "gain": gains.mean(),
                "standard_error": gains.std(ddof=1) / np.sqrt(len(gains)),
            }
            results.record(
                f"{name}-{size}", entry | {kind: each[0] for kind, each in found.items()}
            )


if __name__ == "__main__":
    main()
