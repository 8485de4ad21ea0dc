import pytest

import fisherkit as fk
from fisherkit.maps import training
from tests.fixtures.make import FOLDER

MODEL = FOLDER / "pixel-classifier-1.fisher"


@pytest.fixture
def model_file():
    """A model of `synthetic.scenes`."""
    return MODEL


@pytest.fixture
def model():
    return fk.load(MODEL)


@pytest.fixture
def brief(monkeypatch):
    """Rounds of a few steps, on features that are fitted to a few views."""
    monkeypatch.setattr(training, "_VIEWS_A_ROUND", 6)
    monkeypatch.setattr(training, "_CROPS_A_VIEW", 16)
    monkeypatch.setattr(training, "_FITTED_VIEWS", 3)
