"""Fisher vectors fused with a pretrained network, beside each of the two alone.

The probes in the table are those of `benchmarks.alternatives`.
"""

from typing import Any

from benchmarks import harness
from benchmarks.alternatives.cases import BACKBONES
from benchmarks.harness import TITLES, Results, table

SETS = ("ucmerced", "caltech101", "voc2007")
_POSTER = "microsoft/resnet-50"
# The architecture, the network to fuse with, and the set.
RUNS = [("auto", fuse, name) for name in SETS for fuse in ("alone", *BACKBONES)]
RUNS += [("fishnet", fuse, "caltech101") for fuse in ("alone", _POSTER)]
_TOKENS = "facebook/dinov2-small"
_CANDIDATES = ("fisher alone", "network alone", "kernel fusion", "score fusion")


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("runs", nargs="*", help="such as fishnet, voc2007 or a whole key; else all")
    options = parser.parse_args()
    results = Results("fusion", options.results)
    runs = {
        (arch, fuse, name): [
            "--arch",
            arch,
            *(harness.PLAIN if fuse == "alone" else ["--fuse", fuse]),
        ]
        for arch, fuse, name in RUNS
    }
    runs["tokens", _TOKENS, "ucmerced"] = ["--features", _TOKENS]
    for words, arguments in runs.items():
        key, name = "/".join(words), words[-1]
        if not options.runs or {key, *words} & set(options.runs):
            entry = harness.train_and_test(
                options, name, *arguments, "--cache", options.work / name
            )
            # The runs share a cache, so their times say nothing.
            results.record(key, {part: entry[part] for part in ("score", "test", "training")})


def _fused(entries: dict[str, Any]) -> list[tuple[list[str], tuple[str, ...], dict[str, Any]]]:
    return [
        (
            [TITLES[name], BACKBONES[fuse] + (", `--arch fishnet`" if arch == "fishnet" else "")],
            (arch, fuse, name),
            entries[key],
        )
        for arch, fuse, name in RUNS
        if fuse != "alone" and (key := f"{arch}/{fuse}/{name}") in entries
    ]


def scores(entries: dict[str, Any]) -> str:
    probes, rows = Results("alternatives").entries, []
    for titles, (arch, fuse, name), entry in _fused(entries):
        parts = [entries.get(f"{arch}/alone/{name}"), probes.get(f"{fuse}/{name}")]
        gain = (
            f"{100 * (entry['score'] - max(p['score'] for p in parts)):+.1f}" if all(parts) else ""
        )
        rows.append([*titles, *(f"{e['score']:.3f}" if e else "" for e in (*parts, entry)), gain])
    return table(["Set", "Network", "Fisher", "Probe", "`--fuse`", "Points over the better"], rows)


def validation(entries: dict[str, Any]) -> str:
    rows = []
    for titles, (_, fuse, _), entry in _fused(entries):
        candidates, weights = entry["training"]["candidates"], entry["training"]["weights"]
        marks = {name: "**" * (name == next(iter(candidates))) for name in candidates}
        cells = [f"{marks[name]}{candidates[name]:.3f}{marks[name]}" for name in _CANDIDATES]
        rows.append([*titles, *cells, f"{weights.get(f'{fuse}/pooled', 0):.2f}"])
    return table(["Set", "Network", *map(str.capitalize, _CANDIDATES), "Network's weight"], rows)


def tokens(entries: dict[str, Any]) -> str:
    found = {
        "The class token, under a tuned probe": Results("alternatives").entries.get(
            f"{_TOKENS}/ucmerced"
        ),
        f"The patch tokens: `--features {_TOKENS}`": entries.get(f"tokens/{_TOKENS}/ucmerced"),
    }
    rows = [[name, f"{e['score']:.3f}" if e else "not measured"] for name, e in found.items()]
    return table([BACKBONES[_TOKENS], TITLES["ucmerced"]], rows)


if __name__ == "__main__":
    main()
