"""A result has the strides of the framework's own, so whatever `view` takes there it takes here."""

import itertools
from types import SimpleNamespace

import paddle
import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

import oarlock.paddle as op
import oarlock.torch as ot

pytestmark = pytest.mark.filterwarnings("ignore:.*(broadcast|target size)")

LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.mT.contiguous().mT,
    "permuted": lambda x: x.permute(3, 1, 0, 2).contiguous().permute(2, 1, 3, 0),
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "sliced": lambda x: x.transpose(0, 2).repeat(1, 1, 1, 2).transpose(0, 2)[..., ::2],
    "expanded": lambda x: x.mT.contiguous().mT[:, :1].expand(x.shape),
    "row-major view": lambda x: x.repeat(1, 1, 1, 2)[:, :1, :, ::2].expand(x.shape),
}
NONE = {"reduction": "none"}
PYTORCH = SimpleNamespace(
    **vars(F),
    logsumexp=torch.logsumexp,
    swiglu=lambda gate, up: F.silu(gate) * up,
    geglu=lambda gate, up: F.gelu(gate) * up,
)


def plain(name, *arguments, **options):
    return lambda m, *tensors: getattr(m, name)(*tensors, *arguments, **options)


def labels(x):
    return (x[:, 0] * 4).long()


ACTIVATIONS = [
    *("relu", "relu6", "leaky_relu", "elu", "celu", "selu"),
    *("softplus", "softsign", "mish", "logsigmoid", "hardtanh", "hardsigmoid"),
    *("hardswish", "hardshrink", "softshrink", "tanhshrink", "tanh", "sigmoid"),
    *("silu", "gelu"),
]
OF_ONE = {
    **{name: plain(name) for name in ACTIVATIONS},
    **{
        f"{name} {dim}": plain(name, dim)
        for name in ("softmax", "softmin", "log_softmax", "logsumexp", "glu")
        for dim in (0, 1, -1)
    },
    "logsumexp of two": plain("logsumexp", (0, 2), True),
    "threshold": plain("threshold", 0.5, 2.0),
    "prelu": lambda m, x: m.prelu(x, x[0, :, 0, 0]),
    "cross_entropy": lambda m, x: m.cross_entropy(x, labels(x), **NONE),
    "nll_loss": lambda m, x: m.nll_loss(x, labels(x), **NONE),
    "gaussian_nll_loss of a number": lambda m, x: m.gaussian_nll_loss(x, x, 2.0, **NONE),
}
BROADCASTING = {
    **{
        name: plain(name, **NONE)
        for name in [
            *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"),
            *("hinge_embedding_loss", "kl_div", "poisson_nll_loss", "multilabel_soft_margin_loss"),
        ]
    },
    "swiglu": plain("swiglu"),
    "geglu": plain("geglu"),
    "kl_div of logs": plain("kl_div", log_target=True, **NONE),
    "poisson_nll_loss of rates": plain("poisson_nll_loss", log_input=False, **NONE),
    "margin_ranking_loss": lambda m, x, y: m.margin_ranking_loss(x, y, x, **NONE),
    "margin_ranking_loss target": lambda m, x, y: m.margin_ranking_loss(x, x, y, **NONE),
    "gaussian_nll_loss": lambda m, x, y: m.gaussian_nll_loss(x, y, x, **NONE),
}
OF_TWO = BROADCASTING | {
    **{
        name: plain(name, **NONE)
        for name in ("soft_margin_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits")
    },
    "cross_entropy of probabilities": plain("cross_entropy", **NONE),
    "gaussian_nll_loss var": lambda m, x, y: m.gaussian_nll_loss(x, x, y, **NONE),
    **{
        f"{name} weight": lambda m, x, y, name=name: getattr(m, name)(x, x, weight=y, **NONE)
        for name in ("mse_loss", "l1_loss", "huber_loss", "binary_cross_entropy")
    },
}


def operand(layout, shape=(4, 4, 3, 6)):
    return LAYOUTS[layout](0.1 + 0.8 * torch.rand(shape))


def strides(tensor):
    """That of a dimension of size 1 means nothing."""
    return [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size != 1]


