"""The results of defect detection as Markdown."""

from statistics import mean
from typing import Any

from benchmarks.harness import cpus, table

_SETS = ("bottle", "fabric", "magnetic_tile")
_AUROCS = ("image_auroc", "pixel_auroc")
_CONDITIONS = {
    "ten": "Ten good images",
    "darker": "Test images × 0.7",
    "brighter": "Test images × 1.3, clipped",
    "strays": "Four defective images among the good",
}


def accuracy(entries: dict[str, Any]) -> str:
    def cells(names: tuple[str, ...]) -> list[str]:
        row, runs = [], [entries[f"fisherkit/{name}"]["seeds"] for name in names]
        for key in _AUROCS:
            own = [mean(each[key] for each in seed) for seed in zip(*runs, strict=True)]
            peer = mean(entries[f"peer/{name}"][key] for name in names)
            row += [f"{mean(own):.3f} ({min(own):.3f}–{max(own):.3f})", f"{peer:.3f}"]
        for key, whole in (("false_alarms", "n_good"), ("misses", "n_defective")):
            row.append(f"{mean(each[key] / each[whole] for run in runs for each in run):.1%}")
        return row

    header = ["Set", "Image AUROC", "Peer", "Pixel AUROC", "Peer", "False alarms", "Misses"]
    rows = [[f"`{name}`", *cells((name,))] for name in _SETS]
    return table(header, [*rows, ["Mean", *cells(_SETS)]])


def speed(entries: dict[str, Any]) -> str:
    timed, training = [entries[f"speed/{name}"] for name in _SETS], entries["training/bottle"]
    rows = [
        [
            f"`{name}`",
            f"{ms['fisherkit']:.1f} ms",
            *(
                f"{ms[side]:.0f} ms ({ms[side] / ms['fisherkit']:.0f}×)"
                for side in ("peer", "peer_network")
            ),
        ]
        for name, ms in zip(_SETS, timed, strict=True)
    ]
    return (
        table(["Set", "fisherkit", "Peer", "The peer's network alone"], rows)
        + f"\n\n`anomaly train` on {training['n_images']} images of `bottle` takes "
        f"{training['seconds']:.0f} s on two cores and {training['peak_bytes'] / 2**20:.0f} MB, "
        f"and writes {training['model_bytes'] / 1e6:.2f} MB.\nCPU: {cpus([*timed, training])}."
    )


def conditions(entries: dict[str, Any]) -> str:
    def cell(found: dict[str, Any]) -> str:
        named = f"; {found['named']} named" if "named" in found else ""
        alarms, misses = f"{found['false_alarms']}/{found['n_good']}", found["misses"]
        return f"{found['image_auroc']:.3f}, {alarms}, {misses}/{found['n_defective']}{named}"

    if not (names := [name for name in _SETS if f"conditions/{name}" in entries]):
        return "Not measured yet."
    rows = [["As given", *(cell(entries[f"fisherkit/{name}"]["seeds"][0]) for name in names)]]
    rows += [
        [title, *(cell(entries[f"conditions/{name}"][key]) for name in names)]
        for key, title in _CONDITIONS.items()
    ]
    return table(["Condition", *(f"`{name}`" for name in names)], rows)


def large(entries: dict[str, Any]) -> str:
    rows = [
        [
            f"{entry['size'][1]:,} × {entry['size'][0]:,}",
            f"{entry['train_seconds']:.0f} s on {entry['n_good']}",
            f"{entry['seconds']} s, {entry['peak_bytes'] / 2**20:.0f} MB",
            "found" if entry["is_found"] else "missed",
            entry["n_boxes"] - entry["is_found"],
        ]
        for key, entry in entries.items()
        if key.startswith("large/")
    ]
    return table(["Pixels", "Training, images", "`predict`", "The speck", "Other boxes"], rows)
