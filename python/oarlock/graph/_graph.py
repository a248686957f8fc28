"""Builds a graph. The core checks every node."""

import functools
import numbers
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from oarlock import _core
from oarlock._errors import ArgumentError, ArgumentTypeError
from oarlock._options import off_by_default, refuse_true
from oarlock._runtime.call import ArrayLike
from oarlock.graph._program import Program, as_scalar
from oarlock.graph._value import Value

if TYPE_CHECKING:
    import onnx

_ABSENT = -1
_OPS = _core.ops | _core.glue_ops


class Graph:
    """Named inputs and outputs, constants and ops. `graph.NAME(...)` is `graph.op("NAME", ...)`.

    Shapes, dtypes and options are checked as each node is added, and an array or a number that is
    passed to an op becomes a constant. Inputs and outputs all have different names. `str(graph)` is
    a listing. Building, compiling, and reading or writing ONNX take time about in proportion to the
    nodes.

    Besides the ops of `oarlock`, a graph has these glue ops:

    - `matmul(a, b)`, for `a` of [..., k] and `b` of [k, n], and `transpose(x)` of a matrix.
    - `add`, `subtract`, `multiply` and `divide`, with NumPy's broadcasting. Both sides have the
      same float type.
    - `sum` and `mean`, which take `(x, axis=None, keepdims=False)`. `axis` may be a list.
      `sum_grad` and `mean_grad` take `(upstream, x)`.
    - `reshape(x, shape=...)`. One size may be -1, and may come to a multiple of the batch.
    - `cast(x, dtype=...)`, which truncates to an integer type. On the kernels, a value that does
      not fit is an error.
    """

    __module__ = "oarlock.graph"

    def __init__(self) -> None:
        self._core = _core.Graph()

    def input(self, name: str, shape: Sequence[int | None], dtype: Any = "float32") -> Value:
        """Add an input. A size of None is the batch, which each run sets."""
        _check_name("input", name)
        sizes = _option("input", "shape", [-1 if size is None else size for size in shape])
        return self._value(self._core.input(name, _dtype_name(dtype), sizes))

    def constant(self, array: ArrayLike | float, dtype: Any = None) -> Value:
        """Add a copy of an array, or a number, which is float32 unless `dtype` is given."""
        if not _is_number(array):
            value = self._value(self._core.constant(array))
        elif "float" in (name := _dtype_name(dtype or "float32")):
            return self._value(self._core.scalar(float(array), name))  # type: ignore[arg-type]
        else:
            value = self._value(self._core.constant(as_scalar("constant", array, name)))
        if dtype is None or _dtype_name(dtype) == value.dtype:
            return value
        result: Value = self.op("cast", value, dtype=dtype)
        return result

    def op(self, name: str, /, *inputs: Any, outputs: Sequence[str] = (), **named: Any) -> Any:
        """Add an op, and return its first output, or a tuple of those named in `outputs`.

        Tensors come in the order of `oarlock.NAME`, or by name; options come by name.
        """
        if name not in _OPS:
            self._core.add(name, [], {})  # raises
        op = _OPS[name]
        names = [operand.name for operand in op.inputs]
        if len(inputs) > len(names):
            raise ArgumentTypeError(
                f"{name}: expected at most {len(names)} tensors ({', '.join(names)}), and options "
                f"by name, got {len(inputs)} arguments"
            )
        refuse_true(f"{name}: ", off_by_default(op), named)
        operands = dict(zip(names, inputs, strict=False))
        options = {}
        for key, given in named.items():
            # `divisor` names both an option and an input: a number sets the option, and a tensor is
            # the input.
            if key in names and not (key in op.defaults and _is_number(given)):
                if key in operands:
                    raise ArgumentTypeError(f"{name}: {key}: expected one tensor, got two")
                operands[key] = given
            elif given is not None:
                options[key] = _option(name, key, given)
        floats = [v.dtype for v in operands.values() if isinstance(v, Value) and "float" in v.dtype]
        ids = [
            self._operand(
                name, operand, operands.get(operand.name), floats[0] if floats else "float32"
            )
            for operand in op.inputs
        ]
        first = self._core.add(name, ids, options)
        if isinstance(outputs, str):
            return self._value(self._core.result(first, outputs))
        results = tuple(self._value(self._core.result(first, output)) for output in outputs)
        return results or self._value(first)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _OPS:
            raise AttributeError(f"a Graph has no method or op named {name!r}")
        return functools.partial(self.op, name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_OPS]

    @overload
    def gradients(self, of: Value, wrt: Value, upstream: Value | None = None) -> Value: ...
    @overload
    def gradients(
        self, of: Value, wrt: Sequence[Value], upstream: Value | None = None
    ) -> list[Value]: ...
    def gradients(
        self, of: Value, wrt: Value | Sequence[Value], upstream: Value | None = None
    ) -> Value | list[Value]:
        """Return the gradient of `of` for each value in `wrt`, or for a single one.

        `upstream` is the gradient of `of` itself. It is 1 by default, if `of` has one element.

        A value that is used several times gets the sum, and a broadcast input gets its own shape
        back. All the gradients of one value share one backward pass. Each call checks the nodes
        between `wrt` and `of`, so one call with a list is the quickest.

        It is an error to ask for a gradient that does not exist: for a value that `of` does not
        depend on, through an input that the op does not differentiate, such as class weights, or
        through a `_grad` op. The teacher of `linear_kl_div` passes no gradient on. A value that has
        the batch in two of its sizes cannot be reshaped, which the gradient of a `matmul` of more
        than two dimensions needs.
        """
        if isinstance(wrt, Value):
            return self.gradients(of, [wrt], upstream)[0]
        ids = self._core.gradients(
            self._id("gradients: of", of),
            _ABSENT if upstream is None else self._id("gradients: upstream", upstream),
            [self._id("gradients: wrt", value) for value in wrt],
        )
        return [self._value(id_) for id_ in ids]

    def output(self, name: str, value: Value) -> None:
        """Make `value` an output. What no output needs is left out of the compiled graph."""
        _check_name("output", name)
        self._core.output(name, self._id("output: value", value))

    def compile(self, device: str | None = None, provider: str | None = None) -> Program:
        """Fuse, prune and plan for "cpu" (the default), "reference", or "openvino:NAME".

        Fusion turns `log_softmax` and `nll_loss` into `cross_entropy`. It turns a `matmul`, an
        optional bias vector, an optional `reshape` and a `cross_entropy` of labels along the last
        axis into `linear_cross_entropy`. A value is not fused away if it is an output, is used
        elsewhere or has its gradient asked for. 16-bit logits that are fused away are not rounded.
        A loss that is differentiated without an `upstream` makes its gradients in its forward pass.

        OpenVINO runs in accuracy mode, and on the CPU in float32, with Oarlock's thread count.
        float64 is refused, because OpenVINO would compute it in float32. Empty tensors and a batch
        of 0 are refused, because it can leave their sums unwritten. Its CPU keeps int64 in 32 bits,
        so an input, a constant, the result of a `cast`, a size or a class number that needs more is
        refused on every device. An `ignore_index` may be of any size. Labels that are inputs or
        constants are checked before a run.
        """
        return Program._of(self._core.compile(device, provider))

    def graphviz(self) -> str:
        """Return the graph in Graphviz's DOT language."""
        return self._core.graphviz()

    def to_onnx(self) -> "onnx.ModelProto":
        """Return a standard ONNX model, for `onnx.save` or any runtime.

        The model has IR version 8 and opset 18. Each node calls a function in the domain
        `ai.oarlock`, version 1. The function has its op's name, and its inputs and outputs have the
        names of the op's operands. Options that differ from their defaults are attributes, and a
        number that float32 cannot hold exactly is a float64 tensor.

        A function's body is the op's lowering for that node's options, dtypes and shapes, and does
        not read the attributes. Further variants of an op are named `NAME__2`, `NAME__3` and so on.
        A sum of more than 256 terms, or over the batch, is taken in float64. ONNX Runtime has no
        float64 `Erf`, which the exact `gelu` needs in that type.
        """
        from oarlock.graph._onnx.writer import write

        return write(self._core)

    @staticmethod
    def from_onnx(model: "onnx.ModelProto | bytes | str | os.PathLike[str]") -> "Graph":
        """Return the graph of a model or file that `oarlock.onnx_backend` can run."""
        from oarlock.graph._onnx.reader import Model

        return Model(model, Graph).graph()

    def __str__(self) -> str:
        return self._core.text()

    def _value(self, id_: int) -> Value:
        value = Value.__new__(Value)
        value._graph, value._id = self, id_
        return value

    def _id(self, argument: str, value: object) -> int:
        if not isinstance(value, Value):
            raise ArgumentTypeError(f"{argument}: expected a Value, got {type(value).__name__}")
        if value._graph is not self:
            raise ArgumentError(f"{argument}: expected a value of this graph, got another graph's")
        return value._id

    def _operand(self, op: str, operand: _core.Operand, given: Any, number_dtype: str) -> int:
        name = operand.name
        if given is None:
            return _ABSENT
        if isinstance(given, Value):
            return self._id(f"{op}: {name}", given)
        takes_labels = (
            operand.extent is _core.Extent.TARGET or operand.type is _core.TypeRule.INTEGER
        )
        if takes_labels and isinstance(given, numbers.Integral):
            given = as_scalar(f"{op}: {name}", given, "int64")
        elif _is_number(given):
            return self._core.scalar(float(given), number_dtype)
        try:
            return self._core.constant(given)
        except (TypeError, ValueError) as error:
            raise type(error)(f"{op}: {name}: {str(error).removeprefix('constant: ')}") from None


