import logging
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone

import fisherkit as fk
from fisherkit.images.preparer import ImagePreparer
from fisherkit.search import vectors as vectors_module
from tests.search.scenes import SMALL, scene, write_scenes


@pytest.fixture
def photos(tmp_path):
    write_scenes(tmp_path / "photos", range(20))
    return tmp_path / "photos"


@pytest.fixture
def index(photos):
    return fk.ImageIndex(settings=SMALL).fit(photos)


@pytest.fixture
def prepared(monkeypatch):
    """The names of the files that are decoded from now on."""
    names, prepare = [], ImagePreparer.prepare

    def spy(self, sample):
        names.append(Path(sample.name).name)
        return prepare(self, sample)

    monkeypatch.setattr(ImagePreparer, "prepare", spy)
    return names


def firsts(index, queries):
    return [Path(matches[0].path).name for matches in index.search(queries)]


def stored(index):
    return {
        Path(path).name: row for path, row in zip(index.paths_, index.vectors_.values, strict=True)
    }


def test_altered_copies_find_their_originals(index):
    copies = [scene(seed).crop((5, 5, 91, 91)).resize((100, 100)) for seed in range(20)]
    assert firsts(index, copies) == [f"{seed:03}.png" for seed in range(20)]


def test_scores_are_cosines_of_the_embedding(index, photos):
    vectors = index.embed(index.paths_)
    (matches,) = index.search(photos / "003.png", top_k=1000)
    expected = dict(zip(index.paths_, vectors @ vectors[3], strict=True))
    assert dict(matches) == pytest.approx(expected, abs=2e-3)
    assert [score for _, score in matches] == sorted(dict(matches).values(), reverse=True)


def test_an_update_encodes_only_new_content(index, photos, prepared):
    before = stored(index)
    (photos / "000.png").unlink()
    (photos / "001.png").rename(photos / "renamed.png")
    scene(50).save(photos / "002.png")
    write_scenes(photos / "more", [51])
    prepared.clear()
    after = stored(index.update(photos))
    assert sorted(prepared) == ["002.png", "051.png"]
    assert index.changes_ == {"n_encoded": 2, "n_kept": 18, "n_dropped": 2, "n_skipped": 0}
    assert set(after) == set(before) - {"000.png", "001.png"} | {"renamed.png", "051.png"}
    np.testing.assert_array_equal(after["renamed.png"], before["001.png"])
    np.testing.assert_array_equal(after["019.png"], before["019.png"])
    assert firsts(index, [scene(50), scene(51)]) == ["002.png", "051.png"]


def test_a_failed_update_changes_nothing(index, photos):
    write_scenes(photos, [60])
    (photos / "broken.png").write_text("not an image")
    paths = index.paths_
    with pytest.raises(fk.InputError, match=r"broken\.png"):
        index.set_params(strict=True).update(photos)
    assert index.paths_ == paths
    assert index.vectors_.shape[0] == 20


def test_unreadable_files_are_named_once_and_lose_nothing(photos, caplog):
    (photos / "005.png").write_text("not an image")
    index = fk.ImageIndex(settings=SMALL).fit(photos)
    assert caplog.text.count("005.png") == 1
    assert index.update(photos).changes_["n_skipped"] == 1
    results = index.search([photos / "004.png", photos / "005.png", photos / "006.png"], 1)
    assert [[Path(m.path).stem for m in matches] for matches in results] == [["004"], [], ["006"]]


def test_vectors_from_another_encoder_are_refused(index, photos):
    paths = index.paths_
    one, other = (fk.ImageEncoder(settings=SMALL, random_state=s).fit(paths) for s in (0, 1))
    with pytest.raises(fk.InputError, match="step is 6, not 4"):
        index.set_params(settings=SMALL | {"step": 4}).update(photos)
    with pytest.raises(fk.InputError, match="another encoder"):
        index.set_params(settings=SMALL, encoder=one).update(photos)
    borrowed = fk.ImageIndex(one).fit(photos).update(photos)
    np.testing.assert_allclose(borrowed.vectors_.values, one.transform(paths), atol=1e-3)
    with pytest.raises(fk.InputError, match="another encoder"):
        borrowed.set_params(encoder=other).update(photos)
    with pytest.raises(fk.InputError, match="layers are fv"):
        fk.ImageIndex(one, "x3").fit(photos)


def test_another_collection_is_not_an_update(index, tmp_path):
    write_scenes(tmp_path / "other", [70, 71])
    with pytest.raises(fk.InputError, match="drop them all"):
        index.update(tmp_path / "other")


