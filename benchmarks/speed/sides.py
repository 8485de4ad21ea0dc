"""Two installs of fisherkit, and their races on one set with one preset."""

import json
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.race import race
from fisherkit.arrays import Array
from fisherkit.forking import cached_property

_IMAGES_A_TURN = 32
_SAME_FILE_IMAGES = 128
_STANDARD_ERRORS = 3
_DISAGREEMENT_MARGIN = 0.02
_PROBABILITY_TOLERANCE = 0.01


class Disagreement(Exception):
    """The two sides did not do the same work, so their times do not compare."""


@dataclass(frozen=True)
class Answers:
    labels: Array
    probabilities: Array


class Side:
    """An interpreter with its fisherkit: commands in new processes, answers from a lasting one."""

    def __init__(self, python: str, environment: Mapping[str, str], answerer: Any) -> None:
        self.python, self.environment, self._answerer = python, environment, answerer
        self.package, self.level = pickle.load(answerer.stdout)

    def command(self, *arguments: object) -> dict[str, Any]:
        words = [self.python, "-P", "-m", "fisherkit", *map(str, arguments), "--jobs=1", "--json"]
        done = subprocess.run(words, env=self.environment, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout.splitlines()[-1])

    def answers(self, model: Path, paths: Sequence[Path]) -> Answers:
        pickle.dump((str(model), list(map(str, paths))), self._answerer.stdin)
        self._answerer.stdin.flush()
        classes, probabilities = map(np.array, pickle.load(self._answerer.stdout))
        return Answers(classes[probabilities.argmax(axis=1)], probabilities)


@contextmanager
def open_side(python: str, environment: Mapping[str, str]) -> Iterator[Side]:
    command, pipe = [python, "-P", str(Path(__file__).with_name("answerer.py"))], subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe) as answerer:
        try:
            yield Side(python, environment, answerer)
        except EOFError:
            sys.exit("A side has stopped answering. Its error is above.")


@dataclass(frozen=True)
class Contest:
    """The races give each side's milliseconds. One training serves them all."""

    sides: Mapping[str, Side]  # "fisherkit" and "release"
    folder: Path  # holds train and test, each of class folders
    preset: str
    work: Path
    rounds: int  # of the process that predicts one image

    def train(self) -> dict[str, float]:
        return self._training

    def answer(self) -> dict[str, float]:
        return self._test[0]

    def process(self) -> dict[str, float]:
        def predict(name: str, path: Path) -> str:
            return self.sides[name].command("predict", self._model(name), path)["labels"][0]

        expected = {name: [labels[0]] for name, labels in self._test[1].items()}
        ms, printed = self._race(predict, self._images[:1], self.rounds)
        if printed != expected:
            raise Disagreement(f"`predict` printed {printed}, but the models gave {expected}.")
        return ms

    @cached_property
    def agreement(self) -> dict[str, Any]:
        """How the two models compare on the test part."""
        truth = np.array([path.parent.name for path in self._images])
        labels, same = self._test[1], self.preset != "default"
        found = compare_labels(labels["fisherkit"], labels["release"], truth, same)
        some = self._images[:: max(1, len(self._images) // _SAME_FILE_IMAGES)][:_SAME_FILE_IMAGES]
        ours, theirs = (side.answers(self._model("release"), some) for side in self.sides.values())
        return found | compare_probabilities(ours.probabilities, theirs.probabilities)

    @cached_property
    def _images(self) -> list[Path]:
        return sorted((self.folder / "test").glob("*/*"))

    @cached_property
    def _training(self) -> dict[str, float]:
        def train(name: str, data: Path) -> None:
            arguments = ["--preset", self.preset]
            if self.preset == "plain":  # the release's default, which has no symmetry
                arguments = ["--set", "symmetry=false"] if name == "fisherkit" else []
            self.sides[name].command("train", data, "--out", self._model(name), *arguments)

        for path in self.folder.glob("*/*/*"):
            path.read_bytes()  # so that the first side does not pay for the disk
        return self._race(train, [self.folder / "train"])[0]

    @cached_property
    def _test(self) -> tuple[dict[str, float], dict[str, Array]]:
        """Each side's milliseconds for an image, and its labels."""

        def answer(name: str, paths: list[Path]) -> Array:
            return self.sides[name].answers(self._model(name), paths).labels

        self.train()
        images = self._images
        self._race(answer, [images[:1]])  # loads the models
        turns = [images[i : i + _IMAGES_A_TURN] for i in range(0, len(images), _IMAGES_A_TURN)]
        ms, labels = self._race(answer, turns)
        per_image = {name: round(each * len(turns) / len(images), 3) for name, each in ms.items()}
        return per_image, {name: np.concatenate(parts) for name, parts in labels.items()}

    def _model(self, name: str) -> Path:
        return self.work / f"{name}-{self.preset}-{self.folder.name}.fisher"

    def _race(
        self, function: Callable[[str, Any], Any], items: Sequence[Any], rounds: int = 1
    ) -> tuple[dict[str, float], dict[str, list[Any]]]:
        return race({name: partial(function, name) for name in self.sides}, items, rounds)


def compare_labels(ours: Array, theirs: Array, truth: Array, same: bool = True) -> dict[str, Any]:
    """The two models' accuracies and their share of equal answers, if these are within noise.

    Unless both sides use the `same` method, ours may be the more accurate by any margin.
    """
    is_right = {"fisherkit": ours == truth, "release": theirs == truth}
    accuracy = {name: round(float(each.mean()), 4) for name, each in is_right.items()}
    found = {"accuracy": accuracy, "equal_answers": round(float(np.mean(ours == theirs)), 4)}
    # McNemar's test: if the models are as good, each image that only one gets right is a coin toss.
    gains = is_right["fisherkit"].astype(int) - is_right["release"]
    if (abs(gains.sum()) if same else -gains.sum()) > _STANDARD_ERRORS * np.sqrt(
        np.count_nonzero(gains)
    ):
        raise Disagreement(f"The accuracies differ by more than noise: {found}.")
    if np.mean(ours != theirs) > 1 - np.mean(list(accuracy.values())) + _DISAGREEMENT_MARGIN:
        raise Disagreement(f"The models differ more from each other than from the labels: {found}.")
    return found


def compare_probabilities(ours: Array, theirs: Array) -> dict[str, Any]:
    """The largest difference between the two sides' answers from one file, if it is small."""
    difference = float(np.abs(ours - theirs).max())
    if not difference <= _PROBABILITY_TOLERANCE:
        raise Disagreement(f"The release's model gives probabilities {difference:.3g} apart.")
    return {"same_file_difference": difference}
