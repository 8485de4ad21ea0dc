import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.exceptions import DataConversionWarning
from sklearn.preprocessing import MultiLabelBinarizer

from fisherkit.datasets.targets import as_targets
from fisherkit.errors import InputError


@pytest.mark.parametrize(
    "y",
    [
        ["b", "007", "b", "NA"],
        [10, 2, 2, -1],
        [True, False, True],
        [1.0, 3.0, 1.0],
        np.array([3, 1, 3], dtype=np.uint8),
        np.array(["b", "a", "b"], dtype=object),
        np.array(["b", "a", "b"]),
    ],
)
def test_labels_agree_with_numpy(y):
    classes, indices = np.unique(y, return_inverse=True)
    targets = as_targets(y)
    assert not targets.multilabel
    np.testing.assert_array_equal(targets.classes, classes, strict=True)
    np.testing.assert_array_equal(targets.indices, indices)
    identity = np.eye(len(classes), dtype=np.int8)
    np.testing.assert_array_equal(targets.matrix, identity[indices], strict=True)


@pytest.mark.parametrize(
    "y", [[{"dog", "cat"}, set(), {"ant"}], [["b"], ["a"]], [[0, 2], [1, 2]], [{0}, {1}]]
)
def test_label_sets_agree_with_scikit_learn(y):
    binarizer = MultiLabelBinarizer().fit(y)
    targets = as_targets(y)
    assert targets.multilabel
    assert targets.classes.tolist() == binarizer.classes_.tolist()
    assert targets.matrix.tolist() == binarizer.transform(y).tolist()


@pytest.mark.parametrize("form", [list, np.array, csr_array, lambda y: np.array(y, float)])
def test_indicator_matrix(form):
    flags = [[1, 0, -1], [0, 1, 1]]
    targets = as_targets(form(flags))
    assert targets.multilabel
    assert targets.classes.tolist() == [0, 1, 2]
    assert targets.matrix.tolist() == flags


def test_a_column_is_one_label_a_row():
    with pytest.warns(DataConversionWarning, match="column-vector"):
        assert as_targets(np.array([[5], [3]])).indices.tolist() == [1, 0]


def test_classes_match_by_name():
    for y in (["dog", "emu", "cat"], as_targets(["dog", "emu", "cat"])):
        targets = as_targets(y, ["dog", "ant", "cat"])
        assert targets.indices.tolist() == [0, -1, 2]
        assert targets.matrix.tolist() == [[1, 0, 0], [0, 0, 0], [0, 0, 1]]


def test_numbers_match_their_text_but_not_other_spellings():
    assert as_targets(["10", "2", "02"], [2, 10]).indices.tolist() == [1, 0, -1]
    assert as_targets([2.0, 10.0], ["10", "2"]).indices.tolist() == [1, 0]


def test_a_matrix_is_never_matched_to_names_by_position():
    with pytest.raises(InputError, match="no names"):
        as_targets(np.eye(2), ["cat", "dog"])


def test_subset_keeps_the_classes():
    subset = as_targets(["a", "b", "c"]).subset([2, 0])
    assert (len(subset), subset.classes.tolist()) == (2, ["a", "b", "c"])
    assert subset.indices.tolist() == [2, 0]


@pytest.mark.parametrize(
    "y",
    [
        [0.5, 1.0],
        np.array([0.5, 1.0]),
        np.array([1.0, np.inf]),
        ["a", float("nan")],
        ["a", None],
        ["a", 1],
        ["a", {"b"}],
        [{"a", None}],
        np.array([[0, 2], [1, 0]]),
        np.array([["a", "b"], ["c", "d"]]),
        np.zeros((2, 2, 2)),
        "ab",
    ],
)
def test_other_targets_are_refused(y):
    with pytest.raises(InputError, match="Unknown label type"):
        as_targets(y)
