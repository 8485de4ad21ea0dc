"""The tables of docs/results/deployment.md."""

from typing import Any

from benchmarks.harness import cpus, table

_WARM_REQUESTS = 1000


def _of(entries: dict[str, Any], part: str) -> dict[str, Any]:
    return {f"`{k.split('/')[1]}`": v for k, v in entries.items() if k.startswith(f"{part}/")}


def service(entries: dict[str, Any]) -> str:
    found = _of(entries, "service")
    header = ["Model", "`predict`, one image", "Service, 1 client", "Added", "`predict`, a batch"]
    header += ["Service, 8 clients", "Share", "Its 99th percentile"]
    rows = [
        [
            name,
            f"{each['library_ms']:.1f} ms",
            f"{each['service_ms']:.1f} ms",
            f"**{each['service_ms'] - each['library_ms']:.1f} ms**",
            f"{each['library_rate']:.0f} a second",
            f"{each['service_rate']:.0f} a second",
            f"**{each['service_rate'] / each['library_rate']:.0%}**",
            f"{each['p99_ms']:.0f} ms",
        ]
        for name, each in found.items()
    ]
    return f"{table(header, rows)}\n\nOn two cores of {cpus(found.values())}."


def memory(entries: dict[str, Any]) -> str:
    entry = entries["memory/fast"]
    sizes = [(int(count), size / 2**20) for count, size in entry["resident_bytes"].items()]
    warm = [each for each in sizes if each[0] >= _WARM_REQUESTS]
    shown = [warm[0], warm[len(warm) // 4], warm[len(warm) // 2], warm[-1]]
    header = ["After requests", *(f"{count:,}" for count, _ in shown), "Most"]
    row = ["Resident", *(f"{size:.1f} MB" for _, size in [*shown, max(warm, key=lambda x: x[1])])]
    statuses = ", ".join(f"{n:,} × {status}" for status, n in sorted(entry["statuses"].items()))
    return f"{table(header, [row])}\n\nThe answers were {statuses}."


def graph(entries: dict[str, Any]) -> str:
    found = _of(entries, "graph")
    header = ["Model", "Kernels", "ONNX Runtime", "Largest difference", "Same class"]
    header += ["Model's file", "Graph's file", "`export`"]
    rows = [
        [
            name,
            f"{each['kernels_ms']:.1f} ms",
            f"{each['graph_ms']:.0f} ms ({each['graph_ms'] / each['kernels_ms']:.1f}×)",
            f"{each['largest_difference']:.4f}",
            f"{each['n_same_answer']} of {each['n_images']}",
            f"{each['model_bytes'] / 2**20:.1f} MB",
            f"{each['graph_bytes'] / 2**20:.1f} MB",
            f"{each['export_seconds']:.0f} s",
        ]
        for name, each in found.items()
    ]
    versions = ", ".join(sorted({each["onnxruntime"] for each in found.values()}))
    return f"{table(header, rows)}\n\nONNX Runtime {versions}, on {cpus(found.values())}."


def draft(entries: dict[str, Any]) -> str:
    entry = entries["draft/fast"]
    return (
        f"There the largest difference is {entry['largest_difference']:.3f}, and "
        f"{entry['n_same_answer']} of {entry['n_images']} get the same class."
    )
