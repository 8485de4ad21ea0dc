"""Run the examples of the README and the guides, each page in a folder of its own.

A block is left out if the line before it is `<!-- not run: reason -->`.
"""

import contextlib
import glob
import io
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from fisherkit.cli import main
from fisherkit.cli.demo import cut_tiles

DOCS = Path(__file__).absolute().parent
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"(<!-- not run.*?-->\n)?^```(console|python)\n(.*?)^```", re.M | re.S)
TILES_PER_CLASS = {"train": 8, "test": 2}


def run_command(line):
    words = [name for word in shlex.split(line, comments=True) for name in expanded(word)]
    if words[0] != "fisherkit":
        raise ValueError(f"Only fisherkit can be run, not: {line}")
    try:
        main(words[1:])
    except SystemExit as ending:
        if ending.code:
            raise RuntimeError(f"Exit status {ending.code}: {line}") from None


def expanded(word):
    return sorted(glob.glob(word)) if "*" in word else [word]  # noqa: PTH207 (as a shell would)


def run_page(page):
    namespace = {"__name__": "__main__"}
    for is_left_out, language, text in BLOCK.findall(page.read_text()):
        if is_left_out:
            continue
        if language == "python":
            exec(compile(text, str(page), "exec"), namespace)
        else:
            for line in re.findall(r"^\$ (.*)", text.replace("\\\n", " "), re.M):
                run_command(line)


def make_workspace(folder):
    """`photos/train`, `photos/test` and a model trained on the first."""
    cut_tiles(folder / "photos")
    for part, count in TILES_PER_CLASS.items():
        for place in (folder / "photos" / part).iterdir():
            for tile in sorted(place.iterdir())[count:]:
                tile.unlink()
    main_folder = shlex.quote(str(folder))
    run_command(f"fisherkit train {main_folder}/photos/train --out {main_folder}/model.fisher")


if __name__ == "__main__":
    pages = [Path(name).absolute() for name in sys.argv[1:]] or PAGES
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        make_workspace(Path(scratch, "start"))
        for page in pages:
            print(f"== {page.name}", file=sys.stderr)
            with contextlib.chdir(
                shutil.copytree(Path(scratch, "start"), Path(scratch, page.stem))
            ):
                run_page(page)
