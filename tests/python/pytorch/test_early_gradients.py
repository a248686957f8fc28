"""A gradient does not show whether it was made early, late, or from the logits' gradient."""

import math
from functools import partial

import oracle
import pytest
import torch
from calls import CALLS, arguments
from head_cases import (
    CLASSES,
    TOKENS,
    TOLERANCES,
    WIDTH,
    assert_near,
    each_kind,
    each_route,
    head_case,
    in_float64,
    small_weights_count,
    trained,
)
from torch.testing import assert_close

import oarlock.torch as ot
from oarlock import _core, _early
from oarlock.torch._adapter import ADAPTER

FEW = TOKENS["few tokens"]


@pytest.fixture(autouse=True)
def small_weights():
    with small_weights_count():
        yield


@pytest.fixture(params=["on the cpu", "as on a gpu"])
def anywhere(request, monkeypatch):
    """A GPU's route may read no number, since that would wait for its stream."""
    if request.param == "on the cpu":
        return lambda function: function()

    def as_on_a_gpu(function):
        with monkeypatch.context() as patch:
            patch.setattr(ADAPTER, "is_on_host", lambda _: False)
            for reader in ("item", "tolist", "nonzero", "__bool__"):
                patch.setattr(torch.Tensor, reader, None)
            return function()

    return as_on_a_gpu


def gradients(loss, leaves, scale):
    return torch.autograd.grad(loss, leaves, torch.tensor(scale, dtype=loss.dtype))


def made_late(function):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_early.EarlyLoss, "plan", lambda *_: None)
        return function()


@pytest.mark.parametrize("size", [1, 5000])
def test_a_loss_that_is_masked_out_has_no_gradient(size):
    x = torch.full((size,), 100.0, requires_grad=True)
    loss = ot.poisson_nll_loss(x, torch.ones(size), reduction="sum")
    torch.where(loss.isfinite(), loss, 0).backward()
    assert x.grad.tolist() == [0] * size


