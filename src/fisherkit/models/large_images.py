"""The memory of images that are described at a large size."""

import heapq
from collections.abc import Sequence

from fisherkit.data.images import read_shape
from fisherkit.data.preparation import ImagePreparer
from fisherkit.data.rasters import check_size
from fisherkit.data.samples import Sample, reading
from fisherkit.errors import InputError, UnreadableSampleError
from fisherkit.runtime.budget import require_memory
from fisherkit.runtime.context import current

_HARMLESS_PIXELS = 1_000_000
# The float32 planes, their pyramid and its strips; then a mask's pyramid and the positions.
_BYTES_PER_VALUE, _BYTES_PER_PIXEL = 16, 8


def check_image_memory(preparer: ImagePreparer, samples: Sequence[Sample]) -> None:
    """Refuse, from their headers, images too large for each thread to describe one."""
    limit, least = preparer.max_pixels, preparer.min_side**2
    if (limit and max(limit, least) <= _HARMLESS_PIXELS) or current().client is not None:
        return

    def n_bytes(sample: Sample) -> int:
        try:
            height, width, bands = read_shape(sample.source, sample.name)
            with reading(sample.name):
                check_size(height, width, bands)
        except UnreadableSampleError:  # reported when it is encoded
            return 0
        pixels = max(least, min(height * width, limit or height * width))
        return pixels * (_BYTES_PER_VALUE * bands + _BYTES_PER_PIXEL)

    needs = ((n_bytes(sample), sample.name) for sample in samples if not sample.is_bag)
    if largest := heapq.nlargest(current().jobs, needs):
        try:
            require_memory(sum(need for need, _ in largest), f"describing {largest[0][1]}")
        except InputError as error:
            raise InputError(f"{error} Fewer --jobs or --max-pixels need less.") from None
