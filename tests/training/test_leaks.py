"""Random labels must score chance, or draw a notice, on every route to a validation score."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import fisherkit as fk
from fisherkit.training.leaks import with_copies
from tests.cli.running import run
from tests.fixtures.make import FOLDER
from tests.spies import narrow_pursuit, spy
from tests.synthetic import TINY, as_options, write_class_folders

N = 60
RNG = np.random.default_rng(0)
IMAGES = list(RNG.integers(256, size=(N, 64, 64), dtype=np.uint8))
LABELS = RNG.permutation(np.arange(N) % 4).astype(str).tolist()
CHANCE_AND_LUCK = 0.45  # 0.25 and 3.5 standard errors

# Wide enough to memorise the set.
WIDE = TINY | {"n_components": 8, "sift_dimensions": 16, "features": "sift"}
NETWORK = {"arch": "hybrid", "outputs": 48, "hidden": (64,), "dropout": 0, "max_epochs": 60}
FISHNET = {"arch": "fishnet", "windows": (6,), "layer_scores": 4, "layer_components": 2}
FISHNET |= {"layer_stride": 1, "layer_dimensions": 8}
SUPERVISED = {"arch": "hybrid", "head": "svm", "reduction": "supervised", "outputs": 5}
ROUTES = {
    "linear": {},
    "sgd": {"solver": "sgd", "head": "logistic", "augment": "flip", "test_augment": False},
    "network": NETWORK,
    "bag": NETWORK | {"ensemble": 2, "augment": "flip", "folds": 2},
    "random features": {"head": "rbf", "random_features": 256},
    "supervised reduction": SUPERVISED,
    "fishnet": FISHNET,
    "wsabie": FISHNET | {"projection": "wsabie"},
    "pursuit": {"augment": "pursuit"},
    "fusion": {"fuse": str(FOLDER / "network")},
    "fine-tuning": {"finetune": True, "finetune_epochs": 2, "folds": 2, "outputs": 48},
}


def fit(settings=None, X=IMAGES, y=LABELS, groups=None, validation=None, **arguments):
    settings = ({} if "encoder" in arguments else WIDE) | (settings or {})
    return fk.ImageClassifier(settings=settings, **arguments).fit(
        X, y, groups, validation=validation
    )


def score(*arguments, **options):
    return fit(*arguments, **options).summary_["validation_score"]


@pytest.mark.parametrize("n_copies", [1, 2])
@pytest.mark.parametrize("route", ROUTES)
def test_random_labels_score_chance(route, n_copies, monkeypatch):
    if route in ("fusion", "fine-tuning"):
        pytest.importorskip("transformers")
    narrow_pursuit(monkeypatch)
    # The copies are the same pixels in another container.
    images = [*IMAGES, *map(Image.fromarray, IMAGES)][: n_copies * N]
    assert score(ROUTES[route], images, LABELS * n_copies) < CHANCE_AND_LUCK


@pytest.mark.parametrize("route", ["linear", "fishnet"])
def test_copies_stay_on_one_side_of_a_share_and_of_groups(route, caplog):
    assert score(ROUTES[route], IMAGES * 2, LABELS * 2, validation=0.5) < 0.55
    groups = np.r_[np.arange(N) // 2, 100 + np.arange(N)]
    assert score(ROUTES[route], IMAGES * 2, LABELS * 2, groups) < CHANCE_AND_LUCK
    assert "Some groups share exact copies" in caplog.text


def test_a_blank_tile_in_every_group_does_not_join_them_all():
    blank, groups = np.zeros((64, 64), np.uint8), np.r_[np.arange(N) // 6, :10]
    model = fit(None, [*IMAGES, *[blank] * 10], [*LABELS, *"0000000000"], groups)
    assert model.summary_["n_validation_images"] == N + 10


def test_cross_validation_keeps_copies_in_one_fold(tmp_path):
    for suffix in (".png", ".bmp"):
        write_class_folders(tmp_path, IMAGES, LABELS, suffix)
    outcome = run("cross-validate", tmp_path, "--folds", 3, "--json", *as_options(WIDE))
    assert outcome.record["top1"] < CHANCE_AND_LUCK


@pytest.mark.parametrize("route", ["linear", "fishnet"])
def test_copies_among_the_validation_images_draw_a_notice(route, caplog):
    fit(ROUTES[route], IMAGES[:40], LABELS[:40], validation=(IMAGES[40:], LABELS[40:]))
    assert "too high" not in caplog.text
    others = list(map(Image.fromarray, IMAGES[37:])), LABELS[37:]
    fit(ROUTES[route], IMAGES[:40], LABELS[:40], validation=others)
    assert "3 validation images are training images too" in caplog.text


@pytest.mark.parametrize(
    ("route", "layer"),
    [
        ("network", "x1"),
        ("supervised reduction", "x0"),
        ("fishnet", "fv2"),
        ("fine-tuning", "fv"),
    ],
)
def test_a_frozen_layer_that_saw_the_labels_draws_a_notice(route, layer, caplog, tmp_path):
    pytest.importorskip("torch")
    fk.save(fit(ROUTES[route], IMAGES[:40], LABELS[:40]), tmp_path / "source")
    frozen = {"encoder": tmp_path / "source", "layer": layer}
    child = fit(None, IMAGES[40:], LABELS[40:], **frozen)
    assert "too high" not in caplog.text
    paths = write_class_folders(tmp_path, IMAGES, LABELS)
    fit(None, paths[:40], LABELS[:40], **frozen)
    assert "layer learned from the labels of all of these images" in caplog.text
    fit(None, paths, LABELS, encoder=child)
    assert "layer learned from the labels of some of these images" in caplog.text


@pytest.mark.parametrize("layer", ["fv", "x0"])
def test_an_unsupervised_frozen_layer_scores_chance_in_silence(layer, caplog):
    assert score(encoder=fit(NETWORK), layer=layer) < CHANCE_AND_LUCK
    assert "too high" not in caplog.text


def test_a_file_that_does_not_record_its_images_draws_a_notice(caplog):
    fit(encoder=FOLDER / "hybrid-1.fisher", layer="x0")
    assert "too high" not in caplog.text
    fit(encoder=FOLDER / "hybrid-1.fisher", layer="x1")
    assert "does not say of which images" in caplog.text


def test_groups_on_both_sides_of_a_named_part_draw_a_notice(tmp_path):
    paths = write_class_folders(tmp_path / "images", IMAGES, LABELS)

    def notices(first_held, *options):
        parts = ["train"] * first_held + ["val"] * (N - first_held)
        rows = (f"{paths[i]},{LABELS[i]},p{i // 5},{parts[i]}" for i in range(N))
        (tmp_path / "all.csv").write_text("\n".join(["path,label,patient,split", *rows]))
        command = "train", tmp_path / "all.csv", "--out", tmp_path / "model", "--group", "patient"
        return run(*command, *options, *as_options(WIDE)).err

    assert "too high" not in notices(40, "--val-split", "val")
    assert "both training and validation images: p8." in notices(42, "--val-split", "val")
    assert "have no groups" in notices(40, "--val", tmp_path / "images")


def test_without_copies_the_groups_are_as_given():
    assert with_copies(None, np.array([5, 3, 4])) is None
    groups = np.array(list("aabbccddee"))
    assert with_copies(groups, np.array([0, 0, *range(2, 10)])) is groups
    merged = with_copies(groups, np.array([0, 1, 1, *range(3, 10)]))
    assert_array_equal(np.unique(merged, return_inverse=True)[1], [0, 0, 0, 0, 1, 1, 2, 2, 3, 3])


def test_other_masks_hide_no_shared_image(caplog):
    masks = [np.tri(64, k=20, dtype=bool)] * N
    fk.ImageClassifier(encoder=fit(NETWORK), layer="x1").fit(IMAGES, LABELS, masks=masks)
    assert "learned from the labels of all of these images" in caplog.text
    fit(validation=(IMAGES[:5], LABELS[:5], masks[:5]))
    assert "5 validation images are training images too" in caplog.text


@pytest.mark.parametrize("forced", [{"solver": "sgd"}, {"quantise": True}], ids=str)
def test_the_solver_that_is_saved_is_the_one_validated(forced, monkeypatch):
    fits = spy(monkeypatch, fk.LinearSVM, "fit")
    fit(forced | {"folds": 2})
    assert [(svm.solver_, X.shape[0]) for (svm, X, *_), _ in fits] == [
        ("sgd", n) for n in (30, 30, N)
    ]