def assert_same_layout(function, *tensors):
    expected, got = function(PYTORCH, *tensors), function(ot, *tensors)
    given = [tensor.stride() for tensor in tensors]
    assert_close(got, expected)
    assert strides(got) == strides(expected), given
    return expected


@pytest.mark.parametrize("name", OF_ONE)
def test_one_input(name):
    for layout in LAYOUTS:
        x = operand(layout)
        expected = assert_same_layout(OF_ONE[name], x)
        assert_same_layout(OF_ONE[name], x.requires_grad_())
        with FakeTensorMode() as mode:
            assert strides(OF_ONE[name](ot, mode.from_tensor(x))) == strides(expected)


@pytest.mark.parametrize("name", ["softmax", "softmin", "log_softmax"])
@pytest.mark.parametrize("dim", range(4))
def test_rows_that_are_visited_in_the_results_order(name, dim):
    """They are only where many lie side by side, in the input and in the result."""
    for layout in LAYOUTS:
        assert_same_layout(plain(name, dim), operand(layout, (9, 20, 8, 11)))


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_nll_gradient_of_many_classes_that_lie_apart(dtype, reduction):
    x = torch.randn(300, 270, dtype=dtype).T.requires_grad_()
    target = torch.arange(270) + 30
    target[5] = -100
    torch.full_like(x, torch.nan)  # so that the gradient is unlikely to get memory that is clear
    (got,) = torch.autograd.grad(ot.nll_loss(x, target, reduction=reduction).sum(), x)
    row_major = x.contiguous()
    (expected,) = torch.autograd.grad(F.nll_loss(row_major, target, reduction=reduction).sum(), x)
    assert_close(got, expected)
    assert got.stride() == x.stride()


@pytest.mark.parametrize("name", OF_TWO)
def test_two_inputs(name):
    for first, second in itertools.product(LAYOUTS, repeat=2):
        assert_same_layout(OF_TWO[name], operand(first), operand(second))


@pytest.mark.parametrize("name", BROADCASTING)
def test_broadcast_inputs(name):
    for first, second in itertools.product(LAYOUTS, repeat=2):
        small, large = operand(first)[:1, :, :1], operand(second)
        assert_same_layout(BROADCASTING[name], small, large)
        assert_same_layout(BROADCASTING[name], large, small)


@pytest.mark.parametrize("dynamic", [False, True])
def test_compiled(dynamic):
    def flattened(m, x, y):
        results = [m.log_softmax(x, -1), m.logsigmoid(x), m.kl_div(x, y, **NONE), m.swiglu(y, x)]
        return [r.view(-1) for r in results] + [m.glu(x, 1).permute(0, 2, 3, 1).view(-1)]

    torch.compiler.reset()
    compiled = torch.compile(flattened, fullgraph=True, dynamic=dynamic, backend="aot_eager")
    x, y = operand("channels-last"), operand("contiguous")
    assert_close(compiled(ot, x, y), flattened(PYTORCH, x, y))


PADDLE = {
    **{name: plain(name) for name in ("relu", "gelu", "tanh", "softmax", "log_softmax", "glu")},
    "swiglu": lambda m, x: m.swiglu(x, x),
    "mse_loss": lambda m, x: m.mse_loss(x, x, "none"),
    "kl_div": lambda m, x: m.kl_div(x, x, "none"),
    "binary_cross_entropy": lambda m, x: m.binary_cross_entropy(x, x, reduction="none"),
    "softmax_with_cross_entropy": lambda m, x: m.softmax_with_cross_entropy(
        x, x, soft_label=True, return_softmax=True
    )[1],
}


@pytest.mark.parametrize("name", PADDLE)
@pytest.mark.parametrize("stop_gradient", [False, True])
def test_paddle(name, stop_gradient):
    base = paddle.to_tensor(torch.rand(2, 4, 6).numpy(), stop_gradient=stop_gradient)
    for x in (base.transpose([2, 0, 1]), base.transpose([0, 2, 1])[:, ::2]):
        got, expected = PADDLE[name](op, x), PADDLE[name](paddle.nn.functional, x)
        assert got.strides == expected.strides
        assert_close(got.view([-1]).numpy(), expected.view([-1]).numpy())
