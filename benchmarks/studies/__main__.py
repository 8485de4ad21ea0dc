"""The hybrid paper's studies (section 4.1) at a small size. It goes on where it was stopped."""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import fisherkit as fk
from benchmarks import fashion, harness
from benchmarks.harness import Results
from benchmarks.studies.tables import claims, draw
from fisherkit.cache.checkpoints import Checkpoint, remember
from fisherkit.datasets.dataset import load_dataset
from fisherkit.datasets.splits import hold_out
from fisherkit.forking import cached_property
from fisherkit.linalg.rows import RowSubset
from fisherkit.pipeline.blocks import WeightedBlocks
from fisherkit.pipeline.features import store_features
from fisherkit.pipeline.skipping import Skipped
from fisherkit.runtime.context import using
from fisherkit.runtime.executors import thread_map
from fisherkit.settings import resolve
from fisherkit.training.augmentation import pursue
from fisherkit.training.labelled import Labelled

GAMMAS = (0.25, 0.5, 1.0, 2.0)
DROPOUT = 0.2


@dataclass(frozen=True)
class Size:
    inputs: int
    widths: tuple[int, int, int]  # the middle one is that of every study but the one of width
    dropouts: tuple[float, ...]
    maps: tuple[int, ...]
    seeds: int
    members: int
    max_epochs: int


SIZES = {
    "tiny": Size(32, (8, 16, 32), (0.0, DROPOUT), (32,), 2, 2, 2),
    "small": Size(512, (128, 256, 512), (0.0, DROPOUT, 0.5), (128, 512, 2048), 3, 8, 25),
}
# Fashion-MNIST's images are so small that the fast preset's grid would leave too few patches.
ENCODERS = {"imagenette": {}, "fashion": {"step": 4, "n_components": 64}}

# A run gives its logits on the test images, and whatever else it measured.
Run = Callable[[], tuple[np.ndarray, dict[str, Any]]]


