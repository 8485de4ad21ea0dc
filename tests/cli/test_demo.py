from importlib.resources import files

import numpy as np
from numpy.testing import assert_array_equal
from PIL import Image

from fisherkit.settings import PRESETS
from tests.cli.running import run
from tests.synthetic import TINY


def test_demo_trains_evaluates_and_reports_on_tiles_that_do_not_overlap(tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "default", TINY)
    outcome = run("demo", "--out", tmp_path)
    assert float(outcome.table["Top-1 accuracy"]) > 0.6
    assert outcome.out.endswith("fisherkit train my-images --out my-model.fisher\n")
    assert "<html" in (tmp_path / "report.html").read_text("utf-8")

    photos = files("fisherkit.cli") / "photos"
    names = [folder.name for folder in (tmp_path / "train").iterdir()]
    assert len(names) == 8
    for name in names:
        assert f"{name}.jpg" in (photos / "CREDITS.md").read_text("utf-8")
        photo = np.asarray(Image.open(photos / f"{name}.jpg").convert("RGB"))
        covered = {part: np.zeros(photo.shape[:2], bool) for part in ("train", "test")}
        for part, flags in covered.items():
            for path in (tmp_path / part / name).iterdir():
                tile, (x, y) = np.asarray(Image.open(path)), map(int, path.stem.split("-"))
                window = slice(y, y + tile.shape[0]), slice(x, x + tile.shape[1])
                assert_array_equal(tile, photo[window])
                flags[window] = True
        assert covered["test"].any() and not (covered["train"] & covered["test"]).any()
