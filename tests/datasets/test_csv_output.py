import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fisherkit.datasets.csv_output import unguard, write_csv
from fisherkit.datasets.dataset import load_dataset


def cells_of(path, delimiter=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def test_text_is_guarded_and_numbers_are_not(tmp_path):
    rows = [["=1+1", -2], ["-x, y", np.float32(-0.1)], ["猫", None]]
    write_csv(tmp_path / "out.csv", ["@label", "score"], rows)
    expected = "\ufeff'@label,score\r\n'=1+1,-2\r\n\"'-x, y\",-0.1\r\n猫,\r\n"
    assert (tmp_path / "out.csv").read_bytes() == expected.encode()


@given(st.lists(st.text("=+-@'\" ;,\t\r\na", max_size=6), min_size=1, max_size=20))
def test_no_cell_starts_a_formula_and_all_read_back(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "guarded.csv"
    write_csv(path, ["n", "text"], enumerate(texts))
    assert [unguard(text) for _, text in cells_of(path)[1:]] == texts
    for delimiter in ",;\t":
        for row in cells_of(path, delimiter):
            assert not any(cell.lstrip(" ").startswith(tuple("=+-@")) for cell in row)


def test_the_table_reader_gives_the_same_labels(tmp_path):
    labels = ["=SUM(A1)", "'=quoted", "-1", "007", "NA", "'tis", 'a "b", c', "猫"]
    names = [f"={n}.png" for n in range(len(labels))]
    for name in names:
        (tmp_path / name).touch()
    write_csv(tmp_path / "out.csv", ["path", "label"], zip(names, labels, strict=True))
    assert load_dataset(tmp_path / "out.csv").labels == labels


def test_a_failure_leaves_the_old_file(tmp_path):
    def rows():
        yield ["a"]
        raise KeyboardInterrupt

    (path := tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_csv(path, ["label"], rows())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
