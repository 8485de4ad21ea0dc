import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

import fisherkit as fk
from fisherkit.descriptors.dense import ColourStatistics, DenseSift
from fisherkit.descriptors.grid import PatchGrid
from fisherkit.descriptors.patches import Patches
from fisherkit.descriptors.scenes import Scene, SceneSource
from fisherkit.encoding.dead_leaves import mixed_with_generated
from fisherkit.encoding.em import fit_mixture
from fisherkit.encoding.symmetric_channel import SymmetricChannel, by_whole
from fisherkit.encoding.symmetry import Symmetry, symmetric_projection
from fisherkit.images.preparer import ImagePreparer
from fisherkit.images.samples import Picture, as_samples
from tests import reference, synthetic
from tests.kernels.inputs import photo

IMAGES = [photo(name, 90, 110) for name in ("coffee", "retina", "tissue", "grass")]
# An odd cell has a middle pixel, and these steps fit both levels exactly: so every patch of a
# moved picture is a moved patch.
GRID = PatchGrid(step=5, cell=5, n_scales=2, later_steps=(2,))
SQUARE = np.ascontiguousarray(photo("coffee", 85, 85)) / np.float32(255)
PLANE = Symmetry.generated_by(np.diag([-1.0, 1.0]), np.eye(2)[::-1])


@pytest.fixture(scope="module", params=[DenseSift, ColourStatistics], ids=["sift", "lcs"])
def channel(request):
    unfitted = SymmetricChannel("one", request.param(GRID), 14, 24, centre=True)
    return unfitted.fit(SceneSource(ImagePreparer().fit(IMAGES), as_samples(IMAGES)))


def parts(channel, pixels):
    [vector] = channel.encode([Scene(Picture(np.ascontiguousarray(pixels)))])
    ends = np.cumsum(list(channel.blocks.values()))
    return dict(zip(channel.blocks, np.split(vector, ends[:-1]), strict=True))


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def test_mirroring_keeps_two_parts_and_negates_the_third(channel):
    own, mirrored = parts(channel, SQUARE), parts(channel, SQUARE[:, ::-1])
    for name in own:
        sign = -1 if name == "one/handed" else 1
        assert cosine(own[name], sign * mirrored[name]) > 0.999


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_turn_keeps_the_invariant_parts_alone(channel, quarters):
    own, turned = parts(channel, SQUARE), parts(channel, np.rot90(SQUARE, quarters))
    for name in own:
        likeness = cosine(own[name], turned[name])
        assert likeness > 0.999 if name in ("one", "one/centre") else likeness < 0.9


def test_the_parts_together_compare_pictures_as_plain_vectors_do(channel):
    pictures, mixture = [SQUARE, photo("grass", 85, 85) / np.float32(255)], channel.mixture_
    plain = []
    for pixels in pictures:
        [patches] = channel.descriptor.describe(Scene(Picture(pixels)))
        reduced = (patches.descriptors - channel.projection_.mean) @ channel.projection_.components
        bag = np.hstack([reduced, patches.positions[:, : channel.n_coordinates]])
        plain.append(
            reference.fisher_vector(bag, mixture.weights, mixture.means, mixture.variances)
        )
    whole = channel.keeping(["one"]).encode([Scene(Picture(pixels)) for pixels in pictures])
    assert_allclose(whole @ whole.T / 3, np.inner(plain, plain), atol=2e-3)


def test_the_centre_is_the_vector_of_the_patches_in_its_ellipse(channel):
    [patches] = channel.patches(Scene(Picture(SQUARE)))
    is_central = np.hypot(*patches.positions[:, :2].T) ** 2 < 0.08
    whole = channel.keeping(["one"])
    expected = whole.vector(channel.mixture_.statistics(patches.descriptors[is_central]))
    found = parts(channel, SQUARE)
    found = np.append(found["one/centre"], found["one/centre/upright"])
    assert cosine(found, expected[: len(found)]) > 0.9999


