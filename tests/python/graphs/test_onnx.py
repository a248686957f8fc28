"""oarlock.onnx_backend: ONNX's own node tests, stored files, and files from strangers."""

import importlib
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F

pytest.importorskip("onnx")

import onnx.backend.test.runner
from engines import run_on_onnx_runtime
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case import node as node_cases

from oarlock import onnx_backend
from oarlock.graph import Graph

STORED = Path(__file__).with_name("head-0.1.onnx")

# The modules of onnx.backend.test.case.node. Importing one makes its cases.
OURS = """
    softmax logsoftmax softmax_cross_entropy_loss negativeloglikelihoodloss reduce_log_sum_exp celu
    clip elu geglu gelu hardsigmoid hardswish leakyrelu mish prelu relu selu shrink sigmoid softplus
    softsign swiglu swish tanh thresholdedrelu
"""
GLUE = "add sub mul div gemm reducesum reducemean reshape flatten constant"


def node_tests():
    """ONNX's runner, on those modules alone: making every operator's cases takes a minute."""
    for module in (OURS + GLUE).split():
        importlib.import_module(f"{node_cases.__name__}.{module}")

    def is_ours(case):
        first = case.model.graph.output[0].type.tensor_type.elem_type
        is_float = "float" in helper.tensor_dtype_to_np_dtype(first).name
        transposes_a_batch = case.name == "test_gemm_high_rank_transpose"
        return is_float and "_expanded" not in case.name and not transposes_a_batch

    cases = list(filter(is_ours, node_cases._NodeTestCases))

    def load(kind):
        return cases if kind == "node" else []

    with mock.patch.object(onnx.backend.test.runner, "load_model_tests", load):
        tests = onnx.backend.test.BackendTest(onnx_backend, __name__).test_cases
    suite = tests["OnnxBackendNodeModelTest"]
    for case in cases:
        delattr(suite, f"{case.name}_cuda")
    return suite, cases


OnnxBackendNodeModelTest, CASES = node_tests()


def test_the_node_tests_cover_the_operators():
    ops = [case.model.graph.node[0].op_type for case in CASES]
    assert len(set(ops)) == len((OURS + GLUE).split())
    assert ops.count("SoftmaxCrossEntropyLoss") >= 34
    assert ops.count("NegativeLogLikelihoodLoss") >= 18


def model_of(nodes, shape=(2, 3, 4), opset=18, initializers=()):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    return helper.make_model(
        helper.make_graph(nodes, "test", [x], [y], list(initializers)),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=8,
    )


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("opset", [1, 11, 13])
@pytest.mark.parametrize("axis", [None, 0, 1, 2])
@pytest.mark.parametrize("shape", [(2, 3, 4), ("n", 3, 4), ("n", None, "k")])
def test_the_axis_of_softmax_in_each_opset(op, opset, axis, shape):
    x = torch.randn(2, 3, 4)
    function = F.softmax if op == "Softmax" else F.log_softmax
    if opset < 13:
        expected = function(x.flatten(1 if axis is None else axis), -1).view_as(x)
    else:
        expected = function(x, -1 if axis is None else axis)
    model = model_of([helper.make_node(op, ["x"], ["y"], axis=axis)], shape, opset)
    (y,) = onnx_backend.run_model(model, [x.numpy()])
    np.testing.assert_allclose(y, expected, rtol=1e-5)


def test_a_standard_model_loads_as_a_graph_and_fuses():
    rng = np.random.default_rng(0)
    constants = {
        "shape": np.array([0, -1]),
        "w": rng.random((5, 12), np.float32),
        "b": rng.random(5, np.float32),
    }
    nodes = [
        helper.make_node("Reshape", ["x", "shape"], ["flat"]),
        helper.make_node("Gemm", ["flat", "w", "b"], ["logits"], transB=1),
        helper.make_node("LogSoftmax", ["logits"], ["log_p"]),
        helper.make_node("NegativeLogLikelihoodLoss", ["log_p", "labels"], ["y"]),
    ]
    tensors = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    model = model_of(nodes, ["n", 3, 4], initializers=tensors)
    model.graph.input.append(helper.make_tensor_value_info("labels", TensorProto.INT64, ["n"]))
    inputs = {"x": rng.random((2, 3, 4), np.float32), "labels": np.array([4, 0])}
    program = Graph.from_onnx(model).compile()
    assert "linear_cross_entropy" in str(program)
    expected = run_on_onnx_runtime(model, inputs)["y"]
    assert program.run(inputs)["y"] == pytest.approx(expected, rel=1e-5)
    assert onnx_backend.prepare(model).run(inputs).y == pytest.approx(expected, rel=1e-5)


