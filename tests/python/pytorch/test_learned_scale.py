"""A `logit_scale` that is a tensor."""

import re

import oracle
import pytest
import torch
from head_cases import assert_near, in_float64, trained
from torch.utils._python_dispatch import TorchDispatchMode

import oarlock.torch as ot

LABELS = torch.tensor([0, 4, -100, 2, 2, 1])
each_op = pytest.mark.parametrize(
    "op", ["linear_cross_entropy", "token_scores", "token_statistics", "linear_kl_div"]
)


def case(op, dtype=torch.float32, scale=1.7):
    """Class 3 is masked, and one token is ignored."""
    masks = torch.tensor([0, 0, 0, -torch.inf, 0])
    floats = {
        "input": torch.randn(6, 8),
        "linear_weight": torch.randn(5, 8) / 2,
        "linear_bias": torch.randn(5) + masks,
    }
    tensors = {name: tensor.to(dtype).requires_grad_() for name, tensor in floats.items()}
    tensors["logit_scale"] = torch.tensor([scale], requires_grad=True)
    if op != "linear_kl_div":
        return tensors | {"target": LABELS}
    teacher = {
        "teacher_input": torch.randn(6, 2),
        "teacher_weight": torch.randn(5, 2),
        "teacher_bias": masks,
    }
    tensors |= {name: tensor.to(dtype) for name, tensor in teacher.items()}
    return tensors | {"mask": LABELS >= 0, "teacher_logit_scale": torch.tensor(0.9)}


def ours(op, tensors, softcap=None):
    result = getattr(ot, op)(**tensors, softcap=softcap)
    return result if isinstance(result, torch.Tensor) else -result.logprob.sum() / 5


def exact(op, tensors, softcap):
    if op == "linear_kl_div":
        return oracle.linear_kl_div(**tensors, softcap=softcap)
    return -oracle.token_statistics(**tensors, softcap=softcap)["logprob"].sum() / 5


@each_op
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("scale", "softcap"), [(14.3, None), (1.7, 3.0), (0.0, 3.0), (-0.6, None)])
def test_the_loss_and_every_gradient(op, dtype, scale, softcap):
    tensors = case(op, dtype, scale)
    wide = in_float64(tensors)
    with torch.no_grad():
        tensors["input"][2] = torch.nan
    loss, expected = ours(op, tensors, softcap), exact(op, wide, softcap)
    assert (
        loss.dtype
        == ours(op, tensors | {"logit_scale": scale}).dtype
        == (torch.float32 if op.startswith("token") else dtype)
    )
    got = (loss, *torch.autograd.grad(loss, trained(tensors)))
    expected = (expected, *torch.autograd.grad(expected, trained(wide)))
    assert_near(got, expected, max(torch.finfo(dtype).eps, 1e-5))
    # Nothing on the way to the scale's gradient is rounded to 16 bits.
    assert_near(got[-1:], expected[-1:], 1e-4)


@each_op
def test_it_compiles_whole_and_is_not_read_on_the_host(op):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            assert function is not torch.ops.aten._local_scalar_dense.default
            return function(*arguments, **keywords or {})

    def results(function):
        loss = function(op, tensors, 3.0)
        return loss, *torch.autograd.grad(loss, trained(tensors))

    tensors = case(op)
    with Watch():
        expected = results(ours)
    torch.compiler.reset()
    assert_near(results(torch.compile(ours, fullgraph=True, backend="aot_eager")), expected, 1e-6)


@each_op
@pytest.mark.parametrize(
    ("scale", "error", "message"),
    [
        (torch.ones(2), ValueError, "expected one element, got shape [2]"),
        (torch.tensor(1j), TypeError, "expected a real number"),
        (torch.ones((), device="meta"), ValueError, "expected a tensor on cpu, got one on meta"),
    ],
)
def test_a_bad_scale(op, scale, error, message):
    with pytest.raises(error, match=re.escape(f"{op}: logit_scale: {message}")):
        ours(op, case(op) | {"logit_scale": scale})
