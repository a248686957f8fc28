"""Exports a module to ONNX with either of PyTorch's exporters, and runs it on ONNX Runtime."""

import io
import warnings

import onnxruntime
import pytest
import torch

each_exporter = pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "TorchScript"])


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def exported(function, inputs, dynamic, dynamo):
    """Return the file as a function of tensors. `dynamic` has each input's dynamic axes."""
    module, inputs = Calling(function).eval(), tuple(tensor.detach() for tensor in inputs)
    names = [f"input{i}" for i in range(len(inputs))]
    if dynamo:
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in dynamic)
        program = torch.onnx.export(
            module, inputs, input_names=names, dynamic_shapes=(shapes,), dynamo=True, verbose=False
        )
        return as_function(program.model_proto.SerializeToString(), names)
    file, axes = io.BytesIO(), dict(zip(names, map(list, dynamic), strict=True))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it is deprecated, and of each check of a shape
        torch.onnx.export(module, inputs, file, input_names=names, dynamic_axes=axes, dynamo=False)
    return as_function(file.getvalue(), names)


def as_function(model, names):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])

    def run(*inputs):
        given = dict(zip(names, inputs, strict=True))
        feed = {port.name: given[port.name].detach().numpy() for port in session.get_inputs()}
        return [torch.from_numpy(result) for result in session.run(None, feed)]

    return run
