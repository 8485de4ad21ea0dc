"""Samples as channels see them, and the loop that reads them on threads or a cluster."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fisherkit.arrays import IntArray
from fisherkit.descriptors.grid import Levels, PatchGrid, Strip
from fisherkit.errors import ChangedSampleError, InputError, UnreadableSampleError
from fisherkit.images.preparer import ImagePreparer
from fisherkit.images.samples import Bag, Picture, Sample, unchanged
from fisherkit.linalg.rows import spans
from fisherkit.runtime.context import current
from fisherkit.runtime.executors import distribute
from fisherkit.runtime.progress import notice_once, track

Result = TypeVar("Result")

_SAMPLES_PER_TASK = 16


@dataclass(eq=False)
class Scene:
    """One view of a sample. Channels share its pyramid.

    `row` is the sample's position in its data set, and `fold` the fold whose supervised layers
    never saw it, or -1 for those fitted on all samples.
    """

    content: Picture | Bag
    row: int = 0
    fold: int = -1
    _strips: dict[PatchGrid, list[Strip]] = field(default_factory=dict)
    _levels: Levels = field(default_factory=dict)

    @property
    def picture(self) -> Picture:
        assert isinstance(self.content, Picture)
        return self.content

    def strips(self, grid: PatchGrid) -> list[Strip]:
        if grid not in self._strips:
            self._strips[grid] = list(grid.strips(self.picture, self._levels))
        return self._strips[grid]


class Done(NamedTuple):
    """The `result` for a task's readable `rows`, and the `errors` of its others."""

    rows: IntArray
    result: Any
    errors: dict[int, UnreadableSampleError]


@dataclass(frozen=True)
class SceneSource:
    """Samples and what reads them. `folds` (n,) is each scene's, and `check` may refuse one."""

    preparer: ImagePreparer
    samples: Sequence[Sample]
    folds: IntArray | None = None
    check: Callable[[Picture | Bag, str], None] | None = None

    def __len__(self) -> int:
        return len(self.samples)

    def run(
        self,
        function: Callable[[Any, Any, Iterator[Scene]], Any],
        shared: Any,
        tasks: Sequence[tuple[IntArray, Any]],
        description: str,
    ) -> Generator[Done]:
        """`function(shared, request, scenes)` for each task's rows and request, in order.

        The work goes to threads or the cluster. A scene is read when `function` asks for it.
        """
        parcels: Iterable[Any] = (
            ([self._entry(row) for row in rows.tolist()], request) for rows, request in tasks
        )
        # A lone task stays on this thread, so that all threads can share its image.
        parcels = list(parcels) if len(tasks) == 1 else parcels
        reader = replace(self, samples=(), folds=None)  # which travels to workers
        with track(description, sum(len(rows) for rows, _ in tasks)) as advance:
            for done, notes in distribute(_run_task, (reader, function, shared), parcels):
                for note in sorted(notes):
                    notice_once(note)
                for row, error in done.errors.items():
                    self._check_skippable(self.samples[row], error)
                advance(len(done.rows) + len(done.errors))
                yield done

    def map(
        self,
        function: Callable[[Any, Scene], Result],
        shared: Any,
        description: str,
        rows: IntArray | None = None,
    ) -> Iterator[tuple[int, Result]]:
        """`(row, function(shared, scene))` for all rows or the given ones, in order.

        Unreadable samples are left out in silence: the pass that encodes them reports them.
        """
        for done in self.run(_on_each, (function, shared), self._tasks(rows), description):
            yield from zip(done.rows.tolist(), done.result, strict=True)

    def unreadable(self) -> Iterator[dict[int, UnreadableSampleError]]:
        """The errors by row, a few at a time, from a pass that only reads."""
        for done in self.run(_on_each, (None, None), self._tasks(None), "Reading"):
            yield done.errors

    def read(self, sample: Sample) -> Picture | Bag:
        """One sample's content. Raises `UnreadableSampleError` if it cannot be used."""
        with unchanged(sample):
            content = self.preparer.prepare(sample)
        if self.check is not None:
            self.check(content, sample.name)
        return content

    def _tasks(self, rows: IntArray | None) -> list[tuple[IntArray, None]]:
        rows = np.arange(len(self)) if rows is None else np.asarray(rows)
        size = _SAMPLES_PER_TASK if self.preparer.max_pixels else 1
        return [(rows[span], None) for span in spans(len(rows), size)]

    def _entry(self, row: int) -> tuple[int, int, Sample]:
        return row, -1 if self.folds is None else int(self.folds[row]), self.samples[row]

    def _check_skippable(self, sample: Sample, error: UnreadableSampleError) -> None:
        if current().client is not None and self._is_readable_here(sample):
            raise InputError(
                f"A worker of the cluster cannot read what this machine can. {error} Every worker "
                f"must see the images under the same path, such as {sample.source!s:.200}."
            )
        if isinstance(error, ChangedSampleError):
            raise error

    def _is_readable_here(self, sample: Sample) -> bool:
        try:
            self.read(sample)
        except UnreadableSampleError:
            return False
        return True


def _run_task(
    job: tuple[SceneSource, Callable[..., Any], Any],
    parcel: tuple[list[tuple[int, int, Sample]], Any],
) -> tuple[Done, set[str]]:
    (reader, function, shared), (entries, request) = job, parcel
    rows, errors, notes = [], {}, set[str]()

    def scenes() -> Iterator[Scene]:
        for row, fold, sample in entries:
            try:
                content = reader.read(sample)
            except UnreadableSampleError as error:
                errors[row] = error
            else:
                rows.append(row)
                notes.update(content.notes)
                yield Scene(content, row, fold)

    result = function(shared, request, scenes())
    return Done(np.array(rows, np.intp), result, errors), notes


def _on_each(job: tuple[Callable[..., Any] | None, Any], _: None, scenes: Iterator[Scene]) -> Any:
    function, shared = job
    return [function and function(shared, scene) for scene in scenes]
