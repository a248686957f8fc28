"""Reads an untrusted ONNX model, and turns it into a graph."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from oarlock import _core
from oarlock._errors import ArgumentError, ArgumentTypeError, RangeError, UnsupportedError
from oarlock.graph._onnx.operators import OPERATORS, SETTINGS, Call
from oarlock.graph._onnx.tensors import dtype_of, read_tensor, to_oarlock
from oarlock.graph._onnx.writer import DOMAIN, DOMAIN_VERSION, VARIANT
from oarlock.graph._value import Value

if TYPE_CHECKING:
    from oarlock.graph._graph import Graph

Source: TypeAlias = "onnx.ModelProto | bytes | str | os.PathLike[str]"
MAX_BYTES = 2**31 - 1  # Protocol Buffers' limit
# An operator that was revised after this may have changed its meaning.
NEWEST_OPSET = 29
_STANDARD = ("", "ai.onnx")
_OURS = _core.ops | _core.glue_ops


@contextlib.contextmanager
def _naming(what: str) -> Iterator[None]:
    try:
        yield
    except (ArgumentError, ArgumentTypeError, UnsupportedError) as error:
        raise type(error)(f"{what}: {error}") from None
    except (ValueError, TypeError, LookupError, OverflowError, onnx.checker.ValidationError) as e:
        raise ArgumentError(f"{what}: expected a valid model, got a damaged one: {e}") from e


def _parse(source: Source) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        return source
    if isinstance(source, str | os.PathLike):
        status = os.stat(source)
        if not stat.S_ISREG(status.st_mode):
            raise ArgumentError("expected a regular file, got something else")
        _check_size(status.st_size)
        with open(source, "rb") as file:
            source = file.read(status.st_size)
    if not isinstance(source, bytes):
        raise ArgumentTypeError(f"expected a ModelProto, bytes or a path, got {type(source)}")
    _check_size(len(source))
    try:
        return onnx.load_model_from_string(source)
    except DecodeError as error:
        raise ArgumentError(f"expected an ONNX model, got damaged data: {error}") from None


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ArgumentError(f"expected at most 2 GiB, got an oversized model of {size} bytes")


def _title(node: onnx.NodeProto) -> str:
    op = node.op_type if node.domain in _STANDARD else f"{node.domain}.{node.op_type}"
    return f"node {node.name or next(iter(node.output), '')!r} ({op})"


def _attribute(attribute: onnx.AttributeProto) -> Any:
    kinds = onnx.AttributeProto
    if attribute.type == kinds.TENSOR:
        return read_tensor(attribute.t)
    if attribute.type == kinds.STRING:
        return attribute.s.decode()
    if attribute.type in (kinds.INT, kinds.FLOAT, kinds.INTS, kinds.FLOATS):
        return onnx.helper.get_attribute_value(attribute)
    raise UnsupportedError(
        f"{attribute.name}: expected numbers, text or a tensor, got another type"
    )


class Model:
    """A model whose operators and tensors have been checked. Shapes are checked by `graph`."""

    def __init__(self, source: Source, new_graph: type["Graph"]) -> None:
        """`new_graph` is passed in because the module that defines it imports this one."""
        self._new_graph = new_graph
        is_file = isinstance(source, str | os.PathLike)
        self._name = repr(os.fspath(source)) if is_file else "ONNX model"
        with _naming(self._name):
            self._read(_parse(source))

    def _read(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        if not graph.output:
            raise ArgumentError("expected a graph with outputs, got an empty or damaged model")
        if graph.sparse_initializer:
            raise UnsupportedError("expected dense initializers, got a sparse one")
        self._opsets = {
            "" if opset.domain in _STANDARD else opset.domain: opset.version
            for opset in model.opset_import
        }
        self._operands = {
            function.name: (list(function.input), list(function.output))
            for function in model.functions
            if function.domain == DOMAIN
        }
        self._narrowed = {
            function.name: _narrowed_outputs(function)
            for function in model.functions
            if function.domain == DOMAIN
        }
        self._constants = {}
        for tensor in graph.initializer:
            with _naming(f"initializer {tensor.name!r}"):
                self._constants[tensor.name] = read_tensor(tensor)
        self._nodes = []
        for node in graph.node:
            with _naming(_title(node)):
                self._nodes.append((node, self._check_node(node)))
        # An input that has an initializer may be left out.
        self.declared = {}
        for value in graph.input:
            with _naming(f"input {value.name!r}"):
                self.declared[value.name] = _type_of(value)
        self.inputs = {k: v for k, v in self.declared.items() if k not in self._constants}
        self.outputs = [value.name for value in graph.output]
        self._check_names()
        # The inputs, such as a Reshape's shape, whose values must be known to build a graph.
        self.settings = {
            name
            for node in graph.node
            if node.op_type in SETTINGS
            for name in node.input[1:]
            if name in self.declared
        }

    def _check_names(self) -> None:
        """Each name is defined once, before it is read."""
        defined = self.declared.keys() | self._constants.keys()

        def check_defined(names: Iterable[str]) -> None:
            for name in names:
                if name not in defined:
                    raise ArgumentError(f"expected {name!r} to be defined, got a damaged model")

        for node, _ in self._nodes:
            with _naming(_title(node)):
                check_defined(filter(None, node.input))
                for name in filter(None, node.output):
                    if name in defined:
                        raise ArgumentError(f"expected a new name, got {name!r} again")
                    defined.add(name)
        with _naming("outputs"):
            check_defined(self.outputs)

    def _check_node(self, node: onnx.NodeProto) -> dict[str, Any]:
        """Check that the node is supported and valid, and return its attributes."""
        if node.domain == DOMAIN and node.op_type.partition(VARIANT)[0] in _OURS:
            if (version := self._opsets.get(DOMAIN, DOMAIN_VERSION)) > DOMAIN_VERSION:
                raise UnsupportedError(
                    f"expected version {DOMAIN_VERSION} of {DOMAIN}, got {version}; update Oarlock"
                )
            return {attribute.name: _attribute(attribute) for attribute in node.attribute}
        if node.domain not in _STANDARD or node.op_type not in OPERATORS:
            raise UnsupportedError(
                f"expected an op of {DOMAIN} or one of {', '.join(sorted(OPERATORS))}, got the "
                f"unsupported op {node.op_type}"
            )
        if "" not in self._opsets:
            raise ArgumentError("expected an opset for it, got a damaged model without one")
        attributes = {attribute.name: _attribute(attribute) for attribute in node.attribute}
        try:
            schema = onnx.defs.get_schema(node.op_type, min(max(self._opsets[""], 0), 2**31 - 1))
        except onnx.defs.SchemaError:
            raise UnsupportedError(
                f"expected an opset that has {node.op_type}, got opset {self._opsets['']}"
            ) from None
        if self._opsets[""] > onnx.defs.onnx_opset_version() or schema.since_version > NEWEST_OPSET:
            newest = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
            raise UnsupportedError(f"expected opset {newest} or earlier, got {self._opsets['']}")
        context = onnx.checker.C.CheckerContext()
        context.ir_version = onnx.IR_VERSION
        context.opset_imports = {node.domain: self._opsets[""]}
        onnx.checker.check_node(node, context)
        defaults = {
            name: _attribute(attribute.default_value)
            for name, attribute in schema.attributes.items()
            if attribute.default_value.type
        }
        return defaults | attributes

    def is_fixed(self) -> bool:
        """Whether all shapes and settings are known before the inputs are given."""
        shapes = [shape for _, shape in self.inputs.values()]
        known = all(
            shape is not None and all(isinstance(n, int) for n in shape) for shape in shapes
        )
        return known and not self.settings & self.inputs.keys()

    def check_for_any_sizes(self) -> None:
        """Raise now if the model would fail whatever its open (dynamic) sizes turn out to be.

        This builds the graph with those sizes set to 1, and then to 2, so it can miss an error.
        """
        if self.settings & self.inputs.keys() or any(s is None for _, s in self.inputs.values()):
            return
        errors = []
        for size in (1, 2):
            arrays = {
                name: np.broadcast_to(0, [n if isinstance(n, int) else size for n in shape or ()])
                for name, (_, shape) in self.inputs.items()
            }
            try:
                self.graph(arrays)
                return
            except RangeError:  # an axis is out of range, which no choice of sizes can change
                raise
            except ArgumentError as error:
                errors.append(error)
        # An error about sizes quotes the shapes. If both trials give the same message, the open
        # sizes are not the cause.
        if str(errors[0]) == str(errors[1]):
            raise errors[0]

    def graph(self, arrays: Mapping[str, NDArray[Any]] | None = None) -> "Graph":
        """Build the graph for the shapes and settings of `arrays`, or for the declared inputs."""
        with _naming(self._name):
            graph = self._new_graph()
            known = dict(self._constants)  # the tensors whose elements are known
            values: dict[str, Value] = {}
            for name, shape in self._shapes(arrays).items():
                with _naming(f"input {name!r}"):
                    values[name] = graph.input(name, shape, self.declared[name][0])
                known.pop(name, None)
                if arrays and name in self.settings:
                    known[name] = arrays[name]

            def value_of(name: str) -> Value:
                if name not in values:
                    values[name] = graph.constant(to_oarlock(known[name]))
                return values[name]

            for node, attributes in self._nodes:
                with _naming(_title(node)):
                    call = Call(graph, node, attributes, self._opsets.get("", 0), value_of, known)
                    for name, result in zip(node.output, self._convert(call), strict=False):
                        (values if isinstance(result, Value) else known)[name] = result
            taken = set(graph._core.inputs)
            for place, name in enumerate(self.outputs):
                with _naming(f"output {name!r}"):
                    port = f"{name}'" if name in taken else name  # an input may be an output too
                    while port in taken:
                        port += str(place)
                    taken.add(port)
                    graph.output(port, value_of(name))
            return graph

    def _shapes(self, arrays: Mapping[str, NDArray[Any]] | None) -> dict[str, list[int | None]]:
        if arrays is not None:
            for name, array in arrays.items():
                shape = self.declared[name][1]
                if shape is not None and (
                    len(shape) != array.ndim
                    or any(
                        isinstance(n, int) and n != m
                        for n, m in zip(shape, array.shape, strict=True)
                    )
                ):
                    raise ArgumentError(f"{name}: expected shape {shape}, got {list(array.shape)}")
            return {name: list(array.shape) for name, array in arrays.items()}
        shapes = {name: shape for name, (_, shape) in self.inputs.items()}
        sizes = [n for shape in shapes.values() for n in ([None, None] if shape is None else shape)]
        if sizes.count(None) + len({n for n in sizes if isinstance(n, str)}) > 1:
            raise ArgumentError(f"expected at most one open size, the batch, got shapes {shapes}")
        return {
            name: [n if isinstance(n, int) else None for n in shape or ()]
            for name, shape in shapes.items()
        }

    def _convert(self, call: Call) -> list[Any]:
        node = call.node
        if node.domain != DOMAIN:
            results = OPERATORS[node.op_type](call)
            return results if isinstance(results, list) else [results]
        # The node's ONNX function says which of the op's operands are present. If the model has no
        # such function, they come in the op's declared order.
        op = _OURS[node.op_type.partition(VARIANT)[0]]
        declared = [[operand.name for operand in side] for side in (op.inputs, op.outputs)]
        inputs, outputs = self._operands.get(node.op_type, declared)
        if len(node.input) > len(inputs) or len(node.output) > len(outputs):
            raise ArgumentError(f"expected inputs {inputs} and outputs {outputs}, got more")
        if unknown := set(inputs) - set(declared[0]) | call.attributes.keys() & {"outputs"}:
            raise UnsupportedError(f"expected inputs from {declared[0]}, got {sorted(unknown)}")
        tensors = {key: call.input(i) for i, key in enumerate(inputs) if call.has(i)}
        options = {k: v.item() if hasattr(v, "item") else v for k, v in call.attributes.items()}
        wanted = [key for key, name in zip(outputs, node.output, strict=False) if name]
        made = call.graph.op(op.name, outputs=wanted, **tensors, **options)
        results = dict(zip(wanted, made, strict=True)) if wanted else {}
        # If the stored function gives an output in 16 bits and the op gives float32, cast it, so
        # that the model keeps the output types that it was saved with.
        for key, dtype in self._narrowed.get(node.op_type, {}).items():
            if key in results and results[key].dtype == "float32":
                results[key] = call.graph.op("cast", results[key], dtype=dtype)
        return [results.get(key) for key in outputs]


def _narrowed_outputs(function: onnx.FunctionProto) -> dict[str, str]:
    """Return the outputs that the body ends by casting to 16 bits, and the type of each."""
    halves = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    types: dict[str, str] = {}
    for node in function.node:
        if node.op_type == "Cast":
            found = [dtype_of(a.i) for a in node.attribute if a.name == "to" and a.i in halves]
        else:
            found = [types[x] for x in node.input if node.op_type == "Identity" and x in types]
        types.update(zip(node.output, found, strict=False))
    return {name: types[name] for name in function.output if name in types}


def _type_of(value: onnx.ValueInfoProto) -> tuple[str, list[int | str | None] | None]:
    if not value.type.HasField("tensor_type"):
        raise UnsupportedError("expected a tensor, got another type")
    tensor = value.type.tensor_type
    shape = [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else size.dim_param or None
        for size in tensor.shape.dim
    ]
    return dtype_of(tensor.elem_type), shape if tensor.HasField("shape") else None
