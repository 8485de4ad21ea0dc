import subprocess
import sys
import weakref

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

import fisherkit as fk
from fisherkit.evaluation.retrieval import evaluate_index
from fisherkit.search import exact, groups
from fisherkit.search.compressed import CompressedVectors
from tests.search.scenes import clustered
from tests.systems import needs_posix


def rows_of(results):
    return np.array([[int(match.path) for match in matches] for matches in results])


def on_circle(degrees):
    return np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


@pytest.mark.parametrize("k", [1, 7, 40, 1000])
def test_exact_search_across_blocks_matches_sorting(k, monkeypatch):
    monkeypatch.setattr(exact, "_BLOCK_VALUES", 16 * 13)
    vectors, queries = clustered(100, 16), clustered(5, 16, seed=1)
    results = fk.ImageIndex.from_vectors(3 * vectors).search_vectors(2 * queries, k)
    cosines = queries.astype(float) @ vectors.astype(np.float16).T
    np.testing.assert_array_equal(rows_of(results), np.argsort(-cosines)[:, :k])
    scores = [[match.score for match in matches] for matches in results]
    np.testing.assert_allclose(scores, -np.sort(-cosines)[:, :k], atol=1e-3)


def test_wrong_vectors_are_refused():
    index = fk.ImageIndex.from_vectors(clustered(5, 8))
    with pytest.raises(fk.InputError, match="same encoder"):
        index.search_vectors(clustered(1, 9))
    with pytest.raises(fk.InputError, match="NaN"):
        index.search_vectors(np.full((1, 8), np.nan))
    with pytest.raises(fk.InputError, match="top_k"):
        index.search_vectors(clustered(1, 8), 0)
    with pytest.raises(fk.InputError, match="search_vectors"):
        index.search([np.zeros((64, 64))])
    with pytest.raises(fk.InputError, match="5 vectors but 1 names"):
        fk.ImageIndex.from_vectors(clustered(5, 8), ["one"])


def test_groups_follow_chains_and_exceed_the_first_neighbours():
    # Two knots of 20 are linked only to each other's members; 100, 110 and 120 form a chain.
    index = fk.ImageIndex.from_vectors(on_circle([0] * 20 + [5] * 20 + [100, 110, 120, 200]))
    found = index.duplicates(np.cos(np.radians(12)))
    assert found == [list(map(str, range(40))), ["40", "41", "42"]]
    assert list(map(len, index.duplicates(1))) == [20, 20]
    with pytest.raises(fk.InputError, match="above 0"):
        index.duplicates(95)


def test_ukb_protocol_by_hand():
    # Image 3 lies among the second object's. It finds only itself; 4, 5 and 6 find it in place
    # of 7; and 0, 1, 2 and 7 each find their own four.
    names = [f"ukbench{number:05}.jpg" for number in range(8)]
    index = fk.ImageIndex.from_vectors(on_circle([0, 5, 10, 80, 85, 90, 95, 130]), names)
    expected = (1 + 3 * 3 + 4 * 4) / 8
    assert evaluate_index(index, "UKB") == {"n_images": 8, "ukb_score": expected}


def test_holidays_protocol_by_hand():
    # The first query's one positive is second, and the second query's is first.
    names = ["100000.jpg", "100001.jpg", "100100.jpg", "100101.jpg"]
    index = fk.ImageIndex.from_vectors(on_circle([0, -50, 60, 30]), names)
    assert evaluate_index(index, "holidays") == {"n_images": 4, "map": (0.25 + 1) / 2}
    with pytest.raises(fk.InputError, match="ukb or holidays"):
        evaluate_index(index, "oxford")


def test_compression_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    with pytest.raises(fk.InputError, match=r"\[search\]"):
        fk.ImageIndex(compress=True).fit([np.zeros((64, 64))])


@pytest.fixture(scope="module", params=[100, 640])
def compressed(request):
    pytest.importorskip("faiss")
    vectors = clustered(1200, request.param)
    vectors[-1] = vectors[7]
    return vectors, fk.ImageIndex.from_vectors(vectors, compress=True)


def test_compressed_search_finds_the_exact_best_match(compressed):
    vectors, index = compressed
    noise = np.random.default_rng(1).normal(0, 0.5 / np.sqrt(vectors.shape[1]), vectors[:100].shape)
    queries = vectors[100:200] + noise
    assert index.summary_["search"] == "compressed"
    best = (queries @ vectors.T).argmax(axis=1)
    assert (rows_of(index.search_vectors(queries, 1))[:, 0] == best).mean() >= 0.98
    scores = [matches[0].score for matches in index.search_vectors(vectors[:50], 1)]
    np.testing.assert_allclose(scores, 1, atol=0.01)
    assert index.duplicates() == [["7", "1199"]]


def test_compressed_search_gives_all_that_exist(compressed):
    vectors, index = compressed
    assert sorted(rows_of(index.search_vectors(vectors[:1], 5000))[0]) == list(range(1200))


