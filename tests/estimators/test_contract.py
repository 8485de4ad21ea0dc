"""scikit-learn's contract, for the image models and for pipelines of stages.

Its checks feed tables, and skip nearly all of themselves for an estimator that takes none. So
each estimator is subclassed here to turn a table's rows into pictures.
"""

import pickle

import numpy as np
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import validate_data

import fisherkit as fk
from fisherkit.images.samples import Sample
from tests.synthetic import TINY, bags, textures, write_class_folders

# An 8 × 8 picture is then one patch, whose cells hold the row's values.
ONE_PATCH = {"cell": 2, "min_side": 8, "scales": 1, "features": "lcs", "position": False}
ONE_PATCH |= {"colour_dimensions": 4, "n_components": 1}


class OnRows:
    def pictures(self, X, reset=False):
        if not reset:
            self._check_fitted()
        if isinstance(X, list) and X and isinstance(X[0], Sample):  # from the estimator itself
            return X
        rows = validate_data(self, X, dtype=np.float64, reset=reset)
        return [np.tile(np.resize(np.repeat(row, 2), 8), (8, 1)) for row in rows]

    def fit(self, X, y=None):
        return super().fit(self.pictures(X, reset=True), y)

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        tags.input_tags.one_d_array = tags.input_tags.three_d_array = False
        return tags


class EncoderOnRows(OnRows, fk.ImageEncoder):
    def transform(self, X):
        return super().transform(self.pictures(X))

    def fit_transform(self, X, y=None):
        return super().fit_transform(self.pictures(X, reset=True), y)


class ClassifierOnRows(OnRows, fk.ImageClassifier):
    def predict_proba(self, X, masks=None):
        return super().predict_proba(self.pictures(X))

    def decision_function(self, X):
        return super().decision_function(self.pictures(X))


@parametrize_with_checks(
    [
        EncoderOnRows(settings=ONE_PATCH, n_jobs=1),
        ClassifierOnRows(settings=ONE_PATCH | {"folds": 2, "C": 1.0}, n_jobs=1),
    ]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


def test_stages_compose_in_a_grid_search(tmp_path):
    images, labels = textures(4)
    paths = write_class_folders(tmp_path, images, labels)
    pipeline = make_pipeline(fk.DenseDescriptors(step=8, scales=1), fk.BagOfWords(), LinearSVC())
    search = GridSearchCV(pipeline, {"bagofwords__n_components": [1, 4]}, cv=2).fit(paths, labels)
    assert (search.best_params_, search.best_score_) == ({"bagofwords__n_components": 4}, 1)


def test_ragged_bags_and_an_encoder_cross_validate():
    for stage, data in [
        (fk.FisherVector(2), bags(4)),
        (fk.ImageEncoder(settings=TINY), textures(4)),
    ]:
        assert cross_val_score(make_pipeline(stage, LinearSVC()), *data, cv=2).tolist() == [1, 1]


def test_classifier_in_a_grid_search_with_groups():
    (images, labels), groups = textures(4), np.arange(12) // 3
    grid = {"features": ["sift"], "settings": [TINY | {"min_contrast": 9}, TINY]}
    search = GridSearchCV(fk.ImageClassifier(), grid, cv=GroupKFold(2), scoring="neg_log_loss")
    search.fit(np.array(images), labels, groups=groups)
    assert search.best_params_["settings"] == TINY
    assert search.predict(images).tolist() == labels


def test_clone_keeps_a_frozen_encoder_and_pickling_keeps_the_answers():
    images, labels = textures(3)
    model = fk.ImageClassifier(encoder=fk.ImageEncoder(settings=TINY).fit(images))
    expected = model.fit(images, labels).predict_proba(images)
    twin = clone(model)
    assert not hasattr(twin, "classes_")
    assert_array_equal(twin.fit(images, labels).predict_proba(images), expected)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(images), expected)
