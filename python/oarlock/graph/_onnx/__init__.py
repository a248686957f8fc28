"""Graphs to and from ONNX models. Imported on first use, since `onnx` is optional."""
