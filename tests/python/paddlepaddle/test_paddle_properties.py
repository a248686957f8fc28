"""Drawn shapes, strides, axes and options: `oarlock.paddle` against Paddle."""

import types

import differences
import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from drawing import Array, Draw, call, realize, seeded
from hypothesis import given, note
from hypothesis import strategies as st

import oarlock.paddle as op

EXAMPLES = 20

paddle.disable_signal_handler()  # it can turn a crash into a hang


def pointwise(kinks=True, **options):
    """Each option is a range."""

    def draw(d):
        values = {name: d.eighths(*span) for name, span in options.items()}
        return call(d.reals(d.shape(), kinks=kinks), **values)

    return draw


def leaky_relu(d):
    differences.listed("Gradient of `leaky_relu` at 0", "Paddle")
    return pointwise(False, negative_slope=(0, 2))(d)


def along_an_axis(d):
    shape = d.shape()
    return call(d.reals(shape), d.axis(shape))


def logsumexp(d):
    shape = d.shape(1)
    axes = sorted({d.axis(shape) % len(shape) for _ in range(d.integer(1, 3))})
    return call(d.reals(shape), d.one_of(None, d.axis(shape), axes), d.flag())


def glu(d):
    shape = d.shape(1)
    axis = d.axis(shape)
    shape[axis] *= 2
    return call(d.reals(shape), axis)


def gated(d):
    shape = d.shape(1)
    if d.flag():
        return call(d.reals(shape), d.reals(shape))
    return call(d.reals([*shape[:-1], 2 * shape[-1]]))


def prelu(d):
    shape, first = d.shape(2), d.flag()
    weight = d.reals(d.one_of([1], [shape[1 if first else -1]]), -1, 1)
    return call(d.reals(shape), weight, "NCHW" if first else "NHWC")


def hard_labels(d, shape, axis, ignore_index, keep_axis):
    axis %= len(shape)
    return d.labels(
        [*shape[:axis], *[1] * keep_axis, *shape[axis + 1 :]], shape[axis], ignore_index
    )


def cross_entropy(d):
    shape, kind = d.shape(2), d.one_of("hard", "soft", "smoothed hard", "smoothed soft")
    weighted, use_softmax = d.flag(), d.one_of(True, True, False)
    # Paddle smooths, and weighs soft labels, along the last axis whatever `axis` is.
    axis = d.axis(shape) if kind == "hard" or (kind == "soft" and not weighted) else -1
    options = {"axis": axis, "use_softmax": use_softmax, "reduction": d.reduction()}
    if kind == "hard":
        options["ignore_index"] = d.one_of(-100, 0, 255)
        label = hard_labels(d, shape, axis, options["ignore_index"], d.flag())
    elif kind == "smoothed hard":
        label = hard_labels(d, shape, axis, None, False)
    else:
        label = Array(d.distributions(shape, axis).values, not weighted)
        options["soft_label"] = kind == "soft" or d.flag()
    if kind.startswith("smoothed"):
        options["label_smoothing"] = d.eighths(0.125, 0.5)
    x = d.reals(shape) if use_softmax else d.distributions(shape, axis)
    return call(x, label, d.weights([shape[axis]], d.flag()) if weighted else None, **options)


def softmax_with_cross_entropy(d):
    shape, soft, ignore_index = d.shape(2), d.flag(), d.one_of(-100, 0, 255)
    axis = d.axis(shape)
    label = (
        d.distributions(shape, axis) if soft else hard_labels(d, shape, axis, ignore_index, True)
    )
    return call(d.reals(shape), label, soft, ignore_index, True, d.flag(), axis)


def nll_loss(d):
    shape, ignore_index = d.shape(2), d.one_of(-100, 0, 255)
    label = hard_labels(d, shape, 1, ignore_index, len(shape) < 4 and d.flag())
    weight = d.maybe(lambda: d.weights([shape[1]], d.flag()))
    return call(d.reals(shape), label, weight, ignore_index, d.reduction())


def multi_margin_loss(d):
    shape = d.shape(2, 2)
    weight = d.maybe(lambda: d.weights(shape[1:], d.flag()))
    label = hard_labels(d, shape, 1, None, d.flag())
    return call(
        d.reals(shape, kinks=False), label, d.integer(1, 3), d.eighths(0, 2), weight, d.reduction()
    )


