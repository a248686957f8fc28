"""Derivatives of `oarlock.paddle`'s gradients, against PyTorch's own and finite differences."""

import gc
import weakref
from functools import partial

import numpy as np
import paddle
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose
from paddle.distributed.fleet.utils import recompute
from without_kernels import forced

import oarlock.paddle as op
from oarlock.paddle import _operator

LABELS = paddle.to_tensor([0, 2, -100, 1])
CLASSES = LABELS.clip(0)
ACTIVATIONS = [
    *("celu", "elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "log_sigmoid"),
    *("mish", "relu", "selu", "sigmoid", "silu", "softplus", "softsign", "tanh", "tanhshrink"),
]


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def leaf(values, dtype="float64"):
    return paddle.to_tensor(values, dtype, stop_gradient=False)


def in_place(x):
    return op.tanh_(2 * x)


def ctc(x):
    return op.ctc_loss(x, *map(paddle.to_tensor, ([[1, 1], [2, 1]], [4, 3], [2, 1])))


def statistics(x, w):
    flags = {"return_entropy": True, "return_mean_logit": True, "return_log_sum_sq_probs": True}
    results = op.token_statistics(x, w, LABELS, candidates=CLASSES.unsqueeze(1), **flags)
    return [result for result in results if result is not None]


def divergence(x, w):
    teacher = {"teacher_input": leaf(random(4, 2)), "teacher_weight": leaf(random(2, 5))}
    return op.linear_kl_div(x, w, **teacher, beta=0.3, return_entropy=True)


# A function, and the shapes of its arguments.
X, W = (4, 3), (3, 5)
CALLS = {
    **{name: (getattr(op, name), [X]) for name in [*ACTIVATIONS, "softmax", "log_softmax"]},
    "in place": (in_place, [X]),
    "prelu": (op.prelu, [X, (3,)]),
    "glu": (lambda x: op.glu(x, 0), [X]),
    "swiglu": (op.swiglu, [X, X]),
    "broadcast mask": (lambda x, mask: op.softmax(x, mask=mask), [X, (3,)]),
    "logsumexp": (op.logsumexp, [X]),
    "early gradient": (lambda x: op.cross_entropy(x, LABELS, z_loss=0.1, softcap=2.0), [X]),
    "late gradient": (lambda x: op.cross_entropy(x, LABELS, reduction="none"), [X]),
    "two outputs": (lambda x: op.softmax_with_cross_entropy(x, LABELS, return_softmax=True), [X]),
    "nll": (lambda x: op.nll_loss(x, LABELS), [X]),
    "margin": (lambda x: op.multi_margin_loss(x, CLASSES, p=2), [X]),
    "bce": (lambda x: op.binary_cross_entropy_with_logits(x, paddle.full(X, 0.3, x.dtype)), [X]),
    "mse": (op.mse_loss, [X, (3,)]),
    "ctc": (ctc, [(4, 2, 3)]),
    "head": (lambda x, w, b: op.linear_cross_entropy(x, w, LABELS, linear_bias=b), [X, W, (5,)]),
    "scores": (lambda x, w: op.token_scores(x, w, LABELS)[:2], [X, W]),
    "statistics": (statistics, [X, W]),
    "divergence": (divergence, [X, W]),
    "top_k": (lambda x: op.top_k(x, 2).values, [X]),
}


def penalty(tensors):
    """A smooth number that depends on every element, so that each upstream has a gradient too."""
    tensors = tensors if isinstance(tensors, tuple | list) else [tensors]
    shifted = [t + paddle.to_tensor(np.asarray(random(*t.shape, seed=1)), t.dtype) for t in tensors]
    return sum((tensor * tensor).sum() for tensor in shifted)


def nested(function, leaves, order):
    """The penalty of the results, then that of its gradients, and so on."""
    total = penalty(function(*leaves))
    for _ in range(order - 1):
        total = penalty(paddle.grad(total, leaves, create_graph=True))
    return total


def assert_matches_differences(function, shapes, order):
    arrays = [random(*shape, seed=i + 2) for i, shape in enumerate(shapes)]
    directions = [random(*shape, seed=9) for shape in shapes]

    def at(step):
        moved = [leaf(a + step * d) for a, d in zip(arrays, directions, strict=True)]
        return nested(function, moved, order).item()

    leaves = list(map(leaf, arrays))
    nested(function, leaves, order).backward()
    slope = sum((x.grad.numpy() * d).sum() for x, d in zip(leaves, directions, strict=True))
    assert_allclose(slope, (at(1e-6) - at(-1e-6)) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize("name", CALLS)
def test_second_derivatives(name):
    assert_matches_differences(*CALLS[name], order=2)


@pytest.mark.parametrize(
    "name", ["tanh", "sigmoid", "gelu", "broadcast mask", "early gradient", "head"]
)
def test_third_derivatives(name):
    assert_matches_differences(*CALLS[name], order=3)


@pytest.mark.parametrize("name", ["tanh", "early gradient", "head"])
def test_second_derivatives_without_kernels(name):
    with forced("paddle"):
        assert_matches_differences(*CALLS[name], order=2)


@pytest.mark.parametrize("name", ["tanh", "silu", "early gradient"])
def test_second_derivatives_under_saved_tensor_hooks(name):
    def curvature(function=CALLS[name][0]):
        x = leaf(random(*X))
        (slopes,) = paddle.grad(function(x).square().sum(), x, create_graph=True)
        return paddle.grad(slopes.square().sum(), x)[0].numpy()

    expected = curvature()
    with paddle.autograd.saved_tensors_hooks(lambda t: t.numpy(), paddle.to_tensor):
        assert_allclose(curvature(), expected, rtol=1e-14)
    options = {"use_reentrant": False, "preserve_rng_state": False}
    assert_allclose(curvature(partial(recompute, CALLS[name][0], **options)), expected, rtol=1e-14)


def test_an_op_without_a_gradient_leaves_paddles_own_derivatives_alone():
    x = leaf([2.0])
    (first,) = paddle.grad(x * x * x, x, create_graph=True)
    op.tanh(x.detach())
    (second,) = paddle.grad(first, x, create_graph=True)
    assert paddle.grad(second, x)[0].item() == 6


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_nan_comes_from_an_unused_branch(name, dtype):
    values = np.array([-1e30, -800, -100, -2, -1e-20, 1e-20, 2, 100, 800, 1e30])
    x, exact = leaf(values, dtype), torch.tensor(values.clip(-300, 300), requires_grad=True)
    (slope,) = paddle.grad(getattr(op, name)(x).sum(), x, create_graph=True)
    (curvature,) = paddle.grad(slope.sum(), x)
    stock = getattr(F, name.replace("log_", "log"))
    (slope,) = torch.autograd.grad(stock(exact).sum(), exact, create_graph=True)
    expected = np.zeros(len(values))
    if name != "hardsigmoid":  # PyTorch has no second derivative for it
        expected = torch.autograd.grad(slope.sum(), exact)[0].numpy()
    assert_allclose(curvature.numpy(), expected, rtol=1e-5, atol=1e-7)


def test_the_hessian_with_a_masked_class():
    values = np.array([0.5, -np.inf, -1, 2])
    x = leaf(values)
    hessian = paddle.autograd.hessian(op.cross_entropy(x.unsqueeze(0), LABELS[:1]), x)[:].numpy()
    p = np.exp(values) / np.exp(values).sum()
    assert_allclose(hessian, np.diag(p) - np.outer(p, p), atol=1e-14)
    assert not hessian[1].any()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
def test_a_gradient_penalty_beside_the_loss(dtype, tolerance):
    """One backward pass goes through each op both for the loss and for the penalty."""

    def gradients(functions, tensor, grad):
        x, a, b, c = [tensor(random(*shape).astype(dtype)) for shape in (X, W, (5, 6), (6, 2))]
        scores = functions.softplus(functions.tanh(functions.gelu(x @ a) @ b) @ c).sum()
        (slopes,) = grad(scores, x, create_graph=True)
        (scores + 10 * (((slopes * slopes).sum(1).sqrt() - 1) ** 2).mean()).backward()
        return [weight.grad.numpy() for weight in (a, b, c)]

    expected = gradients(F, lambda a: torch.tensor(a, requires_grad=True), torch.autograd.grad)
    for ours, stock in zip(
        gradients(op, lambda a: leaf(a, dtype), paddle.grad), expected, strict=True
    ):
        assert_allclose(ours, stock, rtol=tolerance, atol=tolerance * np.abs(stock).max())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("function", [op.gelu, op.silu])
def test_sixteen_bits(function, dtype):
    def curvature(dtype):
        x = leaf(np.arange(-8, 8) / 4, "float32").astype(dtype).detach()
        x.stop_gradient = False
        (slope,) = paddle.grad(function(x), x, create_graph=True)
        return paddle.grad(slope, x)[0]

    assert curvature(dtype).dtype == getattr(paddle, dtype)
    assert_allclose(curvature(dtype).astype("float64"), curvature("float64"), rtol=2**-8)


def test_first_derivatives_keep_the_kernels(monkeypatch):
    names, run = [], _operator._run
    monkeypatch.setattr(_operator, "_run", lambda o, *rest: names.append(o.name) or run(o, *rest))
    monkeypatch.setattr("oarlock.paddle._derivative.evaluate", None)
    x = leaf(random(*X))
    paddle.grad(op.gelu(x), x, create_graph=True)
    assert names == ["gelu", "gelu_grad"]


@pytest.mark.parametrize("create_graph", [False, True])
def test_an_input_that_is_not_saved_is_let_go(create_graph):
    values = np.ones(3, np.float32)
    x, inner = leaf(values, "float32"), weakref.ref(values)
    y = x * 1
    y.get_tensor().set(values, paddle.CPUPlace(), zero_copy=True)
    result = op.tanh(y)
    del values, y
    kept = paddle.grad(result, x, create_graph=create_graph, retain_graph=True)
    gc.collect()
    assert inner() is None
    assert kept[0].stop_gradient != create_graph
