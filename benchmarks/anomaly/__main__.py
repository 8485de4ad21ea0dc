"""Defect detection: accuracy and speed beside a ResNet-50, harder conditions, and large images."""

import argparse
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

import fisherkit as fk
from benchmarks import harness
from fisherkit.datasets.defects import Part, find_parts
from fisherkit.evaluation.defects import PixelTally, inspect_parts, truth_of

SETS = ("bottle", "fabric", "magnetic_tile")
SEEDS = (0, 1, 2)
N_TIMED, N_ROUNDS, N_TRAINING = 8, 3, 200


def good_images(options: argparse.Namespace, name: str) -> list[Path]:
    return sorted((options.data / "anomaly" / name / "train" / "good").iterdir())


def test_parts(options: argparse.Namespace, name: str) -> list[Part]:
    return find_parts(options.data / "anomaly" / name)


def model_path(options: argparse.Namespace, name: str, seed: int = 0) -> Path:
    return options.work / f"{name}-{seed}.fisher"


def run_fisherkit(options: argparse.Namespace, name: str) -> dict[str, Any]:
    folder, seeds = options.data / "anomaly" / name, []
    for seed in SEEDS:
        model = model_path(options, name, seed)
        trained = harness.fisherkit("anomaly", "train", folder, "--out", model, "--seed", seed)
        tested = harness.fisherkit("anomaly", "evaluate", model, folder)
        seeds.append(tested.output | {"n_set_aside": trained.output["n_set_aside"]})
    return {"seeds": seeds}


def run_peer(options: argparse.Namespace, name: str) -> dict[str, Any]:
    from benchmarks.anomaly.peer import Peer

    peer, parts = Peer(good_images(options, name)), test_parts(options, name)
    tally, scores = PixelTally(), []
    for part in parts:
        score, values = peer.inspect(part.sample.source)
        tally.add(values, truth_of(part, values.shape))
        scores.append(score)
    image_auroc = roc_auc_score([part.is_defective for part in parts], scores)
    return {"image_auroc": image_auroc, "pixel_auroc": tally.auroc()}


def main() -> None:
    runs = {"fisherkit": run_fisherkit, "peer": run_peer}
    parser = harness.parser(__doc__)
    parser.add_argument("runs", nargs="*", help=f"among {', '.join(runs)}; else all")
    parser.add_argument("--sets", nargs="+", default=SETS)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    results = harness.Results("anomaly", options.results)
    with threadpool_limits(1):
        for run in options.runs or runs:
            for name in options.sets:
                results.record(f"{run}/{name}", runs[run](options, name))


if __name__ == "__main__":
    main()
