"""ONNX's `Backend` interface."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper
from onnx.backend import base

from oarlock._errors import ArgumentError, UnsupportedError
from oarlock.graph import Graph, Program
from oarlock.graph._onnx.reader import Model, Source
from oarlock.graph._onnx.tensors import from_oarlock, to_oarlock


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    __module__ = "oarlock.onnx_backend"

    def __init__(self, model: Source) -> None:
        self._model = Model(model, Graph)
        self._results = base.namedtupledict("Outputs", self._model.outputs)
        self._general: Program | None = None
        self._latest: tuple[object, Program] | None = None
        if self._model.is_fixed():
            self._general = self._model.graph().compile()
        else:
            # A single open (dynamic) size becomes the graph's batch. A model that leaves more than
            # that unknown is compiled in `run`, for the inputs that it is given.
            try:
                self._general = self._model.graph().compile()
            except ArgumentError:
                self._model.check_for_any_sizes()

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take arrays in the model's order or by name, and return its outputs as NumPy arrays."""
        arrays = self._by_name(inputs)
        program = self._general
        if program is None or arrays.keys() != self._model.inputs.keys():
            program = self._compiled_for(arrays)
        results = program.run({name: to_oarlock(array) for name, array in arrays.items()})
        return self._results(*map(from_oarlock, results.values()))

    def _by_name(self, inputs: Any) -> dict[str, NDArray[Any]]:
        names = list(self._model.inputs)
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(names):
                raise ArgumentError(f"run: inputs: expected {names}, got {len(listed)} arrays")
            inputs = dict(zip(names, listed, strict=True))
        if not set(names) <= inputs.keys() <= self._model.declared.keys():
            raise ArgumentError(f"run: inputs: expected {names}, got {list(inputs)}")
        return {name: np.asarray(array) for name, array in inputs.items()}

    def _compiled_for(self, arrays: dict[str, NDArray[Any]]) -> Program:
        key = {
            name: (array.dtype, array.shape, name in self._model.settings and array.tobytes())
            for name, array in arrays.items()
        }
        latest = self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = key, self._model.graph(arrays).compile()
        return latest[1]


class Backend(base.Backend):
    """Oarlock as an ONNX backend. Its one device is "CPU"."""

    __module__ = "oarlock.onnx_backend"

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device in ("CPU", "CPU:0")

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` takes the model. It never raises: `prepare` says what is wrong."""
        try:
            cls.prepare(model, device)
        except Exception:  # ONNX, Protocol Buffers and the file system each have their own kinds
            return False
        return True

    @classmethod
    def prepare(cls, model: Source, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Check and compile a model. What cannot run raises an error that names it."""
        if not cls.supports_device(device):
            raise UnsupportedError(f'onnx_backend: device: expected "CPU", got {device!r}')
        return BackendRep(model)

    @classmethod
    def run_model(
        cls, model: Source, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Run one operator, as of the opset `opset_version`, or else the newest."""
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise ArgumentError(f"run_node: inputs: expected {names}, got {len(inputs)} arrays")
            inputs = dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(array) for name, array in inputs.items()}
        described = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in arrays.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        model = helper.make_model(
            helper.make_graph([node], node.op_type, described, outputs),
            opset_imports=[helper.make_opsetid("", opset)],
        )
        return cls.run_model(model, arrays, device)
