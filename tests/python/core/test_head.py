"""The language-model head's values, against the plain route in float64."""

import inspect
import math
import random

import numpy as np
import oracle
import pytest
import torch
import torch.nn.functional as F
from peers import needs_linear_cross_entropy
from torch.testing import assert_close

import oarlock
import oarlock.torch as ot
from oarlock._rounding import rounds_to_bfloat16
from oarlock.torch._adapter import ADAPTER

pytestmark = pytest.mark.kernels

OPS = ["linear_cross_entropy", "token_scores", "linear_kl_div"]
DIFFERENTIABLE = ["input", "linear_weight", "linear_bias"]
# Of a result's largest element. A bfloat16 gradient that backward scales is rounded twice.
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def draw(op, seed):
    """Arguments in float64, with each option on or off."""
    pick = random.Random(seed).choice
    torch.manual_seed(seed)
    tokens, width, classes = pick([(), (9,), (3, 13)]), pick([1, 7, 40]), pick([2, 17, 300])

    def randn(*shape):
        return torch.randn(shape, dtype=torch.float64)

    kept = torch.rand(tokens) < 0.7
    kept.view(-1)[0] = True
    given = {
        "input": pick([randn(*tokens, width), randn(*tokens, 2 * width)[..., ::2]]),
        "linear_weight": pick([randn(classes, width), randn(width, classes).T]) / width**0.5,
    }
    reduction = pick(["none", "sum", "mean"])
    if op == "linear_kl_div":
        hidden = {"teacher_input": randn(*tokens, 5), "teacher_weight": randn(classes, 5)}
        indices = torch.randint(classes, (*tokens, 3), dtype=pick([torch.int64, torch.int32]))
        top_k = {"teacher_logprobs": randn(*tokens, 3), "teacher_indices": indices}
        options = {"mask": pick([None, kept]), "temperature": pick([1, 2.5])}
        return given | pick([hidden, top_k]) | options | {"reduction": reduction}
    ignore_index = pick([-100, 0])
    labels = torch.randint(1, classes, tokens, dtype=pick([torch.int64, torch.int32]))
    given |= {
        "target": labels.where(kept, ignore_index),
        "linear_bias": pick([None, randn(classes)]),
        "ignore_index": ignore_index,
        "logit_scale": pick([1, 0.6]),
        "softcap": pick([None, 3.0]),
    }
    if op == "token_scores":
        return given
    return given | {
        "weight": pick([None, randn(classes).abs() + 0.5]),
        "reduction": reduction,
        "label_smoothing": pick([0, 0.2]),
        "z_loss": pick([0, 0.05]),
        "divisor": pick([None, 5, torch.tensor(7)]) if reduction == "mean" else None,
    }


def mapped(function, given):
    return {name: function(v) if torch.is_tensor(v) else v for name, v in given.items()}


def cast(given, dtype):
    return mapped(lambda t: t.to(dtype) if t.is_floating_point() else t, given)


def upstream_for(result, number):
    """Exact in every dtype."""
    values = (torch.arange(result.numel()) + number) % 5 - 1.5
    return values.view(result.shape).to(result.dtype)


def differentiate(function, given, **extra):
    """Return the results and the gradients."""
    given = mapped(torch.Tensor.detach, given)
    leaves = [
        given[name].requires_grad_() for name in DIFFERENTIABLE if given.get(name) is not None
    ]
    results = function(**given, **extra)
    results = list(results) if isinstance(results, tuple) else [results]
    upstreams = [upstream_for(result, i) for i, result in enumerate(results[:2])]
    return results, list(torch.autograd.grad(results[:2], leaves, upstreams))


