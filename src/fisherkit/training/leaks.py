"""What would let held-out images share their answers with training, and flatter a validation."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fisherkit.arrays import Array, BoolArray, IntArray
from fisherkit.datasets.folders import some_of
from fisherkit.errors import InputError, UnreadableSampleError
from fisherkit.fishnet.channel import FishnetChannel
from fisherkit.images.bags import check_bag, read_bag
from fisherkit.images.decoding import read_raster
from fisherkit.images.preparer import ImagePreparer
from fisherkit.images.samples import Sample
from fisherkit.linalg.rows import row_batches
from fisherkit.pipeline.blocks import Blocks, WeightedBlocks
from fisherkit.pipeline.embedding import FrozenChannel
from fisherkit.pipeline.extractor import Extractor
from fisherkit.pipeline.image_memory import check_image_memory
from fisherkit.runtime.executors import thread_map
from fisherkit.runtime.progress import notice_once, track

NOBODY = np.empty(0, np.uint64)  # what teaches an unsupervised layer

_TELLING_COLUMNS = 1024
_TOO_HIGH = "The validation score and the probabilities will be too high"


def pixel_digests(preparer: ImagePreparer, samples: Sequence[Sample]) -> IntArray:
    """(n,) 64 bits that are equal for equal decoded values, whatever file holds them."""
    check_image_memory(ImagePreparer(band_axis=preparer.band_axis), samples)  # never as drafts
    digests = np.empty(len(samples), np.uint64)
    with track("Looking for copies", len(samples)) as advance:
        for row, digest in enumerate(thread_map(partial(_pixel_digest, preparer), samples)):
            digests[row] = digest
            advance()
    return digests


def with_masks(digests: IntArray, samples: Sequence[Sample]) -> IntArray:
    """The `digests` (n,), told apart by the samples' masks: other parts of an image are no copy."""
    masks = (b"" if each.mask is None else Sample(each.mask, "").digest() for each in samples)
    return digests ^ np.array([int.from_bytes(each[:8]) for each in masks], np.uint64)


def path_digests(samples: Sequence[Sample]) -> IntArray:
    """(n,) numbers that are equal for one file or array, whatever its masks."""
    places = (each.source if isinstance(each.source, Path) else id(each.source) for each in samples)
    return np.array([hash((p, each.member)) for p, each in zip(places, samples, strict=True)])


def vector_digests(blocks: Blocks) -> IntArray:
    """(n,) 64 bits that are equal for equal vectors. This finds copies without decoding again."""
    vectors = WeightedBlocks(blocks, dict.fromkeys(blocks, 1.0))
    digests, rows = np.empty(vectors.shape[0], np.uint64), np.arange(vectors.shape[0])
    for width in (_TELLING_COLUMNS, vectors.shape[1]):  # the second pass is for those still alike
        for batch in row_batches(len(rows), width):
            values = vectors.read(rows[batch], slice(width))
            digests[rows[batch]] = [xxhash.xxh3_64_intdigest(each) for each in values]
        _, kinds, counts = np.unique(digests, return_inverse=True, return_counts=True)
        rows = np.flatnonzero(counts[kinds] > 1)
    return digests


def with_copies(groups: Array | None, digests: IntArray) -> Array | None:
    """Groups (n,) that also keep rows of equal `digests` together; as given if they do already."""
    n, originals = len(digests), _first_equal(digests)
    leaders = np.arange(n) if groups is None else _first_equal(groups.astype(str))
    if np.array_equal(leaders[originals], leaders):
        return groups
    links = coo_array((np.ones(n), (leaders, leaders[originals])), shape=(n, n))
    merged = connected_components(links, directed=False)[1][leaders]
    if groups is None:
        notice_once("Some images are exact copies of others. Validation keeps each set together.")
        return merged
    notice_once("Some groups share exact copies of an image. Validation keeps the copies together.")
    # A blank tile that every slide has would leave nothing to hold out.
    is_swallowed = np.bincount(merged).max() > max(n / 2, np.bincount(leaders).max())
    return leaders[originals] if is_swallowed else merged


