"""`oarlock.torch` stands in for `torch.nn.functional`."""

import inspect

import peers
import pytest
import torch
import torch.nn.functional as F
from calls import results_and_gradients
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import oarlock.torch as ot

OUR_OWN = {"hinge_loss", "logsumexp", "HingeLoss", "token_scores", "linear_kl_div"}
OUR_OWN |= {
    "swiglu",
    "geglu",
    "sigmoid_focal_loss",
    "log_loss",
    "top_k",
    "sample",
    "PreparedHead",
    "token_statistics",
    "convert",
    "ctc_loss_with_logits",
}
BUILT_IN = {
    "gelu": lambda input, approximate="none": None,
    "hardshrink": lambda input, lambd=0.5: None,
    "logsigmoid": lambda input: None,
    "prelu": lambda input, weight: None,
    "softplus": lambda input, beta=1.0, threshold=20.0: None,
    "softshrink": lambda input, lambd=0.5: None,
    "celu_": lambda input, alpha=1.0: None,
    "elu_": lambda input, alpha=1.0: None,
    "hardtanh_": lambda input, min_val=-1.0, max_val=1.0: None,
    "leaky_relu_": lambda input, negative_slope=0.01: None,
    "relu_": lambda input: None,
    "rrelu_": lambda input, lower=1 / 8, upper=1 / 3, training=False: None,
    "selu_": lambda input: None,
    "threshold_": lambda input, threshold, value: None,
}


def ordinary_parameters(function):
    parameters = inspect.signature(function).parameters.values()
    return [(p.name, p.default, p.kind) for p in parameters if p.kind is not p.KEYWORD_ONLY]


@pytest.mark.parametrize("name", peers.cases(sorted(set(ot.__all__) - OUR_OWN)))
def test_signature(name):
    theirs = BUILT_IN.get(name) or getattr(F if name.islower() else torch.nn, name)
    assert ordinary_parameters(getattr(ot, name)) == ordinary_parameters(theirs)


def test_nothing_is_reexported():
    assert {name for name in vars(ot) if not name.startswith("_")} == set(ot.__all__)
    for name in ot.__all__:
        assert getattr(ot, name).__module__.startswith("oarlock.torch.")
        assert getattr(ot, name).__doc__


def labels(*shape):
    return torch.arange(torch.Size(shape).numel()).view(shape) % 3


CALLS = {
    "relu": lambda m, x: m.relu(x),
    "tanh": lambda m, x: m.tanh(x),
    "sigmoid": lambda m, x: m.sigmoid(x),
    "silu": lambda m, x: m.silu(x),
    "gelu": lambda m, x: m.gelu(x),
    "mish": lambda m, x: m.mish(x),
    "softplus": lambda m, x: m.softplus(x),
    "glu": lambda m, x: m.glu(x),
    "prelu": lambda m, x: m.prelu(x, x[0, :, 0]),
    "softmin": lambda m, x: m.softmin(x, 0),
    "softmax": lambda m, x: m.softmax(x, 0),
    "softmax in f32": lambda m, x: m.softmax(x, -1, dtype=torch.float32),
    "log_softmax in f32": lambda m, x: m.log_softmax(x, 1, dtype=torch.float32),
    "log_softmax in f64": lambda m, x: m.log_softmax(x, 1, dtype=torch.float64),
    "class axis": lambda m, x: m.cross_entropy(x, labels(2, 4), reduction="none"),
    "positional": lambda m, x: m.cross_entropy(x, labels(2, 4), None, None, 1, None, "sum", 0.1),
    "soft targets": lambda m, x: m.cross_entropy(x, x.flip(0).softmax(1)),
    "float32 targets": lambda m, x: m.cross_entropy(x, torch.full(x.shape, 0.25)),
    "unbatched": lambda m, x: m.cross_entropy(x[0, 0], torch.tensor(2), reduction="none"),
    "unbatched soft": lambda m, x: m.cross_entropy(x[0, 0], x[1, 0].sigmoid()),
    "bce": lambda m, x: m.binary_cross_entropy(x[0].sigmoid(), x[1].sigmoid()),
    "bce with logits": lambda m, x: m.binary_cross_entropy_with_logits(x[0], x[1].sigmoid()),
}


@pytest.mark.kernels
@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name):
    x = torch.randn(2, 3, 4, dtype=torch.float64, requires_grad=True)
    ours, theirs = (results_and_gradients(lambda x, m=m: CALLS[name](m, x), [x]) for m in (ot, F))
    tolerance = 1e-12 if ours[0].dtype == torch.float64 else 1e-6
    assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_dtypes(name, autocast, dtype):
    x = torch.randn(2, 3, 4, dtype=dtype, requires_grad=True)
    with torch.autocast("cpu", torch.float16 if dtype == torch.float16 else None, autocast):
        ours, theirs = (CALLS[name](module, x) for module in (ot, F))
    assert_close(ours, theirs, rtol=0.02, atol=0.02)  # PyTorch rounds at each step
    assert torch.autograd.grad(ours.sum(), x)[0].dtype == dtype


