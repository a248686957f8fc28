"""Drawn shapes, strides, axes and options: `oarlock.torch` against PyTorch, in float64."""

import types

import differences
import peers
import pytest
import torch
import torch.nn.functional as F
from drawing import Draw, call, realize, seeded
from hypothesis import given, note
from hypothesis import strategies as st
from torch.testing import assert_close

import oarlock.torch as ot

EXAMPLES = 30


def pointwise(**options):
    """Each option is a range."""
    return lambda d: call(d.reals(d.shape()), **{k: d.eighths(*v) for k, v in options.items()})


def along_an_axis(d):
    shape = d.shape()
    return call(d.reals(shape), d.axis(shape))


def logsumexp(d):
    shape = d.shape(1)
    dims = {d.axis(shape) % len(shape) for _ in range(d.integer(1, 3))}
    return call(d.reals(shape), d.one_of(d.axis(shape), sorted(dims)), d.flag())


def glu(d):
    shape = d.shape(1)
    axis = d.axis(shape)
    shape[axis] *= 2
    return call(d.reals(shape), axis)


def prelu(d):
    shape = d.shape()
    channels = d.one_of([], [1], [shape[1]] if len(shape) > 1 else [1])
    return call(d.reals(shape), d.reals(channels, -1, 1))


def gated(**options):
    def draw(d):
        shape = d.shape()
        return call(d.reals(shape), d.reals(shape), **{k: d.one_of(*v) for k, v in options.items()})

    return draw


def class_loss(d, soft=False, **options):
    shape = d.one_of(lambda: d.classes(1), lambda: d.classes(0, 1, 1))()
    axis = min(1, len(shape) - 1)
    classes, rows = shape[axis], shape[:axis] + shape[axis + 1 :]
    if soft:
        target = d.reals(shape, 0, 1)
    else:
        options["ignore_index"] = d.one_of(-100, 0, 255)
        target = d.labels(rows, classes, options["ignore_index"])
    weight = d.maybe(lambda: d.weights([classes]))
    return call(d.reals(shape), target, weight, reduction=d.reduction(), **options)


def linear_cross_entropy(d):
    tokens, width, classes = d.integer(1, 40), d.integer(1, 20), d.integer(1, 70)
    return call(
        d.reals([tokens, width], -1, 1),
        d.reals([classes, width], -1, 1),
        d.labels([tokens], classes, -100),
        linear_bias=d.maybe(lambda: d.reals([classes])),
        weight=d.maybe(lambda: d.weights([classes])),
        reduction=d.reduction(),
        label_smoothing=d.eighths(0, 0.5),
    )


def binary(low, high, *weights):
    def draw(d):
        shape = d.shape()
        options = {name: d.maybe(lambda: d.weights(d.narrowed(shape))) for name in weights}
        return call(
            d.reals(shape, low, high), d.reals(shape, 0, 1), reduction=d.reduction(), **options
        )

    return draw


def distance(weighted=False, **options):
    def draw(d):
        shape = d.shape()
        values = {name: d.eighths(*span) for name, span in options.items()}
        if weighted and d.flag():
            values["weight"] = d.weights(shape, gradient=d.flag())
            shapes = [shape, shape]
        else:
            shapes = d.one_of(
                [shape, shape], [shape, d.narrowed(shape)], [d.narrowed(shape), shape]
            )
        return call(*map(d.reals, shapes), reduction=d.reduction(), **values)

    return draw


def kl_div(d):
    shape, log_target = d.shape(), d.flag()
    target = d.reals(d.one_of(shape, d.narrowed(shape)), *((-4, 0) if log_target else (0.01, 1)))
    return call(
        d.reals(shape, -7, 0), target, reduction=d.reduction("batchmean"), log_target=log_target
    )


def signed(**options):
    def draw(d):
        shape = d.shape()
        values = {name: d.eighths(*span) for name, span in options.items()}
        target = d.among([-1.0, 1.0], d.one_of(shape, d.narrowed(shape)))
        return call(d.reals(shape), target, reduction=d.reduction(), **values)

    return draw


def margin_ranking_loss(d):
    shape = d.shape()
    first, second, third = ([d.one_of(size, size, 1) for size in shape] for _ in range(3))
    target = d.among([-1.0, 1.0], third, True)
    return call(d.reals(first), d.reals(second), target, d.eighths(-1, 2), reduction=d.reduction())


def multi_margin_loss(d):
    shape = d.classes(-1, 1, 2)
    weight = d.maybe(lambda: d.weights(shape[-1:]))
    target = d.labels(shape[:-1], shape[-1])
    return call(
        d.reals(shape), target, d.integer(1, 2), d.eighths(-1, 2), weight, reduction=d.reduction()
    )


