"""A mixture of full Gaussians over a cell's texture, given what is expected at its place."""

from dataclasses import dataclass

import numpy as np

from fisherkit._kernels import native
from fisherkit.arrays import FloatArray
from fisherkit.encoding.em import fit_mixture

N_COMPONENTS = 16
_ROUNDS = 6
_PRIOR_CELLS = 32  # each covariance starts from the pooled one, with the weight of so many cells
_RIDGE, _LEAST_VARIANCE = 0.01, 1e-6


@dataclass(frozen=True, eq=False)
class TextureMixture:
    """Both matrices apply to the expected texture, then the one found, then 1.

    Attributes:
        routing: (2·length + 1, components). The greatest product names the nearest mean.
        whitening: (components, 2·length + 1, length). It gives what the expected texture does not
            explain of the one found, in the component's standard deviations: the cell's Fisher
            score by the mean.
    """

    routing: FloatArray
    whitening: FloatArray

    @classmethod
    def fit(cls, pairs: FloatArray, seed: int) -> "TextureMixture":
        """From (n, 2·length) expected and found textures of good cells."""
        depth = pairs.shape[1]
        enough = np.resize(pairs, (max(len(pairs), N_COMPONENTS), depth))[: 200 * N_COMPONENTS]
        means = fit_mixture(enough, N_COMPONENTS, max_iter=_ROUNDS, seed=seed, kmeans=True).means
        centred = means - (centre := means.mean(axis=0))  # keeps float32 from cancelling
        routing = np.vstack([centred.T, -centred @ centre - (centred**2).sum(axis=1) / 2])
        nearest = (pairs @ routing[:-1] + routing[-1]).argmax(axis=1)
        residuals = [pairs[nearest == each] - mean for each, mean in enumerate(means)]
        scatters = np.array([each.T @ each for each in residuals])
        pooled = scatters.sum(axis=0) / len(pairs)
        counts = np.bincount(nearest, minlength=N_COMPONENTS)[:, None, None]
        covariances = (scatters + _PRIOR_CELLS * pooled) / (counts + _PRIOR_CELLS)
        covariances += np.eye(depth) * (_RIDGE * pooled.trace() / depth + _LEAST_VARIANCE)
        # The last rows of an inverse Cholesky factor whiten the last variables, given the first.
        factors = np.linalg.inv(np.linalg.cholesky(covariances))[:, depth // 2 :].mT
        whitening = np.concatenate([factors, -means[:, None] @ factors], axis=1)
        return cls(*(np.ascontiguousarray(each, np.float32) for each in (routing, whitening)))

    def distances(self, expected: FloatArray, found: FloatArray) -> FloatArray:
        """(rows, columns) mean squares of the whitened residuals: about 1 for a good cell."""
        squares, length = np.empty(found.shape[:2], np.float32), found.shape[2]
        cells = expected.reshape(-1, length), found.reshape(-1, length)
        native.component_distances(*cells, self.routing, self.whitening, squares.reshape(-1))
        return squares / length
