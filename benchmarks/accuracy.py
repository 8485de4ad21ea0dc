"""Accuracy, time and memory of the presets: train on `train`, evaluate on the test part."""

import statistics
from typing import Any

from benchmarks import harness
from benchmarks.harness import TITLES, Results, table

SMALL_SETS = ("caltech101", "ucmerced", "voc2007")
# The arguments of `train`, and the sets that they are run on.
RUNS: dict[str, tuple[list[str], tuple[str, ...]]] = {
    "fast": (["--preset", "fast"], (*SMALL_SETS, "imagenette")),
    "default": ([], (*SMALL_SETS, "imagenette", "kather")),
    "posteriors": (["--set", "posterior_threshold=none"], (*SMALL_SETS, "imagenette", "kather")),
    "hybrid": (["--arch", "hybrid"], SMALL_SETS),
    "fishnet": (["--arch", "fishnet"], ("caltech101",)),
    "quantised": (["--arch", "svm", "--set", "quantise=true"], ("caltech101",)),
    "accurate": (["--preset", "accurate"], (*SMALL_SETS, "imagenette")),
}


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("runs", nargs="*", help="such as default or default/ucmerced; else all")
    options = parser.parse_args()
    results = Results("accuracy", options.results)
    keys = [f"{run}/{name}" for run, (_, names) in RUNS.items() for name in names]
    for key in keys:
        run, name = key.split("/")
        if not options.runs or {key, run} & set(options.runs):
            results.record(key, harness.train_and_test(options, name, *RUNS[run][0]))


def _grid(
    entries: dict[str, Any], runs: list[str], cell: Any, names: tuple[str, ...] = RUNS["fast"][1]
) -> str:
    rows = [
        [f"`{' '.join(RUNS[run][0])}`" if RUNS[run][0] else "default"]
        + [cell(entries[f"{run}/{name}"]) if f"{run}/{name}" in entries else "" for name in names]
        for run in runs
    ]
    return table(["`train` with", *(TITLES[name] for name in names)], rows)


def _scores_and_times(entries: dict[str, Any], runs: list[str]) -> str:
    usual = statistics.mode(entry["cpu"] for entry in entries.values())
    others = harness.cpus(entry for entry in entries.values() if entry["cpu"] != usual)

    def cell(entry: dict[str, Any]) -> str:
        mark = "" if entry["cpu"] == usual else " †"
        return f"{entry['score']:.3f} in {entry['train_seconds']:.0f} s{mark}"

    note = f"CPU: {usual}." + (f" † On {others}." if others else "")
    return f"{_grid(entries, runs, cell)}\n\n{note}"


def headline(entries: dict[str, Any]) -> str:
    return _scores_and_times(entries, ["fast", "default", "accurate"])


def scores(entries: dict[str, Any]) -> str:
    return _scores_and_times(entries, list(RUNS))


def thresholds(entries: dict[str, Any]) -> str:
    def cell(entry: dict[str, Any]) -> str:
        return f"{entry['training']['validation_score']:.3f}"

    return _grid(entries, ["default", "posteriors"], cell, RUNS["posteriors"][1])


def footprint(entries: dict[str, Any]) -> str:
    def cell(entry: dict[str, Any]) -> str:
        per_image = 1000 * entry["test_seconds"] / entry["test"]["n_images"]
        memory, size = entry["peak_bytes"] / 2**30, entry["model_bytes"] / 2**20
        return f"{memory:.1f} GB, {size:.0f} MB, {per_image:.1f} ms"

    return _grid(entries, list(RUNS), cell)


def calibration(entries: dict[str, Any]) -> str:
    def cell(entry: dict[str, Any]) -> str:
        error = entry["test"].get("calibration_error")
        return "" if error is None else f"{error:.3f}"

    return _grid(entries, list(RUNS), cell)


def choices(entries: dict[str, Any]) -> str:
    rows = []
    for key, entry in entries.items():
        run, name = key.split("/")
        if run in ("default", "accurate"):
            chosen = entry["training"]
            weights = ", ".join(f"{block} {w:.2f}" for block, w in chosen["weights"].items())
            views = ", ".join(chosen["views"][1:]) or "none"
            score = f"{chosen['validation_score']:.3f}"
            rows.append([run, TITLES[name], chosen["head"], weights, views, score])
    return table(["Preset", "Set", "Head", "Weights", "Transformations", "Validation"], rows)


if __name__ == "__main__":
    main()