def cosine_embedding_loss(d):
    shape = d.shape(1, 2)
    label = d.among(d.one_of([-1, 1], [-1.0, 1.0, 0.0]), d.one_of(shape[:-1] or [3], [1]))
    vectors = [d.reals(shape, kinks=False) for _ in range(2)]
    return call(*vectors, label, d.eighths(-0.875, 0.875), d.reduction())


def multi_label_margin_loss(d):
    rows, classes = d.shape(2, 2)
    label = d.labels([rows, d.integer(1, classes)], classes, -1)
    label.values[0, 0] = 0  # Paddle's gives no gradient for a batch without labels
    return call(d.reals([rows, classes], kinks=False), label, d.reduction())


def triplet(**choices):
    def draw(d):
        shape = d.shape(1, 3)
        options = {name: d.one_of(*values) for name, values in choices.items()}
        options |= {"margin": d.eighths(0, 4), "swap": d.flag(), "reduction": d.reduction()}
        return call(*[d.reals(shape, kinks=False) for _ in range(3)], **options)

    return draw


def any_weight(d, shape):
    """It may be larger than the input, and may need a gradient."""
    return d.maybe(lambda: d.weights(d.one_of(d.narrowed(shape), [2, *shape]), d.flag()))


def binary_cross_entropy(d):
    shape = d.shape()
    return call(
        d.reals(shape, 0.001, 0.999), d.reals(shape, 0, 1), any_weight(d, shape), d.reduction()
    )


def with_logits(d):
    shape = d.shape(1)
    pos_weight = d.maybe(lambda: d.weights(d.narrowed(shape), True))
    label = d.among([0, 1, -100.0] if pos_weight else [0, 1, 0.25, -100], shape, True)
    differences.listed("Gradient of `binary_cross_entropy_with_logits` at a logit of 0", "Paddle")
    return call(d.reals(shape, kinks=False), label, any_weight(d, shape), d.reduction(), pos_weight)


def multi_label_soft_margin_loss(d):
    shape = d.shape(1, 3)
    return call(d.reals(shape), d.reals(shape, 0, 1), any_weight(d, shape), d.reduction())


def sigmoid_focal_loss(d):
    shape = d.shape(2)  # Paddle fails on one dimension
    normalizer = d.maybe(lambda: d.weights(d.one_of([], [1]), d.flag()))
    options = d.eighths(0, 1), d.one_of(2.0, 1.0, 1.5), d.reduction()
    x = d.reals(shape, kinks=False)  # as in `with_logits`
    return call(x, d.reals(shape, 0, 1, gradient=False), normalizer, *options)


def broadcasting(d, count):
    shape = d.shape(1)
    return [d.one_of(shape, d.narrowed(shape) or [1]) for _ in range(count)]


def distance(d):
    return call(*map(d.reals, broadcasting(d, 2)), d.reduction())


def smooth_l1_loss(d):
    shape = d.shape()
    return call(d.reals(shape), d.reals(shape), d.reduction(), d.eighths(0.125, 3), d.flag())


def kl_div(d):
    shape, log_target = d.shape(), d.flag()
    label = d.reals(shape, *((-4, -0.125) if log_target else (0, 1)))
    return call(d.reals(shape, -7, 0), label, d.reduction("batchmean"), log_target)


def hinge_embedding_loss(d):
    first, second = broadcasting(d, 2)
    label = d.among(d.one_of([-1.0, 1.0], [-1.0, 0.0, 1.0]), second, True)
    return call(d.reals(first), label, d.eighths(-1, 2), d.reduction())


def margin_ranking_loss(d):
    first, second, third = broadcasting(d, 3)
    label = d.among([-1.0, 1.0], third, True)
    return call(d.reals(first), d.reals(second), label, d.eighths(-1, 2), d.reduction())


def soft_margin_loss(d):
    shape = d.shape()
    label = d.among([-1.0, 1.0], shape, True) if d.flag() else d.among([-1, 1], shape)
    return call(d.reals(shape), label, d.reduction())