def test_run_node():
    (y,) = onnx_backend.run_node(helper.make_node("Relu", ["x"], ["y"]), [np.float32([-1, 2])])
    assert y.tolist() == [0, 2]
    assert not onnx_backend.supports_device("CUDA")


def test_the_stored_file_keeps_opening():
    """It holds cross_entropy(gelu(x) @ w, labels, label_smoothing=0.1), and its gradient for x."""
    x = torch.randn(4, 2, requires_grad=True)
    labels = torch.tensor([2, -100, 0, 1])
    loss = F.cross_entropy(F.gelu(x) @ torch.arange(6.0).view(2, 3), labels, label_smoothing=0.1)
    loss.backward()
    inputs = {"x": x.detach().numpy(), "labels": labels.numpy()}
    ours = onnx_backend.prepare(STORED).run(inputs)
    for results in (ours, run_on_onnx_runtime(onnx.load(STORED), inputs)):
        np.testing.assert_allclose(results["loss"], loss.item(), rtol=1e-5)
        np.testing.assert_allclose(results["gradient"], x.grad, rtol=1e-5, atol=1e-6)


def test_stored_scores_keep_the_16_bits_that_they_declare():
    """It holds float16 token_scores: logprob, entropy * k, and the gradient of logprob for x."""
    stored = STORED.with_name("scores-0.1.onnx")
    x = torch.randn(4, 2).half().double().requires_grad_()
    labels, k = torch.tensor([2, 1, 0, 1]), torch.tensor([1.0, -2.0, 0.5, 3.0]).double()
    log_p = (x @ torch.arange(6.0).double().view(3, 2).T).log_softmax(1)
    logprob = log_p[range(4), labels]
    logprob.backward(k)
    expected = {
        "logprob": logprob,
        "weighted": -(log_p.exp() * log_p).sum(1) * k,
        "gradient": x.grad,
    }
    inputs = {"x": x.detach().half().numpy(), "labels": labels.numpy(), "k": k.half().numpy()}
    for model in (stored, Graph.from_onnx(stored).to_onnx()):
        results = onnx_backend.prepare(model).run(inputs)
        for name, exact in expected.items():
            assert results[name].dtype == np.float16
            np.testing.assert_allclose(results[name], exact.detach(), rtol=2e-3, atol=1e-6)


def test_a_stored_z_loss_does_not_depend_on_the_scale_of_the_weights():
    """It holds a mean cross_entropy with z_loss=0.1, whose body divides that by the weights."""
    stored = onnx_backend.prepare(STORED.with_name("z-loss-0.1.onnx"))
    inputs = {"x": np.zeros((4, 6), np.float32), "t": np.arange(4)}
    for scale in (1, 7):
        loss = stored.run(inputs | {"w": np.full(6, scale, np.float32)})["loss"]
        np.testing.assert_allclose(loss, np.log(6) + 0.1 * np.log(6) ** 2, rtol=1e-6)


def test_new_scores_are_stored_as_float32():
    graph = Graph()
    x, labels = graph.input("x", [None, 2], "float16"), graph.input("labels", [None], "int64")
    graph.output("logprob", graph.token_scores(x, np.eye(2, dtype=np.float16), labels))
    inputs = {"x": np.float16([[0, 12]]), "labels": np.array([0])}
    logprob = onnx_backend.prepare(graph.to_onnx()).run(inputs)["logprob"]
    assert logprob.dtype == np.float32
    np.testing.assert_allclose(logprob, -np.logaddexp(0, 12), rtol=2e-7)


def test_files_keep_their_versions():
    model, stored = Graph.from_onnx(STORED).to_onnx(), onnx.load(STORED)
    assert (model.ir_version, model.opset_import) == (stored.ir_version, stored.opset_import)
    assert all(node.domain == "ai.oarlock" for node in model.graph.node)
    model.opset_import[1].version = 2
    with pytest.raises(ValueError, match=r"expected version 1 of ai\.oarlock, got 2"):
        onnx_backend.prepare(model)


def adding(tensor):
    tensor.name = "w"
    return model_of([helper.make_node("Add", ["x", "w"], ["y"])], initializers=[tensor])


def external():
    tensor = TensorProto(data_type=TensorProto.FLOAT, dims=[1], data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="weights.bin")
    return tensor


def one(op, inputs=("x",), **attributes):
    return model_of([helper.make_node(op, inputs, ["y"], name="first", **attributes)])


