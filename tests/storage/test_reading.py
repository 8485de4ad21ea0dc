import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fisherkit.storage.reading import open_replaceable, read_at, stamp_of


def test_threads_read_their_own_parts_of_one_file(tmp_path):
    content = np.random.default_rng(0).bytes(1 << 20)
    (tmp_path / "file").write_bytes(content)
    starts = range(len(content), 0, -999)
    with open_replaceable(tmp_path / "file") as file, ThreadPoolExecutor(4) as threads:
        parts = list(threads.map(lambda start: read_at(file, 20_000, start), starts))
    assert parts == [content[start : start + 20_000] for start in starts]


def test_writing_over_a_file_changes_its_stamp(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    os.utime(path, (0, 0))
    before = stamp_of(path)
    path.write_text("new")
    assert stamp_of(path) != before
