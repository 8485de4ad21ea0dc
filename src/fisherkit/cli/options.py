"""Options that several commands share, in groups that a command takes as one argument."""

import dataclasses
import functools
import inspect
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option
from typer.core import TyperCommand

import fisherkit as fk
from fisherkit.errors import InputError
from fisherkit.limits import LARGEST_COUNT

if TYPE_CHECKING:
    from fisherkit.datasets.dataset import Dataset
    from fisherkit.images.samples import Sample


def option(metavar: str, text: str, *names: str) -> Any:
    """An option that takes a value."""
    return Option(*names, metavar=metavar, help=text, show_default=False)


def argument(metavar: str, text: str) -> Any:
    """A positional argument."""
    return Argument(metavar=metavar, help=text, show_default=False)


Data = Annotated[
    Path, argument("DATA", "A folder of class folders, a label table or a VOC folder.")
]
Paths = Annotated[list[str], argument("PATH...", "Files or folders.")]
ModelFile = Annotated[Path, argument("MODEL", "A file written by train.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
Report = Annotated[Path | None, option("FILE.html", "Also write a report.")]


@dataclass(frozen=True)
class RunOptions:
    """How a long command runs."""

    jobs: Annotated[int | None, option("N", "Compute threads. [default: all CPUs]")] = None
    memory: Annotated[str | None, option("SIZE", "The memory budget, such as 4G.")] = None
    cache: Annotated[Path | None, option("DIR", "Keep vectors and finished steps here.")] = None
    scheduler: Annotated[str | None, option("ADDRESS", "A Dask scheduler to use.")] = None
    device: Annotated[str | None, option("cpu|cuda", "Where to compute. [default: cpu]")] = None

    def __post_init__(self) -> None:
        if self.device is not None:  # refuse it before any work
            from fisherkit.runtime.accelerator import open_device

            open_device(self.device)

    def params(self) -> dict[str, Any]:
        """The same, as the arguments of an estimator."""
        return {
            "n_jobs": self.jobs,
            "memory": self.memory,
            "cache": self.cache,
            "client": self.scheduler,
            "device": self.device,
            "verbose": True,
        }


@dataclass(frozen=True)
class ImageOptions:
    """How images are found and read."""

    strict: Annotated[bool, Option("--strict", help="Refuse an unreadable image.")] = False
    masks: Annotated[Path | None, option("DIR", "A mask for each image.")] = None
    max_pixels: Annotated[
        int | None, option("N", "Shrink larger images to N pixels; 0 keeps their size.")
    ] = None

    def find(self, paths: list[str]) -> "list[Sample]":
        from fisherkit.datasets.dataset import find_samples

        return find_samples(paths, self.masks)

    def open(self, path: Path) -> Any:
        """A saved object, set to read images at the size asked for."""
        if not 0 <= (self.max_pixels or 0) <= LARGEST_COUNT:
            raise InputError(f"--max-pixels is {self.max_pixels}. Give a size in pixels, or 0.")
        return fk.load(path, max_pixels=self.max_pixels)

    def open_model(self, path: Path, run: RunOptions) -> Any:
        """A saved encoder, classifier or index that reads images."""
        model = self.open(path)
        if not hasattr(model, "iter_embed"):
            raise InputError(
                f"{path} is a {type(model).__name__}, not a model of images. "
                "Give one made by `train` or `fit-encoder`."
            )
        if not hasattr(model, "settings_"):
            raise InputError(f"{path} was saved before it was fitted. Fit it, and save it again.")
        return model.set_params(**run.params())

    def open_classifier(self, path: Path, run: RunOptions) -> "fk.ImageClassifier":
        model = self.open_model(path, run)
        if not hasattr(model, "classes_"):
            raise InputError(f"{path} is an encoder, which has no classes. Give a trained model.")
        return model


@dataclass(frozen=True)
class LabelOptions:
    """Which labels of a data set are read."""

    split: Annotated[str | None, option("NAME", "The part of DATA to use, such as val.")] = None
    group: Annotated[
        str | None, option("COLUMN", "A column of the table whose groups stay together.")
    ] = None

    def load(
        self, path: Path, role: Literal["train", "val", "test"], images: ImageOptions
    ) -> "Dataset":
        from fisherkit.datasets.dataset import load_dataset

        return load_dataset(path, role=role, split=self.split, group=self.group, masks=images.masks)


@dataclass(frozen=True)
class SettingOptions:
    """Where settings come from. Flags override the file, and the file the preset."""

    preset: Annotated[
        str | None, option("NAME", "fast, default, accurate, paper-hybrid or paper-fishnet.")
    ] = None
    features: Annotated[
        str | None, option("LIST", "Among sift, lcs and pretrained networks. [default: sift,lcs]")
    ] = None
    seed: Annotated[int | None, option("N", "One seed gives one model. [default: 0]")] = None
    config: Annotated[Path | None, option("FILE.toml", "A file of settings.")] = None
    set: Annotated[
        list[str] | None,
        option("KEY=VALUE", "One setting; may be repeated. The keys are in docs/settings.md."),
    ] = None

    def arguments(self, **flags: Any) -> dict[str, Any]:
        """The `preset` and `settings` of an estimator, checked. A flag of None was not given."""
        from fisherkit.settings import known_key, resolve

        values = {} if self.config is None else _read_config(self.config)
        preset = values.pop("preset", "default")
        for text in self.set or []:
            key, equals, value = text.partition("=")
            if not equals:
                raise InputError(f"--set {text} has no value. Write it as --set {text}=VALUE.")
            if _is_preset(key):
                preset = value.strip()
            else:
                values[known_key(key)] = value.strip()
        flags |= {"features": self.features, "seed": self.seed}
        values |= {key: value for key, value in flags.items() if value is not None}
        preset = preset if self.preset is None else self.preset
        checked = resolve(preset, values)
        return {"preset": preset, "settings": checked.model_dump(include={*values})}


@dataclass(frozen=True)
class ModelOptions:
    """What kind of classifier is trained."""

    arch: Annotated[str | None, option("NAME", "auto, svm, hybrid or fishnet.")] = None
    head: Annotated[str | None, option("NAME", "auto, svm, logistic, mlp, rbf or arccos.")] = None
    ensemble: Annotated[int | None, option("N", "Bag N networks.")] = None
    augment: Annotated[str | None, option("NAME", "none, flip, standard or pursuit.")] = None
    no_test_augment: Annotated[
        bool, Option("--no-test-augment", help="Use the copies in training only.")
    ] = False
    encoder: Annotated[Path | None, option("MODEL", "Train on this model's frozen layer.")] = None
    layer: Annotated[str, option("L", "That layer: fv, x0, x1, ... [default: fv]")] = "fv"
    fuse: Annotated[str | None, option("BACKBONE", "Fuse with a pretrained network.")] = None
    finetune: Annotated[
        bool, Option("--finetune", help="Back-propagate into the unsupervised layers.")
    ] = False

    def classifier(
        self, settings: SettingOptions, images: ImageOptions, run: RunOptions
    ) -> "fk.ImageClassifier":
        """The unfitted classifier that the options describe."""
        arguments = settings.arguments(
            arch=self.arch,
            head=self.head,
            ensemble=self.ensemble,
            augment=self.augment,
            test_augment=False if self.no_test_augment else None,
            fuse=self.fuse,
            finetune=self.finetune or None,
            max_pixels=images.max_pixels,
        )
        encoder = self.encoder and ImageOptions().open_model(self.encoder, run)
        return fk.ImageClassifier(
            encoder=encoder, layer=self.layer, strict=images.strict, **arguments, **run.params()
        )


_SECTIONS = {
    "Model": ModelOptions,
    "Settings": SettingOptions,
    "Labels": LabelOptions,
    "Images": ImageOptions,
    "Running": RunOptions,
}


class SectionedCommand(TyperCommand):
    """Lists options by their group. Typer's own panels need Rich, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        titles = {
            f.name: title for title, cls in _SECTIONS.items() for f in dataclasses.fields(cls)
        }
        sections: dict[str, list[Any]] = {name: [] for name in ("Arguments", "Options", *_SECTIONS)}
        for each in self.get_params(ctx):
            is_argument = each.param_type_name == "argument"
            title = "Arguments" if is_argument else titles.get(str(each.name), "Options")
            sections[title].append(each.get_help_record(ctx))
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def expand_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer must see it: each dataclass argument replaced by its fields."""
    parameters: list[inspect.Parameter] = []
    groups = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            parameters += inspect.signature(groups[name]).parameters.values()  # type: ignore[arg-type]
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        for name, group in groups.items():
            fields = {field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            values[name] = group(**fields)  # type: ignore[operator]
        command(**values)

    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded


def _is_preset(key: str) -> bool:
    return key.strip().lower() == "preset"


def _read_config(path: Path) -> dict[str, Any]:
    """The file's settings by their proper names, and its `preset` if it has one."""
    from fisherkit.settings import with_known_keys

    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        presets = [("preset", values.pop(key)) for key in list(values) if _is_preset(key)]
        return dict(presets) | with_known_keys(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Write one setting a line, like arch = "svm".'
        ) from error