def notice_shared_images(
    samples: Sequence[Sample], digests: Sequence[IntArray], is_training: BoolArray
) -> None:
    """Say so if any of the `digests` (n,) show validation samples to be training samples too."""
    is_shared = np.any([np.isin(each, each[is_training]) for each in digests], axis=0)
    if len(shared := np.flatnonzero(is_shared & ~is_training)):
        notice_once(
            f"{len(shared):,} validation images are training images too, or exact copies of them, "
            f"such as {samples[shared[0]].name}. {_TOO_HIGH}."
        )


def notice_shared_groups(training: Array | None, validation: Array | None) -> None:
    """Say so if groups lie on both sides of a validation set, or if that cannot be told."""
    if training is not None and validation is None:
        notice_once(
            "The validation images have no groups, so they cannot be checked against the training "
            "groups. If they share any, the validation score will be too high."
        )
    elif training is not None and validation is not None:
        shared = np.intersect1d(training.astype(str), validation.astype(str)).tolist()
        if shared:
            notice_once(
                f"Some groups have both training and validation images: {some_of(shared)}. "
                f"{_TOO_HIGH}. Put each group on one side."
            )


def notice_taught_layer(taught_by: IntArray | None, digests: IntArray) -> None:
    """Say so if a frozen layer learned from the labels of images that have these `digests`."""
    remedy = "Measure on images that the encoder never saw, or use an unsupervised layer."
    if taught_by is None:
        notice_once(
            "The encoder's layer learned from labels, and its file does not say of which "
            f"images. If these are among them, the validation score will be too high. {remedy}"
        )
    elif (is_seen := np.isin(digests, taught_by)).any():
        notice_once(
            "The encoder's layer learned from the labels of "
            f"{'all' if is_seen.all() else 'some'} of these images. {_TOO_HIGH}. {remedy}"
        )


def _may_know_labels(layer: str, extractor: Extractor, settings: Mapping[str, Any]) -> bool:
    """Whether a layer on this extractor, trained with these settings, may depend on labels."""
    return bool(
        layer not in ("fv", "x0")
        or settings.get("finetune")
        or (layer == "x0" and settings.get("reduction") == "supervised")
        or any(isinstance(each, FishnetChannel) for each in extractor.channels)
    )


def taught_by(model: Any, layer: str) -> IntArray | None:
    """The `pixel_digests` of the images whose labels shaped a model's layer; None if unknown."""
    if layer in (recorded := getattr(model, "taught_by_", {})):
        return recorded[layer]
    extractor = model.extractor_.keeping(model.layers_[layer].weights)
    is_borrowed = any(isinstance(each, FrozenChannel) for each in extractor.channels)
    is_unknown = is_borrowed or _may_know_labels(layer, extractor, model.settings_)
    return None if is_unknown else NOBODY


def record_teachers(
    model: Any, samples: Sequence[Sample], inherited: IntArray | None
) -> dict[str, IntArray | None]:
    """`taught_by` for each layer of a model of these samples, on a frozen layer or none."""
    extractor, own = model.extractor_, None
    is_taught = {
        name: _may_know_labels(name, extractor.keeping(layer.weights), model.settings_)
        for name, layer in model.layers_.items()
    }
    if inherited is not None and any(is_taught.values()):
        with suppress(InputError):  # too large to decode whole, which must not lose the model
            own = np.union1d(inherited, pixel_digests(extractor.preparer, samples))
    return {name: own if is_taught[name] else inherited for name in is_taught}


def _first_equal(values: Array) -> IntArray:
    _, first, kinds = np.unique(values, return_index=True, return_inverse=True)
    return first[kinds]


def _pixel_digest(preparer: ImagePreparer, sample: Sample) -> int:
    try:
        if sample.is_bag:
            values = check_bag(read_bag(sample), sample.name)
        else:
            values = read_raster(sample.source, band_axis=preparer.band_axis).values
    except UnreadableSampleError:  # reported when it is encoded
        return xxhash.xxh3_64_intdigest(ascii(sample.name).encode())
    return xxhash.xxh3_64_intdigest(f"{values.dtype}{values.shape}".encode() + values.tobytes())
