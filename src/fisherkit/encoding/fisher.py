"""The Fisher vector's formulas (Perronnin and Larlus, equation 1)."""

import numpy as np

from fisherkit.arrays import FloatArray
from fisherkit.encoding.mixture import Mixture

# Of a typical block's squared length. It keeps a Gaussian that is barely used from being blown up.
INTRA_SOFTENING = 0.05


def fisher_gradients(mixture: Mixture, counts: FloatArray, moments: FloatArray) -> FloatArray:
    """Unnormalised vectors (regions, 2·K·D) from `Statistics`: all mean blocks, then variances.

    A region without descriptors gives zeros.
    """
    totals = counts.sum(axis=1, keepdims=True, dtype=np.float64)
    scale = 1 / (np.where(totals > 0, totals, 1) * np.sqrt(mixture.weights))
    scale = scale.astype(np.float32)[..., None]
    gradients = np.empty(moments.shape, np.float32)
    gradients[:, 0] = moments[:, 0] * scale
    gradients[:, 1] = (moments[:, 1] - counts[..., None]) * (scale * np.float32(0.5**0.5))
    return gradients.reshape(len(counts), -1)


def signed_sqrt_l2(vectors: FloatArray) -> FloatArray:
    """Signed square root, then unit length, for each row of (n, d). A zero row stays zero."""
    rooted = np.abs(vectors)
    # The squared length after the root is the L1 norm before it.
    norms = rooted.sum(axis=1, keepdims=True)
    rooted /= np.where(norms > 0, norms, 1)
    return np.copysign(np.sqrt(rooted, out=rooted), vectors, out=rooted)


def intra_normalise(vectors: FloatArray, n_components: int) -> FloatArray:
    """Even out the 2·K blocks of unit-length rows (n, 2·K·D), so that no repeated texture rules."""
    blocks = vectors.reshape(len(vectors), 2 * n_components, -1)
    squares = np.einsum("nbd,nbd->nb", blocks, blocks)
    gains = 1 / (squares + INTRA_SOFTENING / (2 * n_components))
    totals = (squares * gains).sum(axis=1, keepdims=True)
    gains = np.sqrt(gains / np.where(totals > 0, totals, 1))
    return (blocks * gains[..., None]).reshape(vectors.shape)
