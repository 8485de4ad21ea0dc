"""fisherkit info"""

from pathlib import Path
from typing import Annotated, Any

import fisherkit as fk
from fisherkit.cli.anomaly.options import summary_rows as anomaly_summary_rows
from fisherkit.cli.commands import argument
from fisherkit.cli.map.options import summary_rows as map_summary_rows
from fisherkit.cli.options import Json
from fisherkit.cli.output import print_json, print_table
from fisherkit.cli.train import summary_rows

_CLASSES_SHOWN = 12


def info(
    file: Annotated[Path, argument("FILE", "A model, an encoder or an index.")],
    *,
    as_json: Json = False,
) -> None:
    """Show what a model or an index holds."""
    from fisherkit.datasets.folders import some_of
    from fisherkit.runtime.budget import format_bytes
    from fisherkit.storage.objects import file_kind

    loaded = fk.load(file)
    record: dict[str, Any] = {"kind": file_kind(file), "bytes": file.stat().st_size}
    rows = [("Kind", record["kind"]), ("Size", format_bytes(record["bytes"]))]
    if hasattr(loaded, "classes_"):
        record["classes"] = loaded.classes_.tolist()
        rows.append(("Classes", some_of(list(map(str, record["classes"])), _CLASSES_SHOWN)))
    if record["kind"] == "classifier" and hasattr(loaded, "summary_"):
        record |= {key: value for key, value in loaded.summary_.items() if key != "history"}
        rows += summary_rows(loaded)
    elif record["kind"] == "pixel-classifier" and hasattr(loaded, "summary_"):
        record |= {"class_names": loaded.class_names_, **loaded.summary_}
        rows[2:] = map_summary_rows(loaded)
    elif record["kind"] == "anomaly-detector" and hasattr(loaded, "summary_"):
        record |= loaded.summary_
        rows += anomaly_summary_rows(loaded)
    elif hasattr(loaded, "summary_"):
        record |= loaded.summary_
        rows += [(key.replace("_", " ").capitalize(), v) for key, v in loaded.summary_.items()]
    if widths := getattr(loaded, "layer_widths_", None):
        record["layers"] = widths
        rows.append(("Layers", ", ".join(f"{name} ({n:,})" for name, n in widths.items())))
    if hasattr(loaded, "settings_"):
        record["settings"] = loaded.settings_
        rows.append(("Settings", _changed_settings(loaded.settings_, hasattr(loaded, "classes_"))))
    if as_json:
        print_json(record)
    else:
        print_table(rows)


def _changed_settings(settings: dict[str, Any], has_labels: bool) -> str:
    from fisherkit.settings import resolve

    usual = resolve("default", has_labels=has_labels).model_dump()
    changed = [f"{key}={value}" for key, value in settings.items() if value != usual.get(key)]
    return f"{', '.join(changed) or 'the defaults'} (--json lists all)"
