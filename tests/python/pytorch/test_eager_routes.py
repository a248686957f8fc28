"""The extension's own ways to allocate and to record give what PyTorch's usual ones would."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

import oarlock.torch as ot

LABELS = torch.arange(4)
LOSSES = {
    "late": lambda m, x: m.softmax(x, -1).square().sum(),
    "early": lambda m, x: m.cross_entropy(x, LABELS),
}
each_loss = pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)


def test_a_result_has_the_strides_of_empty_like():
    for shape in itertools.product([0, 1, 3], repeat=3):
        for order in itertools.permutations(range(3)):
            dense = torch.ones(shape).permute(order)
            for x in (dense, dense[:, :1], dense[..., ::2], dense.expand(2, *dense.shape)):
                assert ot.relu(x).stride() == torch.empty_like(x).stride()


def test_inference_mode_gives_inference_tensors():
    x = torch.ones(3)
    with torch.inference_mode():
        assert ot.relu(x).is_inference()
    assert not ot.relu(x).is_inference()


class Passing(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **(kwargs or {}))


@each_loss
@pytest.mark.parametrize("mode", [Passing, lambda: torch.device("meta")])
def test_function_modes(loss, mode):
    x = torch.randn(4, 5, requires_grad=True)
    with mode():
        loss(ot, x).backward()
    assert_close(x.grad, torch.autograd.grad(loss(F, x), x)[0])


@each_loss
@pytest.mark.full
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_compiled_autograd_after_an_eager_forward_pass(loss):
    x = torch.randn(4, 5, requires_grad=True)
    result = loss(ot, x)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        result.backward()
    assert_close(x.grad, torch.autograd.grad(loss(F, x), x)[0])
