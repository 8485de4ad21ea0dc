"""The kernels' definitions in plain float64, written to be read and not to be fast."""

from itertools import product

import numpy as np
from scipy.special import logsumexp


def resize(pixels, height, width):
    """(H, W, bands) to (bands, height, width), by a triangle as wide as the larger pixel."""

    def weights(size, new_size):
        scale = size / new_size
        distances = np.arange(size) + 0.5 - (np.arange(new_size)[:, None] + 0.5) * scale
        triangle = np.maximum(0, 1 - np.abs(distances) / max(scale, 1))
        return triangle / triangle.sum(axis=1, keepdims=True)

    planes = np.moveaxis(pixels, 2, 0).astype(np.float64)
    return weights(pixels.shape[0], height) @ planes @ weights(pixels.shape[1], width).T


def corners(height, width, step, cell):
    """The top and left of each patch, in reading order."""
    return list(product(*(range(0, size - 4 * cell + 1, step) for size in (height, width))))


def dense_sift(grey, step=4, cell=6, min_contrast=0.0, root=True):
    """(patches, 128), with index = orientation + 8·x + 32·y."""
    dy, dx = np.gradient(grey.astype(np.float64))
    angles = np.arctan2(dy, dx)[..., None] / (2 * np.pi) * 8
    away = np.abs((angles - np.arange(8) + 4) % 8 - 4)
    histograms = np.hypot(dx, dy)[..., None] * np.maximum(0, 1 - away)

    offsets = np.arange(1 - cell, cell)
    triangle = 1 - np.abs(offsets) / cell
    window = [np.exp(-(((offsets - cell * (i - 1.5)) / (2 * cell)) ** 2) / 2) for i in range(4)]

    def pooling(start, size):
        """(4, size): each cell's weight on each pixel, with the border replicated."""
        weights = np.zeros((4, size))
        for i in range(4):
            pixels = np.clip(start + i * cell + cell // 2 + offsets, 0, size - 1)
            np.add.at(weights[i], pixels, triangle * window[i].mean())
        return weights

    descriptors = []
    for top, left in corners(*grey.shape, step, cell):
        down, across = pooling(top, grey.shape[0]), pooling(left, grey.shape[1])
        values = (across @ np.tensordot(down, histograms, axes=1)).ravel()
        if values.any() and values.sum() / (3 * cell + 1) ** 2 >= min_contrast:
            values = np.minimum(unit(values), 0.2)
            descriptors.append(np.sqrt(values / values.sum()) if root else unit(values))
        else:
            descriptors.append(np.zeros(128))
    return np.reshape(descriptors, (-1, 128))


def colour_statistics(planes, step=4, cell=6):
    """(patches, 32·bands): for each cell in reading order, each band's mean and deviation."""
    descriptors = []
    for top, left in corners(*planes.shape[1:], step, cell):
        patch = planes[:, top : top + 4 * cell, left : left + 4 * cell].astype(np.float64)
        cells = patch.reshape(-1, 4, cell, 4, cell).transpose(1, 3, 0, 2, 4)
        descriptors.append(np.stack([cells.mean(axis=(3, 4)), cells.std(axis=(3, 4))], axis=-1))
    return np.reshape(descriptors, (-1, 32 * len(planes)))


def residuals(descriptors, means, variances):
    """(n, K, D)."""
    return (np.asarray(descriptors, np.float64)[:, None] - means) / np.sqrt(variances)


def log_densities(descriptors, weights, means, variances):
    """(n, K): the log of each Gaussian's weight times its density."""
    squares = residuals(descriptors, means, variances) ** 2
    return np.log(weights) - (squares + np.log(2 * np.pi * variances)).sum(axis=2) / 2


def log_likelihoods(descriptors, *mixture):
    return logsumexp(log_densities(descriptors, *mixture), axis=1)


def posteriors(descriptors, *mixture, threshold=0.0):
    """(n, K), without those under `threshold` times the best. 1 gives hard assignment."""
    logs = log_densities(descriptors, *mixture)
    relative = np.exp(logs - logs.max(axis=1, keepdims=True))
    relative[relative < threshold] = 0
    return relative / relative.sum(axis=1, keepdims=True)


def fisher_vector(descriptors, weights, means, variances, hard=False, normalize=True):
    """(2·K·D,): all mean blocks, then all variance blocks. No posterior is dropped."""
    p = posteriors(descriptors, weights, means, variances, threshold=float(hard))[..., None]
    u = residuals(descriptors, means, variances)
    by_mean = (p * u).mean(axis=0) / np.sqrt(weights)[:, None]
    by_variance = (p * (u**2 - 1)).mean(axis=0) / np.sqrt(2 * weights)[:, None]
    vector = np.concatenate([by_mean, by_variance], axis=None)
    return normalised(vector) if normalize else vector


def vlad(descriptors, centres):
    differences = residuals(descriptors, centres, 1)
    return (_nearest(differences)[..., None] * differences).mean(axis=0).ravel()


def bag_of_words(descriptors, centres):
    return _nearest(residuals(descriptors, centres, 1)).mean(axis=0)


def normalised(vector):
    return unit(np.sign(vector) * np.sqrt(np.abs(vector)))


def intra_normalised(vector, n_components, softening):
    """A unit vector's 2·K blocks, each divided by the root of its softened squared length."""
    blocks = vector.reshape(2 * n_components, -1)
    squares = (blocks**2).sum(axis=1, keepdims=True)
    return unit((blocks / np.sqrt(squares + softening * squares.mean())).ravel())


def unit(vectors):
    vectors = np.asarray(vectors, np.float64)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def cosine(first, second):
    """Along the last axis."""
    return np.vecdot(unit(first), unit(second))


def _nearest(differences):
    return np.eye(differences.shape[1])[(differences**2).sum(axis=2).argmin(axis=1)]