def test_compressed_vectors_survive_a_file_and_a_merge(compressed, tmp_path):
    vectors, index = compressed
    fk.save(index, tmp_path / "index")
    loaded = fk.load(tmp_path / "index")
    assert loaded.search_vectors(vectors[:9]) == index.search_vectors(vectors[:9])
    added = exact.ExactVectors(clustered(2, vectors.shape[1], seed=5).astype(np.float16))
    merged = loaded.vectors_.merged(added, np.array([1201, 30, 1200, 20]))
    queries = np.vstack([added.read(np.arange(2)), vectors[[20, 30]]])
    assert merged.search(queries, 1)[0][:, 0].tolist() == [2, 0, 3, 1]


@pytest.mark.parametrize(
    ("scale", "dtype"), [(1e19, "f4"), (1e37, "f4"), (1e-30, "f4"), (1e200, "f8"), (1e-200, "f8")]
)
def test_the_length_of_a_vector_does_not_matter(scale, dtype):
    vectors = clustered(40, 16)
    scaled = (vectors * np.resize([10 * scale, 1], (40, 1))).astype(dtype)
    results = fk.ImageIndex.from_vectors(scaled).search_vectors(scaled, 3)
    expected = -np.sort(-vectors @ vectors.T)[:, :3]
    np.testing.assert_array_equal(rows_of(results)[:, 0], np.arange(40))
    np.testing.assert_allclose([[m.score for m in each] for each in results], expected, atol=1e-3)


def components(is_linked):
    labels = connected_components(is_linked, directed=False)[1]
    found = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    return sorted((rows for rows in found if len(rows) > 1), key=lambda rows: (-len(rows), rows))


def as_numbers(found):
    return [list(map(int, group)) for group in found]


def test_groups_across_batches_are_the_connected_components():
    index = fk.ImageIndex.from_vectors(clustered(2500, 16))
    stored = index.vectors_.values.astype(float)
    assert as_numbers(index.duplicates(0.85)) == components(stored @ stored.T >= 0.849)


def test_alike_frames_are_not_all_compared(monkeypatch):
    rng, n_scores, multiply = np.random.default_rng(0), [], exact.matmul
    frames = rng.normal(size=32) + 0.05 * rng.normal(size=(4096, 32))

    def counting(a, b):
        n_scores.append(len(a) * b.shape[1])
        return multiply(a, b)

    monkeypatch.setattr(exact, "matmul", counting)
    assert as_numbers(fk.ImageIndex.from_vectors(frames).duplicates()) == [list(range(4096))]
    assert sum(n_scores) <= 4096**2 / 4


def test_crowds_in_a_compressed_index_need_no_long_lists_of_neighbours(compressed, monkeypatch):
    vectors, index = compressed
    sources = np.r_[np.tile([0, 1], 300), 2:600]
    crowded = fk.ImageIndex.from_vectors(vectors[sources])
    crowded.vectors_ = index.vectors_.merged(exact.ExactVectors(vectors[:0]), sources)
    lengths, neighbours = [], CompressedVectors.neighbours
    monkeypatch.setattr(groups, "_PAIRS_PER_NEIGHBOUR", 16, raising=False)
    monkeypatch.setattr(
        CompressedVectors,
        "neighbours",
        lambda *given: lengths.append(given[2]) or neighbours(*given),
    )
    assert as_numbers(crowded.duplicates()) == [list(range(0, 600, 2)), list(range(1, 600, 2))]
    assert set(lengths) == {8}


def test_ids_outlive_the_call_that_is_given_a_pointer_to_them(compressed, monkeypatch):
    import faiss

    add, were_alive = faiss.IndexIVFPQ.add_sa_codes, []

    def add_as_faiss_1_9(index, codes, ids):
        copy, ids = ids.copy(), weakref.ref(ids)
        were_alive.append(ids() is not None)
        add(index, codes, copy)

    monkeypatch.setattr(faiss.IndexIVFPQ, "add_sa_codes", add_as_faiss_1_9)
    vectors, index = compressed
    fresh = index.vectors_.merged(exact.ExactVectors(vectors[:0]), np.arange(100))
    assert fresh.search(vectors[:5], 1)[0].ravel().tolist() == [0, 1, 2, 3, 4]
    assert were_alive == [True]


FORKING = """
import os, signal, numpy as np, fisherkit as fk
from fisherkit.runtime.context import using

def work():
    with using(jobs=2):
        vectors = np.random.default_rng(0).normal(size=(1000, 32))
        index = fk.ImageIndex.from_vectors(vectors, compress=True)
        return [matches[0].path for matches in index.search_vectors(vectors[:200], 1)]

assert work() == list(map(str, range(200)))
if os.fork() == 0:
    signal.alarm(60)
    os._exit(work() != list(map(str, range(200))))
assert os.wait()[1] == 0
"""


@needs_posix
def test_a_forked_child_compresses_and_searches_after_its_parent():
    pytest.importorskip("faiss")
    assert subprocess.run([sys.executable, "-c", FORKING]).returncode == 0
