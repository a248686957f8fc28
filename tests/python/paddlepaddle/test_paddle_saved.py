"""What waits for the backward pass in `oarlock.paddle`: hooks, `recompute` and early gradients."""

import math
import weakref
from functools import partial

import numpy as np
import oracle
import paddle
import pytest
import torch
from head_cases import (
    CLASSES,
    TOLERANCES,
    assert_near,
    each_kind,
    each_route,
    head_case,
    in_float64,
    small_weights_count,
    trained,
)
from numpy.testing import assert_array_equal
from paddle.autograd import saved_tensors_hooks
from paddle.distributed.fleet.utils import recompute
from test_paddle_autograd import CALLS, logits

import oarlock.paddle as op
from oarlock.paddle._adapter import ADAPTER


def with_hooks(pack, unpack, function, *inputs):
    with saved_tensors_hooks(pack, unpack):
        return function(*inputs)


WAYS = {
    "reentrant": partial(recompute, use_reentrant=True),
    "recompute": partial(recompute, use_reentrant=False),
    "off the heap": partial(with_hooks, lambda t: t.numpy(), paddle.to_tensor),
    "as they are": partial(with_hooks, lambda t: t, lambda t: t),
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


def to_torch(tensor):
    return torch.from_numpy(tensor.astype("float64").numpy())


class Head:
    """A case of `head_cases`, with weights as Paddle lays them out."""

    def __init__(self, kind, tokens, dtype=torch.float32):
        self.name, self.model = head_case(kind, tokens, dtype)
        self.tensors = {}
        for name, tensor in self.model.items():
            values = (tensor.T if name.endswith("weight") else tensor).detach().contiguous()
            if values.is_floating_point():
                own = paddle.to_tensor(values.double().numpy()).astype(str(dtype).split(".")[1])
                own.stop_gradient = not tensor.requires_grad
            else:
                own = paddle.to_tensor(values.numpy())
            self.tensors["label" if name == "target" else name] = own
        self.leaves = [tensor for tensor in self.tensors.values() if not tensor.stop_gradient]

    def __call__(self, *leaves, **options):
        given = dict(zip(("input", "linear_weight", "linear_bias"), leaves, strict=False))
        return getattr(op, self.name)(**self.tensors | given, **options)

    def exact(self, scale, **options):
        model = in_float64(self.model)
        loss = getattr(oracle, self.name)(**model, **options)
        of_input, of_weight, *rest = torch.autograd.grad(scale * loss, trained(model))
        return [loss.detach(), of_input, of_weight.T, *rest]


def accumulated(loss, leaves, scale, **options):
    for leaf in leaves:
        leaf.clear_gradient(False)
    loss.backward(paddle.full(loss.shape, scale).astype(loss.dtype), **options)
    return [to_torch(leaf.grad) for leaf in leaves]


@each_way
def test_relu(way):
    x = paddle.to_tensor([-1.0, 2.0], stop_gradient=False)
    way(op.relu, x).sum().backward()
    assert x.grad.tolist() == [0, 1]


@each_way
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("view", [lambda x: x, lambda x: paddle.concat([x, 2 * x], 1)[:, 2:5]])
@pytest.mark.parametrize("scale", [1.0, 0.5])
def test_the_gradient_is_the_same(way, call, view, scale):
    x = logits()
    expected = accumulated(call(op, view(x)), [x], scale)
    assert_near(accumulated(way(lambda x: call(op, view(x)), x), [x], scale), expected, 0)


@each_way
def test_an_empty_input(way):
    x = paddle.to_tensor(np.zeros((0, 4)), stop_gradient=False)
    way(op.gelu, x).sum().backward()
    assert x.grad.shape == [0, 4]


@each_way
@each_route
def test_the_head_leaves_nothing_outside_the_hooks(way, tokens, monkeypatch):
    head = Head("labels", tokens)
    expected = accumulated(head(), head.leaves, 0.3)
    written, run = [], ADAPTER.run

    def spy(*given):
        """Moves each result into memory whose end can be seen."""
        arrays = [None if t is None else t.numpy() for t in run(*given)]
        written.extend(weakref.ref(a) for a in arrays if a is not None and a.ndim > 0)
        return tuple(None if a is None else paddle.from_dlpack(a) for a in arrays)

    monkeypatch.setattr(ADAPTER, "run", spy)
    loss = way(head, *head.leaves)
    assert any(array() is not None for array in written) == (way is WAYS["as they are"])
    assert_near(accumulated(loss, head.leaves, 0.3), expected, 0)


@each_route
@pytest.mark.parametrize("scale", [1.0, 0.3])
@pytest.mark.parametrize("hooked", [False, True])
def test_every_pass_gives_the_same_bits_and_spares_what_a_hook_keeps(tokens, scale, hooked):
    head, kept = Head("labels", tokens), []

    def pack(tensor):
        kept.append((tensor, tensor.numpy().copy()))
        return tensor

    loss = with_hooks(pack, lambda t: t, head) if hooked else head()
    passes = []
    for _ in range(3):
        passes.append(accumulated(loss, head.leaves, scale, retain_graph=True))
        for leaf in head.leaves:
            leaf.grad.detach().zero_()
    assert_near(passes[1] + passes[2], 2 * passes[0], 0)
    for tensor, before in kept:
        assert_array_equal(tensor.numpy(), before)


@each_kind
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_no_more_waits_than_the_logits(kind, dtype):
    head, sizes = Head(kind, (8,), dtype), {}
    with_hooks(lambda t: sizes.update({t.data_ptr(): ADAPTER.nbytes(t)}), None, head)
    given = {tensor.data_ptr() for tensor in head.tensors.values()}
    waiting = sum(size for address, size in sizes.items() if address not in given)
    assert 6 * CLASSES <= waiting / dtype.itemsize <= 8 * CLASSES  # two tokens are ignored


@pytest.fixture(autouse=True)
def small_weights():
    with small_weights_count():
        yield


@pytest.fixture(params=["on the cpu", "as on a gpu"])
def anywhere(request, monkeypatch):
    if request.param == "as on a gpu":
        monkeypatch.setattr(ADAPTER, "is_on_host", lambda _: False)
        monkeypatch.setattr(paddle.Tensor, "item", None)
    return request.param


@each_kind
@each_route
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_the_heads_values(kind, tokens, dtype, anywhere):
    if dtype is torch.bfloat16 and anywhere == "as on a gpu":
        pytest.skip("Paddle's own ops take no bfloat16 on the CPU")
    head = Head(kind, tokens, dtype)
    options = {} if kind == "labels" else {"temperature": 1.7}
    loss = head(**options, scratch_bytes=1)
    got = [to_torch(loss), *accumulated(loss, head.leaves, -0.25)]
    assert_near(got, head.exact(-0.25, **options), TOLERANCES[dtype])
    assert loss.dtype == head.leaves[0].dtype


def test_a_loss_that_is_masked_out_has_no_gradient():
    x = paddle.to_tensor([100.0], stop_gradient=False)
    loss = op.poisson_nll_loss(x, paddle.ones([1]), reduction="sum")
    paddle.where(loss.isfinite(), loss, paddle.zeros([])).backward()
    assert x.grad.tolist() == [0]


@each_route
@pytest.mark.parametrize(("divisor", "scale"), [(1e-40, 1e-20), (1e44, 1e30)])
def test_a_scale_brings_the_heads_gradients_back_into_range(tokens, divisor, scale):
    head = Head("labels", tokens)
    got = accumulated(head(divisor=paddle.full([], divisor, "float64")), head.leaves, scale)
    assert_near(got, head.exact(scale, divisor=divisor)[1:], 1e-5)


@each_route
def test_zero_times_infinity_is_zero(tokens, anywhere):
    head = Head("labels", tokens)
    assert not any(
        g.any()
        for g in accumulated(head(divisor=paddle.full([], 1e-40, "float64")), head.leaves, 0.0)
    )
    of_input = accumulated(head(), head.leaves, math.inf)[0]
    assert not of_input[0, 1].any() and not of_input[0, 0].isfinite().any()


@each_way
@pytest.mark.parametrize("function", [op.relu_, partial(op.silu, inplace=True)])
def test_in_place_forms(way, function):
    x = logits()
    expected = accumulated(function(2 * x), [x], 1.0)
    assert_near(accumulated(way(lambda x: function(2 * x), x), [x], 1.0), expected, 0)


@pytest.mark.parametrize("kind", ["labels", "teacher"])
def test_one_token_without_a_batch_or_a_mask(kind):
    head = Head(kind, ())
    head.tensors.pop("mask", None)
    assert_near(accumulated(head(), head.leaves, 1.0), head.exact(1.0)[1:], 1e-5)
