import sys

import numpy as np
import pytest

import fisherkit as fk
from fisherkit.evaluation.retrieval import evaluate_index
from fisherkit.search import exact
from tests.search.scenes import clustered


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
    groups = index.duplicates(np.cos(np.radians(12)))
    assert groups == [list(map(str, range(40))), ["40", "41", "42"]]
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
