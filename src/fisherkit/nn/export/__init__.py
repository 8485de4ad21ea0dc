"""Models as ONNX graphs, for images of any size."""
