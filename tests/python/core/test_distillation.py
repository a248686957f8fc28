"""`linear_kl_div` with each `beta`, and where a plain float32 formula fails."""

import math
import random

import numpy as np
import oracle
import pytest
import torch
from head_cases import (
    CLASSES,
    WIDTH,
    assert_near,
    each_route,
    in_float64,
    small_weights_count,
    trained,
)

import oarlock
import oarlock.torch as ot
from oarlock.torch import _operator

pytestmark = pytest.mark.kernels

each_beta = pytest.mark.parametrize("beta", [0, 0.001, 0.4, 1])
INF = math.inf


def draw(seed, dtype, beta):
    pick = random.Random(seed).choice
    torch.manual_seed(seed)
    tokens, classes = pick([(), (9,), (3, 13)]), pick([3, 17, 3300])
    kept = torch.rand(tokens) < 0.7
    kept.view(-1)[0] = True
    masks = torch.zeros(classes)
    masks[1 : pick([1, classes - 1])] = -INF
    student = {"input": torch.randn(*tokens, 7), "linear_weight": torch.randn(classes, 7) / 2}
    options = {"beta": beta, "temperature": pick([1, 2.5]), "reduction": pick(["none", "mean"])}
    options |= {"logit_scale": pick([1, -0.6]), "softcap": pick([None, 3.0])}
    tensors = {"mask": kept}
    if beta == 1 or seed % 3:
        student["linear_bias"] = torch.randn(classes) + masks
        teacher = {
            "teacher_input": torch.randn(*tokens, 5),
            "teacher_weight": torch.randn(classes, 5),
        }
        teacher["teacher_bias"] = torch.randn(classes) + masks
        options |= {"teacher_logit_scale": pick([1, 0.7]), "teacher_softcap": pick([None, 4.0])}
    else:
        student["linear_bias"] = torch.randn(classes)
        teacher = {"teacher_logprobs": torch.randn(*tokens, 4)}
        tensors["teacher_indices"] = torch.randint(classes, (*tokens, 4))
    tensors |= {name: tensor.to(dtype).requires_grad_() for name, tensor in student.items()}
    return tensors | {name: tensor.to(dtype) for name, tensor in teacher.items()}, options


