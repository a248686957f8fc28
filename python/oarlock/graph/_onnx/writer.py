"""Writes a graph as an ONNX model. Each op is a function whose body is the op's lowering."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from oarlock import _core

# Fixed at old versions that every current runtime reads, whichever `onnx` package is installed.
IR_VERSION = 8
OPSET = 18
DOMAIN = "ai.oarlock"
# Adding an op, operand or option needs no new version: the reader finds them by name, and gives an
# absent option its default. Nor does the fix of a wrong result, which stored nodes are to get too.
DOMAIN_VERSION = 1
# A function's body is specific to one choice of options, dtypes and ranks. Further choices for the
# same op get functions named NAME__2, NAME__3, ...
VARIANT = "__"
# Longer sums are done in float64. A runtime may add the terms one after another, which in float32
# gives an error of 1% on a million terms.
_MOST_FLOAT32_TERMS = 256

ELEMENT_TYPES = {
    "float64": TensorProto.DOUBLE,
    "float32": TensorProto.FLOAT,
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
    "int64": TensorProto.INT64,
    "int32": TensorProto.INT32,
    "uint8": TensorProto.UINT8,
    "bool": TensorProto.BOOL,
}

_PLAIN = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "exp": "Exp",
    "log": "Log",
    "tanh": "Tanh",
    "erf": "Erf",
    "less": "Less",
    "equal": "Equal",
    "select": "Where",
    "matmul": "MatMul",
    "transpose": "Transpose",
}


class Step(NamedTuple):
    """src/graph/lowering/primitives.h says what each primitive computes."""

    primitive: str
    inputs: list[int]
    dtype: str
    shape: list[int]
    integers: list[int]
    data: bytes | None


def write(source: _core.Graph) -> onnx.ModelProto:
    graph = source.prepared_for_lowering()
    constants, lowered = graph.lowered_nodes()
    ports = graph.inputs | graph.outputs
    names = {value: name for name, value in reversed(ports.items())}

    def name_of(value: int, hint: str = "") -> str:
        while value not in names:
            if (name := f"{hint}_{value}") not in ports:
                names[value] = name
            hint += "_"
        return names[value]

    initializers = [
        _tensor(name_of(value, "constant"), *graph.type(value), data)
        for value, data in constants.items()
    ]
    functions: dict[bytes, onnx.FunctionProto] = {}
    variants: Counter[str] = Counter()
    nodes = []
    for op, inputs, outputs, options, steps, results in lowered:
        body = _Body([Step(*step) for step in steps], inputs).finish(results, outputs)
        opsets = [helper.make_opsetid("", OPSET)]
        function = helper.make_function(
            DOMAIN, op, list(inputs), list(outputs), body, opsets, list(options)
        )
        if functions.setdefault(key := function.SerializeToString(), function) is function:
            variants[op] += 1
            function.name = op if variants[op] == 1 else f"{op}{VARIANT}{variants[op]}"
        node = helper.make_node(
            functions[key].name,
            [name_of(value) for value in inputs.values()],
            [name_of(value, op) for value in outputs.values()],
            domain=DOMAIN,
        )
        node.attribute.extend(_attribute(name, value) for name, value in options.items())
        nodes.append(node)
    nodes += [
        helper.make_node("Identity", [names[value]], [name])
        for name, value in graph.outputs.items()
        if names[value] != name
    ]

    def described(ports: dict[str, int]) -> list[onnx.ValueInfoProto]:
        return [_value_info(name, *graph.type(value)) for name, value in ports.items()]

    return helper.make_model(
        helper.make_graph(
            nodes, "oarlock", described(graph.inputs), described(graph.outputs), initializers
        ),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(DOMAIN, DOMAIN_VERSION)],
        functions=list(functions.values()),
        producer_name="oarlock",
        producer_version=_core.version,
    )


def _tensor(name: str, dtype: str, shape: Iterable[int], data: bytes | None) -> TensorProto:
    return TensorProto(name=name, data_type=ELEMENT_TYPES[dtype], dims=shape, raw_data=data)


def _value_info(name: str, dtype: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
    sizes = [n if n >= 0 else ("batch" if n == -1 else f"{-n}*batch") for n in shape]
    return helper.make_tensor_value_info(name, ELEMENT_TYPES[dtype], sizes)


def _attribute(name: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, list):
        return helper.make_attribute(name, value, attr_type=onnx.AttributeProto.INTS)
    # ONNX's float attributes have 32 bits, so a value that needs more is stored as a tensor.
    with np.errstate(over="ignore"):
        if isinstance(value, float) and float(np.float32(value)) != value:
            value = numpy_helper.from_array(np.array(value))
    return helper.make_attribute(name, value)


class _Body:
    """The standard operators for a list of steps."""

    def __init__(self, steps: list[Step], parameters: Iterable[str]) -> None:
        self._steps = steps
        self._nodes: list[onnx.NodeProto] = []
        self._values = list(parameters)
        for step in steps[len(self._values) :]:
            self._values.append(self._emit(step, [self._values[i] for i in step.inputs]))

    def finish(self, results: list[int], names: Iterable[str]) -> list[onnx.NodeProto]:
        return self._nodes + [
            helper.make_node("Identity", [self._values[result]], [name])
            for result, name in zip(results, names, strict=True)
        ]

    def _add(self, op: str, *inputs: str, outputs: int = 1, **attributes: Any) -> str:
        """Return the name of the first output."""
        names = [f"v{len(self._nodes)}_{i}" for i in range(outputs)]
        self._nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0]

    def _integers(self, values: int | list[int]) -> str:
        return self._add("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def _is_long_sum(self, step: Step) -> bool:
        if (step.primitive, step.dtype) != ("sum", "float32"):
            return False
        sizes = [self._steps[step.inputs[0]].shape[axis] for axis in step.integers]
        return min(sizes) < 0 or math.prod(sizes) > _MOST_FLOAT32_TERMS

    def _emit(self, step: Step, inputs: list[str]) -> str:
        add: Callable[..., str] = self._add
        integers = step.integers
        rank = len(self._steps[step.inputs[0]].shape) if inputs else 0
        match step.primitive:
            case "constant":
                return add("Constant", value=_tensor("", step.dtype, step.shape, step.data))
            case "cast":
                return add("Cast", *inputs, to=ELEMENT_TYPES[step.dtype])
            case "sum" | "max":
                op = "ReduceSum" if step.primitive == "sum" else "ReduceMax"
                keepdims = int(len(step.shape) == rank)
                if not self._is_long_sum(step):
                    return add(op, *inputs, self._integers(integers), keepdims=keepdims)
                terms = add("Cast", *inputs, to=TensorProto.DOUBLE)
                total = add(op, terms, self._integers(integers), keepdims=keepdims)
                return add("Cast", total, to=TensorProto.FLOAT)
            case "reshape":
                return add("Reshape", *inputs, self._integers(integers), allowzero=1)
            case "unsqueeze":
                return add("Unsqueeze", *inputs, self._integers(integers))
            case "broadcast":
                return add("Expand", inputs[0], add("Shape", inputs[1]))
            case "indices":
                size = add("Gather", add("Shape", *inputs), self._integers(integers[0]))
                return add("Range", self._integers(0), size, self._integers(1))
            case "gather":
                return add("Gather" if rank == 1 else "GatherElements", *inputs, axis=integers[0])
            case "scatter":
                return add("ScatterElements", *inputs, axis=integers[0], reduction="add")
            case "half":
                add("Split", *inputs, outputs=2, axis=integers[0], num_outputs=2)
                return str(self._nodes[-1].output[integers[1]])
            case "concat":
                return add("Concat", *inputs, axis=integers[0])
        return add(_PLAIN[step.primitive], *inputs)
