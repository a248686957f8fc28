"""The losses beyond cross-entropy, against PyTorch or against their formula in PyTorch."""

import warnings
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from calls import results_and_gradients
from torch.testing import assert_close

import oarlock
import oarlock.torch as ot

pytestmark = pytest.mark.filterwarnings("ignore:.*reduction.* 'mean' divides")

SHAPE = (7, 37)


def reals(shape=SHAPE):
    return 2 * torch.randn(shape, dtype=torch.float64)


def positives(shape=SHAPE):
    return 0.1 + 4 * torch.rand(shape, dtype=torch.float64)


def probabilities(shape=SHAPE):
    return reals(shape).sigmoid()


def signs(shape=SHAPE):
    return reals(shape).sign()


def labels():
    return torch.randint(SHAPE[1], SHAPE[:1])


def learned(make):
    return lambda *shape: make(*shape).requires_grad_()


def focal(x, y, alpha=0.25, gamma=2, reduction="none"):
    miss = y * (-x).sigmoid() + (1 - y) * x.sigmoid()
    balance = 1 if alpha < 0 else alpha * y + (1 - alpha) * (1 - y)
    loss = balance * miss**gamma * F.binary_cross_entropy_with_logits(x, y, reduction="none")
    return loss if reduction == "none" else getattr(loss, reduction)()


X = learned(reals)
CLASS_WEIGHT = 0.5 + torch.arange(SHAPE[1], dtype=torch.float64) % 3

# The function, its module, a maker for each tensor, and options.
LOSSES = [
    ("mse_loss", "MSELoss", [X, X], {}),
    ("l1_loss", "L1Loss", [X, X], {}),
    ("smooth_l1_loss", "SmoothL1Loss", [X, X], {"beta": 1.5}),
    ("smooth_l1_loss", "SmoothL1Loss", [X, X], {"beta": 0.0}),
    ("huber_loss", "HuberLoss", [X, X], {"delta": 1.5}),
    ("soft_margin_loss", "SoftMarginLoss", [X, signs], {}),
    ("hinge_embedding_loss", "HingeEmbeddingLoss", [X, signs], {"margin": 0.5}),
    ("margin_ranking_loss", "MarginRankingLoss", [X, X, learned(signs)], {"margin": 0.5}),
    ("margin_ranking_loss", "MarginRankingLoss", [X, X, signs], {}),
    ("kl_div", "KLDivLoss", [X, learned(probabilities)], {}),
    ("kl_div", "KLDivLoss", [X, X], {"log_target": True}),
    ("poisson_nll_loss", "PoissonNLLLoss", [X, learned(positives)], {"full": True}),
    (
        "poisson_nll_loss",
        "PoissonNLLLoss",
        [learned(positives), learned(positives)],
        {"log_input": False, "eps": 0.01},
    ),
    ("gaussian_nll_loss", "GaussianNLLLoss", [X, X, learned(positives)], {"full": True}),
    ("gaussian_nll_loss", "GaussianNLLLoss", [X, reals, learned(positives)], {"eps": 1.0}),
    ("nll_loss", "NLLLoss", [X, labels], {"weight": CLASS_WEIGHT, "ignore_index": 3}),
    ("multi_margin_loss", "MultiMarginLoss", [X, labels], {}),
    ("multi_margin_loss", "MultiMarginLoss", [X, labels], {"p": 2, "weight": CLASS_WEIGHT}),
    (
        "multilabel_soft_margin_loss",
        "MultiLabelSoftMarginLoss",
        [X, learned(probabilities)],
        {"weight": CLASS_WEIGHT},
    ),
]
each_loss = pytest.mark.parametrize(
    ("name", "module", "makers", "options"), LOSSES, ids=[loss[0] for loss in LOSSES]
)
each_reduction = pytest.mark.parametrize("reduction", ["none", "sum", "mean"])


def agree(ours, theirs, inputs):
    got, expected = (results_and_gradients(function, inputs) for function in (ours, theirs))
    assert_close(got, expected, rtol=1e-11, atol=1e-12)


