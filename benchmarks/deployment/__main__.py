"""Measure the service (which needs wrk) and the exported graphs, each beside the library."""

import argparse
from pathlib import Path

from benchmarks import harness
from benchmarks.deployment import graph, service

MODELS = {"fast": ["--preset", "fast"], "default": [], "hybrid": ["--arch", "hybrid"]}
PARTS = {
    "service": service.speed,
    "memory": service.memory,
    "graph": graph.race,
    "draft": graph.race,
}
ENTRIES = [
    "service/fast",
    "service/default",
    "memory/fast",
    "draft/fast",
    *(f"graph/{n}" for n in MODELS),
]


def trained(options: argparse.Namespace, name: str) -> Path:
    """A model of UC Merced, which is kept in the work folder."""
    model = options.work / f"deployment-{name}.fisher"
    if not model.exists():
        options.work.mkdir(parents=True, exist_ok=True)
        harness.fisherkit("train", options.data / "ucmerced/train", "--out", model, *MODELS[name])
    return model


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("entries", nargs="*", default=ENTRIES, help=f"among {', '.join(ENTRIES)}")
    options = parser.parse_args()
    results = harness.Results("deployment", options.results)
    for entry in options.entries:
        part, name = entry.split("/")
        pattern = "maps/dubai/*/images/*.jpg" if part == "draft" else "ucmerced/test/*/*.jpg"
        images = sorted(options.data.glob(pattern))[:: 4 if part in ("service", "graph") else 1]
        results.record(entry, PARTS[part](trained(options, name), images))
