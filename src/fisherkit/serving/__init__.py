"""Answering other programs: the HTTP service, and export to ONNX."""