def mirrors(name, inputs, **options):
    agree(*(partial(getattr(module, name), **options) for module in (ot, F)), inputs)


@pytest.mark.kernels
@each_loss
@each_reduction
def test_values_and_gradients(name, module, makers, options, reduction):
    mirrors(name, [make() for make in makers], reduction=reduction, **options)


@each_loss
def test_modules(name, module, makers, options):
    ours, theirs = (getattr(m, module)(reduction="sum", **options) for m in (ot, torch.nn))
    inputs = [make() for make in makers]
    assert isinstance(ours, type(theirs))
    assert ours(*inputs).grad_fn.name().startswith("Oarlock")
    agree(ours, theirs, inputs)


@each_loss
def test_numpy_functions(name, module, makers, options):
    inputs = [make() for make in makers]
    loss = getattr(F, name)(*inputs, **options)
    (gradient,) = torch.autograd.grad(3 * loss, inputs[0])
    arrays = [tensor.detach().numpy() for tensor in inputs]
    options = {k: v.numpy() if k == "weight" else v for k, v in options.items()}
    np.testing.assert_allclose(getattr(oarlock, name)(*arrays, **options), loss.item(), rtol=1e-12)
    got = getattr(oarlock, f"{name}_grad")(3.0, *arrays, **options)
    np.testing.assert_allclose(got, gradient.numpy(), rtol=1e-11, atol=1e-14)


@each_loss
def test_autocast_gives_float32(name, module, makers, options):
    def narrowed(value):
        is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
        return value.bfloat16() if is_float else value

    inputs = [narrowed(make()) for make in makers]
    options = {key: narrowed(value) for key, value in options.items()}
    assert getattr(ot, name)(*inputs, **options).dtype == torch.bfloat16
    with torch.autocast("cpu"):
        loss = getattr(ot, name)(*inputs, **options)
    exact = getattr(F, name)(
        *(t.float() if t.is_floating_point() else t for t in inputs),
        **{k: v.float() if k == "weight" else v for k, v in options.items()},
    )
    assert_close(loss, exact)


@pytest.mark.parametrize(
    ("name", "module", "makers", "options"),
    [loss for loss in LOSSES if loss[0] not in ("huber_loss", "gaussian_nll_loss")],
)
def test_legacy_reductions(name, module, makers, options):
    with pytest.warns(UserWarning, match="deprecated") as caught:
        mirrors(name, [make() for make in makers], size_average=False, **options)
    assert caught[0].filename.endswith("calls.py")


@pytest.mark.kernels
@each_reduction
@pytest.mark.parametrize("options", [{}, {"alpha": -1, "gamma": 0.5}, {"alpha": 0.9, "gamma": 0}])
def test_sigmoid_focal_loss(reduction, options):
    functions = (partial(f, reduction=reduction, **options) for f in (ot.sigmoid_focal_loss, focal))
    agree(*functions, [X(), learned(probabilities)()])


@pytest.mark.kernels
@pytest.mark.parametrize("hard", [False, True])
def test_log_loss(hard):
    def formula(p, y):
        return -y * (p + 1e-4).log() - (1 - y) * (1 - p + 1e-4).log()

    y = probabilities().round() if hard else probabilities()
    agree(ot.log_loss, formula, [learned(probabilities)(), y.requires_grad_()])


@pytest.mark.kernels
def test_log_loss_of_a_confident_prediction_keeps_its_bits():
    p, y = np.float32([1e-9]), np.float32([0])
    np.testing.assert_allclose(oarlock.log_loss(p, y, epsilon=0), p, rtol=3e-7)


@each_reduction
@pytest.mark.parametrize(
    "name", ["mse_loss", "l1_loss", "huber_loss", "multilabel_soft_margin_loss"]
)
@pytest.mark.parametrize("weight", [positives, learned(positives)], ids=["fixed", "learned"])
def test_weights(name, weight, reduction):
    def weighted(module):
        return lambda x, y, w: getattr(module, name)(x, y, weight=w, reduction=reduction)

    agree(weighted(ot), weighted(F), [X(), X(), weight()])


