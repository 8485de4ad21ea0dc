"""The studies' plots, and the table that sets the paper's claims beside our figures."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import TITLES, table

Names = Callable[[dict[str, Any]], tuple[str, str]]


def _net(sizes: dict[str, Any], depth: int, dropout: float = 0.2, width: int = 1) -> str:
    return f"network/{depth}/{sizes['widths'][width]}/{dropout}"


# A claim, its figures in the paper, the runs of higher and of lower error, and what is expected.
_CLAIMS: list[tuple[str, str, Names, str]] = [
    ("PQ costs little (full, PQ)", "", lambda s: ("linear/full", "linear/pq"), "level"),
    ("PCA costs accuracy (PCA, PQ)", "27.2, 25.5", lambda s: ("linear/pca", "linear/pq"), "lower"),
    ("A hidden layer helps (0, 1)", "", lambda s: (_net(s, 0), _net(s, 1)), "lower"),
    (
        "Depth helps wide networks (1, 3 layers)",
        "",
        lambda s: (_net(s, 1, width=2), _net(s, 3, width=2)),
        "lower",
    ),
    (
        "Width helps (narrowest, widest; 3 layers)",
        "",
        lambda s: (_net(s, 3, width=0), _net(s, 3, width=2)),
        "lower",
    ),
    (
        "The network beats a linear head on the full vector",
        "25.5, 22.6",
        lambda s: ("linear/full", _net(s, 3, width=2)),
        "lower",
    ),
    ("Dropout of 0.2 beats none", "", lambda s: (_net(s, 3, 0.0), _net(s, 3)), "lower"),
    ("Dropout of 0.2 beats 0.5", "", lambda s: (_net(s, 3, 0.5), _net(s, 3)), "lower"),
    (
        "Dropout does not help a linear head (none, 0.2)",
        "",
        lambda s: (_net(s, 0, 0.0), _net(s, 0)),
        "not lower",
    ),
    (
        "A hidden layer beats as many arc-cosine features",
        "",
        lambda s: (f"arccos/{s['widths'][2]}", _net(s, 1, width=2)),
        "lower",
    ),
    (
        "A hidden layer beats as many RBF features",
        "",
        lambda s: (f"rbf/{s['widths'][2]}", _net(s, 1, width=2)),
        "lower",
    ),
    (
        "A bag of 8 helps 3 layers",
        "22.6, 20.2",
        lambda s: (_net(s, 3), f"bag8/{_net(s, 3)}"),
        "lower",
    ),
    (
        "A bag of 8 does not help a linear head",
        "",
        lambda s: (_net(s, 0), f"bag8/{_net(s, 0)}"),
        "not lower",
    ),
    ("Pursuit helps a linear head", "27.2, 25.2", lambda s: (_net(s, 0), "augmented/0"), "lower"),
    ("Pursuit helps 3 layers", "22.6, 19.8", lambda s: (_net(s, 3), "augmented/3"), "lower"),
    (
        "Pursuit helps a bag (here of 3)",
        "20.2, 18.1",
        lambda s: (f"bag3/{_net(s, 3)}", "bag3/augmented/3"),
        "lower",
    ),
]
_LEVEL = 0.5  # points of error within which two runs count as level


def claims(entries: dict[str, Any]) -> str:
    """A difference counts if it exceeds twice its standard error over seeds, and 0.1 points."""
    rows = [
        [claim, paper, *(_verdict(entry, names, expected) for entry in entries.values())]
        for claim, paper, names, expected in _CLAIMS
    ]
    rows.append(["It converges in about 10 passes", "10", *map(_passes, entries.values())])
    rows.append(
        ["Pursuit's choice", "", *(", ".join(e["views"][1:]) or "none" for e in entries.values())]
    )
    return table(["Claim", "Paper (top-5)", *(TITLES[name] for name in entries)], rows)


def _verdict(entry: dict[str, Any], names: Names, expected: str) -> str:
    first, second = (entry["errors"].get(name) for name in names(entry["sizes"]))
    if first is None or second is None:
        return "not run"
    gain = np.mean(first) - np.mean(second)
    noise = np.sqrt(sum(np.var(e, ddof=1) / len(e) for e in (first, second) if len(e) > 1))
    margin = max(2 * noise, 0.1)
    if expected == "lower":
        word = "holds" if gain > margin else "reversed" if gain < -margin else "no difference"
    else:
        holds = abs(gain) <= _LEVEL if expected == "level" else gain <= margin
        word = "holds" if holds else "fails"
    return f"{_spread(first)}, {_spread(second)}: **{word}**"


def _spread(errors: list[float]) -> str:
    deviation = f" ± {np.std(errors, ddof=1):.2f}" if len(errors) > 1 else ""
    return f"{np.mean(errors):.2f}{deviation}"


def _histories(entry: dict[str, Any]) -> list[dict[str, list[float]]]:
    return [each["history"] for each in entry["details"].values() if "history" in each]


def _passes(entry: dict[str, Any]) -> str:
    """When validation accuracy first comes within half a point of its best."""
    passes = []
    for history in _histories(entry):
        scores = np.array(history["validation_score"])
        passes.append(history["epoch"][np.argmax(scores >= scores.max() - _LEVEL / 100)])
    return f"{_spread(passes)} passes: **{'holds' if np.mean(passes) <= 15 else 'fails'}**"


def draw(entries: dict[str, Any], path: Path) -> None:
    """A column for each set: figure 3 as two sections, then figures 4a, 4b and 4c."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5 * len(entries), 17), layout="constrained")
    grid = figure.subplots(5, len(entries), squeeze=False)
    for axes, (name, entry) in zip(grid.T, entries.items(), strict=True):
        _draw_set(axes, TITLES[name], entry)
    figure.savefig(path, dpi=80)


