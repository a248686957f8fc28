"""Models on ONNX Runtime and OpenVINO, which read and write the caller's tensors."""

import functools
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from bench.harness.case import Call


@dataclass(frozen=True)
class Node:
    """An ONNX operator and its attributes."""

    op: str
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def model(self, shape: Sequence[int]) -> bytes:
        from onnx import TensorProto, helper

        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy")
        node = helper.make_node(self.op, ["x"], ["y"], **self.attributes)
        model = helper.make_model(
            helper.make_graph([node], self.op, [x], [y]),
            opset_imports=[helper.make_opsetid("", 20)],
            ir_version=9,
        )
        return bytes(model.SerializeToString())


def on_onnx_runtime(node: Node, x: Tensor, out: Tensor) -> list[Call]:
    return model_on_onnx_runtime(node.model(x.shape), {"x": x}, {"y": out})


def model_on_onnx_runtime(
    model: bytes, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]
) -> list[Call]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for bind, tensors in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
        for name, tensor in tensors.items():
            bind(name, "cpu", 0, tensor.numpy().dtype, tensor.shape, tensor.data_ptr())

    def call() -> list[Tensor]:
        session.run_with_iobinding(binding)
        return list(outputs.values())

    return [call]


def on_openvino(node: Node, x: Tensor, out: Tensor) -> list[Call]:
    openvino, core = _openvino()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # its default is 16 bits where the processor has them
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_HYPER_THREADING": True,  # else it may use fewer threads than asked
    }
    model = core.compile_model(core.read_model(node.model(x.shape)), "CPU", settings)
    request = model.create_infer_request()
    request.set_input_tensor(openvino.Tensor(x.numpy(), shared_memory=True))
    request.set_output_tensor(openvino.Tensor(out.numpy(), shared_memory=True))
    # The binding's own method: the Python class around it spends microseconds sorting arguments.
    infer = openvino._pyopenvino.InferRequest.infer

    def call() -> list[Tensor]:
        infer(request, {}, share_outputs=True, decode_strings=False)
        return [out]

    return [call]


@functools.cache
def _openvino() -> tuple[Any, Any]:
    # `import openvino` loads the model converter if it can, and that sends telemetry as it loads.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    return openvino, openvino.Core()
