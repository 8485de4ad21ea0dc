"""What Windows does its own way."""

import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import fisherkit as fk
from fisherkit.cli.process import given_arguments, unwinding_on_sigterm
from fisherkit.storage import objects
from fisherkit.storage.atomic import atomic_output, check_writable
from tests.cli.running import refusal
from tests.fixtures.make import FOLDER
from tests.systems import needs_windows

pytestmark = needs_windows


def test_a_file_open_elsewhere_is_refused_early_and_kept(tmp_path):
    path = tmp_path / "answers.csv"
    path.write_text("old")
    with path.open():
        with pytest.raises(fk.InputError, match=r"answers\.csv: another program has it open"):
            check_writable(path)
        with pytest.raises(fk.InputError, match="has it open"), atomic_output(path) as temporary:
            temporary.write_text("new")
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_scanner_that_holds_the_new_file_is_waited_for(tmp_path):
    with atomic_output(tmp_path / "model") as temporary:
        temporary.write_text("new")
        threading.Timer(0.1, temporary.open().close).start()
    assert (tmp_path / "model").read_text() == "new"


def test_a_replaced_index_answers_until_it_is_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr(objects, "_MAPPED_FROM_BYTES", 0)
    path = tmp_path / "葉.index"
    fk.save(fk.ImageIndex.from_vectors(np.eye(3), "abc"), path)
    old = fk.load(path)
    check_writable(path)
    fk.save(fk.ImageIndex.from_vectors(np.eye(3)[::-1], "abc"), path)
    best = [each.search_vectors(np.eye(3)[:1])[0][0].path for each in (old, fk.load(path))]
    assert best == ["a", "c"]
    del old
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["run-12:30.fisher", "which?.fisher"])
def test_an_impossible_name_is_refused_early(tmp_path, name):
    with pytest.raises(fk.InputError, match="a name cannot hold"):
        check_writable(tmp_path / name)


def test_wildcards_are_expanded_but_brackets_are_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a1.png", "a[1].png", "b.jpg"):
        Path(name).touch()
    monkeypatch.setattr("sys.argv", ["fisherkit", "a[1].png", "*.png", "a[1].*", "*.tif", "~/b"])
    expected = ["a[1].png", "a1.png", "a[1].png", "a[1].png", "*.tif", str(Path.home() / "b")]
    assert given_arguments() == expected


def test_ctrl_break_unwinds():
    with pytest.raises(SystemExit, match="149"), unwinding_on_sigterm():
        signal.raise_signal(signal.SIGBREAK)


def test_maps_of_images_on_two_drives_are_refused(tmp_path):
    here = shutil.copy(Path(fk.__file__).parent / "cli/photos/brick.jpg", tmp_path)
    there = rf"\\?\{here}"  # to a path, another drive
    model = FOLDER / "anomaly-detector-1.fisher"
    assert "several drives" in refusal("anomaly", "predict", model, here, there, "--maps", tmp_path)