def multilabel_soft_margin_loss(d):
    shape = d.shape(1, 3)
    weight = d.maybe(lambda: d.weights(d.narrowed(shape), gradient=d.flag()))
    return call(d.reals(shape), d.reals(shape, 0, 1), weight, reduction=d.reduction())


def cosine_embedding_loss(d):
    shape = d.shape(1, 2)
    first, second, third = ([d.one_of(size, size, 1) for size in shape[:-1]] for _ in range(3))
    vectors = [d.reals([*rows, shape[-1]], kinks=False) for rows in (first, second)]
    target = d.among(d.one_of([-1, 1], [-1.0, 1.0, 0.0]), third)
    return call(*vectors, target, d.eighths(-0.875, 0.875), reduction=d.reduction())


def multilabel_margin_loss(d):
    shape = d.classes(-1, 1, 2)
    return call(d.reals(shape), d.labels(shape, shape[-1], -1), reduction=d.reduction())


def triplet(**choices):
    def draw(d):
        shape = d.shape(1, 3)
        shapes = [[d.one_of(size, size, size, 1) for size in shape] for _ in range(3)]
        options = {name: d.one_of(*values) for name, values in choices.items()}
        options |= {"margin": d.eighths(0.125, 4), "swap": d.flag(), "reduction": d.reduction()}
        return call(*[d.reals(shape, kinks=False) for shape in shapes], **options)

    return draw


def poisson_nll_loss(d):
    shape, log_input = d.shape(), d.flag()
    x = d.reals(shape, -3 if log_input else 0.125, 3)
    target = d.reals(d.one_of(shape, d.narrowed(shape)), 0.125, 6)
    return call(x, target, log_input, d.flag(), eps=d.one_of(1e-8, 0.125), reduction=d.reduction())


def gaussian_nll_loss(d):
    shape = d.shape(1)
    var = d.reals(d.one_of(shape, shape[:-1], [*shape[:-1], 1]), 0, 3)
    target = d.reals(d.one_of(shape, d.narrowed(shape)))
    return call(
        d.reals(shape), target, d.one_of(var, 0.5), d.flag(), d.one_of(1e-6, 0.5), d.reduction()
    )


def hinge_loss(d):
    shape = d.shape()
    return call(d.reals(shape), d.among(d.one_of([0, 1], [0.0, 1.0]), shape), d.reduction())


def sigmoid_focal_loss(d):
    shape = d.shape()
    options = d.one_of(0.25, -1, 0.5), d.one_of(2, 0, 1, 1.5, 3), d.reduction()
    return call(d.reals(shape), d.reals(shape, 0, 1), *options)


def log_loss(d):
    shape = d.shape()
    return call(d.reals(shape, 0, 1), d.reals(shape, 0, 1), d.one_of(1e-4, 0.125))


CASES = {
    **dict.fromkeys(["relu", "relu6", "tanh", "sigmoid", "silu", "selu", "mish"], pointwise()),
    **dict.fromkeys(["softsign", "logsigmoid", "hardsigmoid", "hardswish"], pointwise()),
    "tanhshrink": pointwise(),
    "gelu": lambda d: call(d.reals(d.shape()), approximate=d.one_of("none", "tanh")),
    "leaky_relu": pointwise(negative_slope=(-1, 2)),
    "rrelu": pointwise(lower=(0, 0.5), upper=(0.5, 1)),
    "elu": pointwise(alpha=(-2, 2)),
    "celu": lambda d: call(d.reals(d.shape()), d.one_of(1, -1) * d.eighths(0.5, 2)),
    "softplus": pointwise(beta=(0.125, 4), threshold=(1, 20)),
    "hardtanh": pointwise(min_val=(-3, 0), max_val=(0, 3)),
    "hardshrink": pointwise(lambd=(0, 3)),
    "softshrink": pointwise(lambd=(0, 3)),
    "threshold": pointwise(threshold=(-2, 2), value=(-3, 3)),
    "prelu": prelu,
    "glu": glu,
    "swiglu": gated(),
    "geglu": gated(approximate=("none", "tanh")),
    **dict.fromkeys(["softmax", "log_softmax", "softmin"], along_an_axis),
    "logsumexp": logsumexp,
    "cross_entropy": lambda d: class_loss(d, d.flag(), label_smoothing=d.eighths(0, 0.5)),
    "nll_loss": class_loss,
    "linear_cross_entropy": linear_cross_entropy,
    "binary_cross_entropy": binary(0.001, 0.999, "weight"),
    "binary_cross_entropy_with_logits": binary(-7, 7, "weight", "pos_weight"),
    "mse_loss": distance(True),
    "l1_loss": distance(True),
    "huber_loss": distance(True, delta=(0.125, 3)),
    "smooth_l1_loss": distance(beta=(0, 3)),
    "kl_div": kl_div,
    "soft_margin_loss": signed(),
    "hinge_embedding_loss": signed(margin=(-1, 2)),
    "margin_ranking_loss": margin_ranking_loss,
    "multi_margin_loss": multi_margin_loss,
    "multilabel_soft_margin_loss": multilabel_soft_margin_loss,
    "cosine_embedding_loss": cosine_embedding_loss,
    "multilabel_margin_loss": multilabel_margin_loss,
    "triplet_margin_loss": triplet(p=(2, 1, 3, 1.5, 0.5, torch.inf), eps=(1e-6, 0, 0.25)),
    "triplet_margin_with_distance_loss": triplet(
        distance_function=(None, torch.nn.PairwiseDistance(3), lambda a, b: (a * b).sum(-1))
    ),
    "poisson_nll_loss": poisson_nll_loss,
    "gaussian_nll_loss": gaussian_nll_loss,
    "hinge_loss": hinge_loss,
    "sigmoid_focal_loss": sigmoid_focal_loss,
    "log_loss": log_loss,
}