def rounding_allowances(op, given):
    """What the head's notes allow the input's and the weight's gradients on a bfloat16 kernel."""
    if not rounds_to_bfloat16(ADAPTER, given["input"], given["linear_weight"], {}):
        return []
    exact = cast(given, torch.float64)
    x, w = exact["input"], exact["linear_weight"]
    # With the identity for a weight, the input's gradient is that of the logits.
    as_logits = {"input": x @ w.T, "linear_weight": torch.eye(len(w), dtype=w.dtype)}
    _, (of_logits, *_) = differentiate(getattr(oracle, op), exact | as_logits)
    errors = 2**-8 * of_logits.abs().reshape(-1, len(w))
    factors = (errors @ w.abs(), errors.T @ x.abs().reshape(len(errors), -1))
    return [terms.max().item() for terms in factors]


def assert_near(got, expected, dtype, allowances=()):
    allowances = iter(allowances)
    for ours, exact in zip(got, expected, strict=True):
        assert ours.dtype == (dtype if exact.is_floating_point() else exact.dtype)
        # The terms of a sum are near 1, however small it is.
        floor = 1 if dtype.itemsize > 2 else 0.01
        bound = TOLERANCES[dtype] * max(exact.abs().max().item(), floor)
        assert_close(ours.to(exact.dtype), exact, rtol=0, atol=max(bound, next(allowances, 0)))


@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize("op", OPS)
def test_options_in_combination(op, dtype):
    for seed in range(25):
        given = cast(draw(op, seed), dtype)
        results, gradients = differentiate(getattr(ot, op), given, scratch_bytes=seed % 2)
        exact_results, exact_gradients = differentiate(
            getattr(oracle, op), cast(given, torch.float64)
        )
        wide = torch.promote_types(dtype, torch.float32)
        assert_near(results, exact_results, wide if op == "token_scores" else dtype)
        assert_near(gradients, exact_gradients, dtype, rounding_allowances(op, given))


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("op", OPS)
def test_numpy(op, device):
    for seed in range(8):
        given = draw(op, seed)
        exact_results, exact_gradients = differentiate(getattr(oracle, op), given)
        upstreams = [upstream_for(result, i).numpy() for i, result in enumerate(exact_results[:2])]
        given = mapped(torch.Tensor.numpy, given) | {"device": device}
        if op == "linear_kl_div" or seed % 2:
            results = getattr(oarlock, op)(**given)
        else:
            results, given["stats"] = getattr(oarlock, op)(**given, return_stats=True)
        if op == "token_scores":
            given["entropy_upstream"] = upstreams[1]
            results = [results.logprob, results.entropy, results.argmax]
        else:
            results = [results]
        gradients = getattr(oarlock, f"{op}_grad")(upstreams[0], **given)
        got = [torch.from_numpy(array) for array in (*results, *gradients)]
        assert_near(got, exact_results + exact_gradients, torch.float64)


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_scores_are_float32_unless_out_has_16_bits(device, dtype):
    x, w, labels = torch.randn(9, 8).to(dtype), torch.randn(50, 8).to(dtype), torch.arange(9)
    exact = oracle.token_scores(x.double(), w.double(), labels)
    scores = oarlock.token_scores(x, w, labels, device=device)
    assert_near(scores, exact, torch.float32)
    out = torch.empty(9, dtype=dtype)
    assert oarlock.token_scores(x, w, labels, device=device, out=out).logprob is out
    assert torch.equal(out, scores.logprob.to(dtype))


def test_frozen_inputs_and_out():
    x, w, b, labels = (
        np.random.default_rng(0).random((4, 3)),
        np.eye(3),
        np.ones(3),
        np.arange(4) % 3,
    )

    def gradients(**options):
        return oarlock.linear_cross_entropy_grad(2.0, x, w, labels, linear_bias=b, **options)

    expected, out = gradients(), np.empty_like(x)
    assert_close(gradients(frozen=["input", "linear_bias"]), (None, expected[1], None))
    assert gradients(frozen={"linear_weight"}, out=out)[0] is out
    assert_close(out, expected[0])


