"""Tracing a `Network` into ONNX."""

import io
import warnings

import numpy as np
import onnx
import torch

from fisherkit.nn.export.network import Network
from fisherkit.nn.export.pictures import Input

OPSET = 18  # the first whose Resize can filter as the kernels do


@torch.no_grad()
def traced(network: Network, output: str) -> onnx.ModelProto:
    """A graph of standard operators, from `image` to `output`."""
    taken, file = Input.of(network.preparer), io.BytesIO()
    # The exporter knows no uint16. The graph begins with a cast, so any type may take this place.
    image = torch.zeros((67, 71, taken.n_bands), dtype=torch.uint8)
    axes = {0: "height", 1: "width"} | ({2: "bands"} if taken.has_free_bands else {})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of every number that the trace takes for a constant
        # The exporter on `torch.export` gives the same graph, but takes minutes over its sizes.
        torch.onnx.export(
            network,
            (image,),
            file,
            dynamo=False,
            opset_version=OPSET,
            do_constant_folding=False,
            input_names=["image"],
            output_names=[output],
            dynamic_axes={"image": axes},
        )
    graph = onnx.load_from_string(file.getvalue())
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(taken.dtype))
    graph.graph.input[0].type.tensor_type.elem_type = element
    (length,) = graph.graph.output[0].type.tensor_type.shape.dim
    length.dim_value = len(network(image))
    return graph
