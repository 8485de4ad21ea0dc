"""Users' own descriptors, through `FisherVector`, `VLAD` and `BagOfWords`."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import fisherkit as fk
from tests import reference
from tests.kernels.inputs import draw, random_mixture

KINDS = [fk.FisherVector, fk.VLAD, fk.BagOfWords]
DTYPES = ["?", "u1", "i1", "u2", ">i2", "i4", "i8", "u8", "f2", "f4", ">f4", "f8", "g", "O"]
BAGS = [draw(random_mixture(4, 6), n, seed=n) for n in (150, 1, 37, 412)]

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


def expected_vector(encoder, bag):
    if isinstance(encoder, fk.FisherVector):
        mixture = encoder.weights_, encoder.means_, encoder.variances_
        vector = reference.fisher_vector(bag, *mixture, normalize=False)
    else:
        pool = reference.vlad if isinstance(encoder, fk.VLAD) else reference.bag_of_words
        vector = pool(bag, encoder.means_)
    return reference.normalised(vector) if encoder.normalize else vector


def assert_accurate(encoder, bags):
    for found, bag in zip(encoder.transform(bags), bags, strict=True):
        assert found @ expected_vector(encoder, bag) == pytest.approx(1, abs=1e-4)


def test_ragged_bags_match_the_reference(kernels, kind):
    encoder = kind(5, normalize=False).fit(BAGS)
    expected = [expected_vector(encoder, bag) for bag in BAGS]
    assert_allclose(encoder.transform(BAGS), expected, atol=1e-4)
    assert_accurate(encoder.set_params(normalize=True), BAGS)


@given(
    kind=st.sampled_from(KINDS),
    lengths=st.lists(st.integers(0, 40), max_size=4),
    width=st.integers(1, 35),
    n_components=st.integers(1, 9),
    dtype=st.sampled_from(DTYPES),
    order=st.sampled_from("CF"),
    stride=st.sampled_from([1, -1, 2]),
)
def test_any_shape_type_and_layout_gives_the_vector_of_its_values(
    kind, lengths, width, n_components, dtype, order, stride
):
    rng, lengths = np.random.default_rng(0), [*lengths, 40]
    values = [rng.integers(0, 2 if dtype == "?" else 127, (n, width)) for n in lengths]
    bags = [np.asarray(each, dtype, order)[::stride, ::stride] for each in values]
    plain = [np.array(each[::stride, ::stride], np.float64) for each in values]
    found = kind(n_components, max_iter=3).fit_transform(bags)
    size = {fk.FisherVector: 2 * plain[0].shape[1], fk.VLAD: plain[0].shape[1], fk.BagOfWords: 1}
    assert (found.dtype, found.shape) == (np.float32, (len(bags), n_components * size[kind]))
    assert np.isfinite(found).all()
    assert_allclose(found, kind(n_components, max_iter=3).fit_transform(plain), atol=1e-3)


def test_lists_generators_arrays_and_memory_maps_give_the_same_bits(kind, tmp_path):
    stack = BAGS[3][:400].reshape(4, 100, 6)
    np.save(tmp_path / "bags.npy", stack)
    mapped = np.load(tmp_path / "bags.npy", mmap_mode="r")
    expected = kind(3).fit(list(stack)).transform(list(stack))
    for bags in (stack, stack.tolist(), tuple(stack), iter(stack), mapped, iter(mapped)):
        assert_array_equal(kind(3).fit_transform(bags), expected)
    assert_array_equal(kind(3).fit(iter(stack)).transform(iter(stack)), expected)
    ragged = np.array(BAGS, dtype=object)
    assert_array_equal(kind(3).fit_transform(ragged), kind(3).fit_transform(BAGS))


def test_the_bags_are_left_as_they_were(kind):
    bags = [bag.astype(np.float32) for bag in BAGS]
    kind(3, pca=4).fit_transform(bags)
    assert_array_equal(np.concatenate(bags), np.concatenate(BAGS).astype(np.float32))


def test_a_long_stream_is_sampled_evenly_in_bounded_memory():
    fk.VLAD(1).fit(BAGS)  # imports what fitting needs
    stream = (np.full((1000, 32), number, np.float32) for number in range(400))
    tracemalloc.start()
    fitted = fk.VLAD(1, max_descriptors=2000).fit(stream)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert fitted.means_[0, 0] == pytest.approx(199.5, abs=8)
    assert peak < 8e6  # of 51 MB


def test_pca_comes_first(kind):
    encoder = kind(3, pca=4).fit(BAGS)
    pca = PCA(4, svd_solver="full").fit(np.concatenate(BAGS))
    expected = [expected_vector(encoder, pca.transform(bag)) for bag in BAGS]
    assert_allclose(encoder.transform(BAGS), expected, atol=2e-3)


@pytest.mark.parametrize("unit", [1, 1e-60, 1e60])
def test_a_weight_counts_as_repeats(kind, unit):
    encoder, repeats = kind(4).fit(BAGS), np.random.default_rng(0).integers(0, 4, 150)
    expected = encoder.transform([np.repeat(BAGS[0], repeats, axis=0)])
    assert_allclose(encoder.transform(BAGS[:1], weights=[unit * repeats]), expected, atol=1e-4)


@pytest.mark.parametrize("pca", [None, 2])
def test_a_weight_counts_as_repeats_when_fitting(pca):
    bag = BAGS[3]
    repeats = np.where(np.abs(bag[:, 0]) > 5, 9, bag[:, 1] > 0)
    weighted = fk.FisherVector(1, pca=pca).fit([bag], weights=[repeats])
    repeated = fk.FisherVector(1, pca=pca).fit([np.repeat(bag, repeats, axis=0)])
    assert_allclose(weighted.variances_, repeated.variances_, rtol=1e-4)
    assert_allclose(weighted.transform(BAGS), repeated.transform(BAGS), atol=1e-3)


@pytest.mark.parametrize("pca", [None, 3])
def test_empty_and_weightless_bags_give_zeros(kind, pca):
    vectors = kind(3, pca=pca).fit_transform([[], np.empty((0, 6)), BAGS[0], []])
    assert_array_equal(vectors.any(axis=1), [False, False, True, False])
    encoder = kind(3, pca=pca).fit(BAGS)
    assert not encoder.transform(BAGS[:1], weights=[np.zeros(150)]).any()
    assert encoder.transform([]).shape == (0, vectors.shape[1])


@pytest.mark.parametrize(
    ("bag", "message"),
    [
        (np.full((3, 6), np.nan), "bag 4 holds NaN"),
        (np.full((3, 6), -np.inf), "bag 4 holds NaN or infinity"),
        (np.ones((3, 5)), r"bag 4 has shape \(3, 5\).*\(n, 6\)"),
        (np.ones(6), r"bag 4 has shape \(6,\)"),
        ([[1] * 6, [1] * 5], "bag 4 is not a table"),
        (np.ones((3, 6), complex), "bag 4 does not hold real numbers"),
        (None, "bag 4"),
    ],
)
def test_a_bad_bag_is_named(kind, bag, message):
    with pytest.raises(fk.InputError, match=message):
        kind(3).fit([*BAGS, bag])
    with pytest.raises(fk.InputError, match=message):
        kind(3).fit(BAGS).transform([*BAGS, bag])


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([[1.0, 1.0]], "weights of bag 0 must be 1 finite"),
        ([[-1.0]], "weights of bag 0"),
        ([[np.nan]], "weights of bag 0"),
        ([["heavy"]], "weights of bag 0"),
        ([], "differ in number"),
        ([[1.0], [1.0]], "differ in number"),
        (2.0, "weights"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(fk.InputError, match=message):
        fk.VLAD(3).fit(BAGS).transform(BAGS[1:2], weights=weights)


@pytest.mark.parametrize(
    ("params", "bags", "message"),
    [
        ({"n_components": 38}, BAGS[2:3], "37 descriptors.*fewer than the 38 components"),
        ({"n_components": 9, "max_descriptors": 8}, BAGS, "max_descriptors is 8"),
        ({}, [], "no descriptors"),
        ({}, [[], []], "no descriptors"),
        ({}, BAGS[0], r"in a list: \[bag\]"),
        ({"pca": 7}, BAGS, "pca is 7, but descriptors have 6"),
        ({"n_components": 0}, BAGS, "n_components"),
        ({"max_iter": 1.5}, BAGS, "max_iter"),
        ({"n_components": 3}, [BAGS[0] * 1e200], "Rescale"),
        ({"n_components": 3}, [BAGS[0] * 1e-200], "Rescale"),
        ({"n_components": 3, "pca": 2}, [BAGS[0] * 1e200], "Rescale"),
    ],
)
def test_an_impossible_fit_says_why(kind, params, bags, message):
    with pytest.raises(fk.InputError, match=message):
        kind(**params).fit(bags)


def test_a_mistyped_assignment_is_refused_after_fitting_too():
    with pytest.raises(fk.InputError, match="assignment"):
        fk.FisherVector(3).fit(BAGS).set_params(assignment="firm").transform(BAGS)


@pytest.mark.parametrize("pca", [None, 4])
@pytest.mark.parametrize(
    ("scale", "offset", "dtype"),
    [
        (1, 1e9, "f8"),
        (1, 2.0**18, "f4"),
        (2.0**-100, 0, "f4"),
        (1e30, 0, "f4"),
        (1e-90, 1e-84, "f8"),
    ],
)
def test_the_origin_and_the_unit_do_not_matter(kind, scale, offset, dtype, pca):
    plain = [np.round(bag * 16) / 16 for bag in BAGS]  # exact in float32 after the offset
    moved = [(bag * scale + offset).astype(dtype) for bag in plain]
    found, expected = (kind(4, pca=pca).fit_transform(bags) for bags in (moved, plain))
    assert reference.cosine(found, expected).min() >= 0.9999


def with_constant_columns(bag):
    return np.hstack([bag, np.tile([0, 0.1, -7e6], (len(bag), 1))])


def with_repeated_rows(bag):
    return np.concatenate([bag, np.tile(BAGS[1], (5 * len(bag), 1))])


def with_unlike_columns(bag):
    return bag * [1e-15, 1e-6, 1, 1, 1e5, 1e12] + [0, 1, 0, 1e4, 0, 0]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("spoil", [with_constant_columns, with_repeated_rows, with_unlike_columns])
def test_degenerate_data_stays_accurate(kernels, kind, spoil, dtype):
    bags = [spoil(bag).astype(dtype) for bag in BAGS]
    assert_accurate(kind(5).fit(bags), bags)


@pytest.mark.parametrize("pca", [None, 6])
@pytest.mark.parametrize("n_distinct", [1, 3])
def test_fewer_distinct_rows_than_components_can_be_fitted(kind, n_distinct, pca):
    bags = [np.tile(BAGS[0][:n_distinct], (20, 1))]
    encoder = kind(8, pca=pca).fit(bags)
    assert np.isfinite(encoder.transform([*bags, *BAGS])).all()
    # Several centres share a row, so which of them is the nearest is a tie.
    if pca is None and kind is fk.FisherVector:
        assert_accurate(encoder, BAGS)


def test_jobs_do_not_change_a_bit(kind):
    assert_array_equal(*(kind(4, pca=5, n_jobs=jobs).fit_transform(BAGS) for jobs in (1, 3)))


@pytest.mark.parametrize("pca", [None, 4])
def test_saved_and_pickled_copies_give_the_same_bits(kind, pca, tmp_path):
    encoder = kind(4, pca=pca).fit(BAGS)
    expected = encoder.transform(BAGS)
    fk.save(encoder, tmp_path / "encoder.fisher")
    for copy in (fk.load(tmp_path / "encoder.fisher"), pickle.loads(pickle.dumps(encoder))):
        assert (type(copy), copy.get_params()) == (kind, encoder.get_params())
        assert_array_equal(copy.transform(BAGS), expected)


def test_an_imported_mixture_can_be_saved(tmp_path):
    encoder = fk.FisherVector.from_gmm(*random_mixture(3, 6), assignment="hard")
    fk.save(encoder, tmp_path / "encoder.fisher")
    assert_array_equal(
        fk.load(tmp_path / "encoder.fisher").transform(BAGS), encoder.transform(BAGS)
    )


def test_bags_go_through_a_pipeline_in_a_grid_search(kind):
    labels = np.arange(24) % 2
    bags = [draw(random_mixture(3, 4, label), 60 + n, n) for n, label in enumerate(labels)]
    pipeline, name = make_pipeline(kind(), fk.LinearSVM()), f"{kind.__name__.lower()}__n_components"
    search = GridSearchCV(pipeline, {name: [2, 8]}, cv=2, error_score="raise")
    assert search.fit(bags, labels).best_score_ > 0.9


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_vlad_is_normalised_at_scales_that_float32_cannot_hold(unit):
    bags = [bag * unit for bag in BAGS]
    assert_accurate(fk.VLAD(3).fit(bags), bags)