@pytest.mark.parametrize("input_kind", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("weight_kind", [np.asarray, torch.from_numpy])
def test_kinds_of_array_may_be_mixed(input_kind, weight_kind):
    x, w = input_kind(np.array([[1.0, 2.0]])), weight_kind(np.zeros((2, 2)).T)
    _, gradient = oarlock.linear_cross_entropy_grad(1.0, x, w, np.array([0]))
    assert type(gradient) is type(x)
    assert gradient.tolist() == [[-0.5, -1], [0.5, 1]]


@pytest.mark.parametrize("scratch_bytes", [0, 1])
def test_bfloat16_gradients_are_summed_in_float32(scratch_bytes):
    x = torch.ones(1024, 1, dtype=torch.bfloat16)
    w = torch.zeros(2, 1, dtype=torch.bfloat16, requires_grad=True)
    labels = torch.zeros(1024, dtype=torch.int64)
    ot.linear_cross_entropy(x, w, labels, reduction="sum", scratch_bytes=scratch_bytes).backward()
    assert w.grad.tolist() == [[-512], [512]]


def test_per_token_upstream():
    x, w = torch.tensor([[1.0], [2.0]]), torch.zeros(2, 1, requires_grad=True)
    losses = ot.linear_cross_entropy(x, w, torch.tensor([0, 1]), reduction="none")
    losses.backward(torch.tensor([0.0, 3.0]))
    assert_close(w.grad, torch.tensor([[3.0], [-3.0]]))


def test_micro_batches_add_up():
    def part(*losses):
        x = torch.tensor([[math.log(math.expm1(loss))] for loss in losses])
        labels = torch.zeros(len(losses), dtype=torch.int64)
        return ot.linear_cross_entropy(x, torch.tensor([[0.0], [1.0]]), labels, divisor=4)

    assert (part(2) + part(1, 1, 1)).item() == pytest.approx(1.25, rel=1e-5)


@pytest.mark.parametrize("fused", [False, True])
def test_class_weights_do_not_change_the_strength_of_z_loss(fused):
    torch.manual_seed(0)
    hidden = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
    matrix, weight = torch.randn(4, 3).double(), torch.rand(4).double()
    labels, logits = torch.tensor([0, 3, -100, 1, 1]), hidden @ matrix.T
    z_loss = 0.1 * logits[labels >= 0].logsumexp(1).square().mean()
    expected = F.cross_entropy(logits, labels, weight) + z_loss
    gradient = torch.autograd.grad(expected, hidden)
    for scaled in (weight, 7 * weight):
        if fused:
            loss = ot.linear_cross_entropy(hidden, matrix, labels, weight=scaled, z_loss=0.1)
        else:
            loss = ot.cross_entropy(hidden @ matrix.T, labels, scaled, z_loss=0.1)
        assert_close((loss, torch.autograd.grad(loss, hidden)), (expected, gradient))


def test_scores_of_ties_and_ignored_tokens():
    x, w = torch.tensor([[1.0], [torch.nan]]), torch.tensor([[-100.0], [2.0], [2.0]])
    scores = ot.token_scores(x, w, torch.tensor([2, -100]))
    assert_close(scores.logprob, torch.tensor([-math.log(2), 0]))
    assert_close(scores.entropy, torch.tensor([math.log(2), 0]))
    assert scores.argmax.tolist() == [1, -1]


def test_a_tokens_scores_do_not_depend_on_the_batch():
    x, w, labels = torch.randn(70, 33), torch.randn(500, 33), torch.randint(500, (70,))
    whole = ot.token_scores(x, w, labels)
    for part in (slice(5, 6), slice(3, 70, 4)):
        alone = ot.token_scores(x[part], w, labels[part])
        assert_close(list(alone), [scores[part] for scores in whole], rtol=0, atol=0)


@pytest.mark.parametrize("labels", [[], [-100, -100]])
def test_the_mean_of_no_tokens(labels):
    x, w = torch.randn(len(labels), 3, requires_grad=True), torch.randn(4, 3, requires_grad=True)
    loss = ot.linear_cross_entropy(x, w, torch.tensor(labels, dtype=torch.int64))
    loss.backward()
    assert loss.isnan() and not x.grad.any() and not w.grad.any()


@needs_linear_cross_entropy
@pytest.mark.parametrize("name", ["linear_cross_entropy", "LinearCrossEntropyLoss"])
def test_pytorchs_parameters_come_first(name):
    ours, theirs = (
        [(p.name, p.default, p.kind) for p in inspect.signature(function).parameters.values()]
        for function in (getattr(ot, name), getattr(F if name.islower() else torch.nn, name))
    )
    assert ours[: len(theirs)] == theirs


@needs_linear_cross_entropy
@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(("tokens", "extra"), [((), ()), ((6,), ()), ((6,), (2, 3))])
def test_the_module_stands_in_for_pytorchs(tokens, extra, soft, reduction):
    options = {"out_features": extra, "bias": True, "reduction": reduction, "label_smoothing": 0.1}
    options |= {"dtype": torch.float64, "weight": torch.rand(5, dtype=torch.float64)}
    theirs = torch.nn.LinearCrossEntropyLoss(4, 5, **options)
    ours = ot.LinearCrossEntropyLoss(4, 5, **options, options=torch.nn.LinearCrossEntropyOptions())
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(*tokens, 4, dtype=torch.float64, requires_grad=True)
    target = torch.rand(*tokens, 5, *extra).double() if soft else torch.randint(5, tokens + extra)
    outcomes = []
    for module in (ours, theirs):
        loss = module(x, target)
        outcomes.append([loss, *torch.autograd.grad(loss.sum(), [x, *module.parameters()])])
    assert_close(*outcomes, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("weight_dtype", [torch.bfloat16, torch.float32])
def test_one_hot_targets_give_what_labels_do(weight_dtype, autocast):
    x, w = torch.randn(2, 3, 8).bfloat16(), torch.randn(5, 8).to(weight_dtype)
    labels = torch.randint(5, (2, 3))
    options = {"reduction": "none", "logit_scale": 0.5, "softcap": 4.0, "z_loss": 0.1}
    with torch.autocast("cpu", enabled=autocast):
        soft = ot.linear_cross_entropy(x, w, F.one_hot(labels, 5).bfloat16(), **options)
        assert_close(soft, ot.linear_cross_entropy(x, w, labels, **options))


@needs_linear_cross_entropy
def test_one_label_may_have_a_dimension():
    given = (torch.randn(3), torch.randn(4, 3), torch.tensor([2]))
    assert_close(ot.linear_cross_entropy(*given), F.linear_cross_entropy(*given))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("softcap", [None, 5.0])
@pytest.mark.parametrize("bias", ["none", "rising", "masked", "ties", "nan", "infinite"])
def test_a_lone_token_has_the_bits_that_it_has_in_a_batch(dtype, softcap, bias):
    """Alone, a token's classes are spread over a vector's lanes, 256 to a lane."""
    random, classes = np.random.default_rng(0), 7000
    at = np.arange(classes)
    linear_bias = {
        "none": None,
        "rising": at / 100,
        "masked": np.where((at < 3500) | (at // 256 == 20), -np.inf, 0),
        "ties": np.where(at % 700 == 300, 1e20, 0),
        "nan": np.where(at == 1000, np.nan, 0),
        "infinite": np.where(at == 1000, np.inf, 0),
    }[bias]
    hidden = random.normal(size=(33, 8)).astype(dtype)
    weight = random.normal(size=(classes, 8)).astype(dtype)
    target = np.resize([0, 1000, 3072, 6143, 6999], len(hidden))
    options = {"softcap": softcap}
    if linear_bias is not None:
        options["linear_bias"] = linear_bias.astype(dtype)

    def results(rows):
        inputs = hidden[rows], weight, target[rows]
        loss = oarlock.linear_cross_entropy(*inputs, reduction="none", **options)
        return [loss, *oarlock.token_scores(*inputs, **options)]

    alone = [results(slice(i, i + 1)) for i in range(len(target))]
    for together, parts in zip(results(slice(None)), zip(*alone, strict=True), strict=True):
        np.testing.assert_array_equal(np.concatenate(parts), together)
