"""Time fisherkit beside an earlier release, on one core. FISHERKIT_SIMD holds for both."""

import argparse
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.harness import Results, parser
from benchmarks.speed import tables
from benchmarks.speed.libraries import configure_libraries

# Each set's races, which are methods of `Contest`.
_RACES = {"ucmerced": ("train", "answer", "process"), "caltech101": ("train", "answer")}
ROWS = [
    (preset, name, race)
    for preset in tables.MODELS
    for name, races in _RACES.items()
    for race in races
]
_ROUNDS = 10


def main() -> None:
    options = _parse()
    configure_libraries(options.tiny)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # every child inherits it

    from benchmarks.speed.sides import Contest, Disagreement, open_side

    results, faults = Results("speed", options.results), []
    options.work.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=options.work)))
        ours = stack.enter_context(open_side(sys.executable, os.environ))
        theirs = ours
        if options.release:
            apart = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
            theirs = stack.enter_context(open_side(options.release, apart))
            if theirs.package == ours.package:
                sys.exit(f"Both sides run the fisherkit in {ours.package}. Give another --release.")
        sides = {"fisherkit": ours, "release": theirs}
        about = {"release_commit": options.release_commit, "release_level": theirs.level}
        data = _few_images(options.data, work) if options.tiny else options.data
        contests = {
            (preset, name): Contest(
                sides, data / name, preset, work, 1 if options.tiny else _ROUNDS
            )
            for preset, name, _ in options.rows
        }
        for preset, name, race in options.rows:
            key, contest = f"{ours.level}/release/{preset}/{name}/{race}", contests[preset, name]
            try:
                entry = {"ms": getattr(contest, race)()} | contest.agreement | about
            except Disagreement as fault:
                faults.append(f"{key}: {fault}")
                continue
            if options.tiny:
                print(key, entry, flush=True)
            else:
                results.record(key, entry)
    if faults:
        sys.exit("\n".join(faults))
    if not options.tiny:
        print(tables.release(results.entries))


def _parse() -> argparse.Namespace:
    arguments = parser(__doc__)
    arguments.add_argument("--release", metavar="PYTHON", help="has the other fisherkit installed")
    arguments.add_argument("--release-commit", metavar="COMMIT", help="that fisherkit's commit")
    arguments.add_argument(
        "--only",
        nargs="+",
        action="extend",
        metavar="ROW",
        help=f"rows, or any of their words, among {', '.join(map('/'.join, ROWS))}; else all",
    )
    arguments.add_argument("--tiny", action="store_true", help="check that it runs; save nothing")
    options = arguments.parse_args()
    if options.data is None:
        arguments.error("give --data, or set FISHERKIT_DATA")
    if not options.tiny and not (options.release and options.release_commit):
        arguments.error("give --release and --release-commit")
    if options.release and not shutil.which(options.release):
        arguments.error(f"--release {options.release} is not a program: give a Python interpreter")
    chosen = set()
    for words in options.only or (["fast/ucmerced"] if options.tiny else tables.MODELS):
        matches = {row for row in ROWS if set(words.split("/")) <= set(row)}
        if not matches:
            arguments.error(f"--only {words} names no row: --help lists them")
        chosen |= matches
    options.rows = [row for row in ROWS if row in chosen]
    return options


def _few_images(data: Path, work: Path) -> Path:
    """A data folder with four images of three classes in each part of each set."""
    for part in (data / name / part for name in _RACES for part in ("train", "test")):
        for folder in sorted(part.iterdir())[:3]:
            (copy := work / folder.relative_to(data)).mkdir(parents=True)
            for path in sorted(folder.iterdir())[:4]:
                shutil.copyfile(path, copy / path.name)
    return work


if __name__ == "__main__":
    main()
