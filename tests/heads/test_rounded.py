import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import fisherkit as fk
from fisherkit.heads.rounded import RoundedSVM


def test_a_rounded_head_keeps_its_scores_in_a_quarter_of_the_file(tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 20_000)) / 20_000**0.5
    svm = fk.LinearSVM().fit(X, np.arange(30) % 3)
    rounded = RoundedSVM.of(svm)
    assert_allclose(rounded.class_scores(X), svm.class_scores(X), atol=3e-3)
    for name, head in {"whole": svm, "rounded": rounded}.items():
        fk.save(head, tmp_path / name)
    assert (tmp_path / "rounded").stat().st_size < 0.27 * (tmp_path / "whole").stat().st_size
    assert_array_equal(fk.load(tmp_path / "rounded").class_scores(X), rounded.class_scores(X))
