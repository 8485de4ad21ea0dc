"""Samples as channels see them, and the one way in which they are read in parallel."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fisherkit.data.preparation import ImagePreparer
from fisherkit.data.samples import Bag, Picture, Sample
from fisherkit.descriptors.grid import PatchGrid, Strip
from fisherkit.errors import InputError, UnreadableSampleError
from fisherkit.runtime.context import current
from fisherkit.runtime.executors import distribute
from fisherkit.runtime.progress import notice_once, track

Result = TypeVar("Result")

_SAMPLES_PER_TASK = 16


@dataclass(eq=False)
class Scene:
    """One view of a sample. Channels on the same grid share its pyramid.

    `row` is the sample's position in its data set, and `fold` the fold whose supervised layers
    never saw it, or -1 for those fitted on all samples.
    """

    content: Picture | Bag
    row: int = 0
    fold: int = -1
    _strips: dict[PatchGrid, list[Strip]] = field(default_factory=dict)

    @property
    def picture(self) -> Picture:
        assert isinstance(self.content, Picture)
        return self.content

    def strips(self, grid: PatchGrid) -> list[Strip]:
        if grid not in self._strips:
            self._strips[grid] = list(grid.strips(self.picture))
        return self._strips[grid]


@dataclass(frozen=True)
class SceneSource:
    """The samples that a channel is fitted on."""

    preparer: ImagePreparer
    samples: Sequence[Sample]

    def __len__(self) -> int:
        return len(self.samples)

    def map(
        self,
        function: Callable[[Any, Scene], Result],
        shared: Any,
        description: str,
        rows: Iterable[int] | None = None,
    ) -> Iterator[tuple[int, Result]]:
        """`(row, function(shared, scene))` in order, on threads or the cluster.

        Unreadable samples are left out in silence: the pass that encodes them reports them.
        """
        rows = list(range(len(self)) if rows is None else rows)
        size = _SAMPLES_PER_TASK if self.preparer.max_pixels else 1
        tasks = (
            [(int(row), self.samples[row]) for row in rows[start : start + size]]
            for start in range(0, len(rows), size)
        )
        with track(description, len(rows)) as advance:
            for results, notes in distribute(_map_task, (self.preparer, function, shared), tasks):
                for note in notes:
                    notice_once(note)
                for row, result in results:
                    advance()
                    if isinstance(result, UnreadableSampleError):
                        check_unreadable_here(self.preparer.prepare, self.samples[row], result)
                    else:
                        yield row, result


def check_unreadable_here(
    prepare: Callable[[Sample], object], sample: Sample, error: Exception
) -> None:
    """Refuse to skip a sample that only a worker of the cluster could not read."""
    if current().client is None:
        return
    try:
        prepare(sample)
    except UnreadableSampleError:
        return
    raise InputError(
        f"A worker of the cluster cannot read what this machine can. {error} "
        f"Every worker must see the images under the same path, such as {sample.source!s:.200}."
    )


def _map_task(
    job: tuple[ImagePreparer, Callable[[Any, Scene], Any], Any], task: list[tuple[int, Sample]]
) -> tuple[list[tuple[int, Any]], list[str]]:
    preparer, function, shared = job
    results: list[tuple[int, Any]] = []
    notes: list[str] = []
    for row, sample in task:
        try:
            content = preparer.prepare(sample)
        except UnreadableSampleError as error:
            results.append((row, error))
        else:
            notes += content.notes
            results.append((row, function(shared, Scene(content, row))))
    return results, notes
