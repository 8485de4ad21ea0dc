"""What encoders and classifiers share: settings, the options of a run, and their layers."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fisherkit.arrays import FloatArray, IntArray
from fisherkit.base import Estimator
from fisherkit.errors import InputError
from fisherkit.images.samples import Sample, as_samples
from fisherkit.images.views import check_view
from fisherkit.pipeline.embedding import Embedding
from fisherkit.pipeline.extractor import ORIGINAL, Extractor
from fisherkit.pipeline.features import stream_features
from fisherkit.runtime.context import Run, using
from fisherkit.storage.objects import load_object

if TYPE_CHECKING:
    from fisherkit.settings import Settings


class ImageModel(Estimator):
    """A model with an extractor and named layers."""

    run_params: ClassVar[tuple[str, ...]] = (
        "n_jobs",
        "memory",
        "cache",
        "client",
        "device",
        "verbose",
    )
    # The constructor's arguments that are settings too. None leaves one to the preset.
    _setting_params: ClassVar[tuple[str, ...]] = ()

    preset: str
    settings: dict[str, Any] | None
    random_state: int | None
    n_jobs: int | None
    memory: int | str | None
    cache: Any
    client: Any
    device: str | None
    verbose: bool

    extractor_: Extractor
    layers_: dict[str, Embedding]
    settings_: dict[str, Any]

    def embed(self, X: Iterable[Any], layer: str = "fv", *, masks: Any = None) -> FloatArray:
        """The unit-length float32 vectors (n, width) of one layer: "fv", "x0", "x1", …

        An unreadable sample is an error, since the rows must match `X`.
        """
        samples, embedding = as_samples(X, masks), self._layer(layer)
        vectors = np.empty((len(samples), embedding.width(self.extractor_)), np.float32)
        with self._using_own_options():
            for rows, batch in self._stream_layer(samples, layer, strict=True):
                vectors[rows] = batch
        return vectors

    def _stream_layer(
        self, samples: Sequence[Sample], layer: str, strict: bool
    ) -> Iterator[tuple[IntArray, FloatArray]]:
        """The readable rows and their vectors, batch by batch. It must run within `using`."""
        embedding = self._layer(layer)
        extractor = self.extractor_.keeping(embedding.weights)
        for batch in stream_features(extractor, samples, [ORIGINAL], strict):
            yield batch.rows, embedding.transform(batch.views[0])

    def _layer(self, name: str) -> Embedding:
        self._check_fitted()
        if str(name).lower() not in self.layers_:
            raise InputError(
                f"This model has no layer {name!r}. Its layers are {', '.join(self.layers_)}."
            )
        return self.layers_[name.lower()]

    def _resolve_settings(self) -> "Settings":
        from fisherkit.settings import resolve  # pydantic is slow to import
        from fisherkit.training.channels import check_features

        given = {name: getattr(self, name) for name in self._setting_params}
        given["seed"] = self.random_state
        arguments = {name: value for name, value in given.items() if value is not None}
        settings = resolve(self.preset, self.settings, arguments)
        check_features(settings)
        for view in settings.views or ():
            check_view(view)
        return settings

    def _using_own_options(self) -> AbstractContextManager[Run]:
        return using(
            jobs=self.n_jobs,
            memory=self.memory,
            cache=self.cache,
            client=self.client,
            device=self.device,
            progress=self.verbose or None,
        )

    def __sklearn_clone__(self) -> "ImageModel":
        # A Dask client cannot be copied, and a frozen encoder must stay fitted.
        return type(self)(**self.get_params(deep=False))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.one_d_array = tags.input_tags.three_d_array = True
        return tags


def as_model(model: "ImageModel | str | os.PathLike[str]") -> ImageModel:
    """A fitted encoder or classifier, given as itself or as its file."""
    loaded = load_object(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(loaded, ImageModel):
        raise InputError(
            f"{model!s:.200} is a {type(loaded).__name__}, not a model of images. "
            "Give one made by `train` or `fit-encoder`."
        )
    if loaded is not model and not hasattr(loaded, "extractor_"):
        raise InputError(f"{model} was saved before it was fitted. Fit it, and save it again.")
    loaded._check_fitted()
    return loaded
