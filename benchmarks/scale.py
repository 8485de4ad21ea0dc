"""Large runs: Fashion-MNIST under a small budget, and the hybrid paper's full size."""

import argparse
import time
from typing import Any

import numpy as np

from benchmarks import fashion, harness
from benchmarks.harness import Results, table

IMAGES = 1_200_000
CLASSES = 1_000
PASSES = 10  # as in the paper
CORES = (2, 64, 1000)
WIDTH, OUTPUTS = 262_144, 4096


def run_fashion(options: argparse.Namespace, n: int) -> dict[str, Any]:
    folder = fashion.write_folders(options.work, n)
    link = options.work / f"sets-{n}" / "fashion"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(folder.absolute())
    own = argparse.Namespace(data=link.parent, work=options.work)
    return harness.train_and_test(own, "fashion", "--memory", "2G")


def measure_rates(options: argparse.Namespace) -> dict[str, Any]:
    """Seconds of one core for each image, in each stage at the paper's size."""
    import fisherkit as fk
    from fisherkit.runtime.context import using

    def seconds(function: Any, *arguments: Any) -> float:
        started = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - started

    rng = np.random.default_rng(0)
    photos = sorted((options.data / "voc2007" / "JPEGImages").iterdir())[:128]
    sample = {"mixture_descriptors": 200_000}
    encoder = fk.ImageEncoder(preset="paper-hybrid", settings=sample).fit(photos)
    # A product's time depends on its shape alone, so a sixteenth of it on noise gives the rate.
    part = rng.standard_normal((OUTPUTS // 4 + 1, WIDTH // 4), np.float32)
    whitening = fk.Whitening(OUTPUTS // 4).fit(part)
    rows = rng.standard_normal((2 * 1024, OUTPUTS), np.float32)
    network = fk.MLP((OUTPUTS,) * 3, schedule=[1])
    with using(jobs=1):
        return {
            "encode": seconds(encoder.transform, photos) / len(photos),
            "whiten": 16 * seconds(whitening.transform, part[:1024]) / 1024,
            "pass": seconds(network.fit, rows, np.arange(len(rows)) % CLASSES) / len(rows),
        }


def main() -> None:
    runs = {
        "fashion-6000": lambda options: run_fashion(options, 6_000),
        "fashion-60000": lambda options: run_fashion(options, 60_000),
        "paper-hybrid": lambda options: harness.train_and_test(
            options, "imagenette", "--preset", "paper-hybrid"
        ),
        "rates": measure_rates,
    }
    parser = harness.parser(__doc__)
    parser.add_argument("runs", nargs="*", help=f"among {', '.join(runs)}; else all")
    options = parser.parse_args()
    for name in options.runs or runs:
        Results("scale", options.results).record(name, runs[name](options))


def budget(entries: dict[str, Any]) -> str:
    small, large = entries["fashion-6000"], entries["fashion-60000"]
    rows = [
        [
            f"{entry['training']['n_images']:,}",
            entry["training"]["head"],
            f"{entry['score']:.4f}",
            f"{entry['train_seconds']:.0f} s",
            f"{entry['peak_bytes'] / 2**30:.2f} GB",
        ]
        for entry in (small, large)
    ]
    ratio = large["train_seconds"] / small["train_seconds"]
    header = ["Files", "Head chosen", "Test accuracy", "Training time", "Peak resident memory"]
    growth = f"Ten times the files took {ratio:.1f} times as long."
    return f"{table(header, rows)}\n\n{growth} CPU: {harness.cpus([small, large])}."


def paper_size(entries: dict[str, Any]) -> str:
    entry = entries["paper-hybrid"]
    row = [
        f"{entry['score']:.4f}",
        f"{entry['train_seconds'] / 60:.1f} min",
        f"{entry['peak_bytes'] / 2**30:.1f} GB",
        f"{entry['model_bytes'] / 2**30:.2f} GB",
        entry["cpu"],
    ]
    return table(["Top-1", "Training time", "Peak resident memory", "Model file", "CPU"], [row])


def projection(entries: dict[str, Any]) -> str:
    rates = entries["rates"]
    # Each stage's seconds an image, and the most cores it can use: see the text under the table.
    stages = {
        "Encoding": (rates["encode"], max(CORES)),
        "Whitening": (rates["whiten"], 16),
        f"Network, {PASSES} passes, twice": (2 * PASSES * rates["pass"], 8),
    }
    rows = [
        [name, f"{1000 * rate:.1f} ms"]
        + [f"{IMAGES * rate / min(cores, most) / 3600:.2g} h" for cores in CORES]
        for name, (rate, most) in stages.items()
    ]
    header = [
        "Stage",
        "Measured, an image on one core",
        *(f"Projected, {n:,} cores" for n in CORES),
    ]
    return f"{table(header, rows)}\n\nCPU: {rates['cpu']}."


if __name__ == "__main__":
    main()
