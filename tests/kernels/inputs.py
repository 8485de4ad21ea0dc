"""Seeded mixtures, and the photos that ship with the package."""

from importlib.resources import files

import numpy as np
from PIL import Image


def random_mixture(n_components, n_features, seed=0):
    """Weights, means and variances of Gaussians that overlap, with variances far from one."""
    rng = np.random.default_rng(seed)
    means = 2 + rng.normal(size=(n_components, n_features)) * 6 / np.sqrt(n_features)
    variances = 9 * np.exp(rng.normal(size=means.shape) / np.sqrt(n_features))
    return rng.dirichlet(np.full(n_components, 5)), means, variances


def draw(mixture, n, seed=1):
    """(n, D) in float64."""
    (weights, means, variances), rng = mixture, np.random.default_rng(seed)
    chosen = rng.choice(len(weights), n, p=weights)
    return rng.normal(means[chosen], np.sqrt(variances[chosen]))


def photo(name, height, width):
    """(height, width, 3) in uint8."""
    with files("fisherkit.cli").joinpath("photos", f"{name}.jpg").open("rb") as file:
        return np.array(Image.open(file).convert("RGB").resize((width, height)))
