"""The bounds of numeric settings and arguments. Each lies far beyond any useful value."""

LARGEST_COUNT = 2**63 - 1  # of an "at most", which may stand for "all"
LARGEST_SIZE = 2**24  # of a length in pixels, or the width of a layer
# A factor's square stays within float32.
SMALLEST_FACTOR, LARGEST_FACTOR = 1e-15, 1e15
LARGEST_CELL, MOST_SCALES = 64, 16
MOST_FISHER_LAYERS = 16
MOST_REPEATS = 10_000  # of what is always done that often: a bag's members, epochs of fine-tuning
