"""An exported graph in ONNX Runtime beside the kernels: time on one thread, and agreement."""

from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

import fisherkit as fk
from benchmarks import harness
from benchmarks.deployment.service import seconds_of


def race(model: Path, images: list[Path]) -> dict[str, Any]:
    """The two take turns on decoded images. The agreement is with `predict` on the files."""
    graph, classifier = model.with_suffix(".onnx"), fk.load(model).set_params(n_jobs=1)
    exported = harness.fisherkit("export", model, "--out", graph)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, found = onnxruntime.InferenceSession(graph, options), []

    def run(image: np.ndarray) -> None:
        found.extend(session.run(None, {"image": image}))

    rounds = []
    for path in images:
        image = np.asarray(Image.open(path).convert("RGB"))
        rounds.append([seconds_of(run, image), seconds_of(classifier.predict_proba, [image])])
    graph_ms, kernels_ms = (round(1e3 * median(each), 1) for each in zip(*rounds, strict=True))
    own = classifier.predict_proba(images)
    return {
        "graph_ms": graph_ms,
        "kernels_ms": kernels_ms,
        "largest_difference": float(np.abs(own - found).max()),
        "n_same_answer": int((own.argmax(axis=1) == np.argmax(found, axis=1)).sum()),
        "n_images": len(images),
        "export_seconds": exported.seconds,
        "graph_bytes": graph.stat().st_size,
        "model_bytes": model.stat().st_size,
        "onnxruntime": onnxruntime.__version__,
    }
