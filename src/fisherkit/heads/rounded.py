"""A fitted linear head whose file holds its weights in 8 bits."""

import numpy as np

from fisherkit.arrays import Array, FloatArray
from fisherkit.forking import cached_property
from fisherkit.heads.linear import LinearSVM

_LARGEST_CODE = 127


class RoundedSVM(LinearSVM):
    """Among tens of thousands of weights the roundings cancel: a score moves by about 0.001.

    Attributes:
        codes_, steps_: (classes, d) int8 and (classes, 1) float32, whose product is `coef_`.
    """

    codes_: Array
    steps_: FloatArray

    @classmethod
    def of(cls, svm: LinearSVM) -> "RoundedSVM":
        rounded = cls()
        vars(rounded).update({name: value for name, value in vars(svm).items() if name != "coef_"})
        largest = np.abs(svm.coef_).max(axis=1, keepdims=True)
        rounded.steps_ = np.where(largest > 0, largest / _LARGEST_CODE, 1).astype(np.float32)
        rounded.codes_ = np.rint(svm.coef_ / rounded.steps_).astype(np.int8)
        return rounded

    @property
    def coef_(self) -> FloatArray:  # type: ignore[override]
        return self._widened

    @cached_property
    def _widened(self) -> FloatArray:
        return self.codes_ * self.steps_
