"""fisherkit fit-encoder"""

from pathlib import Path
from typing import Annotated

from fisherkit.cli.destinations import check_output
from fisherkit.cli.options import ImageOptions, Json, RunOptions, SettingOptions, argument, option
from fisherkit.cli.output import print_json, print_table


def fit_encoder(
    paths: Annotated[list[str], argument("IMAGES...", "Files or folders. No labels are needed.")],
    *,
    out: Annotated[Path, option("ENCODER", "The file to write.")],
    settings: SettingOptions,
    images: ImageOptions,
    run: RunOptions,
    as_json: Json = False,
) -> None:
    """Learn the unsupervised layers alone."""
    from fisherkit.estimators.encoder import ImageEncoder
    from fisherkit.storage.objects import save_object

    arguments = settings.arguments(max_pixels=images.max_pixels)
    encoder, samples = ImageEncoder("x0", strict=images.strict, **arguments), images.find(paths)
    check_output(out, "model", settings.config, samples=samples)
    with run.apply():
        encoder.fit(samples).set_params(layer="fv")
    save_object(encoder, out)
    widths = {name: layer.width(encoder.extractor_) for name, layer in encoder.layers_.items()}
    if as_json:
        print_json({"encoder": str(out), "layers": widths})
    else:
        layers = ", ".join(f"{name} ({width:,})" for name, width in widths.items())
        print_table([("Layers", layers), ("Saved", out)])
