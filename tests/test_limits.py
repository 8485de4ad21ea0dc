"""No number, however large or small, gives a traceback or an endless run."""

import inspect

import numpy as np
import pytest

import fisherkit as fk
from fisherkit.settings import Settings, resolve
from tests.cli.running import refusal
from tests.synthetic import TINY, bags, textures, write_class_folders

IMAGES, LABELS = textures(4)
ROWS = np.random.default_rng(0).normal(size=(12, 16)).astype(np.float32)
DATA = {fk.DenseDescriptors: IMAGES, fk.FisherVector: bags(6)[0], fk.VLAD: bags(6)[0]}
STAGES = [fk.LinearSVM, fk.MLP, fk.ProductQuantiser, fk.RandomFeatures, fk.Whitening]
ARGUMENTS = [
    (cls, name)
    for cls in [*DATA, *STAGES, fk.SupervisedReduction]
    for name, parameter in inspect.signature(cls).parameters.items()
    if parameter.annotation in (int, float, int | None, float | None)
    and (cls, name) != (fk.DenseDescriptors, "n_jobs")  # which only `transform` uses
]


@pytest.mark.parametrize("key", [key for key in Settings.model_fields if key != "fuse"])
def test_no_setting_takes_25_digits(key):
    with pytest.raises(fk.InputError, match=f"{key} cannot be 10000"):
        resolve("default", {key: 10**24})


@pytest.mark.parametrize(
    ("key", "value", "bound"),
    [
        ("C", 1e300, r"1e\+15"),
        ("C", 1e-300, "1e-15"),
        ("fisher_layers", 10**9, "16"),
        ("ensemble", 10**9, "10000"),
        ("finetune_epochs", 10**9, "10000"),
        ("step", 2**31, "16777216"),
    ],
)
def test_the_refusal_names_the_setting_and_its_bound(key, value, bound):
    with pytest.raises(fk.InputError, match=f"{key} cannot be .*{bound}"):
        resolve("default", {key: value})


@pytest.mark.parametrize("values", [{"C": 1e15}, {"C": 1e-15}, {"mixture_images": 2**63 - 1}])
def test_a_setting_at_its_bound_still_trains(values):
    model = fk.ImageClassifier("svm", settings=TINY | values).fit(IMAGES, LABELS)
    np.testing.assert_allclose(model.predict_proba(IMAGES).sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(("cls", "name"), ARGUMENTS)
def test_every_numeric_argument_is_bounded_by_name(cls, name):
    value = -1 if name == "random_state" else 10**400
    with pytest.raises(fk.InputError, match=name.removeprefix("n_")):
        cls(**{name: value}).fit(DATA.get(cls, ROWS), LABELS)


@pytest.mark.parametrize(("name", "value"), [("cell", 65), ("scales", 17), ("step", 2**31)])
def test_descriptors_have_the_bounds_of_the_settings(name, value):
    with pytest.raises(fk.InputError, match=f"{name} must be at most"):
        fk.DenseDescriptors(**{name: value}).fit(IMAGES)


def test_a_schedule_cannot_be_endless():
    with pytest.raises(fk.InputError, match="schedule must be"):
        fk.MLP(schedule=[1e14])._check_parameters()


@pytest.mark.parametrize("flag", ["--jobs", "--memory", "--max-pixels"])
def test_flags_of_a_run_are_bounded(flag, tmp_path):
    write_class_folders(tmp_path / "data", IMAGES, LABELS)
    fk.save(fk.ImageClassifier("svm", settings=TINY).fit(IMAGES, LABELS), tmp_path / "model")
    message = refusal("predict", tmp_path / "model", tmp_path / "data", flag, 10**400)
    assert flag.removeprefix("--") in message
