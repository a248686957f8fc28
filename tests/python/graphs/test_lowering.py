"""Every op, forward and gradient, on the kernels, on OpenVINO and on ONNX Runtime."""

import re

import numpy as np
import pytest

pytest.importorskip("onnx")

from engines import ENGINES, LOWERED, each_engine, on_openvino
from graph_cases import FORWARD_OPS, graph_of, graph_of_scaling, graph_of_shards

from oarlock import _core
from oarlock.graph import Graph

inf, nan = np.inf, np.nan
R = [0, 1, 2]
# Relative, and absolute for the differences that gradients and losses are.
TOLERANCES = {"float64": (1e-12, 1e-13), "float32": (1e-5, 2e-6), "float16": (4e-3, 4e-3)}


def assert_agrees(run, graph, inputs, dtype):
    expected = graph.compile("reference").run(inputs)
    results = run(graph, inputs)
    assert list(results) == list(expected)
    rtol, atol = TOLERANCES[dtype]
    for name, result in results.items():
        np.testing.assert_allclose(result, expected[name], rtol, atol, err_msg=name, strict=True)


@each_engine
@pytest.mark.parametrize("op", FORWARD_OPS)
def test_every_op_agrees_with_the_reference(op, run):
    assert_agrees(run, *graph_of(op), "float32")


@each_engine
def test_the_ops_on_shards_agree_with_the_reference(run):
    assert_agrees(run, *graph_of_shards(), "float32")


@each_engine
def test_scale_gradient_agrees_with_the_reference(run):
    assert_agrees(run, *graph_of_scaling(), "float32")


@pytest.mark.full
@pytest.mark.parametrize(
    ("engine", "dtype"),
    [("onnxruntime", "float64"), ("onnxruntime", "float16"), ("openvino", "float16")],
)
@pytest.mark.parametrize("op", FORWARD_OPS)
def test_other_dtypes(op, engine, dtype):
    assert_agrees(ENGINES[engine], *graph_of(op, dtype, every_case=False), dtype)


def test_those_cases_lower_every_op():
    """An op without a rule fails to export."""
    graphs = [*(graph_of(op)[0] for op in FORWARD_OPS), graph_of_shards()[0]]
    graphs.append(graph_of_scaling()[0])
    functions = (function for graph in graphs for function in graph.to_onnx().functions)
    lowered = {re.sub(r"__\d+$", "", function.name) for function in functions}
    assert set(_core.ops) - lowered == {"top_k", "sample"}


def cross_entropy(run, logits, target, **options):
    logits, target = np.array(logits, np.float32), np.array(target)
    target = target.astype(np.float32) if target.dtype == np.float64 else target
    graph = Graph()
    x = graph.input("x", [None, logits.shape[1]])
    y = graph.input("y", [None, *target.shape[1:]], target.dtype)
    loss, softmax = graph.cross_entropy(x, y, outputs=["loss", "softmax"], **options)
    graph.output("loss", loss)
    graph.output("softmax", softmax)
    graph.output("gradient", graph.gradients(loss, x))
    return run(graph, {"x": logits, "y": target})


each_lowering = pytest.mark.parametrize("run", LOWERED.values(), ids=LOWERED)
P = [0.09003057, 0.24472847, 0.66524096]
WEIGHTS = np.array([1, 1, 3], np.float32)
HARD_CASES = {
    "0 times -inf": ([[1, -inf, 0]], [[1.0, 0, 0]], {}, 0.3132617, [[-0.2689414, 0, 0.2689414]]),
    "masked class": ([[1, -inf, 0]], [0], {}, 0.3132617, [[-0.2689414, 0, 0.2689414]]),
    "ignored in range": (
        [[nan, inf, 0], R], [1, 2], {"ignore_index": 1}, 0.407606, [[0] * 3, [*P[:2], P[2] - 1]],
    ),
    "all ignored": ([R], [-100], {}, nan, [[0, 0, 0]]),
    "void label": ([R] * 3, [0, 2, 255], {"ignore_index": 255, "weight": WEIGHTS}, 0.907606, None),
    "targets not summing to 1": ([[0, 0]], [[1.0, 1.0]], {}, 1.386294, [[0, 0]]),
    "confident": ([[20, 0]], [0], {}, 2.061154e-9, [[-2.061154e-9, 2.061154e-9]]),
    "confident, soft": ([[20, 0]], [[1.0, 0]], {}, 2.061154e-9, [[-2.061154e-9, 2.061154e-9]]),
    "large offset": ([[3e7] * 3], [0], {}, np.log(3), [[-2 / 3, 1 / 3, 1 / 3]]),
    "very wrong": ([[0, -200]], [1], {}, 200, [[1, -1]]),
    "smoothing over a masked class": ([[0, -inf]], [0], {"label_smoothing": 0.1}, inf, None),
    "masked under a cap": ([[0, 0, -inf]], [0], {"softcap": 3}, np.log(2), [[-0.5, 0.5, 0]]),
    "only masked classes": ([[-inf, -inf]], [0], {}, nan, [[nan, nan]]),
    "+inf": ([[inf, 0]], [0], {}, nan, [[nan, nan]]),
}  # fmt: skip


