import shutil

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from fisherkit.cache import store as store_module
from fisherkit.cache.store import FeatureStore
from fisherkit.errors import InputError
from fisherkit.runtime.context import using
from fisherkit.runtime.executors import thread_map
from tests.systems import needs_posix

# Mostly zero bytes, which NumPy's byte strings strip from their ends.
DIGESTS = [number.to_bytes(16, "little") for number in range(0, 30 * 64, 64)]
WIDTH = 5000
VECTORS = np.random.default_rng(0).standard_normal((30, WIDTH)).astype(np.float16)


@pytest.fixture(autouse=True, params=[4, 1000], ids=["sorted", "recent"])
def either_part_of_the_index(request, monkeypatch):
    monkeypatch.setattr(store_module, "_MOST_UNSORTED", request.param)


def filled(folder, shard_rows=10):
    store = FeatureStore(folder, "key", WIDTH)
    for start in range(0, 30, shard_rows):
        store.add(DIGESTS[start : start + shard_rows], VECTORS[start : start + shard_rows])
    return store


def everything(store):
    return store.rows(DIGESTS).read(np.arange(30))


@pytest.mark.parametrize("on_disk", [False, True])
def test_any_rows_and_columns_equal_plain_indexing(tmp_path, on_disk):
    order = np.r_[5:25, 3, 3, 29, 0]
    stored = filled(tmp_path if on_disk else None).rows([DIGESTS[row] for row in order])
    assert stored.shape == (24, WIDTH)
    for rows in (np.arange(24), np.r_[23, 2, 2, 21, 20, 7:12], np.arange(0)):
        for columns in np.s_[:, 7:20, 10:, -3:, ::-1, 4:99:5, 3:3]:
            assert_array_equal(
                stored.read(rows, columns), VECTORS[order][rows, columns], strict=True
            )


def test_later_run_misses_only_what_is_new(tmp_path):
    filled(tmp_path)
    store = FeatureStore(tmp_path, "key", WIDTH)
    assert store.missing([b"n" * 16, *DIGESTS, b"\xff" * 16]) == [0, 31]
    assert FeatureStore(tmp_path, "other", WIDTH).missing(DIGESTS[:2]) == [0, 1]
    with pytest.raises(KeyError, match="6e6e"):
        store.rows([DIGESTS[0], b"n" * 16])


@pytest.mark.parametrize("position", [0, 20, 150, -WIDTH, -1])
def test_damaged_shard_counts_as_missing(tmp_path, caplog, position):
    filled(tmp_path)
    path = min(tmp_path.rglob("*.shard"))
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)
    store = FeatureStore(tmp_path, "key", WIDTH)
    missing = store.missing(DIGESTS)
    assert len(missing) == 10
    assert "damaged" in caplog.text
    assert not path.exists()
    store.add([DIGESTS[row] for row in missing], VECTORS[missing])
    assert_array_equal(everything(store), VECTORS)


def test_sound_copy_stands_in_for_a_damaged_shard(tmp_path):
    filled(tmp_path, shard_rows=30)
    filled(tmp_path, shard_rows=30)
    path = min(tmp_path.rglob("*.shard"))
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert_array_equal(everything(FeatureStore(tmp_path, "key", WIDTH)), VECTORS)


def test_two_runs_and_their_threads_share_a_folder(tmp_path):
    stores = [FeatureStore(tmp_path, "key", WIDTH) for _ in range(2)]

    def add(row):
        stores[row % 2].add(DIGESTS[row : row + 2], VECTORS[row : row + 2])
        return stores[0].rows(DIGESTS[row : row + 1]).read(np.arange(1))[0]

    with using(jobs=4):
        assert_array_equal(list(thread_map(add, range(30))), VECTORS)
    assert stores[1].missing(DIGESTS) == []


def test_no_file_stays_open(tmp_path):
    filled(tmp_path, shard_rows=1)
    store = FeatureStore(tmp_path, "key", WIDTH)
    assert_array_equal(everything(store), VECTORS)
    assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]


@needs_posix
def test_full_disk_damages_nothing(tmp_path):
    import resource

    store = filled(tmp_path)
    paths = {path for path in tmp_path.rglob("*") if path.is_file()}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (WIDTH, limits[1]))
    try:
        with pytest.raises(InputError, match="disk is full"):
            store.add([b"n" * 16], VECTORS[:1])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == paths
    assert store.missing([*DIGESTS, b"n" * 16]) == [30]


def test_cache_removed_in_mid_run_is_a_clear_error(tmp_path):
    stored = filled(tmp_path).rows(DIGESTS)
    shutil.rmtree(tmp_path / "key")
    with pytest.raises(InputError, match="Keep the cache in place"):
        stored.read(np.arange(3))


def test_torn_or_wrong_lines_of_the_directory_only_cost_work(tmp_path):
    filled(tmp_path, shard_rows=1)
    listing = tmp_path / "key" / "directory" / "00"
    lines = listing.read_bytes().split(b"\n")
    other = next(line for line in lines[2:] if line[32:] != lines[1][32:])
    wrong = lines[1][:32] + other[32:]  # names a shard that lacks the digest
    listing.write_bytes(b"\n".join([b"\xff\0", wrong, lines[1][:40], b"../ ..", *lines[2:]]))
    store = FeatureStore(tmp_path, "key", WIDTH)
    assert store.missing(DIGESTS[:1]) == [0]
    store.add(DIGESTS[:1], VECTORS[:1])
    assert_array_equal(everything(FeatureStore(tmp_path, "key", WIDTH)), VECTORS)
