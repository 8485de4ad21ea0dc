"""Groups of vectors that are linked by high scores."""

import numpy as np

from fisherkit.arrays import IntArray
from fisherkit.runtime.matrices import row_batches, spans
from fisherkit.runtime.progress import track
from fisherkit.search.compressed import CompressedVectors
from fisherkit.search.exact import ExactVectors

_FIRST_NEIGHBOURS = 8
_MOST_LINKS = 1 << 22
_ROUNDING = 1e-3  # of float16, by which a vector's score with itself may fall short of 1


def linked_groups(
    vectors: ExactVectors | CompressedVectors, digests: IntArray, min_score: float
) -> list[IntArray]:
    """The rows of each group of two or more, largest first. Equal `digests` always link."""
    from scipy.cluster.hierarchy import DisjointSet

    n = len(digests)
    groups = DisjointSet(range(n))
    _, firsts, inverse = np.unique(digests, return_index=True, return_inverse=True)
    for row in np.flatnonzero(firsts[inverse] != np.arange(n)).tolist():
        groups.merge(row, int(firsts[inverse[row]]))

    def link(rows: IntArray, k: int) -> None:
        for span in spans(len(rows), max(1, _MOST_LINKS // k)):
            found, scores = vectors.neighbours(rows[span], k)
            is_linked = scores >= min_score - _ROUNDING
            for row, others, flags in zip(rows[span].tolist(), found, is_linked, strict=True):
                for other in others[flags].tolist():
                    groups.merge(row, other)
            if k < n:  # a row whose last neighbour is linked may have more
                link(rows[span][is_linked[:, -1]], min(n, 8 * k))

    with track("Comparing images", len(firsts)) as advance:
        for batch in row_batches(len(firsts), vectors.shape[1]):
            link(firsts[batch], min(n, _FIRST_NEIGHBOURS))
            advance(len(batch))
    members = [np.array(sorted(group)) for group in groups.subsets() if len(group) > 1]
    return sorted(members, key=lambda rows: (-len(rows), rows[0]))
