"""`oarlock.paddle` on Paddle's tape: repeated passes, hooks, memory, in-place forms and AMP."""

import contextlib
import weakref

import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from numpy.testing import assert_allclose

import oarlock.paddle as op
from oarlock.paddle import _operator

LABELS = paddle.to_tensor([0, 2, -100, 1])
HALF_TYPES = ["float16", "bfloat16"]


def logits(dtype="float64"):
    values = np.random.default_rng(0).integers(-16, 16, (4, 3)) / 8 + 1 / 16
    tensor = paddle.to_tensor(values).astype(dtype)
    tensor.stop_gradient = False
    return tensor


def constant(x, value, shape=None):
    return paddle.full(x.shape if shape is None else shape, value, x.dtype)


# One for each way through the operator.
CALLS = {
    "saves its output": lambda m, x: m.tanh(x),
    "saves its input": lambda m, x: m.gelu(x),
    "rows": lambda m, x: m.log_softmax(x, 0),
    "early gradient": lambda m, x: m.cross_entropy(x, LABELS),
    "late gradient": lambda m, x: m.cross_entropy(x, LABELS, reduction="none"),
    "weighed rows": lambda m, x: m.cross_entropy(
        x, LABELS.clip(0), constant(x, 2, [3]), label_smoothing=0.125
    ),
    "shares": lambda m, x: m.binary_cross_entropy_with_logits(x, constant(x, 1)),
    "two inputs": lambda m, x: m.swiglu(x, x.reshape([3, 4]).T),
    "halves": lambda m, x: m.swiglu(x.T),
    "broadcast": lambda m, x: m.mse_loss(x, constant(x, 0.5, [3])),
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def as_array(tensor):
    return tensor.astype("float64").numpy()


@each_call
def test_a_retained_graph_can_be_used_again(call):
    x = logits()
    y, expected = call(op, x), paddle.grad(call(F, x), x)[0]
    assert_allclose(paddle.grad(y, x, retain_graph=True)[0], expected, atol=1e-7)
    (3 * y).sum().backward(retain_graph=True)
    assert_allclose(paddle.grad(y, x, retain_graph=True)[0], expected, atol=1e-7)
    y.sum().backward()
    assert_allclose(x.grad, 4 * expected, atol=1e-7)
    with pytest.raises(SystemError, match="retain_graph"):
        y.sum().backward()


@each_call
@pytest.mark.parametrize("dtype", ["float32", *HALF_TYPES])
def test_each_dtype_is_kept(call, dtype):
    x, exact = logits(dtype), logits()
    y, expected = call(op, x), call(F, exact)
    y.backward()
    expected.backward()
    assert y.dtype == x.grad.dtype == x.dtype
    eps = paddle.finfo(x.dtype).eps
    assert_allclose(as_array(y), expected.numpy(), rtol=4 * eps)
    assert_allclose(as_array(x.grad), exact.grad, rtol=4 * eps, atol=4 * eps)


@each_call
def test_nothing_is_recorded_without_need(call):
    assert call(op, logits().detach()).stop_gradient
    with paddle.no_grad():
        assert call(op, logits()).stop_gradient


def test_hooks_on_the_result_see_and_change_its_gradient():
    x = logits()
    y = op.relu(x)
    y.register_hook(lambda gradient: 5 * gradient)
    y.retain_grads()
    y.sum().backward()
    assert_allclose(y.grad, np.full((4, 3), 5))
    assert_allclose(x.grad, 5 * (x.numpy() > 0))


def test_the_returned_softmax_is_differentiable():
    x, weights = logits(), logits().detach().flip(0)
    loss, softmax = op.softmax_with_cross_entropy(x, LABELS, return_softmax=True)
    alone = paddle.grad((F.softmax(x) * weights).sum(), x)[0]
    both = alone + paddle.grad(F.cross_entropy(x, LABELS, reduction="sum"), x)[0]
    assert_allclose(paddle.grad((softmax * weights).sum(), x, retain_graph=True)[0], alone)
    assert_allclose(paddle.grad((softmax * weights).sum() + loss.sum(), x)[0], both)


@pytest.mark.parametrize(
    "call",
    [
        op.relu,
        op.softmax,
        op.swiglu,
        lambda x: op.mse_loss(x, x.detach(), "sum"),
        lambda x: op.cross_entropy(x, LABELS[:0], reduction="sum"),
        lambda x: op.logsumexp(x, 0),
    ],
)
def test_an_empty_input_gets_an_empty_gradient(call):
    x = paddle.to_tensor(np.zeros((0, 4)), stop_gradient=False)
    call(x).sum().backward()
    assert x.grad.shape == [0, 4]


def test_nothing_is_copied(monkeypatch):
    addresses, run = [], _operator._run

    def spy(declared, inputs, *rest):
        outputs = run(declared, inputs, *rest)
        addresses.append([tensor.data_ptr() for tensor in (*inputs, *outputs)])
        return outputs

    monkeypatch.setattr(_operator, "_run", spy)
    x, upstream = logits(), logits().detach()
    y = op.gelu(x.T)
    y.backward(upstream.T)
    forward, backward = addresses
    assert forward == [x.data_ptr(), y.data_ptr()]
    assert backward[1:] == [x.data_ptr(), x.grad.data_ptr()]


def test_saved_tensors_go_with_the_backward_pass_or_with_the_graph():
    def saving():
        values = np.ones(3)
        x = paddle.from_dlpack(values)
        slope = paddle.to_tensor([0.5], "float64", stop_gradient=False)
        return op.prelu(x, slope).sum(), weakref.ref(values)

    loss, values = saving()
    loss.backward(retain_graph=True)
    assert values() is not None
    loss.backward()
    assert values() is None

    loss, values = saving()
    del loss
    assert values() is None


@pytest.mark.parametrize(("name", "changed"), [("gelu", 0), ("tanh", 1)])
def test_a_saved_tensor_that_was_changed_is_noticed(name, changed):
    x = logits() * 1
    y = getattr(op, name)(x)
    (x, y)[changed].scale_(2)
    with pytest.raises(OSError, match=f"{name}: a tensor .* has been changed in place"):
        y.sum().backward()


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_in_place_forms_write_through_a_view(needs_gradient):
    x = logits()
    base = (x if needs_gradient else x.detach()) * 1
    column = base[:, 1]
    assert op.tanh_(column) is column
    expected = x.numpy()
    expected[:, 1] = np.tanh(expected[:, 1])
    assert_allclose(base.numpy(), expected)


@pytest.mark.parametrize("names", [["relu_"], ["tanh_"], ["softmax_"], ["leaky_relu_", "elu_"]])
@pytest.mark.parametrize("moment", ["before", "after", "both", "never"])
def test_overwriting_keeps_hooks_and_a_retained_gradient(names, moment):
    def run(functions):
        x, seen = logits(), []
        y = x * 2
        y.register_hook(lambda gradient: seen.append(gradient.numpy()) or gradient * 5)
        if moment in ("before", "both"):
            y.retain_grads()
        for name in names:
            getattr(functions, name)(y)
        if moment in ("after", "both"):
            y.retain_grads()
        (y * paddle.to_tensor([3.0, 1.0, -2.0], y.dtype)).sum().backward()
        assert (y.grad is None) == (moment == "never")
        return [x.grad.numpy(), *seen, *([] if y.grad is None else [y.grad.numpy()])]

    assert_allclose(run(op), run(F), atol=1e-12)


def test_an_overwritten_tensor_is_freed():
    y = op.relu_(op.tanh_(logits() * 2))
    loss, references = y.sum(), [weakref.ref(t) for t in (y, *y._oarlock_former_selves)]
    del y
    assert [reference() for reference in references] == [None] * 3
    loss.backward()


def test_a_leaf_is_not_overwritten():
    x = logits()
    with pytest.raises(ValueError, match=r"relu_: x: .*leaf"):
        op.relu_(x)
    assert_allclose(x.numpy(), logits().numpy())


@contextlib.contextmanager
def amp(level, dtype, **lists):
    """`auto_cast` leaves the level at O0 on the CPU, so it is set as it would be on a GPU."""
    state = paddle.base.core._get_amp_attrs()
    with pytest.warns(UserWarning, match="only be enabled"):
        guard = paddle.amp.auto_cast(level=level, dtype=dtype, **lists)
        guard.__enter__()
    try:
        state._amp_level, state._amp_dtype = getattr(paddle.base.core.AmpLevel, level), dtype
        yield
    finally:
        guard.__exit__(None, None, None)


@pytest.mark.parametrize("dtype", HALF_TYPES)
@pytest.mark.parametrize(
    ("call", "widened_at"),
    [
        (lambda x: op.cross_entropy(x, LABELS), ["O1", "O2"]),
        (lambda x: op.binary_cross_entropy_with_logits(x, constant(x, 1)), ["O1", "O2"]),
        (op.log_softmax, ["O1"]),
        (op.softplus, ["O1"]),
        (op.gelu, []),
    ],
)
@pytest.mark.parametrize("level", ["O1", "O2"])
def test_amp(level, call, widened_at, dtype):
    x, exact = logits(dtype), logits()
    with amp(level, dtype):
        y = call(x)
    assert y.dtype == (paddle.float32 if level in widened_at else x.dtype)
    y.backward()
    expected = call(exact)
    expected.backward()
    assert x.grad.dtype == x.dtype
    assert_allclose(as_array(y), expected.numpy(), rtol=4 * paddle.finfo(y.dtype).eps)
    assert_allclose(as_array(x.grad), exact.grad, atol=4 * paddle.finfo(x.dtype).eps)


def test_amp_follows_a_custom_black_list():
    with amp("O1", "bfloat16", custom_black_list={"gelu"}):
        assert op.gelu(logits("bfloat16")).dtype == paddle.float32
