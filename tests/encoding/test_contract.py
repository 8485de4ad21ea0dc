"""scikit-learn's checks, which feed matrices, on the stages that take bags or images.

Each adapter makes a bag or an image of every row, and is otherwise the stage itself.
"""

import numpy as np
from sklearn.utils.estimator_checks import parametrize_with_checks
from sklearn.utils.validation import validate_data

import fisherkit as fk
from fisherkit.base import Transformer


class OnRows:
    def fit(self, X, y=None):
        return super().fit(self._samples(X, reset=True))

    def transform(self, X):
        self._check_fitted()
        return super().transform(self._samples(X, reset=False))

    fit_transform = Transformer.fit_transform

    def _samples(self, X, reset):
        # NaN is let through, for the stage to refuse.
        rows = validate_data(self, X, reset=reset, ensure_all_finite=False)
        return [np.stack([row, row[::-1], row / 2]) for row in rows]

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        tags.input_tags.one_d_array = tags.input_tags.three_d_array = False
        return tags


class FisherVectorOnRows(OnRows, fk.FisherVector):
    pass


class VLADOnRows(OnRows, fk.VLAD):
    pass


class BagOfWordsOnRows(OnRows, fk.BagOfWords):
    pass


class DenseDescriptorsOnRows(OnRows, fk.DenseDescriptors):
    def transform(self, X):
        return np.stack([bag.sum(axis=0) for bag in super().transform(X)])

    def _samples(self, X, reset):
        return [each[:, :8].astype(np.float32) for each in super()._samples(X, reset)]

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True  # in an image it marks no data
        return tags


@parametrize_with_checks(
    [
        FisherVectorOnRows(2, max_iter=2),
        VLADOnRows(2, max_iter=2),
        BagOfWordsOnRows(2, max_iter=2),
        DenseDescriptorsOnRows(step=64, scales=1, n_jobs=1),
    ]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)
