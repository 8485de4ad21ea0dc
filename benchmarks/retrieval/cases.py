"""What the search benchmark varies."""

COLOUR_SHARES = (0.0, 0.2, 0.35, 0.5, 0.65, 0.8, 1.0)
SIZES = (20, 100, 800, 2400)
# The share of the collection's axes that is damped, and the strength.
DAMPINGS = {
    "centred": (0, 0),
    "n/64": (1 / 64, 1),
    "n/16, half": (1 / 16, 0.5),
    "n/16": (1 / 16, 1),
    "n/8": (1 / 8, 1),
    "n/2": (1 / 2, 1),
}
THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
N_VECTORS, N_QUERIES, WIDTH = 1_000_000, 1_000, 512
PERTURBED_COSINE = 0.7
QUERY_KINDS = {
    "stored": "a stored vector, perturbed again",
    "sibling": "a new perturbation of a real vector, equally near to about 80 stored ones",
    "unrelated": "the real vector of an image that is not in the collection",
}
