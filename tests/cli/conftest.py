import pytest

from fisherkit.encoding.channel import FisherChannel
from tests.cli.running import run
from tests.synthetic import TINY, TINY_MLP, as_options, textures, write_class_folders


@pytest.fixture(scope="session")
def texture_parts(tmp_path_factory):
    """A folder with the parts train (36 images) and test (12). No test may change it."""
    folder = tmp_path_factory.mktemp("textures")
    write_class_folders(folder / "train", *textures(12))
    write_class_folders(folder / "test", *textures(4, seed=1))
    return folder


@pytest.fixture(scope="session")
def svm_file(texture_parts, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "svm.fisher"
    run("train", texture_parts / "train", "--out", path, *as_options(TINY))
    return path


@pytest.fixture(scope="session")
def hybrid_file(texture_parts, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "hybrid.fisher"
    options = as_options(TINY, TINY_MLP)
    run("train", texture_parts / "train", "--out", path, "--arch", "hybrid", *options)
    return path


@pytest.fixture(scope="session")
def encoder_file(texture_parts, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "encoder.fisher"
    run("fit-encoder", texture_parts / "train", "--out", path, *as_options(TINY, {"outputs": 8}))
    return path


@pytest.fixture
def no_long_work(monkeypatch):
    """Fails the test if a mixture is fitted or an image encoded."""

    def fail(*arguments, **options):
        pytest.fail("The long work began.")

    monkeypatch.setattr(FisherChannel, "fit", fail)
    monkeypatch.setattr(FisherChannel, "encode", fail)
