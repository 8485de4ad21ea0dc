"""The speed results, as the docs show them."""

import json
from typing import Any

from benchmarks.harness import Results, cpus, table

Entries = dict[str, Any]

_LEVELS = {"avx512": "AVX-512", "avx2": "AVX2"}
# The title, the row, the peer, and the speed-ups that fisherkit must reach and aims at.
_RACES = [
    ("Fisher encoding, against scikit-image", "encoding", "scikit-image", 5, 10),
    ("Fisher encoding, against NumPy's bare product", "encoding", "bare product", 1, 2),
    ("Fisher encoding, against blocked PyTorch", "encoding", "PyTorch", None, None),
    ("Fisher encoding, against VLFeat", "encoding", "VLFeat", None, None),
    ("Dense SIFT, against VLFeat's flat window", "sift", "VLFeat", 2, 4),
    ("File to vector, against Pillow, VLFeat, NumPy and scikit-image", "pipeline", "peers", 5, 10),
    ("Mixture, against the faster of VLFeat and scikit-learn", "mixture", "faster peer", 5, 15),
    ("An epoch of the 3×4,096 MLP, against PyTorch", "mlp", "PyTorch", 0.8, 1),
    ("A folder on two threads, against one", "threads", "one thread", 1.7, 1.95),
]


def headline(entries: Entries) -> str:
    def speed_up(row: str, peer: str) -> str:
        ms = entries[f"avx512/{row}"]["ms"]
        return f"{ms[peer] / ms['fisherkit']:.0f}×"

    return (
        "On one core with AVX-512 ([method](docs/results/speed.md)), Fisher encoding is "
        f"{speed_up('encoding', 'scikit-image')} as fast as scikit-image's\nand "
        f"{speed_up('encoding', 'VLFeat')} as fast as VLFeat's, and dense SIFT is "
        f"{speed_up('sift', 'VLFeat')} as fast as VLFeat's."
    )


def avx512(entries: Entries) -> str:
    return _races(entries, "avx512")


def avx2(entries: Entries) -> str:
    return _races(entries, "avx2")


def mixture(entries: Entries) -> str:
    rows = [
        [
            title,
            *(_duration(entry["ms"][name]) for name in ("fisherkit", "scikit-learn", "VLFeat")),
            entry["peer_rounds"],
            *(f"{entry['likelihood'][name]:.2f}" for name in ("fisherkit", "peers")),
        ]
        for title, entry in _by_level(entries, "mixture").items()
    ]
    header = ["", "fisherkit", "scikit-learn (scaled)", "VLFeat (scaled)", "Peers' rounds"]
    return table([*header, "fisherkit's log-likelihood", "Peers' log-likelihood"], rows)


def networks(entries: Entries) -> str:
    titles = {"fisherkit": "fisherkit, file to vector, default settings (K = 256)"}
    return _times(entries, "networks", "One image", titles)


def startup(entries: Entries) -> str:
    titles = {
        "python": "`python -c pass`",
        "help": "`fisherkit --help`",
        "predict": "`fisherkit predict`, one image",
    }
    return _times(entries, "startup", "Process", titles)


def stages(entries: Entries) -> str:
    levels = _by_level(entries, "stages")
    if not levels:
        return "Not measured yet."
    first = next(iter(levels.values()))
    rows = [[name, first["limit"].get(name, "")] for name in first["ms"]]
    header, peaks = ["Stage", "Peak"], []
    for title, entry in levels.items():
        header += [title, "Share of peak"]
        for row in rows:
            share = entry["share"].get(row[0])
            row += [_duration(entry["ms"][row[0]]), "" if share is None else f"{share:.0%}"]
        peaks.append([title, *(f"{entry['peaks'][k]:.0f}" for k in ("float32", "int16", "copy"))])
    units = ["Peak", "float32, Gop/s", "int16, Gop/s", "copy, GB/s"]
    return f"{table(header, rows)}\n\n{table(units, peaks)}"


def machine(entries: Entries) -> str:
    found = json.loads(Results("speed").path.read_text())["machine"]
    versions = found["versions"] | {"VLFeat": next(iter(entries.values()))["vlfeat"]}
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    used = "; ".join(
        f"{title} on {cpus(entry for key, entry in entries.items() if key.startswith(level))}"
        for level, title in _LEVELS.items()
    )
    return f"{used}. Python {found['python']}, {listed}."


def _races(entries: Entries, level: str) -> str:
    rows = []
    for title, row, peer, must, aim in _RACES:
        if (entry := entries.get(f"{level}/{row}")) is None:
            continue
        ours, theirs = entry["ms"]["fisherkit"], entry["ms"][peer]
        targets = [
            ""
            if target is None
            else f"{target}× ({'met' if theirs >= target * ours else 'missed'})"
            for target in (must, aim)
        ]
        cosine = f"{entry['cosine'][peer]:.5f}" if peer in entry.get("cosine", {}) else ""
        times = _duration(ours), _duration(theirs), f"**{theirs / ours:.2f}×**"
        rows.append([title, *times, *targets, cosine])
    return table(["Race", "fisherkit", "Peer", "Speed-up", "Must", "Aim", "Cosine"], rows)


def _times(entries: Entries, row: str, corner: str, titles: dict[str, str]) -> str:
    levels = {title: entry["ms"] for title, entry in _by_level(entries, row).items()}
    rows = [
        [titles.get(name, name), *(_duration(ms.get(name)) for ms in levels.values())]
        for name in dict.fromkeys(name for ms in levels.values() for name in ms)
    ]
    return table([corner, *levels], rows)


def _by_level(entries: Entries, row: str) -> Entries:
    keys = {title: f"{level}/{row}" for level, title in _LEVELS.items()}
    return {title: entries[key] for title, key in keys.items() if key in entries}


def _duration(ms: float | None) -> str:
    if ms is None:
        return ""
    value, unit = (ms, "ms") if ms < 1000 else (ms / 1000, "s")
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"
