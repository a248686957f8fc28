"""What test_bfloat16_products.py runs, in a process that has a bfloat16 kernel."""

from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import oarlock.torch as ot
from oarlock import _core, _few_tokens

TOKENS, WIDTH, CLASSES = 45, 96, 3301
autocast = partial(torch.autocast, "cpu", torch.bfloat16)


@pytest.fixture(params=["fused", "few tokens", "sharded"])
def route(request):
    """Gives the keywords that lead to it."""
    assert _core.bfloat16_kernel()
    least = 0 if request.param == "few tokens" else 2**60
    with mock.patch.object(_few_tokens, "LEAST_BYTES", least):
        if request.param != "sharded":
            yield {}
            return
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        yield {"group": dist.group.WORLD}
        dist.destroy_process_group()


def layer(kind="spread"):
    hidden, weight = torch.randn(TOKENS, WIDTH), torch.randn(CLASSES, WIDTH) / WIDTH**0.5
    labels = torch.randint(CLASSES, (TOKENS,))
    if kind == "untrained":
        weight *= 0.02
    if kind == "confident":
        hidden = 0.1 * hidden + 20 * weight[labels]
    if kind == "common row":  # which changes neither the loss nor any gradient
        hidden -= hidden.mean(1, keepdim=True)
        hidden, weight = 0.02 * hidden, weight + 3
    labels[::11] = -100
    return hidden, weight, labels


def plain(hidden, weight, labels, divisor=None):
    logits = F.linear(hidden, weight)
    if divisor is None:
        return F.cross_entropy(logits, labels)
    return F.cross_entropy(logits, labels, reduction="sum") / divisor


def results(function, hidden, weight, *arguments, context=torch.enable_grad, **options):
    factors = [tensor.detach().requires_grad_() for tensor in (hidden, weight)]
    with context():
        loss = function(*factors, *arguments, **options)
    return [loss.detach(), *torch.autograd.grad(loss, factors)]


def error(got, exact):
    return ((got.double() - exact).norm() / exact.norm()).item()


def assert_no_worse(ours, theirs, exact):
    for got, peer, expected in zip(ours[1:], theirs[1:], exact[1:], strict=True):
        assert error(got, expected) <= error(peer, expected)
        assert error(got, expected) < 2**-7


@pytest.mark.parametrize("kind", ["spread", "untrained", "confident", "common row"])
@pytest.mark.parametrize("divisor", [None, 3e9])
def test_gradients_are_no_worse_than_pytorchs(route, kind, divisor):
    hidden, weight, labels = layer(kind)
    factors = hidden.bfloat16(), weight.bfloat16()
    exact = results(plain, *[t.double() for t in factors], labels, divisor)
    ours = results(ot.linear_cross_entropy, *factors, labels, divisor=divisor, **route)
    assert_no_worse(ours, results(plain, *factors, labels, divisor), exact)


@pytest.mark.parametrize("kind", ["spread", "confident", "common row"])
def test_distillation_is_no_worse_than_pytorchs(kind):
    hidden, weight, _ = layer(kind)
    factors = hidden.bfloat16(), weight.bfloat16()
    teacher = (hidden + 0.3 * torch.randn_like(hidden)).bfloat16(), factors[1]

    def divergence(hidden, weight):
        log_q = F.linear(*[t.to(hidden.dtype) for t in teacher]).log_softmax(1)
        log_p = F.linear(hidden, weight).log_softmax(1)
        return F.kl_div(log_p, log_q, reduction="batchmean", log_target=True)

    ours = results(ot.linear_kl_div, *factors, teacher_input=teacher[0], teacher_weight=teacher[1])
    exact = results(divergence, *[t.double() for t in factors])
    theirs = results(divergence, *factors)
    for got, peer, expected in zip(ours, theirs, exact, strict=True):
        assert error(got, expected) <= error(peer, expected)


