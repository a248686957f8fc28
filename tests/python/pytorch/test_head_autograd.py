"""What the head's losses compute, and when. test_autograd.py has what all ops share."""

import gc
import weakref

import oracle
import pytest
import torch
from torch.testing import assert_close

import oarlock.torch as ot
from oarlock.torch import _operator
from oarlock.torch._adapter import ADAPTER

LABELS = torch.tensor([0, 4, -100, 2, 2, 1])
TEACHER = torch.linspace(-2, 2, 12).cos().view(6, 2).bfloat16()  # exact in every dtype
INDICES = torch.arange(12).view(6, 2) % 5
WORTH_SCALING = 3000  # classes; a smaller gradient is made again instead


@pytest.fixture(params=["linear_cross_entropy", "linear_kl_div"])
def loss(request):
    def call(x, w, module=ot, **options):
        if request.param == "linear_cross_entropy":
            return module.linear_cross_entropy(x, w, LABELS, **options)
        teacher = {"teacher_logprobs": TEACHER.to(x.dtype), "teacher_indices": INDICES}
        return module.linear_kl_div(x, w, **teacher, mask=LABELS >= 0, **options)

    return call


@pytest.fixture
def calls(monkeypatch):
    """For each kernel call, the addresses of its operands by name."""
    found = []
    run_directly = _operator.run_directly

    def spy(op, inputs, *rest):
        outputs = run_directly(op, inputs, *rest)
        operands = zip([*op.inputs, *op.outputs], inputs + outputs, strict=True)
        found.append({o.name: tensor.data_ptr() for o, tensor in operands if tensor is not None})
        return outputs

    monkeypatch.setattr(_operator, "run_directly", spy)
    monkeypatch.setattr(_operator.FRONT_END, "detour", spy)
    monkeypatch.setattr(ADAPTER, "run", spy)
    return found


def leaves(dtype=torch.float32, weight_dtype=None, classes=5):
    x, w = torch.randn(6, 3).to(dtype), torch.randn(classes, 3).to(weight_dtype or dtype)
    return x.requires_grad_(), w.requires_grad_()


def exact_gradients(loss, x, w, scale=1.0):
    wide = [tensor.detach().double().requires_grad_() for tensor in (x, w)]
    gradients = torch.autograd.grad(scale * loss(*wide, module=oracle), wide)
    return [gradients[0].to(x.dtype), gradients[1].to(w.dtype)]


def gradients_made(call):
    return {name for name in call if name.startswith("grad_")}


@pytest.mark.parametrize("scale", [1.0, -0.3])
@pytest.mark.parametrize("transposed", [False, True])
def test_grad_takes_the_forward_calls_buffers(loss, calls, scale, transposed):
    x, w = leaves(classes=WORTH_SCALING)
    if transposed:
        w = w.detach().T.contiguous().T.requires_grad_()
    (scale * loss(x, w)).backward()
    (call,) = calls
    assert (x.grad.data_ptr(), w.grad.data_ptr()) == (
        call["grad_input"],
        call["grad_linear_weight"],
    )
    assert_close([x.grad, w.grad], exact_gradients(loss, x, w, scale))


def test_the_modules_grad_takes_the_buffer(calls):
    module = ot.LinearCrossEntropyLoss(3, 5)
    module(torch.randn(6, 3), LABELS).backward()
    assert module.linear.weight.grad.data_ptr() == calls[0]["grad_linear_weight"]


def test_a_second_backward_makes_no_product(loss, calls):
    x, w = leaves(classes=WORTH_SCALING)
    value = loss(x, w)
    first = torch.autograd.grad(2 * value, (x, w), retain_graph=True)
    second = torch.autograd.grad(3 * value, (x, w))
    assert len(calls) == 1
    assert_close(first, exact_gradients(loss, x, w, 2))
    assert_close(second, exact_gradients(loss, x, w, 3))
    with pytest.raises(RuntimeError, match="a second time"):
        value.backward()


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(("frozen", "made"), [(0, "grad_linear_weight"), (1, "grad_input")])
def test_a_frozen_input_costs_no_gradient(loss, calls, reduction, frozen, made):
    inputs = leaves()
    inputs[frozen].requires_grad_(False)
    loss(*inputs, reduction=reduction).sum().backward()
    expected = [{made}] if reduction == "mean" else [set(), {made}]
    assert [gradients_made(call) for call in calls] == expected


def test_no_grad_costs_no_gradient(loss, calls):
    with torch.no_grad():
        loss(*leaves())
    assert not gradients_made(calls[0]) and "stats" not in calls[0]


