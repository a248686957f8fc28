"""The losses take shorter routes where they can, and the results do not show it."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import oarlock.torch as ot

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize(
    ("shape", "dtype", "early"),
    [
        ((70, 10), torch.float32, True),
        ((5, 300), torch.float64, True),
        ((3, 9000), torch.float32, True),
        ((2, 5, 40), torch.float32, True),
        ((70, 10), torch.bfloat16, False),
        ((170, 50257), torch.float32, False),
    ],
)
@pytest.mark.parametrize("scale", [1.0, 0.25])
def test_either_route_gives_the_gradient_twice(shape, dtype, early, scale):
    x = torch.randn(shape).to(dtype).requires_grad_()
    labels = torch.randint(shape[1], (shape[0], *shape[2:]))
    labels[1] = -100
    exact = x.detach().double().requires_grad_()
    (F.cross_entropy(exact, labels) * scale).backward()

    loss = ot.cross_entropy(x, labels)
    saved = [t for t in loss.grad_fn.saved_tensors if t is not None and t is not x]
    assert any(tensor.shape == shape for tensor in saved) == early
    for _ in range(2):
        (gradient,) = torch.autograd.grad(loss * scale, x, retain_graph=True)
        tolerance = 2**-8 if dtype == torch.bfloat16 else 3e-6
        assert_close(gradient.double(), exact.grad, rtol=tolerance, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_hard_label_gives_the_same_bits_beside_a_soft_one(dtype):
    ends = torch.tensor([0, 0, 1, 1, 1e-44, 1e-44, 1e-9, 1e-9], dtype=dtype)
    p = torch.cat([ends, torch.randn(500, dtype=dtype).mul(8).sigmoid()])
    hard = (torch.arange(len(p)) % 2).to(dtype)
    mixed = hard.clone()
    mixed[-1] = 0.5
    alone, beside = (ot.binary_cross_entropy(p, y, reduction="none")[:-1] for y in (hard, mixed))
    assert torch.equal(alone.view(torch.uint8), beside.view(torch.uint8))
