"""The HTTP service under wrk, and exported graphs in ONNX Runtime."""
