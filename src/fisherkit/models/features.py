"""A data set's vectors: kept in the feature store, or streamed past once."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from fisherkit.arrays import Array, IntArray, Rows
from fisherkit.data.samples import Sample
from fisherkit.encoding.channel import FisherChannel
from fisherkit.errors import InputError, UnreadableSampleError
from fisherkit.models.blocks import Block, Blocks
from fisherkit.models.extractor import SAMPLES_PER_TASK, Encoded, Extractor, Output, Task, Views
from fisherkit.models.layers import Embedding, FrozenChannel
from fisherkit.models.pretrained import PooledChannel
from fisherkit.runtime.budget import require_disk, require_memory
from fisherkit.runtime.context import current, scratch_folder
from fisherkit.runtime.executors import thread_map
from fisherkit.runtime.matrices import RowSubset, spans
from fisherkit.runtime.progress import track
from fisherkit.runtime.store import FeatureStore
from fisherkit.storage.objects import digest_of

logger = logging.getLogger("fisherkit")

_IN_MEMORY_SHARE = 0.4
_STREAMED_ROWS = 256
_MOST_CACHED_BELOW = 4 << 30  # bytes; a larger set caches only the narrow layer that it uses
_STREAMED_VALUES = 1 << 25


@dataclass(frozen=True)
class Features:
    """The blocks of the readable `rows` of a data set, for each set of views.

    `key` stands for all the vectors in cache keys; it is None without a cache.
    """

    rows: IntArray
    views: dict[Views, Blocks]
    key: str | None = None


class Batch(NamedTuple):
    """The next samples of a stream: the readable `rows` with their blocks for each set of views."""

    rows: IntArray
    views: list[Blocks]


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


def identify(samples: Sequence[Sample]) -> list[bytes]:
    """What names each sample in a store: its content if there is a cache, else its row."""
    if current().cache is None:
        # Scratch space lasts for the run, in which another data set may meet the same channels.
        prefix = os.urandom(8)
        return [prefix + row.to_bytes(8) for row in range(len(samples))]
    return content_digests(samples)


def content_digests(samples: Sequence[Sample]) -> list[bytes]:
    """16 bytes for each sample, which change with its content."""
    digests: list[bytes] = []
    with track("Identifying files", len(samples)) as advance:
        chunks = (samples[span] for span in spans(len(samples), SAMPLES_PER_TASK))
        for chunk in thread_map(lambda chunk: [_digest(sample) for sample in chunk], chunks):
            digests += chunk
            advance(len(chunk))
    return digests


def store_folder(n_bytes: int, purpose: str, is_reusable: bool = True) -> Path | None:
    """Where a store of this size goes: the cache, memory (None) or scratch space."""
    if is_reusable and (cache := current().cache) is not None:
        return cache / "features"
    if n_bytes <= _IN_MEMORY_SHARE * current().memory:
        return None
    require_disk(scratch_folder(), n_bytes, purpose)
    return scratch_folder()


def store_features(
    extractor: Extractor,
    samples: Sequence[Sample],
    views: Sequence[Views],
    skipped: Skipped,
    digests: list[bytes] | None = None,
    folds: IntArray | None = None,
) -> Features:
    """Encode what the store lacks. `folds` (n,) picks the layers of supervised channels."""
    digests = identify(samples) if digests is None else digests
    folds = np.full(len(samples), -1) if folds is None else folds
    outputs = extractor.outputs(dict.fromkeys(views))
    row_bytes = 2 * sum(extractor.width(number) for number, _ in outputs)
    require_memory(3 * current().jobs * SAMPLES_PER_TASK * row_bytes, "encoding")
    folder = store_folder(len(samples) * row_bytes, "the vectors")
    keys = [digest_of(extractor.preparer, channel) for channel in extractor.channels]
    stores = {
        output: FeatureStore(
            folder, digest_of(keys[output[0]], output[1]), extractor.width(output[0])
        )
        for output in outputs
    }
    names = [
        digests
        if isinstance(channel, FisherChannel | PooledChannel)
        else _with_folds(digests, folds)
        for channel in extractor.channels
    ]
    is_missing = np.zeros((len(samples), len(outputs)), bool)
    for column, output in enumerate(outputs):
        is_missing[stores[output].missing(names[output[0]]), column] = True
    missing = np.flatnonzero(is_missing.any(axis=1))
    if current().cache is not None and folder is not None:
        sizes = [2 * stores[output].width for output in outputs]
        require_disk(folder, int(is_missing.sum(axis=0) @ sizes), "the vectors")
        if not skipped.quiet:
            logger.info("%d of %d samples are not in the cache yet.", len(missing), len(samples))
        for column, ((number, each), store) in enumerate(stores.items()):
            if isinstance(channel := extractor.channels[number], FrozenChannel):
                below = Extractor(extractor.preparer, channel.extractor.channels)
                own = names[number]
                _add_from_below(store, own, below, channel.embedding, each, samples, digests)
                is_missing[:, column] = np.isin(np.arange(len(samples)), store.missing(own))
        missing = np.flatnonzero(is_missing.any(axis=1))

    def task(rows: IntArray) -> Task:
        wanted = [outputs[column] for column in np.flatnonzero(is_missing[rows].any(axis=0))]
        return Task(rows, [samples[row] for row in rows], folds[rows], wanted)

    is_readable = np.ones(len(samples), bool)
    tasks = (task(missing[span]) for span in spans(len(missing), extractor.task_size(len(missing))))
    with track("Encoding", len(missing)) as advance:
        for encoded in extractor.encode(tasks, samples):
            skipped.add(encoded.errors)
            is_readable[list(encoded.errors)] = False
            for output, vectors in encoded.vectors.items():
                stores[output].add([names[output[0]][row] for row in encoded.rows], vectors)
            advance(len(encoded.rows) + len(encoded.errors))

    rows = np.flatnonzero(is_readable)
    kept = [[each[row] for row in rows] for each in names]
    stored = {output: stores[output].rows(kept[output[0]]) for output in outputs}
    key = digest_of(keys, [b"".join(each) for each in kept]) if current().cache else None
    return Features(rows, {each: _blocks(extractor, stored, each) for each in views}, key)


def stream_features(
    extractor: Extractor,
    samples: Sequence[Sample],
    views: Sequence[Views],
    strict: bool | Skipped,
    caches: bool = True,
) -> Iterator[Batch]:
    """The samples' vectors in order, a bounded number at a time. It must run within `using`.

    A caller that makes several passes gives its own `Skipped` as `strict`, and reports it.
    """
    skipped = strict if isinstance(strict, Skipped) else Skipped(strict)
    width = len(views) * sum(extractor.blocks.values())
    size = min(_STREAMED_ROWS, max(SAMPLES_PER_TASK, _STREAMED_VALUES // width))
    size -= size % SAMPLES_PER_TASK
    if caches and current().cache is not None:
        features = store_features(extractor, samples, views, skipped)
        for span in spans(len(features.rows), size):
            within = np.arange(span.start, span.stop)
            yield Batch(features.rows[span], [subset(features.views[v], within) for v in views])
    else:
        outputs = extractor.outputs(views)
        numbers = np.arange(len(samples))
        tasks = (
            Task(numbers[span], list(samples[span]), np.full(len(numbers[span]), -1), outputs)
            for span in spans(len(samples), extractor.task_size(len(samples)))
        )
        pending: list[Encoded] = []
        with track("Encoding", len(samples)) as advance:
            for encoded in extractor.encode(tasks, samples):
                skipped.add(encoded.errors)
                advance(len(encoded.rows) + len(encoded.errors))
                pending += [encoded] if len(encoded.rows) else []
                if sum(len(each.rows) for each in pending) >= size:
                    yield _joined(extractor, pending, views)
                    pending = []
        if pending:
            yield _joined(extractor, pending, views)
    if skipped is not strict:
        skipped.report(len(samples))


def subset(blocks: Blocks, rows: IntArray) -> Blocks:
    """The same blocks, of these rows alone."""
    return {name: Block(RowSubset(vectors, rows), at) for name, (vectors, at) in blocks.items()}


def _add_from_below(
    store: FeatureStore,
    names: list[bytes],
    below: Extractor,
    layer: Embedding,
    views: Views,
    samples: Sequence[Sample],
    digests: list[bytes],
) -> None:
    """Fill a frozen layer's store through the cached vectors below it, which all layers share."""
    n_bytes = 2 * len(samples) * len(views) * sum(below.blocks.values())
    if n_bytes > _MOST_CACHED_BELOW or not (missing := store.missing(names)):
        return
    chosen, their_digests = [samples[row] for row in missing], [digests[row] for row in missing]
    apart = [(view,) for view in sorted(views)]
    features = store_features(below, chosen, apart, Skipped(quiet=True), their_digests)
    for span in spans(len(features.rows), _STREAMED_ROWS):
        rows = np.arange(span.start, span.stop)
        vectors = [layer.transform(subset(features.views[each], rows)) for each in apart]
        store.add([names[missing[row]] for row in features.rows[span]], np.mean(vectors, axis=0))


def _digest(sample: Sample) -> bytes:
    try:
        return sample.digest()
    except UnreadableSampleError:  # reported when it is encoded
        return xxhash.xxh3_128_digest(ascii(sample.name).encode())


def _with_folds(digests: list[bytes], folds: IntArray) -> list[bytes]:
    pairs = zip(digests, folds.tolist(), strict=True)
    return [xxhash.xxh3_128_digest(digest, seed=fold + 1) for digest, fold in pairs]


def _blocks(extractor: Extractor, vectors: Mapping[Output, Rows | Array], views: Views) -> Blocks:
    return {
        name: Block(vectors[number, views], columns)
        for number in range(len(extractor.channels))
        for name, columns in extractor.columns(number).items()
    }


def _joined(extractor: Extractor, parts: list[Encoded], views: Sequence[Views]) -> Batch:
    vectors = {key: np.vstack([part.vectors[key] for part in parts]) for key in parts[0].vectors}
    rows = np.concatenate([part.rows for part in parts])
    return Batch(rows, [_blocks(extractor, vectors, each) for each in views])