def poisson_nll_loss(d):
    shape, log_input = d.shape(), d.flag()
    x, label = d.reals(shape, -3 if log_input else 0.125, 3), d.reals(shape, 0.125, 6)
    return call(x, label, log_input, d.flag(), d.one_of(1e-8, 0.125), d.reduction())


def gaussian_nll_loss(d):
    shape = d.shape(1)
    variance = d.reals(d.one_of(shape, shape[:-1], [*shape[:-1], 1]), 0, 3, gradient=False)
    return call(
        d.reals(shape), d.reals(shape), variance, d.flag(), d.eighths(0.125, 1), d.reduction()
    )


def column(low, high, *options):
    def draw(d):
        shape = [d.integer(1, 70), 1]
        return call(d.reals(shape, low, high), d.among([0.0, 1.0], shape, True), *options)

    return draw


def linear_cross_entropy(d):
    rows, width, classes = d.shape(1, 2), d.integer(1, 20), d.integer(1, 70)
    return call(
        d.reals([*rows, width], -1, 1),
        d.reals([width, classes], -1, 1),
        d.labels(rows, classes),
        linear_bias=d.maybe(lambda: d.reals([classes])),
        reduction=d.reduction(),
    )


CASES = {
    **dict.fromkeys(["relu", "relu_", "relu6", "tanh", "tanh_", "sigmoid", "mish"], pointwise()),
    **dict.fromkeys(["swish", "softsign", "log_sigmoid", "logsigmoid", "hardswish"], pointwise()),
    "tanhshrink": pointwise(),
    "silu": lambda d: call(d.reals(d.shape()), d.flag()),
    "gelu": lambda d: call(d.reals(d.shape()), d.one_of(False, True, "none", "tanh")),
    **dict.fromkeys(["leaky_relu", "leaky_relu_"], leaky_relu),
    "elu": pointwise(alpha=(-2, 2)),
    "elu_": pointwise(alpha=(0, 2)),
    "celu": pointwise(alpha=(0.5, 2)),
    "selu": pointwise(scale=(1.125, 2), alpha=(0, 2)),
    "softplus": pointwise(beta=(0.125, 4), threshold=(1, 20)),
    **dict.fromkeys(["hardtanh", "hardtanh_"], pointwise(min=(-3, 0), max=(0, 3))),
    "hardsigmoid": pointwise(slope=(0.125, 1), offset=(0, 1)),
    "hardshrink": pointwise(threshold=(0.125, 3)),
    "softshrink": pointwise(threshold=(0, 3)),
    "thresholded_relu": pointwise(threshold=(-2, 2), value=(-3, 3)),
    "thresholded_relu_": pointwise(threshold=(0, 2), value=(-3, 0)),
    "prelu": prelu,
    "glu": glu,
    **dict.fromkeys(["swiglu", "geglu"], gated),
    **dict.fromkeys(["softmax", "softmax_", "log_softmax", "softmin"], along_an_axis),
    "logsumexp": logsumexp,
    "cross_entropy": cross_entropy,
    "softmax_with_cross_entropy": softmax_with_cross_entropy,
    "nll_loss": nll_loss,
    "multi_margin_loss": multi_margin_loss,
    "cosine_embedding_loss": cosine_embedding_loss,
    "multi_label_margin_loss": multi_label_margin_loss,
    "triplet_margin_loss": triplet(p=(2, 1, 3, 1.5, 0.5, np.inf), epsilon=(1e-6, 0.0, 0.25, -0.5)),
    "triplet_margin_with_distance_loss": triplet(
        distance_function=(None, lambda a, b: (a - b).square().sum(-1))
    ),
    "binary_cross_entropy": binary_cross_entropy,
    "binary_cross_entropy_with_logits": with_logits,
    "multi_label_soft_margin_loss": multi_label_soft_margin_loss,
    "sigmoid_focal_loss": sigmoid_focal_loss,
    **dict.fromkeys(["mse_loss", "l1_loss"], distance),
    "square_error_cost": lambda d: call(*map(d.reals, broadcasting(d, 2))),
    "smooth_l1_loss": smooth_l1_loss,
    "kl_div": kl_div,
    "hinge_embedding_loss": hinge_embedding_loss,
    "margin_ranking_loss": margin_ranking_loss,
    "soft_margin_loss": soft_margin_loss,
    "poisson_nll_loss": poisson_nll_loss,
    "gaussian_nll_loss": gaussian_nll_loss,
    "log_loss": column(0, 1, 0.125),
    "hinge_loss": column(-3, 3),
    "linear_cross_entropy": linear_cross_entropy,
}
FLOAT32_ONLY = {"log_loss", "hinge_loss"}  # in Paddle


