"""Files saved by earlier releases must open, and answer as they did."""

from importlib import import_module

import numpy as np
import pytest

import fisherkit as fk
from fisherkit.storage.kinds import KINDS
from fisherkit.storage.tensors import TensorFile
from tests.fixtures.make import FOLDER, as_given, outputs, stored_inputs

FILES = sorted(FOLDER.glob("*.fisher"))
NEEDS = {"compressed-index-1": "faiss", "pretrained-1": "transformers"}


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_saved_file_gives_its_recorded_answers(path, monkeypatch):
    pytest.importorskip(NEEDS.get(path.stem, "fisherkit"))
    monkeypatch.chdir(FOLDER)
    model, (inputs, expected) = fk.load(path), stored_inputs(path.stem)
    # Other instruction sets round differently, and the signed root magnifies that near zero.
    np.testing.assert_allclose(outputs(model, as_given(model, inputs)), expected, atol=5e-3)


def test_every_kind_has_a_fixture_of_its_present_version():
    held = {
        (each["kind"], each["version"])
        for path in FILES
        for each in TensorFile(path).manifest["objects"]
    }
    places = {kind: place.split(":") for kind, place in KINDS.items()}
    present = {
        (kind, getattr(getattr(import_module(module), name), "format_version", 1))
        for kind, (module, name) in places.items()
    }
    assert present - held == set()


@pytest.mark.parametrize("name", ["encoder-1", "fishnet-1", "pretrained-1", "transfer-1"])
def test_an_older_encoder_is_saved_with_its_own_settings_alone(name, monkeypatch, tmp_path):
    """An index knows its encoder by a digest of these."""
    pytest.importorskip(NEEDS.get(name, "fisherkit"))
    monkeypatch.chdir(FOLDER)
    fk.save(fk.load(f"{name}.fisher"), tmp_path / "again")

    def names(path):
        objects = TensorFile(path).manifest["objects"][:-1]
        return [(each["kind"], [*each["settings"], *each["state"]]) for each in objects]

    assert names(tmp_path / "again") == names(f"{name}.fisher")
