"""The layers that learn without labels, for an encoder or an index."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fisherkit.images.samples import Sample
from fisherkit.pipeline.embedding import Embedding
from fisherkit.pipeline.extractor import Extractor
from fisherkit.pipeline.skipping import readable_rows
from fisherkit.training.block_weights import usual_weights
from fisherkit.training.channels import draw_source, fit_extractor
from fisherkit.training.requirements import check_requirements
from fisherkit.training.unused_settings import notice_unused_in_encoder

if TYPE_CHECKING:
    from fisherkit.settings import Settings


def fit_encoder(
    samples: Sequence[Sample], settings: "Settings", n_whitened: int, strict: bool
) -> tuple[Extractor, Embedding]:
    """Channels and their plain Fisher vector, of which the caller will whiten `n_whitened`."""
    source = draw_source(samples, settings)
    notice_unused_in_encoder(settings, source.preparer, whitens=n_whitened > 0)
    check_requirements(settings, source, min(len(samples), n_whitened), 0)
    if n_whitened == 0:  # no later pass would name the unreadable ones
        readable_rows(source, strict)
    extractor = fit_extractor(source, len(samples), settings)
    weights = usual_weights(list(extractor.blocks), settings.colour_weight)
    return extractor.keeping(weights), Embedding(weights)