@each_reduction
@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"])
def test_distances_warn_when_they_broadcast(name, reduction):
    x, target = X((4, 1)), X((4,))
    with pytest.warns(UserWarning, match=rf"{name}: a target of shape \[4\]") as caught:
        getattr(ot, name)(x, target)
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        mirrors(name, [x, target], reduction=reduction)
        if name != "smooth_l1_loss":
            mirrors(name, [x, target], reduction=reduction, weight=positives((4, 1)))


@pytest.mark.parametrize(
    ("name", "inputs", "options"),
    [
        ("soft_margin_loss", [(X, (3, 4)), (signs, (4,))], {}),
        ("hinge_embedding_loss", [(X, (3, 1)), (signs, (4,))], {}),
        ("margin_ranking_loss", [(X, (3, 1)), (X, (1, 4)), (signs, (3, 4))], {}),
        ("kl_div", [(X, (4,)), (learned(probabilities), (3, 4))], {"reduction": "batchmean"}),
        ("kl_div", [(X, (3, 4)), (probabilities, (3, 4))], {"reduction": "batchmean"}),
        ("kl_div", [(X, ()), (probabilities, ())], {"reduction": "batchmean"}),
        ("poisson_nll_loss", [(X, (3, 1)), (learned(positives), (4,))], {}),
        ("gaussian_nll_loss", [(X, (3, 4)), (X, (4,)), (learned(positives), (3,))], {}),
        ("gaussian_nll_loss", [(X, (3, 4)), (X, (3, 4))], {"var": 0.3}),
        ("multilabel_soft_margin_loss", [(X, (2, 3, 4)), (X, (4,))], {"reduction": "none"}),
    ],
)
def test_broadcasting(name, inputs, options):
    mirrors(name, [make(shape) for make, shape in inputs], **options)


def test_a_variance_may_have_any_one_size_of_1():
    """PyTorch 2.8 allows only the last, so it gets the variance expanded."""
    inputs = [X((3, 4)), reals((3, 4)), learned(positives)((1, 4))]
    agree(ot.gaussian_nll_loss, lambda x, y, v: F.gaussian_nll_loss(x, y, v.expand(3, 4)), inputs)


@each_reduction
@pytest.mark.parametrize(
    ("name", "shape", "label_shape"),
    [
        ("nll_loss", (3,), ()),
        ("nll_loss", (2, 3, 4, 5), (2, 4, 5)),
        ("multi_margin_loss", (3,), ()),
        ("multi_margin_loss", (3,), (1,)),
        ("multi_margin_loss", (1, 3), ()),
        ("multi_margin_loss", (), ()),
    ],
)
def test_label_shapes(name, shape, label_shape, reduction):
    target = torch.randint(3 if shape else 1, label_shape)
    mirrors(name, [X(shape), target], reduction=reduction)


def test_an_unbatched_label_may_have_shape_1():
    x, label = reals((4,)), torch.tensor([2])
    assert_close(ot.nll_loss(x, label, reduction="none"), F.nll_loss(x, label[0]))


def test_nll_loss_takes_a_divisor():
    x, y = reals(), labels()
    total = F.nll_loss(x, y, reduction="sum")
    assert_close(ot.nll_loss(x, y, divisor=5), total / 5)
    assert_close(ot.NLLLoss()(x, y, divisor=torch.tensor(4)), total / 4)


@pytest.mark.parametrize("name", ["mse_loss", "l1_loss", "poisson_nll_loss"])
@pytest.mark.parametrize(
    "dtypes",
    [
        (torch.float32, torch.float64),
        (torch.bfloat16, torch.float32),
        (torch.float32, torch.int64),
        (torch.float32, torch.int16),
        (torch.int64, torch.float64),
    ],
    ids=str,
)
def test_promotion(name, dtypes):
    x, target = (positives().round().to(dtype) for dtype in dtypes)
    dtype = torch.promote_types(*dtypes)
    assert_close(getattr(ot, name)(x, target), getattr(F, name)(x.to(dtype), target.to(dtype)))


