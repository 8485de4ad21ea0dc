"""Write the committed results into the docs.

A page marks a place with `<!-- results: NAME.FUNCTION -->` and `<!-- end -->`. The function
takes the entries of `results/NAME.json` and returns Markdown. It is in `NAME/tables.py`, or in
`NAME.py` for a benchmark of one file.
"""

import re
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Results

ROOT = Path(__file__).parents[1]
_PLACE = re.compile(r"(<!-- results: (\w+)\.(\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def rendered(text: str) -> str:
    def fill(place: re.Match[str]) -> str:
        opening, name, function, closing = place.groups()
        entries = Results(name).entries
        module = f"{name}.tables" if (ROOT / "benchmarks" / name).is_dir() else name
        render = getattr(import_module(f"benchmarks.{module}"), function)
        return f"{opening}\n{render(entries) if entries else 'Not measured yet.'}\n\n{closing}"

    return _PLACE.sub(fill, text)


if __name__ == "__main__":
    for page in pages():
        if (text := rendered(page.read_text("utf-8"))) != page.read_text("utf-8"):
            page.write_text(text, "utf-8")
