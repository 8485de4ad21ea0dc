import pytest

from fisherkit.errors import InputError
from fisherkit.metrics.retrieval import holidays_map, holidays_queries, ukb_score

HOLIDAYS = ["100000.jpg", "100001.jpg", "100100.jpg", "100101.jpg", "100102.jpg"]


def test_ukb_by_hand():
    names = [f"set2/ukbench{number:05}.jpg" for number in (4, 0, 1, 2, 3)]
    rankings = [[0, 1, 2, 3], [1, 2, 3, 4], [2, 0, 1, 3, 4], [3, -1, -1, -1], [4, 1, 0, 2]]
    assert ukb_score(names, rankings) == pytest.approx((1 + 4 + 3 + 1 + 3) / 5)


def test_holidays_single_positive_in_second_place():
    assert holidays_map(HOLIDAYS, [0], [[0, 2, 1, 3, 4]]) == 0.25


def test_holidays_by_hand():
    queries = holidays_queries(HOLIDAYS)
    assert queries.tolist() == [0, 2]
    # The second query has positives at ranks 0 and 2 once it has left the ranking.
    second = ((1 + 1) + (1 / 2 + 2 / 3)) / 4
    rankings = [[0, 1, 2, 3, 4], [3, 2, 0, 4, 1]]
    assert holidays_map(HOLIDAYS, queries, rankings) == pytest.approx((1 + second) / 2)


def test_holidays_counts_positives_that_were_not_retrieved():
    assert holidays_map(HOLIDAYS, [2], [[2, 3, -1]]) == 0.5


def test_names_outside_the_protocol_are_refused():
    with pytest.raises(InputError, match=r"cat\.jpg"):
        ukb_score(["cat.jpg"], [[0]])
    with pytest.raises(InputError, match="no query"):
        holidays_map(["100000.jpg"], [0], [[0]])