def test_autocast_reads_16_bit_logits_without_a_copy():
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op.name())
            return op(*args, **(kwargs or {}))

    x, y = torch.randn(8, 100, dtype=torch.bfloat16), labels(8)
    with torch.autocast("cpu"), Recorder():
        loss = ot.cross_entropy(x, y)
    assert seen == ["oarlock::cross_entropy"]
    assert_close(loss, F.cross_entropy(x.float(), y))
    with torch.autocast("cpu"):
        assert ot.hinge_loss(x, x > 0).dtype == torch.float32


def test_an_unbatched_label_may_have_shape_1():
    x, label = torch.randn(4), torch.tensor([2])
    assert_close(ot.cross_entropy(x, label, reduction="none"), F.cross_entropy(x, label[0]))


def test_integers_are_promoted_where_pytorch_does():
    x = labels(2, 3)
    assert_close(
        [ot.tanh(x), ot.sigmoid(x), ot.logsumexp(x, 1), ot.softmax(x, 1, dtype=torch.float32)],
        [F.tanh(x), F.sigmoid(x), torch.logsumexp(x, 1), F.softmax(x, 1, dtype=torch.float32)],
    )


@pytest.mark.parametrize("rank", range(5))
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_implicit_dim(name, rank):
    x = torch.randn([3] * rank)
    with pytest.warns(UserWarning, match="dim") as caught:
        assert_close(getattr(ot, name)(x), getattr(F, name)(x))
    assert [warning.filename for warning in caught] == [__file__] * 2


@pytest.mark.parametrize(
    "legacy",
    [
        {"size_average": False},
        {"size_average": True, "reduction": "sum"},
        {"reduce": False},
        {"reduce": True, "size_average": False},
        {"reduction": "elementwise_mean"},
    ],
)
@pytest.mark.parametrize(
    "name", ["cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits"]
)
def test_legacy_reductions(name, legacy):
    x, target = torch.rand(2, 3, 4)
    with pytest.warns(UserWarning, match="deprecated") as caught:
        assert_close(getattr(ot, name)(x, target, **legacy), getattr(F, name)(x, target, **legacy))
    assert len(caught) == 2


@pytest.mark.parametrize("dim", [1, -1, (1,), [0, 1], (3, 0), (0, -1, 2), (0, 1, 2, 3)], ids=str)
@pytest.mark.parametrize("keepdim", [False, True])
def test_logsumexp(dim, keepdim):
    x = torch.randn(2, 3, 4, 5, dtype=torch.float64)
    x[1, 2, 3, 4] = -torch.inf
    if not isinstance(dim, int) and len(dim) > 1:
        x[0, :, 0, 0] = x[:, 0, 0, 0] = -torch.inf
    x.requires_grad_()
    assert_close(
        results_and_gradients(lambda x: ot.logsumexp(x, dim, keepdim), [x]),
        results_and_gradients(lambda x: torch.logsumexp(x, dim, keepdim), [x]),
    )


WEIGHT = torch.tensor([0.5, 1.0, 2.0])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("CrossEntropyLoss", {"weight": WEIGHT, "ignore_index": 1, "label_smoothing": 0.1}),
        ("CrossEntropyLoss", {"reduction": "none"}),
        ("BCELoss", {"weight": WEIGHT, "reduction": "sum"}),
        ("BCEWithLogitsLoss", {"weight": WEIGHT, "pos_weight": 3 * WEIGHT, "reduction": "none"}),
    ],
)
def test_modules(name, options):
    ours, theirs = (getattr(module, name)(**options).double() for module in (ot, torch.nn))
    x = torch.rand(4, 3, dtype=torch.float64, requires_grad=True)
    target = labels(4) if name == "CrossEntropyLoss" else torch.rand_like(x)
    assert ours(x, target).grad_fn.name().startswith("Oarlock")
    assert_close(ours(x, target), theirs(x, target))
    assert_close(ours.state_dict(), theirs.state_dict())


def test_modules_pass_on_the_extra_options():
    x, y = torch.randn(4, 3), labels(4, 3).float()
    extras = {"logit_scale": 0.5, "softcap": 2.0, "z_loss": 0.1}
    assert ot.CrossEntropyLoss(**extras)(x, y, divisor=9) == ot.cross_entropy(
        x, y, divisor=9, **extras
    )
    assert_close(
        ot.BCEWithLogitsLoss(ignore_value=2)(x, y),
        F.binary_cross_entropy_with_logits(x[:, :2], y[:, :2]),
    )
    assert ot.HingeLoss("sum")(x, y > 0) == ot.hinge_loss(x, y > 0, "sum")
