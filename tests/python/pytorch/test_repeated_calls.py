"""From its third time on, a call of one form reuses a plan. Nothing but the time may show it."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import oarlock.torch as ot

ENOUGH_FOR_A_PLAN = 4
LABELS = torch.arange(6) % 4

CALLS = {
    "relu": lambda m, x: m.relu(x),
    "leaky_relu": lambda m, x: m.leaky_relu(x, 0.25),
    "another slope": lambda m, x: m.leaky_relu(x, 0.5),
    "prelu": lambda m, x: m.prelu(x, x[0]),
    "glu": lambda m, x: m.glu(x),
    "softmax": lambda m, x: m.softmax(x, 0),
    "another axis": lambda m, x: m.softmax(x, 1),
    "mse_loss": lambda m, x: m.mse_loss(x, x.detach().flip(0)),
    "unreduced": lambda m, x: m.mse_loss(x, x.flip(0), reduction="none"),
    "cross_entropy": lambda m, x: m.cross_entropy(x, LABELS),
    "weighted": lambda m, x: m.cross_entropy(x, LABELS, x[0].detach().abs()),
    "nll_loss": lambda m, x: m.nll_loss(x, LABELS, reduction="none"),
}
INPUTS = [
    lambda: torch.randn(6, 4),
    lambda: torch.randn(6, 4, dtype=torch.float64),
    lambda: torch.randn(4, 6).T,
    lambda: torch.randn(7, 5)[1:, 1:],
    lambda: torch.randn(1, 4).expand(6, 4),
]


def with_gradient(call, module, x):
    x = x.detach().requires_grad_()
    y = call(module, x)
    return y, torch.autograd.grad(y, x, y.detach().cos())[0]


def test_each_call_has_its_own_values_memory_and_form():
    torch.manual_seed(0)
    results = []
    for make in INPUTS * 2:
        for call in CALLS.values():
            inputs = [make() for _ in range(ENOUGH_FOR_A_PLAN)]
            found = [with_gradient(call, ot, x) for x in inputs]
            assert len({(y.stride(), gradient.stride()) for y, gradient in found}) == 1
            results += zip(found, [with_gradient(call, F, x) for x in inputs], strict=True)
    for ours, theirs in results:
        assert_close(ours, theirs)


def test_more_forms_than_plans():
    for size in [*range(100), *range(100)]:
        for start in range(ENOUGH_FOR_A_PLAN):
            x = torch.arange(size) - float(start)
            assert torch.equal(ot.relu(x), x.relu())


def test_a_wider_result_is_another_form():
    x = torch.ones(2, 4, dtype=torch.bfloat16)
    for dtype in (None, torch.float32, None):
        for _ in range(ENOUGH_FOR_A_PLAN):
            assert ot.softmax(x, 1, dtype=dtype).dtype == (dtype or x.dtype)


def test_values_and_options_are_still_checked():
    x = torch.zeros(6, 4)
    for _ in range(ENOUGH_FOR_A_PLAN):
        ot.cross_entropy(x, LABELS)
        ot.softmax(x, 1)
    with pytest.raises(IndexError, match=r"cross_entropy: target: .* got 4"):
        ot.cross_entropy(x, LABELS + 1)
    with pytest.raises(TypeError, match="softmax: dim: expected an integer"):
        ot.softmax(x, True)
    assert_close(ot.cross_entropy(x, LABELS), F.cross_entropy(x, LABELS))


def test_addresses_are_still_checked():
    freed = torch.ones(3)
    for _ in range(ENOUGH_FOR_A_PLAN):
        ot.relu(freed)
    freed.untyped_storage().resize_(0)
    # PyTorch 2.8 refuses to share it, which is a TypeError.
    with pytest.raises((TypeError, ValueError), match="relu: input: expected"):
        ot.relu(freed)
    misaligned = torch.frombuffer(np.zeros(16, np.uint8), dtype=torch.float32, count=3, offset=1)
    with pytest.raises(ValueError, match="relu: input: expected an address aligned"):
        ot.relu(misaligned)


def test_a_tensor_that_is_not_its_memory_is_told_from_one_that_is():
    x = torch.tensor([-1.0, 2.0])
    for _ in range(ENOUGH_FOR_A_PLAN):
        assert ot.relu(x).tolist() == [0, 2]
        assert ot.relu(x._neg_view()).tolist() == [1, 0]
        assert ot.relu(torch._efficientzerotensor(2)).tolist() == [0, 0]
        assert ot.relu(x.to("meta")).is_meta


def test_threads_share_no_running_plan():
    def work(value):
        x = torch.full((20_000,), float(value))  # enough to release the GIL
        return all(torch.equal(ot.relu(x), x) for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