def _draw_set(axes: Any, title: str, entry: dict[str, Any]) -> None:
    sizes, errors = entry["sizes"], entry["errors"]
    dropout, width, kernels, convergence, bagging = axes

    def line(plot: Any, label: str, points: dict[float, str], colour: int) -> None:
        found = {x: errors[name] for x, name in points.items() if name in errors}
        means, spreads = zip(*((np.mean(e), np.std(e)) for e in found.values()), strict=True)
        plot.errorbar([*found], means, spreads, fmt=f"C{colour}o-", label=label, capsize=3)

    for depth in range(4):
        label, usual = f"hidden layers: {depth}", _net(sizes, depth)
        line(dropout, label, {p: _net(sizes, depth, p) for p in sizes["dropouts"]}, depth)
        line(bagging, label, {1: usual} | {n: f"bag{n}/{usual}" for n in (2, 4, 8)}, depth)
        by_width = {n: _net(sizes, depth, width=i) for i, n in enumerate(sizes["widths"])}
        if depth:
            line(width, label, by_width, depth)
        if depth == 1:
            line(kernels, "one hidden layer", by_width, depth)
    for colour, kernel in enumerate(("arccos", "rbf"), start=4):
        line(kernels, kernel, {n: f"{kernel}/{n}" for n in sizes["maps"]}, colour)
    kernels.axhline(np.mean(errors["linear/pca"]), color="C0", linestyle="--", label="linear")
    loss = convergence.twinx()
    for number, history in enumerate(_histories(entry)):
        error = 100 - 100 * np.array(history["validation_score"])
        convergence.plot(
            history["epoch"], error, "C3", label=None if number else "validation error"
        )
        loss.plot(history["epoch"], history["loss"], "C7:")
    loss.set_ylabel("training loss (dotted)")
    labels = ("dropout", "units a layer", "units or random features", "passes", "members")
    for plot, label in zip(axes, labels, strict=True):
        plot.set(xlabel=label, ylabel="error (%)")
        plot.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    for plot in (width, kernels, bagging):
        plot.set_xscale("log", base=2)
    dropout.set_title(title, pad=44)
