"""What an updatable classifier keeps of its training set. Predicting only carries it along."""

from dataclasses import dataclass

from fisherkit.arrays import FloatArray, IntArray
from fisherkit.encoding.sketches import Sketches


@dataclass(frozen=True, eq=False)
class KeptSet:
    """A row for each training image.

    Attributes:
        mean, sketches: The mean (d,) of the first vectors, and every vector less that.
        labels: (n, classes) as in `Targets.matrix`.
        digests: (n,) 64 bits of each sample's content, by which it is known when it comes again.
        groups: (n,) 64 bits that are equal for rows that are held out together.
        sample_weight: (n,).
        n_trained, n_trained_classes: What the full training saw.
    """

    mean: FloatArray
    sketches: Sketches
    labels: IntArray
    digests: IntArray
    groups: IntArray
    sample_weight: FloatArray
    n_trained: int
    n_trained_classes: int