@each_lowering
@pytest.mark.parametrize("case", HARD_CASES)
def test_lowered_cross_entropy(case, run):
    logits, target, options, loss, gradient = HARD_CASES[case]
    results = cross_entropy(run, logits, target, **options)
    np.testing.assert_allclose(results["loss"], loss, rtol=1e-5)
    if gradient is not None:
        np.testing.assert_allclose(results["gradient"], gradient, rtol=1e-5)


def test_the_lowered_gradient_comes_from_the_saved_softmax():
    def nodes(graph, inputs):
        return graph.to_onnx().graph.node

    forward, backward = cross_entropy(nodes, [R], [0])
    assert (forward.op_type, backward.op_type) == (
        "cross_entropy",
        "cross_entropy_grad_from_softmax",
    )
    assert "softmax" in forward.output
    assert "softmax" in backward.input
    assert "x" not in backward.input


@pytest.mark.parametrize("label", [-4, 3, 2**32 + 1])
def test_a_bad_label_raises_or_makes_its_row_nan(label):
    results = cross_entropy(ENGINES["onnxruntime"], [R, R], [2, label])
    assert np.isnan(results["loss"])
    assert np.isnan(results["gradient"][1]).all()
    with pytest.raises(IndexError, match=rf"cross_entropy: target: .* got {label} at position"):
        cross_entropy(on_openvino, [R, R], [2, label])


@each_lowering
def test_tails_are_accurate_in_relative_terms(run):
    graph = Graph()
    x = graph.input("x", [None])
    for op in ("sigmoid", "gelu", "silu", "softplus", "mish", "elu", "logsigmoid", "tanhshrink"):
        graph.output(op, graph.op(op, x))
    inputs = {"x": np.array([-18, -6, -2.1, -1.9, -0.26, -0.24, -1e-5, 1e-3, 7.9, 18], np.float32)}
    expected = graph.compile("reference").run(inputs)
    for op, result in run(graph, inputs).items():
        np.testing.assert_allclose(result, expected[op], rtol=1e-5, atol=1e-37, err_msg=op)


@pytest.mark.parametrize(
    ("engine", "batch"), [(e, n) for e in ENGINES for n in (0, 1, 5) if (e, n) != ("openvino", 0)]
)
def test_the_glue(engine, batch):
    graph, rng = Graph(), np.random.default_rng(0)
    x = graph.input("x", [None, 2, 3])
    w = graph.input("w", [4, 3])
    count = graph.cast(graph.input("count", [], "int32"), dtype="float32")
    y = graph.reshape(x @ w.T, shape=[-1, 4]) / (2 + graph.mean(w * w, axis=1)) - count
    total = graph.sum(y * graph.sum(y, axis=0, keepdims=True))
    graph.output("y", y)
    graph.output("y again", y)
    graph.output("x itself", x)
    graph.output("a constant", graph.constant(np.arange(3)))
    graph.output("flags", graph.cast(y, dtype="bool"))
    for name, gradient in zip("xw", graph.gradients(total, [x, w]), strict=True):
        graph.output(f"gradient of {name}", gradient)
    graph.input("unused", [2])
    inputs = {
        "x": rng.random((batch, 2, 3), np.float32),
        "w": rng.random((3, 4), np.float32).T,
        "count": np.array(-3, np.int32),
        "unused": np.zeros(2, np.float32),
    }
    assert_agrees(ENGINES[engine], graph, inputs, "float32")


@pytest.mark.parametrize(
    ("size", "dtype", "message"),
    [
        (2, "float64", "compile: openvino: expected no float64"),
        (0, "float32", r"compile: openvino: expected no empty tensor.* got float32\[0\]"),
        (None, "float32", "run: openvino: expected no empty tensor.* got a batch of 0"),
    ],
)
def test_openvino_refuses_what_it_would_get_wrong(size, dtype, message):
    graph = Graph()
    graph.output("y", graph.mean(graph.input("x", [size], dtype)))
    with pytest.raises(ValueError, match=message):
        on_openvino(graph, {"x": np.zeros(0, dtype)})
