"""From a piece of an image to a raw score for each of its cells."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fisherkit._kernels import native
from fisherkit.anomaly.layout import expected
from fisherkit.anomaly.mixture import TextureMixture
from fisherkit.anomaly.scanning import CELL, Piece
from fisherkit.anomaly.textures import CELLS, Reading, pooled, read, smoothed, textures
from fisherkit.arrays import FloatArray


class Evidence(NamedTuple):
    """What the head reads, and the mixtures' mean log distance (rows, columns)."""

    readings: list[Reading]
    strangeness: FloatArray


@dataclass(frozen=True, eq=False)
class CellScorer:
    """A head's logit that a cell is defective, plus the mixtures' log distance.

    The head knows the made-up defects; the distance answers to whatever else is new.

    Attributes:
        layout: For each level, the mean texture at each place.
        mixtures: One for each level but the coarsest, which has too few cells.
        head: Layers (inputs + 1, outputs), with ReLU between them.
        medians, deviations: Of a good window's score, and of its log distance.
        plain: How many deviations make a defect plain. Above that, nothing raises a score.
        halo: The pixels over which a plain defect casts suspicion.
        distance_weight: Of the mean log distance, beside the logit.
        least_distance: Added before the logarithm.
        window: The side in pixels over which fine textures, and scores, are also pooled.
        peak_toll: A cell's own score counts where it beats the pooled one by more than this. So
            small defects keep their peaks, and large faint ones are not lost in noise.
        rim: How many pixels from the image's edge the head can tell that it is near.
    """

    layout: list[FloatArray]
    mixtures: list[TextureMixture]
    head: list[FloatArray]
    medians: tuple[float, float] = (0, 0)
    deviations: tuple[float, float] = (1, 1)
    plain: float = 3.0
    halo: int = 32
    distance_weight: float = 3.0
    least_distance: float = 0.1
    window: int = 16
    peak_toll: float = 2.0
    rim: float = 12.0

    def evidence(self, piece: Piece) -> Evidence:
        """For every cell of the piece's planes."""
        readings, distances, wide = list[Reading](), list[Reading](), list[FloatArray]()
        for level, (found, cell) in enumerate(zip(textures(piece), CELLS, strict=True)):
            places = piece.places(cell)
            usual = read([expected(self.layout[level], piece, piece.centres(cell))])
            if piece.usable is not None:  # a gap is to look as it should
                found = usual + smoothed(piece.usable_share(cell))[..., None] ** 2 * (found - usual)
            readings.append((found, *places))
            if cell < self.window:
                readings.append((pooled(found, self.window // cell), *piece.places(self.window)))
            if level < len(self.mixtures):
                near = np.log(self.mixtures[level].distances(usual, found) + self.least_distance)
                distances.append((near[..., None], *places))
                readings += [distances[-1], (smoothed(smoothed(near))[..., None], *places)]
                wide.append(pooled(near[..., None], self.window // cell))
            if cell == self.window:
                readings.append((usual, *places))
        readings.append((np.dstack(wide), *piece.places(self.window)))
        y, x = (
            np.exp(-(np.minimum(at, side - at) / self.rim).clip(0, 20))
            for at, side in zip(piece.centres(CELL), piece.size, strict=True)
        )
        readings += [(rim, *piece.places(CELL)) for rim in (y[:, None, None], x[None, :, None])]
        shares = np.full(len(distances), 1 / len(distances), np.float32)
        return Evidence(readings, np.einsum("yxn,n->yx", read(distances), shares))

    def opinions(self, piece: Piece) -> tuple[FloatArray, FloatArray]:
        """Each cell's own score, and (rows, columns, 2) its window's score and log distance."""
        readings, strangeness = self.evidence(piece)
        logits = np.empty(strangeness.shape, np.float32)
        native.score_grids(readings, self.head, logits)
        scores = smoothed(logits + self.distance_weight * strangeness)
        wide = [pooled(each[..., None], self.window // CELL) for each in (scores, strangeness)]
        return scores, read([(each, *piece.places(self.window)) for each in wide])

    def scores(self, piece: Piece) -> FloatArray:
        """(rows, columns) for the tile's own cells; −∞ for those wholly outside the mask."""
        own, wide = self.opinions(piece)
        scores = np.maximum(own - self.peak_toll, wide[..., 0])
        # The head may be sure of a flaw that it has never seen the like of, and wrong.
        newness = np.minimum((wide[..., 1] - self.medians[1]) / self.deviations[1], self.plain)
        scores = np.maximum(scores, self.medians[0] + self.deviations[0] * (newness - 1))
        if piece.usable is not None:
            scores[piece.usable_share(CELL) == 0] = -np.inf
        return scores[piece.own(CELL)]

    def with_halos(self, scores: FloatArray) -> FloatArray:
        """A whole image's `scores`, raised near plain defects, whose fringes are seldom plain."""
        heights = (scores - self.medians[0]) / self.deviations[0]
        seeds, factor = (heights - self.plain + 1).clip(0, 1)[..., None], self.halo // CELL
        down, across = ((np.arange(n, dtype=np.float32) + 0.5) / factor - 0.5 for n in scores.shape)
        nearness = read([(pooled(seeds, factor), down, across)])[..., 0]
        room = (self.plain - heights).clip(0, self.plain)
        return np.asarray(scores + self.deviations[0] * room * nearness, np.float32)
