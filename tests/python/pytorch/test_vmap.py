"""`torch.vmap` gives what a loop over the samples gives, in one kernel call where it can."""

from functools import partial

import pytest
import torch
from calls import CALLS, arguments, as_list, each_call, results_and_gradients
from torch import nn
from torch.func import functionalize, grad, hessian, vjp, vmap
from torch.testing import assert_close

import oarlock.torch as ot
from oarlock.torch import _vmap

pytestmark = pytest.mark.filterwarnings(
    "error:There is a performance drop", "ignore:`torch.jit.script` is deprecated"
)


@pytest.fixture
def kernels(monkeypatch):
    """The names of the ops that the rule has called."""
    names, initialise = [], _vmap.BatchedCall.__init__

    def counting(self, op, run, *others):
        initialise(self, op, lambda *given: names.append(op.name) or run(*given), *others)

    monkeypatch.setattr(_vmap.BatchedCall, "__init__", counting)
    return names


def with_gradients(function, leaves):
    def total(*inputs):
        results = as_list(function(*inputs))
        return sum(result.sin().sum() for result in results), results

    def call(*inputs):
        gradients, results = grad(total, tuple(leaves), has_aux=True)(*inputs)
        return [*results, *gradients]

    return call


def looped(function, samples):
    return [torch.stack(each) for each in zip(*[function(*s) for s in samples], strict=True)]


@each_call
@pytest.mark.parametrize("mapped", ["all", "first", "last"])
def test_any_arguments_may_have_the_batch(name, mapped):
    samples = [arguments(name) for _ in range(2)]
    count = len(samples[0])
    function = with_gradients(
        CALLS[name][0], [i for i in range(count) if samples[0][i].requires_grad]
    )
    places = {"all": range(count), "first": [0], "last": [count - 1]}[mapped]
    samples = [
        [(s if i in places else samples[0])[i].detach() for i in range(count)] for s in samples
    ]
    inputs = [
        torch.stack(each, -1) if i in places else each[0]
        for i, each in enumerate(zip(*samples, strict=True))
    ]
    dims = tuple(-1 if i in places else None for i in range(count))
    assert_close(vmap(function, dims)(*inputs), looped(function, samples))


@each_call
def test_autograd_and_grad_outside_vmap(name):
    function, samples = CALLS[name][0], [arguments(name) for _ in range(2)]
    inputs = [torch.stack(each) for each in zip(*samples, strict=True)]

    def loop(*inputs):
        return looped(lambda *s: as_list(function(*s)), zip(*inputs, strict=True))

    expected = results_and_gradients(loop, inputs)
    assert_close(results_and_gradients(vmap(function), inputs), expected)
    assert_close(*[with_gradients(f, [0])(*inputs) for f in (vmap(function), loop)])


def labels(x):
    """The first sample has no label, and the others have different numbers of them."""
    kept = torch.arange(4) < torch.arange(len(x))[:, None]
    return torch.randint(5, x.shape[:2]).where(kept, -100)


def signs(x):
    return torch.randn_like(x).sign()


def three(function):
    return lambda x, y, **options: function(x, y, y.flip(0), **options)


PAIRWISE = ["mse", "l1", "huber", "smooth_l1", "soft_margin", "hinge_embedding", "poisson_nll"]
LOSSES = {
    **{name: (getattr(ot, f"{name}_loss"), signs) for name in PAIRWISE},
    "labels": (partial(ot.cross_entropy, label_smoothing=0.1, z_loss=0.1), labels),
    "soft targets": (ot.cross_entropy, torch.rand_like),
    "nll": (ot.nll_loss, labels),
    "multi margin": (ot.multi_margin_loss, lambda x: labels(x).clamp(min=0)),
    "multilabel": (ot.multilabel_soft_margin_loss, torch.rand_like),
    "multilabel margin": (ot.multilabel_margin_loss, lambda x: torch.randint(-1, 5, x.shape)),
    "bce with logits": (ot.binary_cross_entropy_with_logits, torch.rand_like),
    "focal": (ot.sigmoid_focal_loss, torch.rand_like),
    "gaussian": (three(ot.gaussian_nll_loss), torch.rand_like),
    "margin ranking": (three(ot.margin_ranking_loss), signs),
    "triplet": (three(ot.triplet_margin_loss), torch.rand_like),
}


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_loss_and_its_gradient_take_one_call_each(name, reduction, dtype, kernels):
    loss, make_target = LOSSES[name]
    x = torch.randn(3, 4, 5, dtype=dtype)
    target = make_target(x)
    function = with_gradients(partial(loss, reduction=reduction), [0])
    results = vmap(function)(x, target)
    assert len(kernels) == 2
    assert_close(results, looped(function, zip(x, target, strict=True)), equal_nan=True)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x, y: ot.cross_entropy(x, y.argmax(1), torch.arange(1.0, 6)),
        lambda x, y: ot.cross_entropy(x, y, divisor=7),
        lambda x, y: ot.mse_loss(x, y, weight=y + 1),
        lambda x, y: ot.binary_cross_entropy_with_logits(x, y.round(), ignore_value=0),
    ],
)
def test_a_mean_that_does_not_divide_by_the_number_of_terms(loss):
    x, y, function = torch.randn(3, 4, 5), torch.rand(3, 4, 5), with_gradients(loss, [0])
    assert_close(vmap(function)(x, y), looped(function, zip(x, y, strict=True)))


@pytest.mark.parametrize("transform", [grad, hessian])
def test_the_kernel_calls_of_a_network_do_not_grow_with_the_batch(transform, kernels):
    layers = [nn.Linear(2, 4), nn.Tanh(), nn.Sigmoid(), nn.Softmax(0), nn.Linear(4, 1)]
    net, x = nn.Sequential(*layers).double(), torch.randn(6, 2, dtype=torch.float64)
    function = vmap(transform(lambda point: net(point)[0]))
    expected = function(x)
    ot.convert(net)
    function(x[:1])
    count = len(kernels)
    assert_close(function(x), expected)
    assert len(kernels) == 2 * count > 0


@pytest.mark.parametrize("name", ["gelu", "softmax", "labels", "head"])
def test_an_empty_batch(name):
    inputs = arguments(name)

    def function(x, *others):
        result, pull_back = vjp(lambda x: CALLS[name][0](x, *others), x)
        return [result, *pull_back(result)]

    results = vmap(function)(*[t.detach()[None][:0] for t in inputs])
    assert_close(results, [r.detach()[None][:0] for r in function(*inputs)])


def test_the_batch_is_no_dimension_of_a_sample():
    x = torch.randn(3, 3)
    with pytest.raises(IndexError, match="softmax: dim"):
        vmap(lambda row: ot.softmax(row, -2))(x)
    with pytest.raises(ValueError, match="softmax: mask"):
        vmap(lambda row: ot.softmax(row, 0, mask=x))(x)
    assert_close(vmap(lambda number: ot.softmax(number, 0))(x[0]), torch.ones(3))


@pytest.mark.parametrize("name", ["gelu", "silu in place", "softmax", "labels", "head"])
def test_functionalize(name):
    function, inputs = CALLS[name][0], arguments(name)
    results = [f(*inputs) for f in (functionalize(function), function)]
    assert_close(*results)
    if "in place" not in name:  # PyTorch has no derivative for a functionalized `copy_`
        assert_close(*[torch.autograd.grad(r.sin().sum(), inputs[0]) for r in results])