@pytest.mark.parametrize("weight_dtype", [torch.float16, torch.float32])
def test_loss_scaling_rescues_float16_gradients(loss, weight_dtype):
    x, w = leaves(torch.float16, weight_dtype)
    w = (w.detach() * 2**-20).requires_grad_()  # so that the gradient of x is near 2**-24
    with torch.autocast("cpu", torch.float16):
        value = loss(x, w)
    (2.0**16 * value).backward()
    assert_close(x.grad, exact_gradients(loss, x, w, 2.0**16)[0], rtol=2e-3, atol=1e-6)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """The route for an upstream gradient that cannot be read without waiting."""
    monkeypatch.setattr(ADAPTER, "is_on_host", lambda _: False)
    monkeypatch.setattr(torch.Tensor, "item", None)


def test_a_gpus_route_scales_in_place_by_the_unrounded_upstream(loss, calls, request):
    x, w = leaves(torch.bfloat16, classes=WORTH_SCALING)

    def gradients():
        with torch.autocast("cpu"):
            return torch.autograd.grad(loss(x, w) / 3, (x, w))

    expected = gradients()
    request.getfixturevalue("as_on_a_gpu")
    got = gradients()
    _, forward, *scalings = calls
    assert got[1].data_ptr() == forward["grad_linear_weight"]
    # Only such a call lets the kernel skip an upstream gradient of 1.
    assert [(call["x"], call["y"]) for call in scalings] == [(g.data_ptr(),) * 2 for g in got]
    assert all(map(torch.equal, got, expected))


@pytest.mark.parametrize("on_a_gpu", [False, True])
def test_an_infinite_upstream_leaves_ignored_tokens_at_zero(loss, on_a_gpu, request):
    if on_a_gpu:
        request.getfixturevalue("as_on_a_gpu")
    x, w = leaves()
    loss(x, w).backward(torch.tensor(torch.inf))
    assert x.grad[2].tolist() == [0, 0, 0] and not x.grad[0].isfinite().any()


def test_batched_upstream_gradients(loss):
    x, w = leaves()
    scales = torch.tensor([1.0, 3.0])
    (got,) = torch.autograd.grad(loss(x, w), x, scales, is_grads_batched=True)
    assert_close(got, scales.view(2, 1, 1) * exact_gradients(loss, x, w)[0])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("weight_dtype", [torch.bfloat16, torch.float32])
def test_autocast(loss, calls, weight_dtype, compiled):
    x, w = leaves(torch.bfloat16, weight_dtype)
    torch.compiler.reset()
    function = torch.compile(loss, fullgraph=True, backend="aot_eager") if compiled else loss
    with torch.autocast("cpu"):
        value = function(x, w)
    value.backward()
    assert_close(value, loss(x.double(), w.double(), module=oracle).float())
    assert_close([x.grad, w.grad], exact_gradients(loss, x, w))
    if not compiled:
        assert (calls[0]["input"], calls[0]["linear_weight"]) == (x.data_ptr(), w.data_ptr())


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_scores_of_16_bits_are_float32(compiled, autocast):
    x, w = leaves(torch.bfloat16)
    torch.compiler.reset()
    function = torch.compile(
        ot.token_scores, fullgraph=True, backend="aot_eager", disable=not compiled
    )
    with torch.autocast("cpu", enabled=autocast):
        scores = function(x, w, LABELS)
    assert_close(tuple(scores), oracle.token_scores(x.float(), w.float(), LABELS))
    assert not scores.argmax.requires_grad


@pytest.mark.parametrize("which", [0, 1], ids=["logprob", "entropy"])
def test_one_score_alone_is_differentiated(which):
    inputs = leaves()
    ours, theirs = (m.token_scores(*inputs, LABELS)[which].sum() for m in (ot, oracle))
    assert_close(torch.autograd.grad(ours, inputs), torch.autograd.grad(theirs, inputs))


def test_the_teacher_is_frozen():
    (x, w), (teacher_x, teacher_w) = leaves(), leaves()
    ot.linear_kl_div(x, w, teacher_input=teacher_x, teacher_weight=teacher_w).backward()
    assert x.grad.any() and teacher_x.grad is None and teacher_w.grad is None


def test_a_dropped_loss_frees_its_gradients_without_the_collector(loss):
    gc.disable()
    try:
        value = loss(*leaves())
        gradient = weakref.ref([t for t in value.grad_fn.saved_tensors if t is not None][-1])
        assert gradient().shape == (5, 3) and not gradient().requires_grad
        del value
        assert gradient() is None
    finally:
        gc.enable()
