"""The memory of images that are large as stored, or are described at a large size."""

import heapq
from collections.abc import Sequence

from fisherkit.errors import InputError, UnreadableSampleError
from fisherkit.images.headers import Header, read_header
from fisherkit.images.preparer import ImagePreparer
from fisherkit.images.samples import Sample
from fisherkit.runtime.budget import require_memory
from fisherkit.runtime.context import current

_HARMLESS_PIXELS = 1_000_000
_HARMLESS_BYTES = 16 << 20
# The blocks of rows in which a large image is converted, and the decoder's own buffers.
_BYTES_PER_THREAD = 16 << 20
# The float32 planes, their pyramid and its strips; then a mask's pyramid and the positions.
_BYTES_PER_VALUE, _BYTES_PER_PIXEL = 16, 8


def check_image_memory(preparer: ImagePreparer, samples: Sequence[Sample]) -> None:
    """Refuse, from their headers, images too large for each thread to read and describe one."""
    if current().client is not None:
        return
    needs = (_need(preparer, sample) for sample in samples if not sample.is_bag)
    largest = heapq.nlargest(current().jobs, needs)
    if not largest or largest[0][0] <= _HARMLESS_BYTES:
        return
    _, stage, name = largest[0]
    try:
        require_memory(sum(need + _BYTES_PER_THREAD for need, _, _ in largest), f"{stage} {name}")
    except InputError as error:
        remedy = "--max-pixels" if stage == "describing" else "images cut into tiles"
        raise InputError(f"{error} Fewer --jobs or {remedy} need less.") from None


def _need(preparer: ImagePreparer, sample: Sample) -> tuple[int, str, str]:
    """The bytes of the stage that takes most, that stage, and the sample's name."""
    limit, least = preparer.max_pixels, preparer.min_side**2
    try:
        draft_pixels = limit if preparer.draft else None
        header = read_header(sample.source, sample.name, draft_pixels, preparer.band_axis)
        reading = _reading_bytes(header, chooses_bands=preparer.bands is not None)
        if sample.mask is not None:
            mask = read_header(sample.mask, sample.mask_name)
            reading += _reading_bytes(mask) + 3 * mask.height * mask.width
    except UnreadableSampleError:  # reported when it is encoded
        return 0, "reading", sample.name
    if limit and max(limit, least) <= _HARMLESS_PIXELS:
        return reading, "reading", sample.name
    area = header.height * header.width
    pixels = max(least, min(area, limit or area))
    describing = pixels * (_BYTES_PER_VALUE * header.n_bands + _BYTES_PER_PIXEL)
    reading += 4 * pixels * header.n_bands  # the planes that it ends with
    return max((describing, "describing", sample.name), (reading, "reading", sample.name))


def _reading_bytes(header: Header, chooses_bands: bool = False) -> int:
    """The peak of `ImagePreparer.prepare`: in decoding, or in the copies made before shrinking."""
    n_pixels = header.height * header.width
    n_values = n_pixels * header.n_bands
    copies = 2 + (header.n_bands in (2, 4)) + chooses_bands
    scaling = copies * n_values * header.itemsize
    if header.itemsize > 1 or header.may_have_gaps:  # float32 stands in for the last copy
        scaling += (4 + header.may_have_gaps - header.itemsize) * n_values + 3 * n_pixels
    return max(header.decoding_bytes, scaling)
