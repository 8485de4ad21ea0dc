import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.svm import SVC

from fisherkit.errors import InputError
from fisherkit.heads.linear import LinearSVM, fits_dual
from fisherkit.runtime import budget
from fisherkit.runtime.context import using
from tests.heads.problems import Streamed, digits, tagged_digits


@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 4.0}])
def test_two_classes_agree_with_libsvm(class_weight, offset):
    X, y = digits(300)
    y = (y == 8).astype(int)
    expected = SVC(kernel="linear", C=10, class_weight=class_weight).fit(X, y).decision_function(X)
    model = LinearSVM(class_weight=class_weight).fit(X + offset, y)
    assert_allclose(model.decision_function(X + offset), expected, atol=0.1)
    assert model.class_scores(X).shape == (300, 2)


def test_a_given_gram_matrix_gives_the_same_classifier():
    X, y = digits(300)
    given, own = LinearSVM().fit(X, y, gram=X @ X.T), LinearSVM().fit(X, y)
    assert_allclose(given.class_scores(X), own.class_scores(X), atol=0.1)


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
@pytest.mark.parametrize(
    ("options", "slack"), [({"solver": "sgd"}, 0.005), ({"quantise": True}, 0.015)]
)
def test_sgd_is_as_accurate_as_the_dual(loss, options, slack):
    X, y = digits()
    exact = LinearSVM(loss=loss).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:])
    model = LinearSVM(loss=loss, **options).fit(X[:1000], y[:1000])
    assert model.solver_ == "sgd"
    assert model.score(X[1000:], y[1000:]) >= exact - slack > 0.93


@pytest.mark.parametrize("loss", ["hinge", "logistic"])
def test_sgd_has_the_objective_of_the_dual(loss):
    X, targets = tagged_digits(600)
    exact, streamed = (
        LinearSVM(1, loss, solver, "balanced").fit(X, targets).class_scores(X)
        for solver in ("dual", "sgd")
    )
    assert np.abs(streamed - exact).mean() < 0.06 * exact.std()


@pytest.mark.parametrize(
    ("memory", "plan"), [("64M", ("dual", False)), ("4M", ("sgd", False)), ("200K", ("sgd", True))]
)
def test_the_budget_chooses_the_solver(memory, plan, monkeypatch):
    monkeypatch.setattr(budget, "resident_memory", lambda: 0)
    X, y = digits(1000)
    with using(memory=memory):
        model = LinearSVM().fit(Streamed(X.astype(np.float16)), y)
        assert fits_dual(1000) == (plan[0] == "dual")
    assert (model.solver_, model.quantised_) == plan
    assert model.score(X, y) > 0.96


@pytest.mark.parametrize("options", [{}, {"solver": "sgd"}, {"quantise": True}])
def test_threads_do_not_change_the_model(options):
    X = np.random.default_rng(0).normal(size=(70, 4200)).astype(np.float32)
    models = []
    for jobs in (1, 3):
        with using(jobs=jobs):
            models.append(LinearSVM(**options).fit(X, np.arange(70) % 3))
    assert_array_equal(models[0].coef_, models[1].coef_)


def test_a_stopped_run_goes_on_to_the_same_bits(tmp_path):
    X, y = digits(300)
    whole, rest = Streamed(X), Streamed(X)
    expected = LinearSVM(solver="sgd").fit(whole, y)
    with using(cache=tmp_path):
        with pytest.raises(KeyboardInterrupt):
            LinearSVM(solver="sgd").fit(Streamed(X, 123), y, checkpoint_key=("digits",))
        resumed = LinearSVM(solver="sgd").fit(rest, y, checkpoint_key=("digits",))
        finished = LinearSVM(solver="sgd").fit(Streamed(X, 0), y, checkpoint_key=("digits",))
        other = LinearSVM(C=1, solver="sgd").fit(X, y, checkpoint_key=("digits",))
    assert rest.n_reads < whole.n_reads / 2
    for model in (resumed, finished):
        assert_array_equal(model.class_scores(X), expected.class_scores(X))
    assert not np.array_equal(other.coef_, expected.coef_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, "C must"),
        ({"loss": "huber"}, "'huber'"),
        ({"solver": "dual", "quantise": True}, "Only SGD"),
        ({"class_weight": "even"}, "'even'"),
        ({"class_weight": {"cat": 2}}, "'cat'"),
        ({"class_weight": {1: -2}}, "class 1"),
    ],
)
def test_wrong_settings_are_named(options, message):
    with pytest.raises(InputError, match=message):
        LinearSVM(**options).fit(*digits(30))
