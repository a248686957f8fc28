"""The ways to run a graph. Each takes a graph and its inputs, and gives the outputs by name."""

import importlib.util
import os

import numpy as np
import onnx
import pytest

import oarlock.onnx_backend

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import


def on_device(device):
    return lambda graph, inputs: graph.compile(device).run(inputs)


def on_openvino(graph, inputs):
    skip_without_openvino()
    return graph.compile("openvino:CPU").run(inputs)


def skip_without_openvino():
    """Only its absence is excused: where it is installed, the build must have used it."""
    if importlib.util.find_spec("openvino") is None:  # importing it would send telemetry
        pytest.skip("OpenVINO is not installed")


def run_on_onnx_runtime(model, inputs):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    results = session.run(None, {name: np.asarray(array) for name, array in inputs.items()})
    return {output.name: result for output, result in zip(model.graph.output, results, strict=True)}


def on_onnx_runtime(graph, inputs):
    model = graph.to_onnx()
    onnx.checker.check_model(model, full_check=True)
    return run_on_onnx_runtime(model, inputs)


def loaded_back(graph, inputs):
    model = graph.to_onnx()
    results = oarlock.onnx_backend.prepare(model.SerializeToString()).run(inputs)
    return {output.name: results[output.name] for output in model.graph.output}


KERNELS = {"cpu": on_device("cpu"), "loaded back": loaded_back}
LOWERED = {"openvino": on_openvino, "onnxruntime": on_onnx_runtime}
ENGINES = KERNELS | LOWERED
each_engine = pytest.mark.parametrize("run", ENGINES.values(), ids=ENGINES)