def plain_geglu(x, y=None):
    gate, up = x.chunk(2, -1) if y is None else (x, y)
    return F.gelu(gate) * up


def plain_head(x, w, label, linear_bias, reduction):
    return F.cross_entropy(F.linear(x, w, linear_bias), label, reduction=reduction)


def plain_nll_loss(x, label, weight, ignore_index, reduction):
    if reduction == "none" or not (label == ignore_index).any():
        return F.nll_loss(x, label, weight, ignore_index, reduction)
    differences.listed("A mean or sum of `nll_loss` with ignored rows", "Paddle")
    total = F.nll_loss(x, label, weight, ignore_index, "none").sum()
    count = F.nll_loss(-paddle.ones_like(x), label, weight, ignore_index, "none").sum().item()
    return total / paddle.to_tensor(count, x.dtype) if reduction == "mean" and count else total


# What `paddle.nn.functional` lacks, in plain Paddle.
PLAIN = types.SimpleNamespace(
    logsumexp=paddle.logsumexp,
    hinge_loss=paddle._C_ops.hinge_loss,
    softmin=lambda x, axis: F.softmax(-x, axis),
    geglu=plain_geglu,
    nll_loss=plain_nll_loss,
    linear_cross_entropy=plain_head,
)


def evaluate(function, drawn, strided, overwrites):
    """Return the results, and the tensors that need a gradient."""

    def tensor_of(array):
        tensor = paddle.from_dlpack(array.values if strided else array.values.copy())
        tensor.stop_gradient = not array.needs_gradient
        return tensor

    (first, *others), options, leaves = realize(drawn, tensor_of)
    first = first * 1 if overwrites else first
    results = function(first, *others, **options)
    assert (results is first) == overwrites
    return results if isinstance(results, tuple) else (results,), leaves


def assert_same(ours, theirs, tolerance):
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose(ours.numpy(), theirs.numpy(), rtol=tolerance, atol=tolerance)


def test_every_function_is_drawn():
    # The head's other two have no counterpart. test_paddle.py holds them to `oarlock.torch`.
    functions = {name for name in op.__all__ if name.islower()}
    functions -= {"top_k", "sample"}  # these have test files of their own
    functions -= {"ctc_loss", "gumbel_softmax", "ctc_loss_with_logits"}
    assert functions - set(CASES) == {"token_scores", "token_statistics", "linear_kl_div"}
    assert len(CASES) == differences.count("Functions drawn against Paddle")


@pytest.mark.filterwarnings("ignore:(?s).*is deprecated since")
@pytest.mark.parametrize("name", CASES)
@seeded(EXAMPLES)
@given(data=st.data())
def test_values_and_gradients(name, data):
    dtype, tolerance = (np.float32, 1e-5) if name in FLOAT32_ONLY else (np.float64, 1e-10)
    d = Draw(data, dtype, empty=False)
    drawn = CASES[name](d)
    if name in ("multi_margin_loss", "triplet_margin_loss") or "label_smoothing" in drawn[1]:
        differences.listed("Options and constants in float64", "Paddle")
        tolerance = 1e-6
    note(drawn)
    overwrites = name.endswith("_") or (name == "silu" and drawn[0][1])
    function = getattr(PLAIN, name, None) or getattr(F, name)
    results, leaves = evaluate(getattr(op, name), drawn, True, overwrites)
    expected, their_leaves = evaluate(function, drawn, False, overwrites)
    for ours, theirs in zip(results, expected, strict=True):
        assert_same(ours, theirs, tolerance)

    upstream = d.upstream(expected[0].shape)
    results[0].backward(paddle.from_dlpack(upstream))
    expected[0].backward(paddle.to_tensor(upstream.copy()))
    for ours, theirs in zip(leaves, their_leaves, strict=True):
        assert (ours.grad is None) == (theirs.grad is None)
        if theirs.grad is not None:
            assert_same(ours.grad, theirs.grad, tolerance)
