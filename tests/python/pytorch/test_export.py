"""`torch.onnx.export`, checked by running the file on ONNX Runtime."""

from functools import partial

import pytest
import torch
from calls import CALLS, arguments, as_list
from exporting import Calling, as_function, each_exporter, exported
from torch.testing import assert_close

import oarlock.torch as ot
from oarlock.torch import _activations

QUICK = ("silu in place", "token_scores")
INF = torch.inf
BATCHED = [name for name in CALLS if not name.startswith("ctc")]  # whose rows are not frames


def assert_same_results(run, function, inputs):
    expected = as_list(function(*inputs))
    assert_close(run(*inputs), expected, rtol=2e-5, atol=2e-5, equal_nan=True)


@each_exporter
@pytest.mark.parametrize(
    "name",
    [name if name in QUICK else pytest.param(name, marks=pytest.mark.full) for name in BATCHED],
)
def test_onnx_with_a_dynamic_batch(name, dynamo):
    function = CALLS[name][0]
    example, larger = (arguments(name, torch.float32, rows) for rows in (4, 7))
    dynamic = [
        [d for d in range(a.dim()) if a.shape[d] != b.shape[d]]
        for a, b in zip(example, larger, strict=True)
    ]
    run = exported(function, example, dynamic, dynamo)
    for inputs in (example, larger, arguments(name, torch.float32, 1)):
        assert_same_results(run, function, inputs)


def every_activation(x):
    names = [name for name in _activations.__all__ if name not in ("prelu", "threshold")]
    return [ot.threshold(x, 0.5, 2.0), *(getattr(ot, name)(x) for name in names)]


def other_losses(x):
    y, p = x.flip(0), x.sigmoid()
    names = ["l1_loss", "smooth_l1_loss", "huber_loss", "soft_margin_loss", "poisson_nll_loss"]
    losses = [getattr(ot, name)(x, y) for name in names]
    return [*losses, ot.hinge_embedding_loss(x, y.sign()), ot.log_loss(p, p.flip(0))]


@pytest.mark.full
@each_exporter
@pytest.mark.parametrize("function", [every_activation, other_losses])
def test_onnx_of_the_other_functions(function, dynamo):
    run = exported(function, [torch.randn(2, 3)], [[0, 1]], dynamo)
    assert_same_results(run, function, [3 * torch.randn(9, 7)])
    assert_same_results(run, function, [torch.tensor([[0, 1e4, -1e4, INF, -INF, torch.nan]])])


@each_exporter
def test_onnx_with_every_size_dynamic(dynamo):
    def function(x, labels):
        loss = ot.cross_entropy(ot.glu(x.repeat(1, 2, 1), 1), labels, label_smoothing=0.1)
        return loss, ot.mse_loss(x, x.sin()), *ot.top_k(x, 2), ot.sample(x, temperature=0)

    # The TorchScript exporter is usually given a batch of 1, which must not stay in a mean.
    rows = 2 if dynamo else 1
    example = [torch.randn(rows, 3, 4), torch.randint(3, (rows, 4))]
    run = exported(function, example, [[0, 1, 2], [0, 1]], dynamo)
    assert_same_results(run, function, [torch.randn(5, 6, 7).round(), torch.randint(6, (5, 7))])


@pytest.mark.full
def test_onnx_with_dynamic_classes_beside_a_fixed_weight():
    def function(x, labels):
        return ot.cross_entropy(x, labels, torch.arange(1.0, 4), label_smoothing=0.1)

    run = exported(function, [torch.randn(2, 3), torch.arange(2)], [[0, 1], [0]], True)
    assert_same_results(run, function, [torch.randn(5, 3), torch.randint(3, (5,))])


@pytest.mark.full
@each_exporter
@pytest.mark.parametrize("function", [ot.ctc_loss, ot.ctc_loss_with_logits])
def test_onnx_of_ctc(function, dynamo):
    def inputs(batch):
        lengths = [torch.randint(3, 5, (batch,)), torch.randint(3, (batch,))]
        return [torch.randn(4, batch, 5), torch.randint(1, 5, (batch, 2)), *lengths]

    # The frames are unrolled. TorchScript cannot fix their number without fixing the batch too.
    run = exported(function, inputs(3), [[1], [0], [0], [0]] if dynamo else [[]] * 4, dynamo)
    assert_same_results(run, function, inputs(6 if dynamo else 3))
    if dynamo:
        with pytest.raises(RuntimeError, match="expected a known number of frames"):
            exported(function, inputs(3), [[0], [], [], []], dynamo)


def test_onnx_of_a_program_that_was_exported_before():
    x = torch.randn(3, 4)
    program = torch.export.export(Calling(partial(ot.softmax, dim=1)), (x,))
    assert torch.ops.oarlock.softmax.default in [node.target for node in program.graph.nodes]
    model = torch.onnx.export(program, input_names=["x"], dynamo=True, verbose=False).model_proto
    assert_close(as_function(model.SerializeToString(), ["x"])(x), [x.softmax(1)])


@each_exporter
def test_onnx_has_no_random_sample(dynamo):
    with pytest.raises(
        (NotImplementedError, RuntimeError), match="sample: temperature: expected 0"
    ):
        exported(partial(ot.sample, seed=1), [torch.randn(2, 3)], [[]], dynamo)
