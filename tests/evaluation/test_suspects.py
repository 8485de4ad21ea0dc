import csv

import numpy as np
import pytest

import fisherkit as fk
from fisherkit.evaluation.suspects import find_suspects
from tests.cli.running import refusal, run
from tests.evaluation.answers import predictions_of
from tests.synthetic import TINY, as_options, textures, write_class_folders
from tests.systems import MARKUP

ODD_NAME = f"=1+{MARKUP}"


def test_suspects_by_hand():
    probabilities = [[0.8, 0.1, 0.1], [0.1, 0.2, 0.7], [0.45, 0.5, 0.05], [0.01, 0.9, 0.09]]
    predictions = predictions_of(list("aaac"), list("abc"), probabilities)
    assert find_suspects(predictions, np.array([0, 2, 3, 7])) == [
        (7, "c", "b", pytest.approx(0.9 / 0.99)),
        (2, "a", "c", pytest.approx(0.7 / 0.8)),
    ]


def test_suspects_among_sets_of_labels_by_hand():
    labels = [{"a"}, {"a", "b"}, set(), set()]
    probabilities = [[0.9, 0.55], [0.4, 0.01], [0.95, 0.1], [0.1, 0.99]]
    difficult = [set(), set(), set(), {"b"}]
    predictions = predictions_of(labels, ["a", "b"], probabilities, difficult=difficult)
    assert find_suspects(predictions, np.arange(4)) == [
        (1, {"a", "b"}, {"a"}, pytest.approx(0.99)),
        (2, set(), {"a"}, pytest.approx(0.95)),
    ]


def test_swapped_labels_are_listed_and_shown(tmp_path):
    images, labels = textures(14)
    labels = [ODD_NAME if label == "slants" else label for label in labels]
    labels[5], labels[9] = "rows", ODD_NAME
    paths = write_class_folders(tmp_path / "set", images, labels)
    broken = tmp_path / "set" / ODD_NAME / "0.png"  # the first, so that it shifts every row
    broken.write_text("not an image")
    table, page = tmp_path / "suspects.csv", tmp_path / "page.html"
    command = ["cross-validate", tmp_path / "set", "--folds", 3, "--suspects", table]
    outcome = run(*command, "--report", page, *as_options(TINY))
    assert outcome.table["Suspect labels"] == "2"
    rows = csv.DictReader(table.read_text("utf-8-sig").splitlines())
    assert {row["path"]: (row["label"], row["suggested"]) for row in rows} == {
        str(paths[5]): ("rows", f"'{ODD_NAME}"),
        str(paths[9]): (f"'{ODD_NAME}", "columns"),
    }
    section = page.read_text("utf-8").partition('id="suspects"')[2].partition("</section>")[0]
    assert section.count("<img src=") == 2 and "0005.png" in section and MARKUP not in section
    assert "--out and --suspects are both" in refusal(*command, "--out", table)
    assert "also an input" in refusal(*command[:-1], paths[0])
    assert "Not looked for: wrong labels" in run("check", tmp_path / "set").out

    model = fk.ImageClassifier(settings=TINY)
    result = fk.cross_validate(model, [broken, *paths], ["rows", *labels], folds=3)
    assert {each.row for each in result.suspects} == {6, 10}
