"""A script that answers for whichever fisherkit its interpreter has, through the public API.

It first writes where that fisherkit is and its instruction set. Then, for each pickled (model file,
image paths) that it reads, it writes (classes, probabilities).
"""

import compileall
import logging
import pickle
import sys
from functools import cache
from pathlib import Path

import fisherkit as fk
from fisherkit._kernels import LEVEL


@cache
def _load(model: str) -> fk.ImageClassifier:
    return fk.load(model).set_params(n_jobs=1)


def _write(reply: object) -> None:
    pickle.dump(reply, sys.stdout.buffer)
    sys.stdout.flush()


if __name__ == "__main__":
    logging.getLogger("fisherkit").setLevel(logging.ERROR)  # a notice could come at every turn
    package = Path(fk.__file__).resolve().parent
    compileall.compile_dir(package, quiet=2)  # as pip would, or a checkout starts more slowly
    _write((str(package), LEVEL))
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        model, paths = pickle.load(sys.stdin.buffer)
        _write((_load(model).classes_.tolist(), _load(model).predict_proba(paths).tolist()))