class Study:
    """One set's vectors, and the runs on them. A tenth of its training images only validate."""

    def __init__(self, folder: Path, size: Size, encoder: dict[str, Any], stride: int) -> None:
        self.size, self.settings = size, encoder
        parts = [load_dataset(folder, role=role) for role in ("train", "test")]
        training, test = (part.subset(slice(None, None, stride)) for part in parts)
        is_held = hold_out(training.targets(), None, 0.1, seed=0)
        self.parts = training.subset(~is_held), training.subset(is_held), test
        self.y, self.y_held, self.y_test = (part.targets() for part in self.parts)

    @cached_property
    def encoder(self) -> fk.ImageEncoder:
        return fk.ImageEncoder(preset="fast", settings=self.settings).fit(self.parts[0].samples)

    def vectors(self, view: str) -> list[WeightedBlocks]:
        weights = self.encoder.layers_["fv"].weights
        stored = (
            store_features(self.encoder.extractor_, part.samples, [(view,)], Skipped(True, True))
            for part in self.parts
        )
        return [WeightedBlocks(each.views[0], weights) for each in stored]

    @cached_property
    def full(self) -> list[WeightedBlocks]:
        return self.vectors("original")

    @cached_property
    def whitening(self) -> fk.Whitening:
        whitening = fk.Whitening(self.size.inputs, max_samples=8 * self.size.inputs)
        return remember((self.encoder, whitening), partial(whitening.fit, self.full[0]))

    def reduced(self, view: str) -> list[np.ndarray]:
        def compute() -> list[np.ndarray]:
            return [self.whitening.transform(part) for part in self.vectors(view)]

        return remember((self.whitening, view), compute)

    @cached_property
    def x0(self) -> list[np.ndarray]:
        return self.reduced("original")

    @cached_property
    def views(self) -> tuple[str, ...]:
        settings = resolve("fast", self.settings, {"pursuit_images": self.size.inputs})
        choose = partial(pursue, Labelled(self.parts[0].samples, self.y), settings)
        return ("original", *remember((self.encoder, "pursuit"), choose))

    @cached_property
    def augmented(self) -> list[list[np.ndarray]]:
        return [self.reduced(view) for view in self.views]

    @cached_property
    def gamma(self) -> float:
        def accuracy(gamma: float) -> float:
            features = fk.RandomFeatures("rbf", self.size.inputs, gamma).fit(self.x0[0])
            rows = np.arange(0, len(self.y), max(1, len(self.y) // 8000))
            X = features.transform(RowSubset(self.x0[0], rows))
            svm = fk.LinearSVM(loss="logistic").fit(X, self.y.subset(rows))
            scores = svm.class_scores(features.transform(self.x0[1]))
            return float(np.mean(scores.argmax(axis=1) == self.y_held.indices))

        return remember((self.whitening, "gamma"), lambda: max(GAMMAS, key=accuracy))

    def linear(self, parts: list[Any], seed: int, quantise: bool = False) -> Any:
        svm = fk.LinearSVM(loss="logistic", solver="sgd", quantise=quantise, random_state=seed)
        return svm.fit(parts[0], self.y).class_scores(parts[-1]), {}

    def kernel(self, kernel: str, n_features: int, seed: int) -> Any:
        features = fk.RandomFeatures(kernel, n_features, self.gamma, seed).fit(self.x0[0])
        mapped = [features.transform(self.x0[part]) for part in (0, 2)]
        return self.linear(mapped, seed)[0], {"gamma": self.gamma} if kernel == "rbf" else {}

    def network(self, views: Any, depth: int, width: int, dropout: float, seed: int) -> Any:
        X = np.vstack([view[0] for view in views])
        y = self.y.subset(np.tile(np.arange(len(self.y)), len(views)))
        epochs = max(1, self.size.max_epochs // len(views) + 2 * (len(views) > 1))
        mlp = fk.MLP((width,) * depth, dropout, max_epochs=epochs, random_state=seed)
        mlp.fit(X, y, validation=(views[0][1], self.y_held))
        logits = np.mean([mlp.class_scores(view[2]) for view in views], axis=0)
        curve = {key: np.round(mlp.history_[key], 4).tolist() for key in mlp.history_}
        is_drawn = (depth, width, dropout, len(views)) == (3, self.size.widths[1], DROPOUT, 1)
        return logits, {"history": curve} if is_drawn else {}

    def runs(self) -> Iterator[tuple[str, Run]]:
        """Each run's name and function. What a run needs is computed before it is yielded."""
        size, usual, seeds = self.size, self.size.widths[1], range(self.size.seeds)
        shapes = [(depth, usual, dropout) for depth, dropout in product(range(4), size.dropouts)]
        shapes += [(depth, width, DROPOUT) for depth in (1, 2, 3) for width in size.widths[::2]]
        for depth, width, dropout in shapes:
            is_bagged = (width, dropout) == (usual, DROPOUT)
            for seed in range(size.members) if is_bagged else seeds:
                run = partial(self.network, [self.x0], depth, width, dropout, seed)
                yield f"network/{depth}/{width}/{dropout}/{seed}", run
        for seed in seeds:
            yield f"linear/pca/{seed}", partial(self.linear, self.x0, seed)
            yield f"linear/full/{seed}", partial(self.linear, self.full, seed)
            yield f"linear/pq/{seed}", partial(self.linear, self.full, seed, quantise=True)
        if self.gamma:
            for kernel, n, seed in product(("arccos", "rbf"), size.maps, seeds):
                yield f"{kernel}/{n}/{seed}", partial(self.kernel, kernel, n, seed)
        for depth, seed in product((0, 3), seeds):
            run = partial(self.network, self.augmented, depth, usual, DROPOUT, seed)
            yield f"augmented/{depth}/{seed}", run

    def error(self, logits: np.ndarray) -> float:
        return round(100 * float(np.mean(logits.argmax(axis=1) != self.y_test.indices)), 3)

    def measure(self) -> dict[str, Any]:
        """Every run's test error in percent, and those of bags of them."""

        def finished(named: tuple[str, Run]) -> tuple[str, Any]:
            place: Checkpoint[Any] = Checkpoint((self.encoder, repr(self.size), named[0]))
            if (outcome := place.load()) is None:
                place.save(outcome := named[1]())
            return named[0], outcome

        logits, extras = {}, {}
        for name, (scores, extra) in thread_map(finished, list(self.runs())):
            logits[name] = scores
            extras |= {name: extra} if extra else {}
            print(name, self.error(scores), flush=True)

        errors: dict[str, list[float]] = {}
        for name, scores in logits.items():
            errors.setdefault(name.rpartition("/")[0], []).append(self.error(scores))
        for kind in [name for name in errors if name.startswith(("network", "augmented"))]:
            members = [logits[f"{kind}/{seed}"] for seed in range(len(errors[kind]))]
            for n in {2, 3, 4, 8} if len(members) == self.size.members else {self.size.seeds}:
                bags = [members[i : i + n] for i in range(0, len(members) - n + 1, n)]
                if bags:
                    errors[f"bag{n}/{kind}"] = [self.error(np.mean(bag, axis=0)) for bag in bags]
        sizes = {"n_training": len(self.y), "width": self.full[0].shape[1], **vars(self.size)}
        return {"sizes": sizes, "views": self.views, "errors": errors, "details": extras}


def _study(options: argparse.Namespace, name: str) -> Study:
    if name == "fashion":
        folder = fashion.write_folders(options.work, *((300, 100) if options.tiny else ()))
    else:
        folder = options.data / name
    stride = 50 if options.tiny and name != "fashion" else 1
    return Study(folder, SIZES["tiny" if options.tiny else "small"], ENCODERS[name], stride)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("sets", nargs="*", help="imagenette, fashion; else both (tiny: fashion)")
    parser.add_argument("--tiny", action="store_true", help="a minute's check that it all runs")
    options = parser.parse_args()
    if options.tiny and options.results == harness.RESULTS:
        options.results = options.work / "tiny"
    results = Results("studies", options.results)
    for name in options.sets or (["fashion"] if options.tiny else ENCODERS):
        with using(cache=options.work / f"studies-{name}{'-tiny' * options.tiny}"):
            results.record(name, _study(options, name).measure())
    draw(results.entries, options.results / "studies.png")
    print(claims(results.entries))


if __name__ == "__main__":
    main()