def reduced(losses, reduction):
    return losses if reduction == "none" else getattr(losses, reduction)()


def plain_focal_loss(x, y, alpha, gamma, reduction):
    missed = x.sigmoid() * (1 - y) + (-x).sigmoid() * y
    losses = F.binary_cross_entropy_with_logits(x, y, reduction="none") * missed**gamma
    return reduced(losses * (alpha * y + (1 - alpha) * (1 - y) if alpha >= 0 else 1), reduction)


# What `torch.nn.functional` lacks, in plain PyTorch.
PLAIN = types.SimpleNamespace(
    logsumexp=torch.logsumexp,
    swiglu=lambda gate, up: F.silu(gate) * up,
    geglu=lambda gate, up, approximate: F.gelu(gate, approximate=approximate) * up,
    hinge_loss=lambda x, y, reduction: reduced(F.relu(1 - (2 * y - 1) * x), reduction),
    sigmoid_focal_loss=plain_focal_loss,
    log_loss=lambda x, y, e: -y * (x + e).log() - (1 - y) * (1 - x + e).log(),
)


def tensor_of(array, values):
    return torch.from_numpy(values).requires_grad_(array.needs_gradient)


def test_every_function_is_drawn():
    # The head's other two have no counterpart. test_head.py holds them to a formula.
    functions = {name.rstrip("_") for name in ot.__all__ if name.islower()}
    functions -= {"top_k", "sample", "convert"}  # these have test files of their own
    functions -= {"ctc_loss", "gumbel_softmax", "ctc_loss_with_logits"}
    assert functions - set(CASES) == {"token_scores", "token_statistics", "linear_kl_div"}
    assert len(CASES) == differences.count("Functions drawn against PyTorch")


@pytest.mark.filterwarnings("ignore::UserWarning")  # of broadcast targets
@pytest.mark.parametrize("name", peers.cases(CASES))
@seeded(EXAMPLES)
@given(data=st.data())
def test_values_and_gradients(name, data):
    d = Draw(data)
    drawn = CASES[name](d)
    note(drawn)
    arguments, options, leaves = realize(drawn, lambda a: tensor_of(a, a.values))
    # Dense copies, since some of PyTorch's own backward passes refuse strides.
    dense, dense_options, their_leaves = realize(drawn, lambda a: tensor_of(a, a.values.copy()))
    theirs = peers.with_flat_corner(name, getattr(PLAIN, name, None) or getattr(F, name))
    expected = theirs(*dense, **dense_options)
    result = getattr(ot, name)(*arguments, **options)
    assert_close(result, expected, rtol=1e-11, atol=1e-12, equal_nan=True)

    upstream = torch.from_numpy(d.upstream(expected.shape))
    gradients = torch.autograd.grad(result, leaves, upstream)
    if expected.isnan().any():
        differences.listed(
            "Gradient of a mean over nothing, or over weights that sum to 0", "PyTorch"
        )
        assert not gradients[0].any()
    else:
        wanted = differences.corrected(name, torch.autograd.grad(expected, their_leaves, upstream))
        assert_close(gradients, wanted, rtol=1e-10, atol=1e-11)
