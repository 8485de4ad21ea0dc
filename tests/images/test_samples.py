import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

from fisherkit.errors import InputError
from fisherkit.images.samples import Sample, as_samples, file_samples

PIXELS = np.arange(24, dtype=np.uint8).reshape(4, 6)


def digest(source, mask=None):
    return Sample(source, "any", mask).digest()


def test_paths_become_absolute_and_keep_the_name_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image, bag = as_samples((p for p in ["a/b.jpg", Path("c.NPY")]), masks=["m.png", None])
    assert (image.source, image.mask) == (tmp_path / "a/b.jpg", tmp_path / "m.png")
    assert (image.name, image.is_bag, bag.is_bag, bag.mask) == ("a/b.jpg", False, True, None)
    assert as_samples([image]) == [image]


def test_a_batch_array_and_a_column_of_paths():
    assert [s.source.shape for s in as_samples(np.zeros((2, 5, 6, 3)))] == [(5, 6, 3)] * 2
    assert [s.name for s in as_samples(np.array([["a.jpg"], ["b.jpg"]]))] == ["a.jpg", "b.jpg"]


@pytest.mark.parametrize("X", ["a.jpg", Path("a.jpg"), Image.fromarray(PIXELS), PIXELS, None])
def test_a_single_image_is_refused(X):
    with pytest.raises(InputError, match="in a list"):
        as_samples(X)


def test_wrong_items_and_counts_are_refused():
    with pytest.raises(InputError, match="image 1, not nan"):
        as_samples(["a.jpg", float("nan")])
    with pytest.raises(InputError, match="2 images but 1 masks"):
        as_samples([PIXELS, PIXELS], masks=[PIXELS])


def test_a_digest_follows_content_not_names(tmp_path):
    for name, content in [("a", b"one"), ("b", b"one"), ("c", b"two")]:
        (tmp_path / name).write_bytes(content)
    assert digest(tmp_path / "a") == digest(tmp_path / "b") != digest(tmp_path / "c")
    assert digest(PIXELS) == digest(np.asfortranarray(PIXELS))
    assert digest(tmp_path / "gone") == digest(PIXELS, tmp_path / "gone") != digest(PIXELS)


def test_whatever_changes_the_picture_changes_the_digest():
    plain, turned, keyed, red, blue = (Image.fromarray(PIXELS) for _ in range(5))
    turned.getexif()[274] = 6
    keyed.info["transparency"] = 3
    red.putpalette([255, 0, 0] * 24)
    blue.putpalette([0, 0, 255] * 24)
    arrays = PIXELS, PIXELS.reshape(6, 4), PIXELS.view(np.int8), np.ma.masked_equal(PIXELS, 3)
    digests = {digest(source) for source in (plain, turned, keyed, red, blue, *arrays)}
    digests |= {digest(PIXELS, PIXELS > 3), digest(PIXELS, PIXELS > 4)}
    assert [len(value) for value in digests] == [16] * 11


def test_samples_survive_pickling(tmp_path):
    Image.fromarray(PIXELS).convert("P").save(tmp_path / "a.png", transparency=3)
    with Image.open(tmp_path / "a.png") as image:
        for sample in as_samples([tmp_path / "a.png", image, PIXELS]):
            assert pickle.loads(pickle.dumps(sample)).digest() == sample.digest()


def test_each_matrix_of_an_hdf5_file_is_a_sample(tmp_path):
    path = tmp_path / "bags.h5"
    with h5py.File(path, "w") as file:
        file["z"], file["group/a"], file["labels"] = PIXELS, PIXELS + 1, [1, 2]
    samples = file_samples(path, "bags.h5")
    assert [sample.name for sample in samples] == ["bags.h5:group/a", "bags.h5:z"]
    before = [sample.digest() for sample in samples]
    with h5py.File(path, "a") as file:
        file["z"][0, 0] = 9
    assert [s.digest() == old for s, old in zip(samples, before, strict=True)] == [True, False]
    with pytest.raises(InputError, match="holds 2 bags"):
        as_samples([path])