REFUSED = {
    "unsupported op": (one("Conv"), r"node 'first' \(Conv\).* the unsupported op Conv"),
    "another domain": (one("Relu", domain="com.example"), r"\(com\.example\.Relu\)"),
    "an op that we lack": (one("conv", domain="ai.oarlock"), "unsupported op conv"),
    "undefined input": (one("Relu", ["z"]), "expected 'z' to be defined"),
    "a cycle": (one("Relu", ["y"]), "expected 'y' to be defined"),
    "missing input": (one("Add"), r"\(Add\): expected a valid model"),
    "unknown attribute": (one("Relu", alpha=1.0), r"\(Relu\): .*alpha"),
    "bad axis": (one("Softmax", axis=7), r"\(Softmax\): axis: .* got 7"),
    "bad option": (one("gelu", domain="ai.oarlock", approximate=3), "gelu: approximate"),
    "future opset": (model_of(one("Relu").graph.node, opset=9999), "got 9999"),
    "an op newer than its opset": (
        model_of(one("Gelu").graph.node, opset=17),
        r"\(Gelu\): expected an opset that has Gelu, got opset 17",
    ),
    "a negative opset": (model_of(one("Relu").graph.node, opset=-1), "got opset -1"),
    "external initializer": (adding(external()), "initializer 'w': .* external data"),
    "external constant": (one("Constant", [], value=external()), r"\(Constant\): .* external data"),
    "sizes without data": (
        adding(TensorProto(data_type=TensorProto.FLOAT, dims=[2**40], raw_data=b"1234")),
        r"initializer 'w': expected the elements of shape \[1099511627776\], got 1",
    ),
    "unsupported type": (adding(numpy_helper.from_array(np.int8([1]))), "'w': .* got int8"),
    "overflowing shape": (model_of(one("Relu").graph.node, [2**62, 8]), r"'x': .* 2\^59 bytes"),
    "empty": (b"", "empty or damaged"),
    "not ONNX": (b"\xff" * 64, "damaged data"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_run_is_named(name):
    model, message = REFUSED[name]
    with pytest.raises((ValueError, TypeError), match=message):
        onnx_backend.prepare(model)
    assert not onnx_backend.is_compatible(model)


@pytest.mark.parametrize("shape", [("n", 3, 4), ("n", "m", None)])
@pytest.mark.parametrize("name", ["undefined input", "a cycle", "bad axis", "bad option"])
def test_open_sizes_do_not_hide_what_cannot_run(name, shape):
    model, message = REFUSED[name]
    model = model_of(model.graph.node, shape)
    with pytest.raises((ValueError, TypeError), match=message):
        onnx_backend.prepare(model)
    assert not onnx_backend.is_compatible(model)


def test_a_model_that_runs_for_some_sizes_is_compatible():
    model = adding(numpy_helper.from_array(np.ones((5, 3), "f4")))
    model = model_of(model.graph.node, ("n", "m"), initializers=model.graph.initializer)
    assert onnx_backend.is_compatible(model)
    shape = numpy_helper.from_array(np.array([21]), "shape")
    model = model_of(one("Reshape", ["x", "shape"]).graph.node, ("n", 3), initializers=[shape])
    assert onnx_backend.is_compatible(model)
    assert onnx_backend.run_model(model, [np.ones((7, 3), "f4")])[0].shape == (21,)


def test_is_compatible_never_raises(tmp_path):
    for model in (tmp_path / "nonesuch.onnx", tmp_path, "\0", None, 7):
        assert onnx_backend.is_compatible(model) is False
    assert onnx_backend.is_compatible(one("Relu"), "CUDA") is False


def test_an_oversized_file_is_not_read(tmp_path):
    path = tmp_path / "large.onnx"
    with path.open("wb") as file:
        file.truncate(3 << 30)  # a hole
    with pytest.raises(ValueError, match=r"large\.onnx': expected at most 2 GiB"):
        onnx_backend.prepare(path)


def test_a_small_file_cannot_ask_for_all_memory():
    def zeros(name, *shape):
        return numpy_helper.from_array(np.zeros(shape, np.float32), name)

    nodes = [
        helper.make_node("MatMul", ["tall", "wide"], ["huge"]),
        helper.make_node("ReduceSum", ["huge"], ["y"]),
    ]
    model = model_of(nodes, [], initializers=[zeros("tall", 2**24, 0), zeros("wide", 0, 2**24)])
    with pytest.raises(MemoryError, match="expected to fit in this machine's"):
        onnx_backend.run_model(model, [np.float32(0)])


def test_damage_anywhere_gives_an_error_or_a_result():
    model = onnx.load(STORED)
    for function in model.functions:
        del function.node[:]  # which the backend does not read
    data, rng = model.SerializeToString(), np.random.default_rng(0)
    inputs = [np.ones((1, 2), np.float32), np.array([0])]

    def is_refused(damaged):
        try:
            onnx_backend.run_model(damaged, inputs)
        except (ValueError, TypeError) as error:
            assert type(error).__module__ == "oarlock._errors"
            return True
        return False

    places = range(len(data))
    changed = [data[:at] + bytes([rng.integers(256)]) + data[at + 1 :] for at in places]
    assert sum(map(is_refused, changed + [data[:at] for at in places])) > len(data)
