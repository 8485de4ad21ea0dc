import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

from fisherkit.errors import UnreadableSampleError
from fisherkit.images.bags import check_bag, read_bag
from fisherkit.images.samples import as_samples

BAG = np.arange(12.0).reshape(4, 3)


@given(
    arrays.arrays(
        arrays.integer_dtypes(sizes=(8, 16, 32))
        | arrays.unsigned_integer_dtypes(sizes=(8, 16, 32))
        | arrays.floating_dtypes()
        | arrays.boolean_dtypes(),
        st.tuples(st.integers(0, 5), st.integers(1, 4)),
    ),
    st.sampled_from("CF"),
)
def test_any_type_and_order_keeps_its_values(bag, order):
    bag = np.asarray(np.nan_to_num(bag), order=order)
    checked = check_bag(bag, "bag 0")
    is_wide = bag.itemsize > (4 if bag.dtype.kind == "f" else 2)
    assert checked.dtype == (np.float64 if is_wide else np.float32)
    assert checked.flags.c_contiguous
    assert checked.tolist() == bag.tolist()


def test_lists_and_empty_bags():
    assert_array_equal(check_bag(BAG.tolist(), "bag 0", 3), BAG)
    assert check_bag([], "bag 0", 3).shape == check_bag(BAG[:0], "bag 0").shape == (0, 3)


@pytest.mark.parametrize(
    ("bag", "cause"),
    [
        (np.where(BAG == 7, np.nan, BAG), "NaN or infinity, first in row 2"),
        (np.where(BAG == 3, -np.inf, BAG), "NaN or infinity, first in row 1"),
        (np.ma.masked_equal(BAG, 3), "masked"),
        (BAG.T, r"shape \(3, 4\).*\(n, 3\)"),
        (BAG[0], r"shape \(3,\)"),
        ([[1, 2, 3], [1]], "not a table"),
        ([["a", "b", "c"]], "real numbers"),
        (BAG * 1j, "real numbers"),
        (None, "real numbers"),
    ],
)
def test_a_bad_bag_is_named(bag, cause):
    with pytest.raises(UnreadableSampleError, match=f"bag 5.*{cause}"):
        check_bag(bag, "bag 5", 3)


def test_files_are_read(tmp_path):
    np.save(tmp_path / "fortran.npy", np.asfortranarray(BAG))
    np.save(tmp_path / "empty.npy", BAG[:0])
    with h5py.File(tmp_path / "one.h5", "w") as file:
        file["descriptors"] = BAG
    empty, fortran, one = map(read_bag, as_samples(sorted(tmp_path.iterdir())))
    assert empty.shape == (0, 3)
    assert_array_equal(fortran, BAG)
    assert_array_equal(one, BAG)
    assert_array_equal(check_bag(np.load(tmp_path / "fortran.npy", mmap_mode="r"), "map"), BAG)


def test_damaged_and_pickled_files_are_named(tmp_path):
    np.save(tmp_path / "pickled.npy", BAG.astype(object))
    np.save(tmp_path / "cut.npy", BAG)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-8])
    (tmp_path / "text.h5").write_text("no HDF5")
    (tmp_path / "blank.npy").touch()
    for sample in as_samples([*tmp_path.iterdir(), tmp_path / "gone.h5"]):
        with pytest.raises(UnreadableSampleError, match=sample.source.name):
            read_bag(sample)
