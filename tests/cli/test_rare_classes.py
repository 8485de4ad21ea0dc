"""A defect that is rare and faint."""

import numpy as np
import pytest

import fisherkit as fk
from tests.cli.running import refusal, run
from tests.synthetic import PLAIN, TINY, as_options, stripes, write_class_folders

RARE = "dent, deep"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("rare"), np.random.default_rng(0)
    for part, counts in {"train": (50, 10), "test": (30, 30)}.items():
        labels = ["good"] * counts[0] + [RARE] * counts[1]
        images = [stripes(rng.normal(12 * (each == RARE), 1), rng, noise=0.3) for each in labels]
        write_class_folders(folder / part, images, labels)
    return folder


def trained(parts, model, *options):
    options = (*as_options(TINY, PLAIN, {"C": 0.3}), *options)
    return run("train", parts, "--out", model, *options).table


def test_a_model_that_always_answers_the_majority_is_called_out(parts, tmp_path):
    table = trained(parts, tmp_path / "m")
    assert table["Validation accuracy"].startswith(f"{50 / 60:.4f}")
    assert table["Lowest recall"] == f"{RARE} 0.00, good 1.00"
    assert table["Warning"].startswith("No better than guessing")
    table = run("evaluate", tmp_path / "m", parts, "--report", tmp_path / "r.html").table
    assert "Warning" in table and "Top-5 accuracy" not in table
    assert "no better than guessing" in (tmp_path / "r.html").read_text("utf-8")
    record = run("evaluate", tmp_path / "m", parts, "--json").record
    assert record["class_recall"][RARE] < 0.2 and record["class_recall"]["good"] == 1
    assert (record["better_than_guessing"], record["top5"]) == (False, 1)


def test_class_weights_reach_the_answers(parts, tmp_path):
    for weights in ("balanced", f"{RARE}=20"):
        assert "Warning" not in trained(parts, tmp_path / "m", "--set", f"class_weight={weights}")
        recalls = run("evaluate", tmp_path / "m", parts, "--json").record["class_recall"]
        assert recalls[RARE] > 0.8 and recalls["good"] > 0.8


def test_a_recall_is_reached_priced_and_saved(parts, tmp_path):
    table = trained(parts, tmp_path / "m", "--recall", f"{RARE.upper()} = 90%")
    assert table[f"Recall of {RARE}"].startswith(
        "1.00, 10 of 10 held-out images (95% interval 0.72"
    )
    assert "of 50 held-out images" in table[f"False alarms of {RARE}"]
    answers = fk.load(tmp_path / "m").predict(sorted((parts / "test" / RARE).iterdir()))
    assert np.mean(answers == RARE) >= 0.85
    assert run("info", tmp_path / "m").table[f"Recall of {RARE}"] == table[f"Recall of {RARE}"]


@pytest.mark.parametrize(
    ("given", "named"),
    [
        (["0.9"], "CLASS=SHARE"),
        (["good=95"], "less than or equal to 1"),
        (["good=0"], "greater than 0"),
        (["good=high"], "valid number"),
        (["god=0.9"], "no class 'god'. Choose among good"),
        (["good=0.9", "--recall", "good=0.8"], "each class once"),
    ],
)
def test_a_bad_recall_is_refused_at_once(parts, tmp_path, given, named, no_long_work):
    assert named in refusal("train", parts, "--out", tmp_path / "m", "--recall", *given)
