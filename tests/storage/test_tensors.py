import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as strategies
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save

from fisherkit.errors import InputError
from fisherkit.storage import tensors
from fisherkit.storage.tensors import DTYPE_CODES, TensorFile, write_tensors

ARRAYS = strategies.arrays(
    st.sampled_from([*DTYPE_CODES, ">f4", ">i2"]),
    strategies.array_shapes(min_dims=0, max_dims=3, min_side=0),
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tensors") / "leaves.fisher"


def write_example(path):
    write_tensors(path, {"name": "é"}, {"a": np.arange(5.0), "b": np.arange(3, dtype=np.uint8)})
    return path.read_bytes()


@given(st.lists(ARRAYS, max_size=4))
def test_we_and_safetensors_read_what_was_written(path, arrays):
    written = {f"t{number}": array.T for number, array in enumerate(arrays)}
    write_tensors(path, {"n": len(arrays)}, written)
    file, theirs = TensorFile(path), load_file(path)
    file.verify()
    assert file.manifest == {"n": len(arrays)}
    assert theirs.keys() == written.keys()
    for name, array in written.items():
        expected = array.astype(array.dtype.newbyteorder("<"))
        for found in (file.array(name), file.read(name), theirs[name]):
            assert_array_equal(found, expected, strict=True)
        assert file.offset(name) % array.itemsize == 0
        assert not file.array(name).flags.writeable


def test_equal_input_gives_equal_bytes(tmp_path):
    a, b = np.arange(6.0).reshape(2, 3), np.ones(2)
    write_tensors(tmp_path / "1", {}, {"a": a, "b": b})
    write_tensors(tmp_path / "2", {}, {"b": b, "a": np.asfortranarray(a)})
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def test_every_cut_and_every_altered_byte_is_noticed(path):
    sound, rng = write_example(path), np.random.default_rng(0)
    variants = [sound + b"\0"]
    for position, byte in enumerate(sound):
        variants.append(sound[:position])
        for change in (1, int(rng.integers(2, 256))):
            variants.append(sound[:position] + bytes([byte ^ change]) + sound[position + 1 :])
    for variant in variants:
        path.unlink()
        path.write_bytes(variant)
        with pytest.raises(InputError, match=r"leaves\.fisher"):
            TensorFile(path).verify()


@pytest.mark.parametrize("content", [b"", b"notes", pickle.dumps([1]), save({"a": np.ones(99)})])
def test_foreign_file_is_named(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"leaves\.fisher is not a fisherkit file"):
        TensorFile(path)


def test_missing_file_and_folder_are_named(tmp_path):
    with pytest.raises(InputError, match="absent: no such file"):
        TensorFile(tmp_path / "absent")
    with pytest.raises(InputError, match="is a directory"):
        TensorFile(tmp_path)


def test_newer_format_asks_for_an_upgrade(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tensors, "FORMAT_VERSION", 2)
        write_example(path)
    with pytest.raises(InputError, match=r"leaves\.fisher.*newer.*Upgrade"):
        TensorFile(path)


@pytest.mark.parametrize("shape", [(2000, 2000), (2_000_000, 2), (4_000_000,)])
def test_large_strided_tensor_is_never_copied_whole(path, shape):
    array = np.arange(4_000_000, dtype=np.float32).reshape(shape).T
    tracemalloc.start()
    write_tensors(path, {}, {"a": array})
    file = TensorFile(path)
    file.verify()
    mapped = file.array("a")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < array.nbytes / 4
    assert np.array_equal(mapped, array)
