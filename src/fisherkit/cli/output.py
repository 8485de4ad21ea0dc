"""Results on standard output: tables for people, JSON lines for programs."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

_METRIC_NAMES = {
    "n_images": "Images",
    "n_skipped": "Skipped",
    "top1": "Top-1 accuracy",
    "top5": "Top-5 accuracy",
    "mean_class_accuracy": "Mean class accuracy",
    "calibration_error": "Calibration error",
    "map": "Mean average precision",
    "map_voc12": "The same, by area (VOC12)",
    "ukb_score": "UKB score (of 4)",
}


def print_json(record: Mapping[str, Any]) -> None:
    """One object on one line."""
    print(json.dumps(record, default=lambda value: value.tolist()), flush=True)


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    """Aligned columns of plain text, never cut or wrapped, so that paths can be copied."""
    from rich.cells import cell_len

    lines = [[_printable(cell) for cell in row] for row in ([header] if header else []) + [*rows]]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)
        )
        print("  ".join(cells).rstrip())
    sys.stdout.flush()


def print_metrics(metrics: Mapping[str, Any], as_json: bool) -> None:
    """Measures by their JSON names."""
    if as_json:
        print_json(metrics)
    else:
        print_table(
            (_METRIC_NAMES.get(key, key), f"{value:.4f}" if isinstance(value, float) else value)
            for key, value in metrics.items()
            if value or key != "n_skipped"
        )


def _printable(value: object) -> str:
    # A name may hold control characters, or bytes that are not text.
    text = os.fspath(value) if isinstance(value, Path) else str(value)
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    )
