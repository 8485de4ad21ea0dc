from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pydantic import BaseModel
from sklearn.base import BaseEstimator

from fisherkit.errors import InputError
from fisherkit.storage import objects
from fisherkit.storage.kinds import KINDS
from fisherkit.storage.objects import digest_of, file_kind, load_object, save_object
from fisherkit.storage.tensors import TensorFile


class Scaler(BaseEstimator):
    run_params = ("n_jobs",)

    def __init__(self, power=0.5, n_jobs=None):
        self.power = power
        self.n_jobs = n_jobs


class LaterScaler(BaseEstimator):
    format_version = 2

    def __init__(self, exponent=0.5, centre=True):
        self.exponent = exponent
        self.centre = centre

    @classmethod
    def migrate(cls, version, settings, state):
        return {"exponent": settings["power"]}, {**state, "was_version_": version}


@dataclass(frozen=True)
class Pair:
    first: Any
    second: Any = None
    derived: Any = field(init=False, default=None)


class Options(BaseModel):
    seed: int = 0


@pytest.fixture
def kinds(monkeypatch):
    for kind, name in {"test-scaler": "Scaler", "test-pair": "Pair", "test-o": "Options"}.items():
        monkeypatch.setitem(KINDS, kind, f"{__name__}:{name}")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("objects") / "model.fisher"


def reloaded(value, path):
    save_object(value, path)
    return load_object(path)


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
TREES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.sampled_from(["tensor", "dict", "é", 3]), inner)
    ),
    max_leaves=8,
)


@given(TREES)
def test_plain_values_come_back_with_their_types(path, value):
    assert repr(reloaded(value, path)) == repr(value)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.arange(12, dtype=np.float16)[::-2],
        np.array(3, dtype=np.int8),
        np.empty((0, 4), bool),
        np.array([[1 + 2j, 3]]),
        np.array([1.5], np.longdouble),
        np.array([["007", "NA"], ["", "葉"]]),
        np.array([], dtype="U3"),
        np.array(["a", "b"] * 200, dtype=object),
        np.array([1, None, "x"], dtype=object),
    ],
)
def test_arrays_come_back_equal_and_read_only(path, array):
    loaded = reloaded(array, path)
    assert_array_equal(loaded, array, strict=True)
    assert np.isfortran(loaded) == np.isfortran(array)
    assert not loaded.flags.writeable


def test_scalars_paths_and_long_bytes(path):
    scalars = [np.float32(0.1), np.float64("nan"), np.bool_(True), np.uint64(2**64 - 1)]
    assert repr(reloaded(scalars, path)) == repr(scalars)
    assert reloaded([Path("a/b"), b"\0x" * 500], path) == [str(Path("a/b")), b"\0x" * 500]


def test_long_list_of_names_stays_out_of_the_manifest(path):
    names = [f"葉/{number}.jpg" for number in range(5000)] + ["", "a\0b", "latin\udce9"]
    assert reloaded(names, path) == names
    assert len(str(TensorFile(path).manifest)) < 200


def test_estimator_keeps_settings_and_learned_state_only(kinds, path):
    scaler = Scaler(power=0.25, n_jobs=8)
    scaler.mean_, scaler._private_, scaler.other = np.ones(3), 1, 2
    loaded = reloaded(scaler, path)
    assert vars(loaded).keys() == {"power", "n_jobs", "mean_"}
    assert (loaded.power, loaded.n_jobs, loaded.mean_.tolist()) == (0.25, None, [1, 1, 1])
    assert file_kind(path) == "test-scaler"


def test_shared_objects_are_stored_once_and_shared_again(kinds, path):
    scaler = Scaler()
    scaler.mean_ = np.ones(10_000)
    pair = Pair(scaler, [scaler, Scaler(), scaler.mean_])
    object.__setattr__(pair, "derived", Options(seed=4))
    loaded = reloaded(pair, path)
    assert loaded.first is loaded.second[0] is not loaded.second[1]
    assert loaded.first.mean_ is loaded.second[2]
    assert loaded.derived == Options(seed=4)
    assert path.stat().st_size < 1.1 * scaler.mean_.nbytes


def test_old_file_is_migrated_and_new_settings_take_defaults(kinds, path):
    save_object(Scaler(power=0.3), path)
    KINDS["test-scaler"] = f"{__name__}:LaterScaler"
    assert vars(load_object(path)) == {"exponent": 0.3, "centre": True, "was_version_": 1}


def test_newer_version_setting_or_kind_asks_for_an_upgrade(kinds, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(KINDS, "test-scaler", f"{__name__}:LaterScaler")
        save_object(LaterScaler(), path)
    with pytest.raises(InputError, match=r"model\.fisher.*version 2.*Upgrade"):
        load_object(path)
    monkeypatch.setattr(Scaler, "format_version", 2, raising=False)
    with pytest.raises(InputError, match=r"model\.fisher.*centre.*Upgrade"):
        load_object(path)
    monkeypatch.delitem(KINDS, "test-scaler")
    with pytest.raises(InputError, match=r"model\.fisher.*test-scaler.*Upgrade"):
        load_object(path)


def test_unregistered_class_is_refused_and_the_old_file_kept(kinds, path):
    save_object(1, path)
    with pytest.raises(InputError, match=r"LaterScaler.*not a registered kind"):
        save_object(Pair(LaterScaler()), path)
    assert load_object(path) == 1


def test_loading_verifies_the_data(path):
    save_object(np.zeros(9), path)
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    with pytest.raises(InputError, match=r"model\.fisher is damaged"):
        load_object(path)


def test_mapped_object_can_be_saved_over_its_own_file(path, monkeypatch):
    monkeypatch.setattr(objects, "_MAPPED_FROM_BYTES", 0)
    mapped = reloaded(np.arange(9999.0), path)
    assert not mapped.flags.owndata
    assert_array_equal(reloaded(mapped[::-1], path), np.arange(9999.0)[::-1])
    assert_array_equal(mapped, np.arange(9999.0))


def test_small_object_survives_a_copy_over_its_file(path):
    loaded = reloaded(np.arange(9999.0), path)
    path.write_bytes(bytes(path.stat().st_size))
    assert_array_equal(loaded, np.arange(9999.0))


def test_digest_ignores_layout_sharing_run_params_and_reloading(kinds, path):
    array = np.arange(6.0).reshape(2, 3)
    one = Pair([array, array], Scaler(n_jobs=1))
    other = Pair([array.copy(), np.asfortranarray(array)], Scaler(n_jobs=2))
    assert digest_of(one) == digest_of(other) == digest_of(reloaded(one, path))


def test_digest_tells_different_values_apart(kinds):
    fitted = Scaler()
    fitted.mean_ = 0
    values = [1, 1.0, True, "1", b"1", [1], (1,), None, ["ab", "c"] * 200, ["a", "bc"] * 200]
    values += [np.zeros(4), np.ones(4), np.zeros((2, 2)), np.zeros(4, int)]
    values += [Scaler(), Scaler(power=1), fitted]
    assert len({digest_of(value) for value in values}) == len(values)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if ".nn." not in KINDS[kind]])
def test_every_kind_names_its_class(kind):
    module, name = KINDS[kind].split(":")
    assert getattr(import_module(module), name).__name__ == name
