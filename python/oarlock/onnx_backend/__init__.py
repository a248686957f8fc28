"""Runs ONNX models on Oarlock's kernels, through ONNX's standard `Backend` interface.

The module itself is a backend too. A model is a `ModelProto`, its bytes, or a file's path.

Besides the domain `ai.oarlock`, it runs these operators on float tensors, up to opset 29:

- Softmax, LogSoftmax, SoftmaxCrossEntropyLoss with its `log_prob`, NegativeLogLikelihoodLoss and
  ReduceLogSumExp. Before opset 13, the first two work over all dimensions from the axis on.
- Celu, Clip, Elu, GeGLU, Gelu, HardSigmoid, HardSwish, LeakyRelu, Mish, PRelu, Relu, Selu, Shrink,
  Sigmoid, Softplus, Softsign, SwiGLU, Swish, Tanh and ThresholdedRelu.
- Add, Sub, Mul, Div, Gemm, MatMul by a matrix, Transpose of a matrix, ReduceSum, ReduceMean,
  Reshape, Flatten, Cast, Constant and Identity.

A model with one open size is compiled once. One with more, or whose shapes, axes or bounds are
inputs, is compiled again when those change, and `Graph.from_onnx` refuses it. If open sizes do not
fit each other, that shows only in a run, since other sizes might fit.

Models are treated as untrusted. An unsupported operator or type, a damaged file, a file over 2 GiB
and a tensor whose data does not match its shape raise a ValueError or TypeError that names the file
and the node. External data is refused, so no other file is opened. Load a model that you trust with
`onnx.load`. Buffers or an output larger than the machine's memory raise MemoryError. Time is not
limited.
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
