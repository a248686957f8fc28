"""`gumbel_softmax` gives a seeded program its framework's own draws, and stays finite."""

import numpy as np
import paddle
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose
from torch.testing import assert_close

import oarlock.paddle as op
import oarlock.torch as ot

each_mode = pytest.mark.parametrize("hard", [False, True])


def in_torch(library, x, *options, **keywords):
    """Return the result, its gradient, and the generator's next number."""
    torch.manual_seed(1)
    y = library.gumbel_softmax(x, *options, **keywords)
    weights = torch.arange(y.numel()).view(y.shape).cos().to(y.dtype)
    return y, torch.autograd.grad(y, x, weights), torch.rand(())


@each_mode
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_pytorchs_draws(dim, dtype, hard):
    x = torch.randn(5, 7, 3, dtype=dtype).transpose(0, 2).requires_grad_()
    assert_close(*[in_torch(m, x, 0.5, hard, dim=dim) for m in (ot, F)])


@each_mode
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_pytorchs_draws_in_16_bits(dtype, hard):
    x = torch.randn(6, 5, dtype=dtype, requires_grad=True)
    assert_close(*[in_torch(m, x, 2.0, hard) for m in (ot, F)], rtol=0, atol=0.02)


def test_a_learned_temperature():
    x, tau = torch.randn(6, 5, requires_grad=True), torch.rand(6, 1).add(0.5).requires_grad_()
    gradients = []
    for library in (ot, F):
        torch.manual_seed(1)
        gradients.append(torch.autograd.grad(library.gumbel_softmax(x, tau)[:, 0].sum(), (x, tau)))
    assert_close(*gradients)


@each_mode
def test_float16_does_not_overflow(hard):
    x = torch.tensor([[9000, 0, -torch.inf]], dtype=torch.float16)
    assert ot.gumbel_softmax(x, 0.01, hard).tolist() == [[1, 0, 0]]
    result = op.gumbel_softmax(paddle.to_tensor(x.numpy()), 0.01, hard)
    assert (result.dtype, result.tolist()) == (paddle.float16, [[1, 0, 0]])


def test_the_most_extreme_draw(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "exponential_", lambda x: x.copy_(torch.tensor([0, 1, 0])))
    draws = paddle.to_tensor([1, 0.5, 1])
    monkeypatch.setattr(paddle._C_ops, "uniform", lambda *_: draws)
    x = [0, 0, -np.inf]
    assert ot.gumbel_softmax(torch.tensor(x)).tolist() == pytest.approx([1, 0, 0])
    assert op.gumbel_softmax(paddle.to_tensor(x)).tolist() == pytest.approx([1, 0, 0])


def test_hard_samples_are_one_hot_and_follow_the_softmax():
    p = torch.tensor([0.1, 0.2, 0.7])
    # At this temperature, the soft probabilities all round to 1/3 in bfloat16.
    samples = ot.gumbel_softmax(p.log().bfloat16().expand(20000, 3), 1e4, True).float()
    assert samples.unique().tolist() == [0, 1] and (samples.sum(1) == 1).all()
    assert_close(samples.mean(0), p, rtol=0, atol=0.015)


def test_it_compiles():
    x = torch.randn(4, 3, requires_grad=True)
    compiled = torch.compile(ot.gumbel_softmax, backend="aot_eager", fullgraph=True)
    torch.manual_seed(1)
    assert_close(compiled(x, 0.5, True), in_torch(ot, x, 0.5, True)[0])


def in_paddle(library, values, *options):
    paddle.seed(1)
    x = paddle.to_tensor(values, stop_gradient=False)
    y = library.gumbel_softmax(x, *options)
    y.backward(paddle.to_tensor(np.cos(values)))
    return y.numpy(), x.grad.numpy(), paddle.rand([]).item()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_paddles_draws(axis, dtype):
    values = np.random.default_rng(0).standard_normal((5, 7, 3)).astype(dtype)
    soft, hard = (in_paddle(paddle.nn.functional, values, 0.5, h, axis) for h in (False, True))
    for is_hard, (expected, _, their_next) in [(False, soft), (True, hard)]:
        result, gradient, our_next = in_paddle(op, values, 0.5, is_hard, axis)
        assert_allclose(result, expected, atol=0 if is_hard else 1e-5)
        assert our_next == their_next
        # Paddle's soft gradient lacks the factor 1 / temperature, and its hard one is 0.
        assert_allclose(gradient, soft[1] / 0.5, atol=1e-5)


@pytest.mark.parametrize("bad", [0, -1.0, np.nan])
def test_a_bad_temperature(bad):
    with pytest.raises(ValueError, match=r"^gumbel_softmax: tau: expected a number above 0"):
        ot.gumbel_softmax(torch.zeros(3), bad)
    with pytest.raises(ValueError, match=r"^gumbel_softmax: temperature: expected a number above"):
        op.gumbel_softmax(paddle.zeros([3]), bad)
