"""An image of a class that training never saw, before and after an update."""

import csv

import numpy as np
import pytest

from tests.cli.running import refusal, run
from tests.synthetic import PLAIN, TINY, as_options, stripes, write_class_folders


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("new"), np.random.default_rng(0)
    write_class_folders(folder, [stripes(135, rng, noise=0.3) for _ in range(8)], ["diagonal"] * 8)
    return folder


def test_an_unknown_class_is_rejected_until_it_is_added(texture_parts, new, tmp_path):
    model, table = tmp_path / "m", tmp_path / "t.csv"
    run("train", texture_parts, "--out", model, "--updatable", *as_options(TINY, PLAIN))
    assert "familiarity" not in run("predict", model, new, "--json").records[0]
    assert run("predict", model, new, "--reject-unfamiliar").out.count("unknown (familiar") == 8
    records = run("predict", model, new, "--reject-unfamiliar", "--json", "--out", table).records
    assert all(each["unknown"] and each["familiarity"] < 0 for each in records)
    row = next(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    assert (row["label"], float(row["familiarity"])) == (
        "unknown",
        round(records[0]["familiarity"], 6),
    )

    printed = run("update", model, new, "--out", model).table
    assert (printed["Last update"], printed["New classes"]) == ("8 added, 0 relabelled", "diagonal")
    assert run("predict", model, new, "--reject-unfamiliar").out.count("diagonal (") == 8
    assert run("evaluate", model, texture_parts, "--json").record["top1"] == 1


def test_an_ordinary_model_names_the_flag_that_it_lacks(svm_file, new, tmp_path, no_long_work):
    assert "--updatable" in refusal("update", svm_file, new, "--out", tmp_path / "m")
