"""Usage: same_answers.py FOLDER COMMAND..., where COMMAND starts fisherkit on another system.

Trains the demos' models here, in FOLDER, and checks that both systems answer alike with them.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import tifffile

QUESTIONS = (
    "predict demo.fisher test",
    "search demo.index test",
    "anomaly predict washers.fisher washers/test",
    "map predict map.fisher other.png --out answer.tif",
)
TOLERANCE = 1e-3


def records(command, arguments):
    started = [*command, *arguments.split(), "--json"]
    result = subprocess.run(started, cwd=folder, input=b"", capture_output=True)
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return [json.loads(line) for line in result.stdout.splitlines()]


def leaves(value):
    if isinstance(value, dict | list | tuple):
        for each in value.items() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value.replace("\\", "/") if isinstance(value, str) else value


def answers(command, question):
    found = list(leaves(records(command, question)))
    if question.startswith("map"):
        found += tifffile.imread(folder / "answer.tif").ravel().tolist()
    return found


folder, there, here = Path(sys.argv[1]), sys.argv[2:], [sys.executable, "-m", "fisherkit"]
for task in ("classify", "anomaly", "map"):
    records(here, f"demo --task {task} --out .")
records(here, "index train --encoder demo.fisher --out demo.index")

for question in QUESTIONS:
    pairs = list(zip(answers(here, question), answers(there, question), strict=True))
    gap = np.max([abs(a - b) for a, b in pairs if isinstance(a, float)], initial=0)
    unequal = [(a, b) for a, b in pairs if not isinstance(a, float) and a != b]
    print(f"{question}: {len(unequal)} of {len(pairs):,} values differ; numbers by {gap:.1g}")
    assert pairs and not unequal and gap <= TOLERANCE, unequal[:5]
