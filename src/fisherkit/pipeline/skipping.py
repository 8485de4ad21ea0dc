"""Unreadable samples: named and skipped, or refused."""

import logging
from collections.abc import Mapping

import numpy as np

from fisherkit.arrays import IntArray
from fisherkit.descriptors.scenes import SceneSource
from fisherkit.errors import InputError, UnreadableSampleError

logger = logging.getLogger("fisherkit")


class Skipped:
    """Names each unreadable sample, or refuses the first if `strict`.

    A `quiet` one is for a pass whose samples another pass reports.
    """

    def __init__(self, strict: bool = False, quiet: bool = False) -> None:
        self.strict, self.quiet = strict, quiet
        self.count = 0

    def add(self, errors: Mapping[int, UnreadableSampleError]) -> None:
        for error in errors.values():
            if self.strict:
                raise error
            if not self.quiet:
                logger.warning("%s Skipped.", error)
            self.count += 1

    def report(self, n_samples: int) -> None:
        """Give the count, or an error if nothing was readable."""
        if self.count == n_samples > 0:
            raise InputError(f"None of the {n_samples} samples could be read. Check the files.")
        if self.count:
            logger.warning("Skipped %d of %d samples as unreadable.", self.count, n_samples)


def readable_rows(source: SceneSource, strict: bool) -> IntArray:
    """The rows that can be read. The others are named, or refused if `strict`."""
    skipped, is_readable = Skipped(strict), np.ones(len(source), bool)
    for errors in source.unreadable():
        skipped.add(errors)
        is_readable[list(errors)] = False
    skipped.report(len(source))
    return np.flatnonzero(is_readable)