@pytest.mark.parametrize("name", ["labels", "hinge", "nll", "multi margin", "bce", "mse", "kl_div"])
@pytest.mark.parametrize("scale", [0.0, math.inf, math.nan, -0.3, 1e-30, 1e30])
@pytest.mark.parametrize("size", [1e-38, 1.0, 3e38])
def test_a_scaled_loss_has_the_bits_of_the_gradient_op(name, scale, size):
    x, *rest = arguments(name, torch.float32)
    x = x.detach() if name == "bce" else x.detach().clamp(-1, 1) * size

    def run():
        loss = CALLS[name][0](x.requires_grad_(), *[t.detach() for t in rest])
        return gradients(loss, x, scale)

    assert_close(run(), made_late(run), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(("size", "scale"), [(1e30, 1e-30), (1e-30, 1e30)])
@pytest.mark.parametrize("rows", [1, 5000])
def test_a_scale_brings_a_gradient_back_into_range(size, scale, rows):
    x, weight = torch.zeros(rows, 2, requires_grad=True), torch.tensor([size, size])
    loss = ot.cross_entropy(x, torch.ones(rows, dtype=torch.long), weight, divisor=size**-0.6)
    expected = scale * size**1.6 / 2
    assert gradients(loss, x, scale)[0][0].tolist() == pytest.approx([expected, -expected], 1e-5, 0)


@each_route
@pytest.mark.parametrize(
    ("divisor", "scale"), [(1e-40, 1e-20), (1e-40, 0.0), (1e44, 1e30), (1e36, 2.0**30)]
)
def test_a_scale_brings_the_heads_gradients_back_into_range(tokens, divisor, scale):
    name, tensors = head_case("labels", tokens)
    exact, divisor = in_float64(tensors), torch.tensor(divisor, dtype=torch.float64)
    got = gradients(getattr(ot, name)(**tensors, divisor=divisor), trained(tensors), scale)
    expected = gradients(getattr(oracle, name)(**exact, divisor=divisor), trained(exact), scale)
    assert_near(got, expected, 1e-5)


@each_route
def test_an_overflow_times_zero_is_zero(tokens, anywhere):
    name, tensors = head_case("labels", tokens)
    loss = partial(getattr(ot, name), **tensors, divisor=torch.tensor(1e-40, dtype=torch.float64))
    assert not any(g.any() for g in anywhere(lambda: gradients(loss(), trained(tensors), 0.0)))


@each_kind
@each_route
@pytest.mark.parametrize("scale", [0.0, math.inf, math.nan])
@pytest.mark.parametrize("spoiled", ["an ignored token", "a kept token", "no token is kept"])
def test_zeros_and_non_finite_values_lie_where_the_gradient_op_has_them(
    kind, tokens, scale, spoiled, anywhere
):
    name, tensors = head_case(kind, tokens)
    tensors["input"].detach()[0, 0 if spoiled == "a kept token" else 1] = math.nan
    if spoiled == "no token is kept":
        tensors["target"].fill_(-100) if kind == "labels" else tensors["mask"].fill_(False)

    def run():
        loss = getattr(ot, name)(**tensors)
        return loss, *gradients(loss, trained(tensors), scale)

    for got, expected in zip(anywhere(run), made_late(run), strict=True):
        assert torch.equal(got.isfinite(), expected.isfinite())
        assert torch.equal(got == 0, expected == 0)


@each_kind
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
@pytest.mark.parametrize(("reduction", "scale"), [("mean", 1.0), ("sum", -0.25)])
def test_few_tokens(kind, dtype, reduction, scale, anywhere):
    name, tensors = head_case(kind, (2, 12), dtype)
    options = {"reduction": reduction} | ({} if kind == "labels" else {"temperature": 1.5})
    exact = in_float64(tensors)
    expected = getattr(oracle, name)(**exact, **options)

    def run():
        loss = getattr(ot, name)(**tensors, **options, scratch_bytes=1)  # in two chunks
        return loss, *gradients(loss, trained(tensors), scale)

    got = anywhere(run)
    assert {tensor.dtype for tensor in got} == {dtype}
    assert_near(got, (expected, *gradients(expected, trained(exact), scale)), TOLERANCES[dtype])


@pytest.mark.parametrize(
    "options",
    [
        {"label_smoothing": 0.1, "logit_scale": 0.7, "softcap": 2.0, "z_loss": 0.1},
        {"weight": torch.arange(CLASSES) % 3 + 0.5, "label_smoothing": 0.1, "z_loss": 0.1},
        {"divisor": 3.5},
        {"divisor": torch.tensor(7)},
        {"ignore_index": 5},
    ],
    ids=", ".join,
)
def test_few_tokens_with_every_option(options, anywhere):
    _, tensors = head_case("labels", (24,))
    tensors["target"] = tensors["target"].masked_fill(
        tensors["target"] < 0, options.get("ignore_index", -100)
    )

    def run():
        loss = ot.linear_cross_entropy(**tensors, **options, scratch_bytes=1)
        return loss, *gradients(loss, trained(tensors), 1.0)

    assert_near(anywhere(run), made_late(run), 1e-5)


def test_few_tokens_with_a_z_loss_and_weights_of_0(anywhere):
    _, tensors = head_case("labels", (24,))

    def run():
        loss = ot.linear_cross_entropy(**tensors, weight=torch.zeros(CLASSES), z_loss=0.1)
        return loss, *gradients(loss, trained(tensors), 1.0)

    (loss, *got), (late_loss, *expected) = anywhere(run), made_late(run)
    assert not loss.isfinite()
    assert not late_loss.isfinite()
    assert_near(got, expected, 1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("frozen", [[], ["input"], ["linear_bias", "input"]], ids=str)
def test_few_tokens_take_three_products_and_no_copy(dtype, frozen, monkeypatch):
    _, tensors = head_case("labels", FEW, dtype)
    weight = tensors["linear_weight"] = tensors["linear_weight"].detach().T.contiguous().T
    weight.requires_grad_()
    for name in frozen:
        tensors[name].requires_grad_(False)
    terms, addresses, multiply = [], set(), _core.multiply

    def spy(left, right, result, *flags):
        # Beside a bfloat16 kernel, small products sum the rows and correct them with a few classes.
        if right.shape != (CLASSES, 1) and CLASSES in (*left.shape, *right.shape):
            terms.append(left.numel() * right.shape[1])
        addresses.add(result.data_ptr())
        multiply(left, right, result, *flags)

    monkeypatch.setattr(_core, "multiply", spy)
    (0.5 * ot.linear_cross_entropy(**tensors)).backward()
    logits = (tensors["target"] >= 0).sum() * CLASSES
    assert sum(terms) == logits * (WIDTH * (3 - bool(frozen)) + ("linear_bias" not in frozen))
    assert weight.grad.data_ptr() in addresses


def test_a_classifier_makes_no_float32_copy_of_its_input(monkeypatch):
    dtype = torch.bfloat16
    tensors = {
        "input": torch.randn(900, 600).to(dtype).requires_grad_(),
        "linear_weight": (torch.randn(3, 600) / 20).to(dtype).requires_grad_(),
        "target": torch.randint(3, (900,)).index_fill(0, torch.arange(0, 900, 9), -100),
    }
    large, multiply = [], _core.multiply

    def spy(*arguments):
        large.extend(t.dtype for t in arguments[:3] if t.numel() == 800 * 600)
        multiply(*arguments)

    monkeypatch.setattr(_core, "multiply", spy)
    got = gradients(ot.linear_cross_entropy(**tensors, reduction="sum"), tensors["input"], 1.0)
    assert large == [dtype] * 3
    exact = in_float64(tensors)
    loss = oracle.linear_cross_entropy(**exact, reduction="sum")
    assert_near(got, gradients(loss, exact["input"], 1.0), 2**-8)


def test_rounding_the_logits_gradient_lets_no_common_row_leak():
    name, tensors = head_case("labels", FEW, torch.bfloat16)
    tensors["linear_weight"].detach().mul_(0.01).add_(0.25)
    exact = in_float64(tensors)
    got = gradients(getattr(ot, name)(**tensors), tensors["input"], 1.0)
    assert_near(got, gradients(getattr(oracle, name)(**exact), exact["input"], 1.0), 2**-8)


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("labels", {"target": torch.full(FEW, CLASSES)}),
        ("labels", {"target": torch.zeros(20, dtype=torch.long)}),
        ("labels", {"input": torch.ones(*FEW, WIDTH + 1)}),
        ("labels", {"input": None}),
        ("labels", {"softcap": -1.0}),
        ("teacher", {"teacher_weight": torch.ones(CLASSES, 4)}),
        ("teacher", {"teacher_input": None}),
        ("teacher", {"mask": torch.ones(FEW)}),
        ("top k", {"teacher_indices": torch.full((*FEW, 4), -1)}),
    ],
)
def test_few_tokens_raise_the_fused_ops_errors(kind, fault):
    name, tensors = head_case(kind, FEW)
    errors = []
    for enabled in (True, False):
        with torch.set_grad_enabled(enabled), pytest.raises(Exception, match=name) as error:
            getattr(ot, name)(**tensors | fault)
        errors.append(repr(error.value))
    assert errors[0] == errors[1]


@pytest.mark.parametrize("kind", ["labels", "teacher"])
@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.bfloat16, torch.float32),
        (torch.float32, torch.bfloat16),
        (torch.float64, torch.float32),
        (torch.float32, torch.float64),
    ],
    ids=str,
)
def test_one_token_without_a_batch_in_mixed_types(kind, dtypes, anywhere):
    name, tensors = head_case(kind, ())
    tensors.pop("mask", None)
    for factor, dtype in zip(("input", "linear_weight"), dtypes, strict=True):
        tensors[factor] = tensors[factor].detach().to(dtype).requires_grad_()

    def run():
        with torch.autocast("cpu", torch.float16):  # under which no processor rounds the factors
            loss = getattr(ot, name)(**tensors)
        return loss, *gradients(loss, trained(tensors), 0.5)

    for got, expected in zip(anywhere(run), made_late(run), strict=True):
        assert got.dtype == expected.dtype
        assert_near([got], [expected], max(TOLERANCES[got.dtype], 1e-5))