def test_weights_on_parts_give_the_same_score_on_the_plain_blocks(channel):
    channel, rng = copy.copy(channel), np.random.default_rng(0)
    channel.pyramid = True
    found = parts(channel, SQUARE)
    weights = {name: rng.normal(size=len(found[name])) for name in found if name != "one/upright"}
    plain = channel._plain_blocks(channel.statistics(channel.patches(Scene(Picture(SQUARE)))))
    score = sum(plain[name] @ own for name, own in channel.on_plain_blocks(weights).items())
    assert score == pytest.approx(sum(found[name] @ weights[name] for name in weights), abs=1e-4)


def test_the_projection_is_the_pca_of_all_eight_copies():
    cells = np.random.default_rng(0).normal(size=(500, 4, 4, 2)).cumsum(axis=1).cumsum(axis=2) + 3
    turns = [np.rot90(cells, quarters, (1, 2)) for quarters in range(4)]
    copies = np.vstack([*turns, *(each[:, :, ::-1] for each in turns)]).reshape(-1, 32)
    orders = ColourStatistics().reflections(32)
    projection, _ = symmetric_projection(cells.reshape(-1, 32), orders, 32, 0)
    variances = projection.transform(copies).var(axis=0, ddof=1)
    assert_allclose(variances, PCA().fit(copies).explained_variance_)


def test_tied_em_finds_the_mixture_of_all_eight_copies():
    points = np.random.default_rng(0).normal([5, 2], [0.6, 0.45], (2000, 2))
    mixture = fit_mixture(points, 8, symmetry=PLANE)
    copies = np.vstack(points @ PLANE.moves.mT)
    peer = GaussianMixture(8, covariance_type="diag", means_init=mixture.means, random_state=0)
    peer.fit(copies)
    assert_allclose(np.sort(np.abs(mixture.means), axis=1), [[2, 5]] * 8, atol=0.05)
    assert_allclose(mixture.means, peer.means_, atol=1e-3)
    # The floor on variances is a hundredth of the data's own, and does not bind.
    assert_allclose(mixture.variances, peer.covariances_, rtol=1e-2)


def test_data_that_varies_along_one_axis_floors_the_variances_of_both():
    points = np.random.default_rng(0).normal(size=(2000, 2)) * [1, 1e-12]
    variances = fit_mixture(points, 8, symmetry=PLANE).variances
    assert variances.min() == pytest.approx(0.01 * points[:, 0].var() / 2, rel=0.01)


@pytest.mark.parametrize("n_bands", [1, 3, 5])
def test_generated_patches_take_their_share_and_follow_the_seed(n_bands):
    own = Patches(np.full((3000, 32 * n_bands), -1, np.float32), np.zeros((3000, 3), np.float32))
    first, again, other = (
        mixed_with_generated(own, ColourStatistics(), n_bands, 0.4, seed).descriptors
        for seed in (0, 0, 1)
    )
    assert (len(first), np.sum(first.min(axis=1) >= 0)) == pytest.approx((3000, 1200), abs=2)
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_parts_are_added_up_by_their_vector():
    weights = {"sift": 1, "sift/centre/upright": 2, "sift/pyramid": 4, "lcs/handed": 8}
    assert by_whole(weights) == {"sift": 3, "sift/pyramid": 4, "lcs": 8}


def slanted(angles, rng):
    return [synthetic.stripes(angle, rng) for angle in angles]


def test_a_class_that_differs_only_by_a_mirror_is_still_learned():
    rng, angles = np.random.default_rng(0), [30, 150] * 12
    model = fk.ImageClassifier(settings=synthetic.TINY | {"symmetry": True})
    model.fit(slanted(angles, rng), angles)
    assert model.score(slanted(angles, rng), angles) == 1


def test_a_texture_is_known_in_a_direction_that_training_never_showed():
    # Each class shows three of its four moves, so validation can tell that they do not matter.
    rng = np.random.default_rng(0)
    model = fk.ImageClassifier(settings=synthetic.TINY | {"symmetry": True})
    model.fit(slanted([5, 85, 95, 20, 70, 110] * 3, rng), list("aaabbb") * 3)
    assert model.score(slanted([175, 160] * 8, rng), list("ab") * 8) == 1
