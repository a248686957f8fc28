"""ONNX's standard operators as Oarlock's ops."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
from numpy.typing import NDArray

from oarlock._errors import ArgumentError, RangeError, UnsupportedError
from oarlock.graph._onnx.tensors import dtype_of
from oarlock.graph._value import Value

if TYPE_CHECKING:
    from oarlock.graph._graph import Graph

_NO_LABEL = -(2**63)


@dataclass(frozen=True)
class Call:
    graph: "Graph"
    node: onnx.NodeProto
    attributes: Mapping[str, Any]  # with ONNX's defaults
    opset: int
    value_of: Callable[[str], Value]
    known: Mapping[str, NDArray[Any]]

    def has(self, index: int) -> bool:
        return index < len(self.node.input) and bool(self.node.input[index])

    def input(self, index: int) -> Value:
        return self.value_of(self.node.input[index])

    def inputs(self) -> list[Value | None]:
        return [self.value_of(name) if name else None for name in self.node.input]

    def setting(self, index: int, attribute: str, default: Any = None) -> Any:
        """Return a value that older opsets give as an attribute, and newer ones as an input."""
        if not self.has(index):
            return self.attributes.get(attribute, default)
        if (name := self.node.input[index]) not in self.known:
            raise ArgumentError(f"{attribute}: expected a constant, got {name!r}, which is not")
        array = self.known[name]
        return (array if array.dtype.kind in "iu" else array.astype(np.float64)).tolist()


def _axis(axis: int, x: Value, past_the_end: bool = False) -> int:
    rank = len(x.shape)
    if not -rank <= axis < rank + past_the_end:
        raise RangeError(f"axis: expected a dimension of shape {list(x.shape)}, got {axis}")
    return axis + rank if axis < 0 else axis


def _reshaped(x: Value, sizes: Sequence[int]) -> Any:
    """Reshape x to `sizes`, in which -k stands for k times the batch, as it does in `_size`."""
    if tuple(sizes) == x._sizes:
        return x
    return x._graph.reshape(x, shape=[max(size, -1) for size in sizes])


def _size(sizes: Sequence[int]) -> int:
    return math.prod(map(abs, sizes)) * (-1 if min(sizes, default=0) < 0 else 1)


def _direct(op: str, fixed: Mapping[str, Any] | None = None, **names: str) -> Callable[[Call], Any]:
    """Return a converter to the single op `op`.

    `names` maps each of the op's options to the ONNX attribute that holds its value.
    """

    def convert(call: Call) -> Any:
        options = {option: call.attributes[attribute] for option, attribute in names.items()}
        return call.graph.op(op, *call.inputs(), **options, **(fixed or {}))

    return convert


def _broadcasting(convert: Callable[[Call], Any]) -> Callable[[Call], Any]:
    def checked(call: Call) -> Any:
        if call.opset < 7:
            raise UnsupportedError(f"expected opset 7 or later, for broadcasting, got {call.opset}")
        return convert(call)

    return checked


def _softmax(op: str) -> Callable[[Call], Any]:
    def convert(call: Call) -> Any:
        x = call.input(0)
        axis = _axis(call.attributes["axis"], x)
        if call.opset >= 13:
            return call.graph.op(op, x, axis=axis)
        # Before opset 13, the softmax ran over all the dimensions from the axis on, flattened.
        rows = _reshaped(x, [*x._sizes[:axis], _size(x._sizes[axis:])])
        return _reshaped(call.graph.op(op, rows), x._sizes)

    return convert


def _class_loss(call: Call, op: str) -> Any:
    if "float" in call.input(1).dtype:
        raise ArgumentError(f"labels: expected integers, got {call.input(1).dtype}")
    ignore_index = call.attributes.get("ignore_index", _NO_LABEL)
    reduction = call.attributes["reduction"]
    return call.graph.op(op, *call.inputs(), axis=1, ignore_index=ignore_index, reduction=reduction)


def _softmax_cross_entropy_loss(call: Call) -> list[Value]:
    return [_class_loss(call, "cross_entropy"), call.graph.log_softmax(call.input(0), axis=1)]


def _swish(call: Call) -> Any:
    """Convert Swish, or SwiGLU if the node has a second input."""
    x, alpha = call.input(0), call.attributes["alpha"]
    if alpha == 1:
        return call.graph.op("swiglu" if call.has(1) else "silu", *call.inputs())
    wide = x if x.dtype == "float64" else call.graph.cast(x, dtype="float32")
    gated = call.graph.cast(
        call.graph.silu(wide * alpha) / alpha if alpha else wide / 2, dtype=x.dtype
    )
    return gated * call.input(1) if call.has(1) else gated


def _clip(call: Call) -> Any:
    low, high = call.setting(1, "min", -math.inf), call.setting(2, "max", math.inf)
    low, high = (float(np.asarray(bound).item()) for bound in (low, high))
    return call.graph.hardtanh(call.input(0), min_val=min(low, high), max_val=high)


def _gemm(call: Call) -> Value:
    a, b, attributes = call.input(0), call.input(1), call.attributes
    y = (a.T if attributes["transA"] else a) @ (b.T if attributes["transB"] else b)
    if attributes["alpha"] != 1:
        y = y * attributes["alpha"]
    if not call.has(2) or attributes["beta"] == 0:
        return y
    return y + (call.input(2) if attributes["beta"] == 1 else call.input(2) * attributes["beta"])


def _reduced_axes(call: Call) -> list[int]:
    x = call.input(0)
    everything = [] if call.attributes.get("noop_with_empty_axes") else range(len(x.shape))
    return [_axis(axis, x) for axis in call.setting(1, "axes") or everything]


def _reduce(op: str) -> Callable[[Call], Any]:
    return lambda call: call.graph.op(
        op, call.input(0), axis=_reduced_axes(call), keepdims=call.attributes["keepdims"]
    )


def _reduce_log_sum_exp(call: Call) -> Any:
    x, keepdims = call.input(0), call.attributes["keepdims"]
    # Reduce the longest axis first. Starting with an empty axis would turn shape [2**40, 0] into
    # 2**40 elements.
    axes = sorted(set(_reduced_axes(call)), key=lambda axis: (x._sizes[axis], axis), reverse=True)
    y = x if len(axes) < 2 or x.dtype == "float64" else call.graph.cast(x, dtype="float32")
    for i, axis in enumerate(axes):
        removed = 0 if keepdims else sum(earlier < axis for earlier in axes[:i])
        y = call.graph.logsumexp(y, axis=axis - removed, keepdims=keepdims)
    return y if y.dtype == x.dtype else call.graph.cast(y, dtype=x.dtype)


def _reshape(call: Call) -> Any:
    x, given = call.input(0), call.setting(1, "shape")
    copies = [] if call.attributes.get("allowzero") else [d for d, n in enumerate(given) if n == 0]
    sizes = [x._sizes[d] if d in copies else size for d, size in enumerate(given)]
    if -1 in given and min((sizes[d] for d in copies), default=0) < 0:  # the batch is copied
        rest = _size([size for d, size in enumerate(sizes) if d != given.index(-1)])
        sizes[given.index(-1)] = _size(x._sizes) // rest if rest else 0
    return call.graph.reshape(
        x, shape=[-1 if d in copies and n < 0 else n for d, n in enumerate(sizes)]
    )


def _flatten(call: Call) -> Any:
    x = call.input(0)
    axis = _axis(call.attributes["axis"], x, past_the_end=True)
    return _reshaped(x, [_size(x._sizes[:axis]), _size(x._sizes[axis:])])


def _transpose(call: Call) -> Value:
    if (order := call.attributes.get("perm", [1, 0])) != [1, 0]:
        raise UnsupportedError(f"perm: expected [1, 0], got {order}")
    return call.input(0).T


def _constant(call: Call) -> NDArray[Any]:
    ((name, value),) = call.attributes.items()
    if name.startswith("value_string"):
        raise UnsupportedError("expected numbers, got text")
    return np.asarray(value, None if name == "value" else ("f4" if "float" in name else "i8"))


def _identity(call: Call) -> Any:
    known = call.known.get(call.node.input[0])
    return call.input(0) if known is None else known


OPERATORS: dict[str, Callable[[Call], Any]] = {
    "Celu": _direct("celu", alpha="alpha"),
    "Clip": _clip,
    "Elu": _direct("elu", alpha="alpha"),
    "GeGLU": _direct("geglu", approximate="approximate"),
    "Gelu": _direct("gelu", approximate="approximate"),
    "HardSigmoid": _direct("hardsigmoid", alpha="alpha", beta="beta"),
    "HardSwish": _direct("hardswish"),
    "LeakyRelu": _direct("leaky_relu", negative_slope="alpha"),
    "Mish": _direct("mish"),
    "PRelu": _broadcasting(_direct("prelu")),
    "Relu": _direct("relu"),
    "Selu": _direct("selu", alpha="alpha", gamma="gamma"),
    "Shrink": _direct("softshrink", lambd="lambd", bias="bias"),
    "Sigmoid": _direct("sigmoid"),
    "Softplus": _direct("softplus", {"threshold": math.inf}),
    "Softsign": _direct("softsign"),
    "SwiGLU": _swish,
    "Swish": _swish,
    "Tanh": _direct("tanh"),
    "ThresholdedRelu": _direct("threshold", {"value": 0.0}, threshold="alpha"),
    "LogSoftmax": _softmax("log_softmax"),
    "NegativeLogLikelihoodLoss": lambda call: _class_loss(call, "nll_loss"),
    "ReduceLogSumExp": _reduce_log_sum_exp,
    "Softmax": _softmax("softmax"),
    "SoftmaxCrossEntropyLoss": _softmax_cross_entropy_loss,
    "Add": _broadcasting(_direct("add")),
    "Cast": lambda call: call.graph.cast(call.input(0), dtype=dtype_of(call.attributes["to"])),
    "Constant": _constant,
    "Div": _broadcasting(_direct("divide")),
    "Flatten": _flatten,
    "Gemm": _broadcasting(_gemm),
    "Identity": _identity,
    "MatMul": _direct("matmul"),
    "Mul": _broadcasting(_direct("multiply")),
    "ReduceMean": _reduce("mean"),
    "ReduceSum": _reduce("sum"),
    "Reshape": _reshape,
    "Sub": _broadcasting(_direct("subtract")),
    "Transpose": _transpose,
}
# For these operators, the inputs after the first are settings, such as axes or a shape. Their
# values must be known when the graph is built.
SETTINGS = ("Clip", "ReduceLogSumExp", "ReduceMean", "ReduceSum", "Reshape")