@pytest.mark.parametrize("name", ["margin_ranking_loss", "gaussian_nll_loss"])
def test_both_predictions_get_their_gradient_in_the_forward_pass(name):
    second, third = (X(), signs()) if name.startswith("margin") else (reals(), learned(positives)())
    loss = getattr(ot, name)(X(), second, third)
    assert [tensor.shape for tensor in loss.grad_fn.saved_tensors[3:]] == [SHAPE] * 2


def test_large_gradients_match_those_of_their_parts():
    """Beyond the size of the caches, stores take another route."""
    x, y = np.random.default_rng(0).standard_normal((2, 1 << 23), dtype=np.float32)
    leaf = torch.from_numpy(x).requires_grad_()
    ot.mse_loss(leaf, torch.from_numpy(y), reduction="sum").backward()
    assert np.array_equal(leaf.grad.numpy(), 2 * (x - y))

    rows = torch.from_numpy(x[: 8000 * 1023]).view(8000, 1023)
    target = torch.randint(1023, (8000,))
    out = torch.full_like(rows, torch.nan)
    oarlock.nll_loss_grad(1.0, rows, target, reduction="sum", out=out)
    assert torch.equal(out, torch.zeros_like(out).scatter_(1, target[:, None], -1))


A = torch.zeros(5, 4)
LABELS = torch.zeros(5, dtype=torch.int64)


@pytest.mark.parametrize(
    ("name", "arguments", "options", "error", "argument"),
    [
        ("mse_loss", (A, A[:, :3]), {}, RuntimeError, "input, target"),
        ("mse_loss", (A, A), {"weight": A[0]}, ValueError, "weight"),
        ("l1_loss", (A, A), {"reduction": "batchmean"}, ValueError, "reduction"),
        ("l1_loss", (A, 1.0), {}, AttributeError, "target"),
        ("smooth_l1_loss", (A, A), {"beta": -1.0}, RuntimeError, "beta"),
        ("huber_loss", (A, A), {"delta": 0.0}, RuntimeError, "delta"),
        ("margin_ranking_loss", (A, A, A[0]), {}, RuntimeError, "input1, input2, target"),
        ("gaussian_nll_loss", (A, A, A - 1), {}, ValueError, "var"),
        ("gaussian_nll_loss", (A, A, -1.0), {}, ValueError, "var"),
        ("gaussian_nll_loss", (A, A, A[0]), {}, ValueError, "var"),
        ("nll_loss", (A, LABELS + 4), {}, IndexError, "target"),
        ("nll_loss", (A, LABELS[1:]), {}, ValueError, "target"),
        ("nll_loss", (A[0, 0], LABELS[0]), {}, ValueError, "input"),
        ("multi_margin_loss", (A, LABELS), {"p": 3}, ValueError, "p"),
        ("multi_margin_loss", (A, LABELS - 100), {}, RuntimeError, "target"),
        ("multi_margin_loss", (A, LABELS), {"weight": A}, ValueError, "weight"),
        ("multi_margin_loss", (A[:, :0], LABELS), {}, RuntimeError, "input"),
    ],
)
def test_errors_have_pytorchs_types(name, arguments, options, error, argument):
    with warnings.catch_warnings(), pytest.raises(error):
        warnings.simplefilter("ignore")
        getattr(F, name)(*arguments, **options)
    # PyTorch stumbles over what is not a tensor, where we check.
    ours = TypeError if error is AttributeError else error
    with pytest.raises(ours, match=f"^{name}: {argument}: expected .*, got "):
        getattr(ot, name)(*arguments, **options)


def test_functions_without_broadcasting_refuse_it():
    for function in (ot.sigmoid_focal_loss, ot.log_loss, ot.soft_margin_loss):
        with pytest.raises(ValueError, match="target: expected"):
            function(A[:, :1], A)