@each_beta
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 1e-5), (torch.bfloat16, 2**-7)]
)
def test_options_in_combination(beta, dtype, tolerance):
    def results(module, tensors, options, of_loss, of_entropy):
        loss, entropy = module.linear_kl_div(**tensors, **options, return_entropy=True)
        terms = [loss.sum()] * of_loss + [entropy.sum() / 4] * of_entropy
        return loss, entropy, *torch.autograd.grad(sum(terms), trained(tensors))

    for seed in range(16):
        tensors, options = draw(seed, dtype, beta)
        differentiated = [(1, 0), (1, 1), (0, 1), (1, 0)][seed % 4]
        got = results(ot, tensors, options | {"scratch_bytes": seed // 8}, *differentiated)
        assert (got[0].dtype, got[1].dtype) == (dtype, torch.promote_types(dtype, torch.float32))
        assert_near(got, results(oracle, in_float64(tensors), options, *differentiated), tolerance)


def test_logging_the_entropy_leaves_the_gradients_early(monkeypatch):
    tensors, options = draw(1, torch.float32, 1)
    loss, _ = ot.linear_kl_div(**tensors, **options | {"reduction": "sum"}, return_entropy=True)
    monkeypatch.setattr(_operator.FRONT_END, "detour", lambda op, *_: pytest.fail(f"ran {op.name}"))
    loss.backward()
    assert all(tensor.grad is not None for tensor in trained(tensors))


def from_logits(student, teacher, beta, device):
    """Return one token's loss and its gradient. The biases hold the logits."""
    zero, zeros = np.zeros(1, np.float32), np.zeros((len(student), 1), np.float32)
    keywords = {"teacher_input": zero, "teacher_weight": zeros, "beta": beta, "device": device}
    keywords |= {"linear_bias": np.float32(student), "teacher_bias": np.float32(teacher)}
    loss = oarlock.linear_kl_div(zero, zeros, **keywords)
    return loss, oarlock.linear_kl_div_grad(1.0, zero, zeros, **keywords)[2]


@pytest.mark.parametrize("device", ["cpu", "reference"])
class TestOneToken:
    @pytest.mark.parametrize(
        ("student", "teacher", "beta", "loss", "gradient"),
        [
            ([0, 0], [0, -INF], 0, math.log(2), [-0.5, 0.5]),
            ([0, -INF], [0, 0], 1, math.log(2), [0, 0]),
            ([0, -INF], [0, -500], 0, INF, [0, 0]),
            ([0, -INF], [0, 0], 0, INF, [0.5, -0.5]),
            ([0, -500], [0, -INF], 1, INF, [0, 0]),
            ([0, -INF, -INF], [-INF, 0, -INF], 0.5, math.log(2), [0, 0, 0]),
            ([0, -3e38, 0], [0, -3e38, 0], 0.5, 0, [0, 0, 0]),
            ([0, -500], [-500, 0], 0, 500, [1, -1]),
            ([0, -500], [-500, 0], 1, 500, [0, 0]),
        ],
    )
    def test_masked_classes(self, device, student, teacher, beta, loss, gradient):
        got = from_logits(student, teacher, beta, device)
        np.testing.assert_allclose(got[0], loss, rtol=1e-6)
        np.testing.assert_allclose(got[1], gradient, rtol=1e-6, atol=1e-30)

    @each_beta
    @pytest.mark.parametrize("teacher", [[21, 0, 1], [0, 20, 3]], ids=["agrees", "disagrees"])
    def test_a_confident_student_keeps_its_relative_accuracy(self, device, beta, teacher):
        bias = torch.tensor([20.0, 0, 0], dtype=torch.float64, requires_grad=True)
        zero, zeros = torch.zeros(1).double(), torch.zeros(3, 1).double()
        exact = oracle.linear_kl_div(
            zero,
            zeros,
            zero,
            zeros,
            beta=beta,
            linear_bias=bias,
            teacher_bias=torch.tensor(teacher).double(),
        )
        loss, gradient = from_logits(bias.tolist(), teacher, beta, device)
        np.testing.assert_allclose(loss, exact.item(), rtol=1e-3)
        np.testing.assert_allclose(gradient, torch.autograd.grad(exact, bias)[0], rtol=1e-3)


@each_beta
@each_route
def test_close_distributions_do_not_drown(beta, tokens):
    """The losses are near 1e-6 or less, which is the rounding error of either model's entropy."""
    x, w = torch.randn(*tokens, WIDTH), 0.3 * torch.randn(CLASSES, WIDTH)
    tensors = {"input": (x + 1e-3 * torch.randn_like(x)).requires_grad_(), "teacher_input": x}
    tensors |= {"linear_weight": w.clone().requires_grad_(), "teacher_weight": w}
    wide = in_float64(tensors)
    exact = oracle.linear_kl_div(**wide, beta=beta, reduction="none")
    with torch.no_grad():
        losses = ot.linear_kl_div(**tensors, beta=beta, reduction="none")
    torch.testing.assert_close(losses.double(), exact, rtol=1e-3, atol=0)
    with small_weights_count():
        loss = ot.linear_kl_div(**tensors, beta=beta)
        assert_near([loss], [exact.mean()], 1e-4)
        expected = torch.autograd.grad(exact.mean(), trained(wide))
        assert_near(torch.autograd.grad(loss, trained(tensors)), expected, 3e-3)
        same = ot.linear_kl_div(**tensors | {"input": x}, beta=beta)
        assert same == 0
        assert not torch.autograd.grad(same, tensors["linear_weight"])[0].any()


@each_route
@pytest.mark.parametrize(
    "option", ["beta", "logit_scale", "softcap", "teacher_logit_scale", "teacher_softcap"]
)
def test_few_tokens_lose_no_option(option, tokens):
    tensors = {"input": torch.randn(*tokens, WIDTH), "teacher_input": torch.randn(*tokens, 3)}
    tensors["linear_weight"] = (0.3 * torch.randn(CLASSES, WIDTH)).requires_grad_()
    tensors["teacher_weight"] = torch.randn(CLASSES, 3)
    with small_weights_count():
        loss = ot.linear_kl_div(**tensors, **{option: 0.5})
    assert_near([loss], [oracle.linear_kl_div(**in_float64(tensors), **{option: 0.5})], 1e-5)
