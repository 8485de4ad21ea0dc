import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from fisherkit.datasets.targets import Targets, as_targets
from fisherkit.errors import InputError
from fisherkit.heads import dual
from fisherkit.heads.dual import solve_dual
from fisherkit.heads.linear import LinearSVM
from tests.heads.problems import digits, tagged_digits


def scores_of(gram, solution):
    return gram @ solution.coefficients + solution.intercept


def reference(loss, C):
    if loss == "hinge":
        return SVC(kernel="linear", C=C, tol=1e-6)
    return LogisticRegression(C=C, tol=1e-9, solver="newton-cholesky")


@pytest.mark.parametrize("logistic", [False, True])
@pytest.mark.parametrize("n", [1, 37, 150])
def test_sweep_equals_plain_coordinate_descent(kernels, logistic, n):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, 20)) / 4
    gram, shifts = (X @ X.T).astype(np.float32), rng.uniform(-0.1, 0, n).astype(np.float32)
    bounds = rng.choice([-2, -0.5, 0, 3], (n, 3)).astype(np.float32)
    order = np.concatenate([rng.permutation(n), rng.permutation(n)])

    kernel, expected = gram.astype(float) - shifts - shifts[:, None], np.zeros((n, 3))
    for row in order:
        for column in np.flatnonzero(bounds[row]):
            sign, bound = np.sign(bounds[row, column]), abs(float(bounds[row, column]))
            expected[row, column] = 0
            rest, own = sign * kernel[row] @ expected[:, column], kernel[row, row]
            value = np.clip((1 - rest) / own, 0, bound)
            if logistic:
                value = brentq(
                    lambda a, b, r, q: a - b * expit(-r - q * a), 0, bound, (bound, rest, own)
                )
            expected[row, column] = sign * value

    coefficients, scores = np.zeros((n, 3), np.float32), np.zeros((3, n), np.float32)
    kernels.sweep_dual(gram, shifts, bounds, logistic, order, 0.0, coefficients, scores)
    assert_allclose(coefficients, expected, atol=2e-4)
    assert_allclose(scores.T, kernel @ expected, atol=2e-4)
    with pytest.raises(ValueError, match="row numbers"):
        kernels.sweep_dual(gram, shifts, bounds, logistic, order + 1, 0.0, coefficients, scores)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
@pytest.mark.parametrize("C", [0.05, 1, 30])
def test_agrees_with_scikit_learn_on_weighted_training_rows(loss, C):
    X, targets = tagged_digits(400)
    gram = X @ X.T
    gram.flags.writeable = False
    weights = np.random.default_rng(0).uniform(0.2, 2, targets.matrix.shape)
    training = np.arange(400) % 4 > 0
    solution = solve_dual(
        gram, targets, C, loss=loss, weights=weights, training=training, tolerance=1e-3
    )
    for column, labels in enumerate(targets.matrix.T):
        used = training & (labels >= 0)
        model = reference(loss, C).fit(X[used].astype(float), labels[used], weights[used, column])
        expected = model.decision_function(X)
        assert_allclose(scores_of(gram, solution)[:, column], expected, atol=0.02 * expected.std())
        assert not solution.coefficients[~used, column].any()


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_a_warm_start_leads_to_the_same_scores(loss, monkeypatch):
    X, y = digits(300)
    gram, targets = X @ X.T, as_targets(y)
    options = {"loss": loss, "training": np.arange(300) >= 60, "tolerance": 2e-3}
    cold = solve_dual(gram, targets, 3, **options)
    other = solve_dual(gram, targets, 20, loss=loss, training=np.arange(300) < 240)
    warm = solve_dual(gram, targets, 3, start=other, **options)
    assert_allclose(scores_of(gram, warm), scores_of(gram, cold), atol=0.03)
    assert not warm.coefficients[:60].any()

    monkeypatch.setattr(dual, "_MOST_SWEEPS", 1)
    again = solve_dual(gram, targets, 3, start=cold, **options)
    assert_allclose(scores_of(gram, again), scores_of(gram, cold), atol=0.03)


def test_a_class_with_one_side_gets_a_constant_score():
    X, y = digits(40)
    matrix = np.stack([y < 5, y < 0, y >= 0, np.full(40, -1)], axis=1).astype(np.int8)
    solution = solve_dual(X @ X.T, Targets(np.arange(4), matrix, True), 10)
    assert_array_equal(scores_of(X @ X.T, solution)[:, 1:], [[-1, 1, 0]] * 40)


@pytest.mark.parametrize("value", [0, 1])
def test_identical_rows_give_the_class_priors(value):
    gram = np.full((8, 8), value, np.float32)
    solution = solve_dual(gram, as_targets([0] * 6 + [1] * 2), 10, loss="logistic")
    assert_allclose(expit(scores_of(gram, solution)), [[0.75, 0.25]] * 8, atol=0.01)


def test_a_gram_matrix_of_another_size_is_refused():
    with pytest.raises(InputError, match=r"\(3, 3\).*\(2, 2\)"):
        solve_dual(np.eye(3), as_targets([0, 1]), 1)


def test_stopping_before_convergence_draws_a_notice(caplog):
    rng = np.random.default_rng(0)
    rows, labels = rng.standard_normal((200, 5), np.float32), rng.integers(2, size=200)
    LinearSVM(C=0.1).fit(rows, labels)
    assert caplog.text == ""
    LinearSVM(C=1e4).fit(rows, labels)
    assert "has not converged at C = 10000 after 1,000 sweeps" in caplog.text
