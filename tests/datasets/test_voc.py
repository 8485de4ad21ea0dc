import numpy as np
import pytest

from fisherkit.datasets.dataset import dataset_parts, load_dataset
from fisherkit.errors import InputError
from tests.datasets.file_trees import listed, touch


@pytest.fixture
def voc(tmp_path):
    root = touch(tmp_path / "VOCdevkit/VOC2007", *(f"JPEGImages/00{n}.jpg" for n in range(1, 5)))
    (root / "ImageSets/Main").mkdir(parents=True)
    for name, text in {
        "train": "001\n002\n003\n",
        "cat_train": "001  1\r\n002  0\r\n003 -1\r\n\r\n",
        "tv_monitor_train": "\ufeff002  1\n001  1\n003 -1\n",
        "cat_val": "004  1\n",
        "cat_trainval": "001  1\n004  1\n",
    }.items():
        (root / f"ImageSets/Main/{name}.txt").write_bytes(text.encode())
    return root


def test_flags_become_targets(voc):
    dataset = load_dataset(voc)
    assert listed(dataset, voc / "JPEGImages") == [
        ("001.jpg", {"cat", "tv_monitor"}),
        ("002.jpg", {"tv_monitor"}),
        ("003.jpg", set()),
    ]
    assert dataset.targets().multilabel
    assert dataset.targets().matrix.tolist() == [[1, 1], [-1, 1], [0, 0]]
    assert dataset.subset([1]).targets(["tv_monitor", "dog", "cat"]).matrix.tolist() == [[1, 0, -1]]


def test_splits(voc):
    assert listed(load_dataset(voc, role="test"), voc) == [("JPEGImages/004.jpg", {"cat"})]
    assert len(load_dataset(voc.parent.parent, split="trainval")) == 2
    assert sorted(dataset_parts(voc)) == ["train", "val"]


def test_a_split_may_have_an_underscore_in_its_name(voc):
    (voc / "ImageSets/Main/small_val.txt").write_text("003\n")
    (voc / "ImageSets/Main/cat_small_val.txt").write_text("003 1\n")
    assert load_dataset(voc, split="small_val").labels == [{"cat"}]
    assert load_dataset(voc, split="val").labels == [{"cat"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("004 1\n009 1\n", "line 2: .* no image named 009"),
        ("004 1\n004 -1\n", "line 2: 004 had another flag"),
        ("004 1\n003 2\n", "line 2: '003 2' should be"),
        ("004 0\n", "No image is flagged 1"),
    ],
)
def test_faulty_lists_are_explained(voc, text, message):
    (voc / "ImageSets/Main/cat_val.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        load_dataset(voc, split="val")


def test_voc2007_agrees_with_its_lists(data_folder):
    targets = load_dataset(data_folder / "voc2007", split="val").targets()
    assert targets.matrix.shape == (800, 20)
    for name, column in zip(targets.classes, targets.matrix.T, strict=True):
        flags = np.loadtxt(data_folder / f"voc2007/ImageSets/Main/{name}_val.txt", int)[:, 1]
        assert column.tolist() == [{1: 1, 0: -1, -1: 0}[flag] for flag in flags]