@pytest.mark.parametrize("hidden_type", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("weight_type", [torch.float32, torch.bfloat16])
def test_autocast_rounds_the_factors_and_not_the_results(route, hidden_type, weight_type):
    hidden, weight, labels = layer()
    factors = hidden.to(hidden_type), weight.to(weight_type)
    ours = results(ot.linear_cross_entropy, *factors, labels, context=autocast, **route)
    assert [result.dtype for result in ours] == [torch.float32, hidden_type, weight_type]
    exact = results(plain, *[t.bfloat16().double() for t in factors], labels)
    assert error(ours[0], exact[0]) < 2e-7 < error(plain(hidden, weight, labels), exact[0])
    assert_no_worse(ours, results(plain, *factors, labels, context=autocast), exact)


@pytest.mark.parametrize(
    ("context", "types"),
    [
        (torch.enable_grad, (torch.float32, torch.float32)),
        (torch.enable_grad, (torch.float32, torch.bfloat16)),
        (partial(torch.autocast, "cpu", torch.float16), (torch.float32, torch.float32)),
        (autocast, (torch.float64, torch.float64)),
    ],
)
def test_nothing_else_is_rounded(route, context, types):
    hidden, weight, labels = layer()
    factors = hidden.to(types[0]), weight.to(types[1])
    ours = results(ot.linear_cross_entropy, *factors, labels, context=context, **route)
    exact = results(plain, *[t.double() for t in factors], labels)
    assert max(error(ours[0], exact[0]), error(ours[1], exact[1])) < 1e-6


def test_the_backward_pass_keeps_the_precision_of_the_forward_one():
    hidden, weight, labels = layer()

    def score(hidden, weight):
        return ot.token_scores(hidden, weight, labels).logprob.sum()

    def of_rounded(hidden, weight):
        return score(hidden.bfloat16(), weight.bfloat16())

    expected = results(score, hidden, weight, context=autocast)
    for a, b in zip(expected[1:], results(of_rounded, hidden, weight)[1:], strict=True):
        assert torch.equal(a.bfloat16().float(), b)
    compiled = torch.compile(score, fullgraph=True, backend="aot_eager")
    for function in (partial(checkpoint, score, use_reentrant=False), compiled):
        got = results(function, hidden, weight, context=autocast)
        assert all(map(torch.equal, got, expected))
    assert all(map(torch.equal, results(compiled, hidden, weight), results(score, hidden, weight)))


def test_a_small_head_is_not_rounded(route):
    hidden, weight, labels = layer()
    call = partial(results, ot.linear_cross_entropy, hidden, weight[:255], labels % 255, **route)
    assert all(map(torch.equal, call(context=autocast), call()))


def test_every_op_follows_autocast():
    hidden, weight, labels = layer()
    calls = [
        lambda x, w: ot.token_scores(x, w, labels).entropy,
        lambda x, w: ot.token_statistics(x, w, labels).logprob,
        lambda x, w: ot.linear_kl_div(x, w, teacher_input=2 * x, teacher_weight=w),
    ]
    for call in calls:
        with autocast():
            got, expected = call(hidden, weight), call(hidden.bfloat16(), weight.bfloat16())
        assert torch.equal(got, expected) and not torch.equal(got, call(hidden, weight))


def test_a_sampled_pass_has_the_same_loss():
    hidden, weight, labels = layer()
    call = partial(results, ot.linear_cross_entropy, hidden, weight, labels, context=autocast)
    with mock.patch.object(_few_tokens, "LEAST_BYTES", 2**60):
        dense, sampled = call(), call(gradient_sampling=2**-8, seed=1)
    assert torch.equal(sampled[0], dense[0])
    assert all(0 < error(a, b.double()) < 0.1 for a, b in zip(sampled[1:], dense[1:], strict=True))


@pytest.mark.parametrize(
    ("dtype", "context", "rounds"),
    [
        (torch.bfloat16, torch.enable_grad, True),
        (torch.float32, autocast, True),
        (torch.float32, torch.enable_grad, False),
    ],
)
def test_a_patched_model_multiplies_as_the_stock_one(dtype, context, rounds):
    from language_models import VOCABULARY, tiny

    from oarlock.torch._shardable import LINEAR_CROSS_ENTROPY as operator
    from oarlock.transformers import patch

    model = tiny().to(dtype)
    tokens = torch.randint(VOCABULARY, (2, 9))
    with context():
        stock = model(tokens, labels=tokens).loss
        patch(model)
        with mock.patch.object(operator, "loss", wraps=operator.loss) as spy:
            fused = model(tokens, labels=tokens).loss
    assert spy.call_args.args[1]["allow_bfloat16"] == rounds
    torch.testing.assert_close(fused, stock, rtol=2**-7, atol=0)


@pytest.mark.parametrize("classes", [CLASSES, 260])
def test_paddle_gets_pytorchs_results(classes):
    paddle = pytest.importorskip("paddle")
    import oarlock.paddle

    # With fewer classes than the width, the logits' gradient waits in float32.
    hidden, weight = torch.randn(TOKENS, 300).bfloat16() / 9, torch.randn(classes, 300).bfloat16()
    labels = torch.randint(classes, (TOKENS,))
    for least in (0, 2**60):
        theirs = [paddle.to_tensor(t.float().contiguous().numpy()) for t in (hidden, weight.T)]
        theirs = [tensor.astype("bfloat16") for tensor in theirs]
        for tensor in theirs:
            tensor.stop_gradient = False
        with mock.patch.object(_few_tokens, "LEAST_BYTES", least):
            expected = results(ot.linear_cross_entropy, hidden, weight, labels)
            loss = oarlock.paddle.linear_cross_entropy(*theirs, paddle.to_tensor(labels.numpy()))
            loss.backward()
        of_hidden, of_weight = (torch.tensor(t.grad.astype("float32").numpy()) for t in theirs)
        assert error(of_hidden, expected[1].double()) < 2**-12
        assert error(of_weight.T, expected[2].double()) < 2**-12
