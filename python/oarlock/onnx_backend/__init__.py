"""Runs ONNX models on Oarlock's kernels, through ONNX's standard `Backend` interface.

The module itself is a backend too. A model is a `ModelProto`, its bytes, or a file's path.
docs/graphs.md lists the operators.
"""

from oarlock.onnx_backend._backend import Backend, BackendRep

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]
