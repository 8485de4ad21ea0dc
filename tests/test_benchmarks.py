import numpy as np
import pytest

from benchmarks.harness import Results
from benchmarks.speed import tables
from benchmarks.speed.sides import Disagreement, compare_labels, compare_probabilities

TRUTH = np.zeros(100, int)


def wrong_at(rows, label=1):
    labels = TRUTH.copy()
    labels[rows] = label
    return labels


def test_models_within_noise_agree():
    found = compare_labels(wrong_at(slice(0, 20)), wrong_at(slice(4, 22)), TRUTH)
    assert found == {"accuracy": {"fisherkit": 0.8, "release": 0.82}, "equal_answers": 0.94}


def test_ten_more_mistakes_and_no_fewer_are_not_noise():
    compare_labels(wrong_at(slice(29)), wrong_at(slice(20)), TRUTH)
    with pytest.raises(Disagreement, match="accuracies"):
        compare_labels(wrong_at(slice(30)), wrong_at(slice(20)), TRUTH)


def test_another_method_may_be_better_but_not_worse():
    compare_labels(wrong_at(slice(20)), wrong_at(slice(30)), TRUTH, same=False)
    for ours, theirs, same in ((20, 30, True), (30, 20, False)):
        with pytest.raises(Disagreement, match="accuracies"):
            compare_labels(wrong_at(slice(ours)), wrong_at(slice(theirs)), TRUTH, same)


def test_models_as_accurate_with_unrelated_mistakes_disagree():
    with pytest.raises(Disagreement, match="each other"):
        compare_labels(wrong_at(slice(20)), wrong_at(slice(20, 40)), TRUTH)


@pytest.mark.parametrize("other", [0.52, np.nan])
def test_one_file_has_to_give_both_sides_the_same_probabilities(other):
    with pytest.raises(Disagreement, match="probabilities"):
        compare_probabilities(np.array([[0.5, 0.5]]), np.array([[0.5, other]]))


def test_speed_tables_name_only_the_instruction_sets_that_were_measured():
    entries = {k: v for k, v in Results("speed").entries.items() if k.startswith("avx2/")}
    for render in (tables.headline, tables.races, tables.stages, tables.networks, tables.startup):
        assert "AVX2" in render(entries)
        assert "AVX-512" not in render(entries)
        assert render({}) == "Not measured yet."


def test_a_race_against_the_release_is_shown_with_its_agreement():
    entry = {
        "ms": {"fisherkit": 20_000, "release": 50_000},
        "accuracy": {"fisherkit": 0.95, "release": 0.96},
        "equal_answers": 0.98,
        "same_file_difference": 0.0002,
        "release_commit": "abc",
        "cpu": "a CPU",
    }
    row = "| `train`, UC Merced | 20.0 s | 50.0 s | **2.50×** | 0.950, 0.960 | 98.0% | 2.0e-04 |"
    assert row in tables.release({"avx2/release/default/ucmerced/train": entry})
