"""The search results, as the docs show them."""

from typing import Any

from benchmarks.harness import table
from benchmarks.retrieval.cases import (
    COLOUR_SHARES,
    DAMPINGS,
    QUERY_KINDS,
    SIZES,
    THRESHOLDS,
    WIDTH,
)
from benchmarks.retrieval.photographs import COPIES


def ukb_table(entries: dict[str, Any]) -> str:
    names = {"default": "`index`", "plain": "its plain Fisher vector", "compressed": "`--compress`"}
    return table(["", "UKB, of 4"], [[v, f"{entries['ukb'][k]:.3f}"] for k, v in names.items()])


def colour_table(entries: dict[str, Any]) -> str:
    rows = [
        [f"{'with' if position else 'without'} position, {label}"]
        + [f"{entries[f'colour/{position}/{share}'][name]:.3f}" for share in COLOUR_SHARES]
        for position in (False, True)
        for name, label in (("plain", "plain"), ("n/16", "damped"))
    ]
    return table(["Colour's share", *map(str, COLOUR_SHARES)], rows)


def damping_table(entries: dict[str, Any]) -> str:
    names = ["plain", *DAMPINGS]
    rows = [[f"{n:,}", *(f"{entries[f'damping/{n}'][name]:.3f}" for name in names)] for n in SIZES]
    return table(["Images, n", *names], rows)


def sizes_table(entries: dict[str, Any]) -> str:
    rows = [
        [f"{int(key[6:]):,}", e["n_collections"], f"{e['plain']:.3f}", f"{e['default']:.3f}"]
        for key, e in entries.items()
        if key.startswith("sizes/")
    ]
    return table(["Images", "Collections", "Plain vector", "`index`"], rows)


def copies_table(entries: dict[str, Any]) -> str:
    entry = entries["copies/test"]
    rows = [[COPIES[k], entry["first"][k], entry["grouped"]["default"][k]] for k in COPIES]
    return (
        table(["Copy", "Finds its original first", "Grouped with it by `duplicates`"], rows)
        + f"\n\nPhotos that were grouped with a different photo: {entry['strangers']['default']}."
    )


def threshold_table(entries: dict[str, Any]) -> str:
    entry, names = entries["copies/training"], list(map(str, THRESHOLDS))
    rows = [
        ["Copies grouped, of 500", *(sum(entry["grouped"][name].values()) for name in names)],
        ["Photos grouped with another, of 500", *(entry["strangers"][name] for name in names)],
    ]
    return table(["`--min-score`", *names], rows)


def million_table(entries: dict[str, Any]) -> str:
    entry = entries["million"]
    names = {"exact": "exact", "flat": "Faiss's `IndexFlatIP`", "compressed": "compressed"}
    sizes = entry["bytes"] | {"flat": 4 * WIDTH}
    rows = [
        [label, f"{sizes[k]:,.0f}", f"{entry['batch_ms'][k]:.2f}", f"{entry['single_ms'][k]:.2f}"]
        for k, label in names.items()
    ]
    batch, single = (
        min(entry[key]["exact"], entry[key]["flat"]) / entry[key]["compressed"]
        for key in ("batch_ms", "single_ms")
    )
    header = ["Index", "Bytes a vector", "ms a query, 1,000 at once", "ms a query, alone"]
    return (
        f"{table(header, rows)}\n\nAgainst the faster exact search, the compressed index is "
        f"{batch:.0f} times as fast in a batch and {single:.0f} times for one query. "
        f"CPU: {entry['cpu']}."
    )


def recall_table(entries: dict[str, Any]) -> str:
    rows = [[text, f"{entries['million']['recall'][k]:.1%}"] for k, text in QUERY_KINDS.items()]
    return table(["Query", "Exact best match in the top ten"], rows)