def _is_number(given: object) -> bool:
    return isinstance(given, numbers.Real)


def _check_name(what: str, name: object) -> None:
    if not isinstance(name, str):
        raise ArgumentTypeError(f"{what}: name: expected a string, got {type(name).__name__}")


def _dtype_name(dtype: Any) -> str:
    """Takes a name, or a dtype of NumPy, PyTorch or Paddle."""
    return np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).rpartition(".")[2]


def _option(op: str, name: str, given: Any) -> Any:
    """Convert an option to a type that the core takes: int, float, str or a list of ints."""

    def integer(number: Any) -> int:
        if isinstance(number, numbers.Integral | np.bool_) and -(2**63) <= int(number) < 2**63:
            return int(number)
        raise ArgumentTypeError(f"{op}: {name}: expected integers of 64 bits, got {number!r}")

    if name == "dtype":
        return _dtype_name(given)
    if isinstance(given, str):
        return given
    if isinstance(given, list | tuple):
        return [integer(-1 if item is None and name == "shape" else item) for item in given]
    if isinstance(given, numbers.Integral | np.bool_):
        return integer(given)
    if _is_number(given):
        return float(given)
    raise ArgumentTypeError(
        f"{op}: {name}: expected an option, which is a number, a name or a list of integers, got "
        f"{type(given).__name__}"
    )
