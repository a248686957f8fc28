"""`oarlock.torch`'s CTC takes what PyTorch's takes. test_ctc.py has the kernels' numerics."""

import pytest
import torch
import torch.nn.functional as F
from calls import results_and_gradients
from torch.testing import assert_close

import oarlock.torch as ot

PADDED = torch.tensor([[1, 1, 2], [3, 0, 0], [0, 0, 0]])
FRAMES, COUNTS = [7, 4, 5], [3, 1, 0]
LENGTHS = torch.tensor(FRAMES), torch.tensor(COUNTS)
FORMS = {
    "tensors": (PADDED, *LENGTHS),
    "tuples": (PADDED, tuple(FRAMES), tuple(COUNTS)),
    "lists of tensors": (PADDED, *map(list, LENGTHS)),
    "concatenated int32": (PADDED[PADDED > 0].int(), *[t.int() for t in LENGTHS]),
    "float labels": (PADDED.float(), FRAMES, COUNTS),
    "columns of int16": (PADDED, *[t[:, None].short() for t in LENGTHS]),
}


def after_softmax(ctc_loss):
    return lambda x, *rest, **options: ctc_loss(x.log_softmax(-1), *rest, **options)


stock = after_softmax(F.ctc_loss)
each_loss = pytest.mark.parametrize(
    "ours", [after_softmax(ot.ctc_loss), ot.ctc_loss_with_logits], ids=["log_probs", "logits"]
)
each_reduction = pytest.mark.parametrize("reduction", ["none", "sum", "mean"])


def logits(*shape, dtype=torch.float64):
    return torch.randn(shape or (7, 3, 4), dtype=dtype, requires_grad=True)


def assert_same(ours, x, *rest, **options):
    results = [
        results_and_gradients(lambda x, f=f: f(x, *rest, **options), [x]) for f in (ours, stock)
    ]
    assert_close(*results, rtol=1e-12, atol=1e-12)


@each_loss
@each_reduction
@pytest.mark.parametrize("form", FORMS)
def test_targets_and_lengths(ours, reduction, form):
    assert_same(ours, logits(), *FORMS[form], reduction=reduction)


@each_loss
@each_reduction
def test_one_sequence_without_a_batch(ours, reduction):
    x, targets = logits(7, 4), torch.tensor([0, 2, 2])
    for lengths in [(torch.tensor(6), torch.tensor(3)), ((6,), (3,))]:
        assert_same(ours, x, targets, *lengths, blank=3, reduction=reduction)
    assert torch.equal(
        ours(x, targets, 6, 3, 3, reduction), ours(x, targets, [6], [3], 3, reduction)
    )


@each_loss
def test_zero_infinity(ours):
    assert_same(ours, logits(), PADDED, [3, 4, 5], COUNTS, zero_infinity=True)


def test_the_gradient_is_true_for_rows_that_are_not_normalised():
    assert torch.autograd.gradcheck(lambda x: ot.ctc_loss(x, PADDED, *LENGTHS), [logits()])


@pytest.mark.parametrize("scale", [1, 0.25, 1024])
def test_early_gradients_of_batch_first_logits(scale):
    x = logits(3, 7, 400, dtype=torch.float32)
    (gradient,) = torch.autograd.grad(
        scale * ot.ctc_loss_with_logits(x.transpose(0, 1), PADDED, *LENGTHS), x
    )
    (expected,) = torch.autograd.grad(
        scale * stock(x.double().transpose(0, 1), PADDED, *LENGTHS), x
    )
    assert gradient.is_contiguous()
    assert_close(gradient, expected, rtol=2e-6, atol=0)


@pytest.mark.parametrize("function", [ot.ctc_loss, ot.ctc_loss_with_logits])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_gives_a_float32_loss(function, dtype):
    x = logits(dtype=dtype)
    assert function(x, PADDED, *LENGTHS).dtype == dtype
    with torch.autocast("cpu", dtype):
        loss = function(x, PADDED, *LENGTHS)
    assert torch.equal(loss, function(x.float(), PADDED, *LENGTHS))
    assert torch.autograd.grad(loss, x)[0].dtype == dtype


@pytest.mark.parametrize("form", ["tensors", "tuples"])
def test_one_compiled_graph_of_dynamic_sizes(form):
    torch.compiler.reset()
    compiled = torch.compile(
        ot.ctc_loss_with_logits, fullgraph=True, dynamic=True, backend="aot_eager"
    )
    for frames in (7, 9):
        assert_same(compiled, logits(frames, 3, 4), *FORMS[form], reduction="none")


def test_errors_use_the_functions_own_names():
    with pytest.raises(ValueError, match=r"^ctc_loss: log_probs: expected shape .*, got \[4\]$"):
        ot.ctc_loss(logits(4), PADDED, *LENGTHS)
    with pytest.raises(TypeError, match=r"^ctc_loss_with_logits: logits: expected float64"):
        ot.ctc_loss_with_logits(logits().long(), PADDED, *LENGTHS)
    with pytest.raises(TypeError, match=r"^ctc_loss: input_lengths: expected .*, got float$"):
        ot.ctc_loss(logits(), PADDED, [7.0, 4.0, 5.0], COUNTS)
    with pytest.raises(IndexError, match=r"^ctc_loss: targets: .* blank, got 0 for sequence 1$"):
        ot.ctc_loss(logits(), PADDED, FRAMES, [3, 2, 0])
