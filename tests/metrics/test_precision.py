from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fisherkit.errors import InputError
from fisherkit.metrics.precision import average_precision, mean_average_precision


def test_by_hand_with_a_difficult_image():
    # Precisions 1, 2/4 and 3/5 at recalls 1/3, 2/3 and 1; the envelope lifts 2/4 to 3/5.
    truth, scores = [1, -1, 0, 0, 1, 1], [6, 5, 4, 3, 2, 1]
    assert average_precision(truth, scores) == pytest.approx((4 + 7 * 0.6) / 11)
    assert average_precision(truth, scores, "voc12") == pytest.approx((1 + 2 * 0.6) / 3)


def test_recall_of_three_tenths_is_compared_exactly():
    truth = [1] * 3 + [0] * 10 + [1] * 7
    assert average_precision(truth, -np.arange(20)) == pytest.approx((4 + 7 * 0.5) / 11)


@given(st.lists(st.tuples(st.integers(-1, 1), st.integers(0, 5)), max_size=30))
def test_agrees_with_the_definition_under_ties(samples):
    samples = [(1, 2), *samples]
    counted = [(flag, score) for flag, score in samples if flag >= 0]
    n = sum(flag for flag, _ in counted)
    retrieved = [[flag for flag, score in counted if score >= cut] for _, cut in counted]

    def best(recall):
        return max(np.mean(flags) for flags in retrieved if Fraction(sum(flags), n) >= recall)

    truth, scores = zip(*samples, strict=True)
    voc07 = np.mean([best(Fraction(step, 10)) for step in range(11)])
    voc12 = np.mean([best(Fraction(step + 1, n)) for step in range(n)])
    assert average_precision(truth, scores) == pytest.approx(voc07)
    assert average_precision(truth, scores, "voc12") == pytest.approx(voc12)


def test_classes_without_positives_are_left_out():
    assert mean_average_precision([[1, 0, 0], [0, -1, 1]], [[1, 1, 1], [0, 0, 0]]) == 0.75
    with pytest.raises(InputError, match="No sample has a label"):
        mean_average_precision([[0]], [[1]])


def test_unknown_protocol_is_named():
    with pytest.raises(InputError, match=r"coco.*voc07"):
        average_precision([1], [1], "coco")
