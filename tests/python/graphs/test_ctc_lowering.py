"""CTC's lowering rule against the reference, as PyTorch's ops, where the graphs' cases stop."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import oarlock.torch as ot
from oarlock import _core
from oarlock.graph import Graph
from oarlock.torch._primitives import run_lowered

each_op = pytest.mark.parametrize("name", ["ctc_loss", "ctc_loss_with_logits"])


def lowered(name, inputs, **options):
    return run_lowered(_core.ops[name], inputs, options, (True, True), False)


def reference(name, inputs, **options):
    return _core.ops[name].run(inputs, options, (True, True), False, None, "reference", None, False)


def draw(rng, frames, batch, classes, room, blank, concatenated):
    counts = rng.integers(room + 1, size=batch)
    targets = (blank + rng.integers(1, classes, size=(batch, room))) % classes
    if concatenated:
        targets = targets[np.arange(room) < counts[:, None]]
    lengths = np.maximum(*rng.integers(frames + 1, size=(2, batch)))
    scores = 2 * rng.standard_normal((frames, batch, classes))
    return tuple(map(torch.tensor, (scores, targets, lengths, counts)))


@each_op
@pytest.mark.parametrize("seed", range(40))
def test_small_batches(name, seed):
    """Among them are no frames, no sequences, no labels, too few frames and special values."""
    rng = np.random.default_rng(seed)
    frames, batch, classes, room = rng.integers([0, 0, 2, 0], [10, 6, 5, 5])
    blank = int(rng.integers(classes))
    inputs = draw(rng, frames, batch, classes, room, blank, concatenated=seed % 2)
    if seed % 4 < 2:
        special = rng.choice(
            [0, -np.inf, np.inf, np.nan], inputs[0].shape, p=[0.8, 0.17, 0.02, 0.01]
        )
        inputs[0].add_(torch.tensor(special))
    options = {"blank": blank, "zero_infinity": seed % 5 < 2}
    options["reduction"] = ["none", "sum", "mean"][seed % 3]
    results, expected = lowered(name, inputs, **options), reference(name, inputs, **options)
    assert_close(results, expected, rtol=1e-12, atol=1e-13, equal_nan=True)


@each_op
def test_float32_errors_do_not_grow_with_the_loss(name):
    scores, targets, _, counts = draw(np.random.default_rng(0), 120, 3, 20, 30, 0, False)
    sequences = (targets, torch.tensor([120, 119, 70]), counts)
    scores = (scores.log_softmax(2) - 100).float()
    loss, gradient = lowered(name, (scores, *sequences), reduction="none")
    exact_loss, exact = reference(name, (scores.double(), *sequences), reduction="none")
    assert_close(loss.double(), exact_loss, rtol=1e-6, atol=0)
    assert_close(gradient.double(), exact, rtol=0, atol=1e-4)


def test_a_confident_prediction_keeps_its_digits():
    logits = 25 * torch.eye(3)[[0, 1, 1, 0, 2, 0]].unsqueeze(1)
    inputs = (logits, torch.tensor([[1, 2]]), torch.tensor([6]), torch.tensor([2]))
    name = "ctc_loss_with_logits"
    for result, exact in zip(lowered(name, inputs), reference(name, inputs), strict=True):
        assert_close(result, exact, rtol=0, atol=1e-5 * exact.abs().max().item())


@each_op
@pytest.mark.parametrize(
    ("targets", "lengths", "counts", "bad"),
    [
        ([[1, 2], [1, 3]], [4, 4], [2, 2], [False, True]),
        ([[1, 2], [-1, 2]], [4, 4], [2, 2], [False, True]),
        ([[1, 0], [1, 0]], [4, 4], [1, 2], [False, True]),
        ([[1, 2], [1, 2]], [5, -1], [2, 2], [True, True]),
        ([[1, 2], [1, 2]], [-(2**63), 2**63 - 1], [2, 2], [True, True]),
        ([[1, 2], [1, 2]], [4, 4], [-1, 3], [True, True]),
        ([[1, 2], [1, 2]], [-(2**63), 4], [-(2**63), 2**63 - 1], [True, True]),
        ([1, 2, 1], [4, 4], [1, 1], [True, True]),
        ([1, 2, 1], [4, 4], [4, -1], [True, True]),
        ([1, 1, 2, 1, 2, 1, 2**40], [4, 4], [1, 6], [False, True]),  # beyond the frames
    ],
)
def test_a_bad_label_or_length_gives_nan(name, targets, lengths, counts, bad):
    inputs = (torch.randn(4, 2, 3), *map(torch.tensor, (targets, lengths, counts)))
    with pytest.raises(IndexError):
        reference(name, inputs)
    loss, gradient = lowered(name, inputs, reduction="none", zero_infinity=True)
    assert loss.isnan().tolist() == gradient.isnan().all(2).all(0).tolist() == bad


def test_an_unknown_number_of_frames_is_an_error():
    pytest.importorskip("onnx")
    graph = Graph()
    lengths, targets = graph.input("n", [2], "int64"), graph.input("y", [2, 3], "int64")
    scores = graph.input("x", [None, 2, 5], "float32")
    graph.output("loss", graph.op("ctc_loss", scores, targets, lengths, lengths))
    with pytest.raises(ValueError, match="ctc_loss: expected a known number of frames"):
        graph.to_onnx()


@each_op
def test_second_derivatives(name):
    """One class is masked, one sequence has no label, and one has NaN past its last frame."""
    targets, counts = torch.tensor([[1, 1], [2, 1], [1, 2]]), torch.tensor([2, 2, 0])
    offsets = torch.zeros(5, 3, 3, dtype=torch.float64)
    offsets[1, 0, 2], offsets[2, 1, 1], offsets[3:, 1] = -torch.inf, -torch.inf, torch.nan

    def loss(x):
        return getattr(ot, name)(x + offsets, targets, [5, 3, 4], counts, reduction="none")

    x = torch.randn(5, 3, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(loss, x, fast_mode=True)
