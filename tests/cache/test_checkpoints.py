import numpy as np

from fisherkit.cache.checkpoints import Checkpoint, remember
from fisherkit.runtime.context import using


def test_without_a_cache_nothing_is_hashed_or_kept():
    key = (object(),)
    assert [remember(key, lambda: 1), remember(key, lambda: 2)] == [1, 2]
    Checkpoint(key).save(3)
    assert Checkpoint(key).load() is None


def test_value_is_computed_once_for_each_key(tmp_path):
    with using(cache=tmp_path):
        remember(("pca", 1), lambda: {"mean": np.ones(2)})
    with using(cache=tmp_path):
        assert remember(("pca", 1), dict)["mean"].tolist() == [1, 1]
        assert remember(("pca", 2), dict) == {}


def test_damaged_value_is_computed_again(tmp_path, caplog):
    with using(cache=tmp_path):
        remember(("pca",), lambda: 1)
        (path,) = tmp_path.rglob("*.fisher")
        path.write_bytes(path.read_bytes()[:-1])
        assert [remember(("pca",), lambda: 2), remember(("pca",), lambda: 3)] == [2, 2]
    assert "damaged" in caplog.text


def test_checkpoint_holds_the_last_value_until_discarded(tmp_path):
    with using(cache=tmp_path):
        for epoch in range(3):
            Checkpoint(("mlp",)).save({"epoch": epoch})
        assert Checkpoint(("mlp",)).load() == {"epoch": 2}
        Checkpoint(("mlp",)).discard()
        assert Checkpoint(("mlp",)).load() is None