def test_the_collection_moves_with_its_index_or_without(tmp_path):
    write_scenes(tmp_path / "a/photos", range(4))
    fk.save(fk.ImageIndex(settings=SMALL).fit(tmp_path / "a/photos"), tmp_path / "a/index")
    shutil.copy(tmp_path / "a/index", tmp_path / "alone")
    assert fk.load(tmp_path / "alone").paths_[0] == str(tmp_path / "a/photos/000.png")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert fk.load(tmp_path / "b/index").paths_[0] == str(tmp_path / "b/photos/000.png")
    (tmp_path / "b/photos").rename(tmp_path / "elsewhere")
    index = fk.load(tmp_path / "b/index").update(tmp_path / "elsewhere")
    assert index.changes_["n_encoded"] == 0
    assert index.paths_[0] == str(tmp_path / "elsewhere/000.png")


def test_relative_paths_open_from_any_folder(photos, monkeypatch):
    monkeypatch.chdir(photos.parent)
    index = fk.ImageIndex(settings=SMALL).fit(["photos/000.png", "photos/../photos/000.png"])
    assert index.paths_ == [str(Path("photos/000.png"))]
    (photos / "inner").mkdir()
    monkeypatch.chdir(photos / "inner")
    assert Path(index.paths_[0]).samefile(photos / "000.png")


@pytest.mark.parametrize("n_at_first", [6, 20])
def test_a_large_collection_is_folded(n_at_first, photos, monkeypatch, prepared):
    monkeypatch.setattr(vectors_module, "MOST_WHOLE_VECTORS", 8)
    monkeypatch.setattr(vectors_module, "FOLDED_WIDTH", 200)
    paths = sorted(photos.iterdir())
    index = fk.ImageIndex(settings=SMALL).fit(paths[:n_at_first])
    assert index.summary_["dimensions"] == (448 if n_at_first == 6 else 200)
    prepared.clear()
    assert index.update(paths).vectors_.shape == (20, 200)
    assert len(prepared) == 20 - n_at_first
    np.testing.assert_allclose(index.vectors_.values, index.embed(paths), atol=2e-3)


def test_duplicates(photos):
    shutil.copy(photos / "003.png", photos / "copy.png")
    scene(3).save(photos / "lossy.jpg", quality=95, subsampling=0)
    scene(8).resize((104, 104)).save(photos / "larger.png")
    groups = fk.ImageIndex(settings=SMALL | {"n_components": 32}).fit(photos).duplicates()
    names = [[Path(path).name for path in group] for group in groups]
    assert names == [["003.png", "copy.png", "lossy.jpg"], ["008.png", "larger.png"]]


@pytest.mark.parametrize("images", [[scene(0)], [scene(0)] * 2, [Image.new("L", (9, 9)), scene(1)]])
def test_tiny_collections(images):
    (matches,) = fk.ImageIndex(settings=SMALL).fit(images).search(images[-1:])
    assert len(matches) == len(images)
    assert matches[0].score == pytest.approx(1, abs=0.01)


def test_bags_in_files(tmp_path, caplog):
    rng = np.random.default_rng(0)
    bags = [rng.normal(rng.normal(size=8), 1, (200, 8)) for _ in range(6)]
    (tmp_path / "bags").mkdir()
    np.save(tmp_path / "bags/alone.npy", bags[0])
    with h5py.File(tmp_path / "bags/many.h5", "w") as file:
        for number in range(1, 6):
            file[f"set/{number}"] = bags[number]
    with caplog.at_level(logging.INFO):
        index = fk.ImageIndex(settings={"n_components": 4}).fit(tmp_path / "bags")
    assert "no effect" not in caplog.text
    np.save(tmp_path / "query.npy", bags[3][:150])
    assert index.search(tmp_path / "query.npy")[0][0].path == f"{tmp_path / 'bags/many.h5'}:set/3"
    assert index.update(tmp_path / "bags").changes_["n_kept"] == 6


def test_a_mask_chooses_what_is_looked_for(index):
    pair = np.hstack([scene(4), scene(9)])
    left = np.tile(np.arange(192) < 96, (96, 1))
    results = index.search([pair, pair], 1, masks=[left, ~left])
    assert [Path(matches[0].path).stem for matches in results] == ["004", "009"]


def test_run_options_do_not_change_the_vectors(index, photos, tmp_path):
    for _ in range(2):
        other = clone(index).set_params(cache=tmp_path / "cache", n_jobs=1).fit(photos)
        np.testing.assert_array_equal(other.vectors_.values, index.vectors_.values)


def test_an_index_is_compressed_once_it_is_large_enough(tmp_path):
    pytest.importorskip("faiss")
    rng = np.random.default_rng(0)
    paths = [tmp_path / f"{number:04}.npy" for number in range(1010)]
    for path in paths:
        np.save(path, rng.normal(size=(6, 8)))
    index = fk.ImageIndex(compress=True, settings={"n_components": 4}).fit(paths[:900])
    assert index.summary_["search"] == "exact"
    assert index.update(paths[:1000]).summary_["search"] == "compressed"
    fk.save(index, tmp_path / "index")
    index = fk.load(tmp_path / "index").update(paths[5:])
    assert index.changes_ == {"n_encoded": 10, "n_kept": 995, "n_dropped": 5, "n_skipped": 0}
    assert firsts(index, paths[5::50]) == [path.name for path in paths[5::50]]
