"""Tensors without elements, of sizes that no loop could count through."""

import math

import numpy as np
import onnx
import pytest
import torch
from onnx import helper

import oarlock
import oarlock.onnx_backend
import oarlock.torch as ok
from oarlock import _core
from oarlock.graph import Graph

HUGE = 2**40
SHAPES = [(HUGE, 0), (0, HUGE), (2**20, 2**20, 0), (2**20, 0, 2**20), (2,) * 40 + (0,)]
LOSSES = [
    name
    for name, op in _core.ops.items()
    if "reduction" in op.defaults and op.gradient and not name.startswith(("linear", "ctc"))
]
each_device = pytest.mark.parametrize("device", ["cpu", "reference"])


def empty(*shape):
    return np.empty(shape, "f4")


def loss_and_gradient(name, shape, device, **options):
    graph = Graph()
    x = graph.input("x", shape)
    arrays = {"x": empty(*shape)}
    others = [
        graph.constant(arrays["x"])
        for operand in _core.ops[name].inputs[1:]
        if not operand.optional
    ]
    if name in ("nll_loss", "multi_margin_loss"):
        arrays["labels"] = np.broadcast_to(np.int64(-100), shape[:-1])
        others = [graph.input("labels", shape[:-1], "int64")]
    if name == "multilabel_margin_loss":
        arrays["labels"] = np.empty(shape, "i8")
        others = [graph.input("labels", shape, "int64")]
    if name == "cosine_embedding_loss":
        arrays["labels"] = np.broadcast_to(np.int64(1), shape[:-1])
        others[1] = graph.input("labels", shape[:-1], "int64")
    loss = graph.op(name, x, *others, **options)
    graph.output("loss", loss)
    graph.output("gradient", graph.gradients(loss * 2, x))
    results = graph.compile(device).run(arrays)
    assert results["gradient"].shape == shape
    return results["loss"]


@each_device
@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_gives_what_it_gives_for_a_few_rows(name, device):
    for shape in SHAPES:
        few = tuple(min(size, 3) for size in shape[-3:])
        if name == "multi_margin_loss" and shape[-1] == 0:  # no label could be right
            with pytest.raises(IndexError, match=r"expected a class in \[0, 0\)"):
                loss_and_gradient(name, shape, device)
            continue
        if name in ("cosine_embedding_loss", "triplet_margin_loss") and shape[-1] == 0:
            with pytest.raises(ValueError, match="expected vectors of one element or more"):
                loss_and_gradient(name, shape, device)
            continue
        for reduction in ("sum", "mean"):
            got, expected = (
                loss_and_gradient(name, s, device, reduction=reduction) for s in (shape, few)
            )
            np.testing.assert_equal(got, expected)


@each_device
def test_means_and_sums(device):
    x = empty(HUGE, 0)
    for reduction in ("sum", "mean"):  # each row's loss is a sum of no terms
        assert oarlock.cross_entropy(x, x, reduction=reduction, device=device) == 0
    assert math.isnan(oarlock.cross_entropy(x.T, x.T, device=device))  # the mean of no rows
    assert math.isnan(oarlock.mse_loss(x, x, device=device))
    assert oarlock.mse_loss(x, x, reduction="sum", device=device) == 0
    assert oarlock.kl_div(x, x, reduction="batchmean", device=device) == 0


@each_device
def test_what_does_vary_is_still_checked_and_written(device):
    x = empty(HUGE, 3, 0)
    labels = np.broadcast_to(np.array([-100, -100, 7]), (HUGE, 3))
    with pytest.raises(IndexError, match=r"got 7 at position \[0, 2\]"):
        oarlock.cross_entropy(x, labels, device=device)
    _, of_weight = oarlock.prelu_grad(
        x, x, np.ones((3, 1), "f4"), return_weight_grad=True, device=device
    )
    assert of_weight.tolist() == [[0], [0], [0]]
    assert oarlock.logsumexp(empty(2, 3, 0), device=device).tolist() == [[-math.inf] * 3] * 2


@each_device
def test_the_head(device):
    no_labels = np.empty(0, "i8")
    for x, weight in [(empty(0, 0), empty(HUGE, 0)), (empty(0, HUGE), empty(0, HUGE))]:
        assert math.isnan(oarlock.linear_cross_entropy(x, weight, no_labels, device=device))
        gradients = oarlock.linear_cross_entropy_grad(1.0, x, weight, no_labels, device=device)
        assert gradients[1].shape == weight.shape
        assert oarlock.token_scores(x, weight, no_labels, device=device)[0].shape == (0,)
    x, ignored = empty(HUGE, 0), np.broadcast_to(np.int64(-100), HUGE)
    assert oarlock.linear_cross_entropy(x, x[:0], ignored, reduction="sum", device=device) == 0
    for weight in (empty(0, 0), empty(5, 0), empty(2**10, 0)):
        teacher = {"teacher_input": x, "teacher_weight": weight}
        assert oarlock.linear_kl_div(x, weight, **teacher, device=device) == 0
    teacher = {"teacher_logprobs": x.T, "teacher_indices": np.empty((0, HUGE), "i8")}
    weight = np.ones((5, 2), "f4")
    assert math.isnan(oarlock.linear_kl_div(empty(0, 2), weight, **teacher, device=device))


@each_device
@pytest.mark.parametrize("shape", SHAPES[:4])
def test_the_glue(shape, device):
    graph = Graph()
    x = graph.input("x", shape)
    scale = graph.input("scale", [])
    y = graph.reshape(graph.cast(graph.cast(x, dtype="int32"), dtype="float32"), shape=shape)
    graph.output("sum", graph.sum(y + x * scale))
    graph.output("mean", mean := graph.mean(x * scale))
    graph.output("of_scale", graph.gradients(mean, scale))
    graph.output("rows", graph.sum(x, axis=shape.index(max(shape))))
    graph.output("product", x @ graph.constant(empty(shape[-1], 0)))
    results = graph.compile(device).run({"x": empty(*shape), "scale": 2.0})
    assert (results["sum"], results["of_scale"]) == (0, 0) and math.isnan(results["mean"])
    assert results["rows"].size == results["product"].size == 0


@pytest.mark.parametrize(
    ("op", "expected"), [("ReduceSum", 0), ("ReduceMean", math.nan), ("ReduceLogSumExp", -math.inf)]
)
@pytest.mark.parametrize("shape", SHAPES[:4])
def test_a_tiny_onnx_file(op, expected, shape):
    x = onnx.TensorProto(name="x", data_type=onnx.TensorProto.FLOAT, dims=shape)
    node = helper.make_node(op, ["x"], ["y"], keepdims=0)
    graph = helper.make_graph([node], "g", [], [helper.make_empty_tensor_value_info("y")], [x])
    data = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()
    assert len(data) < 100
    np.testing.assert_equal(oarlock.onnx_backend.run_model(data, [])[0], np.float32(expected))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_with_autograd(dtype):
    x = torch.empty(HUGE, 0, dtype=dtype, requires_grad=True)
    loss = ok.cross_entropy(x, x.detach())
    assert loss == 0
    assert torch.autograd.grad(loss, x)[0].shape == x.shape
    loss = ok.linear_cross_entropy(x[:0], x, torch.empty(0, dtype=torch.int64), reduction="sum")
    assert loss == 0
    assert torch.autograd.grad(loss, x)[0].shape == x.shape
