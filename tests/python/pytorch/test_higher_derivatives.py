"""Second and higher derivatives, and forward mode, against finite differences and PyTorch."""

import inspect
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from calls import CALLS, arguments, as_list, each_call
from torch.autograd import forward_ad, functional, gradcheck, gradgradcheck
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import oarlock.torch as ot
from oarlock.torch import _activations

pytestmark = pytest.mark.filterwarnings(
    "ignore:`torch.jit.script` is deprecated", "ignore:There is a performance drop"
)
INF = torch.inf


def double(*values):
    return torch.tensor(values, dtype=torch.float64)


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def derivatives(function, x, order):
    """Each is the gradient of the one before, weighted so that a row's terms do not cancel."""
    x = x.detach().requires_grad_()
    results = [function(x)]
    for n in range(order):
        last = results[-1]
        weights = torch.arange(last.numel(), dtype=last.dtype).add(n).cos().view(last.shape)
        # PyTorch's own derivatives can end in a constant, which has no graph.
        ends = not last.requires_grad
        found = [None] if ends else torch.autograd.grad(last, x, weights, True, True, True, True)
        results.append(torch.zeros_like(x) if found[0] is None else found[0])
    return results[1:]


def assert_same_derivatives(ours, theirs, x, order=3):
    """In reverse mode to this order, and in forward mode alone and over reverse mode."""
    assert_close(derivatives(ours, x, order), derivatives(theirs, x, order))
    direction = randn(*x.shape)
    expected = functional.jvp(theirs, x, direction)[1]
    assert_close(jvp(ours, (x,), (direction,))[1], expected)
    expected = functional.vhp(lambda x: theirs(x).sum(), x, direction)[1]
    assert_close(jvp(grad(lambda x: ours(x).sum()), (x,), (direction,))[1], expected)


@each_call
def test_against_finite_differences(name):
    function, inputs = CALLS[name][0], arguments(name, rows=2)
    assert gradcheck(function, inputs, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, inputs, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.full
@each_call
def test_third_derivatives_against_finite_differences(name):
    def gradients(*inputs):
        total = sum(result.sin().sum() for result in as_list(CALLS[name][0](*inputs)))
        return torch.autograd.grad(total, [x for x in inputs if x.requires_grad], create_graph=True)

    assert gradgradcheck(gradients, arguments(name, rows=2), fast_mode=True)


@pytest.mark.parametrize(
    "name",
    [
        name
        if name in ("silu in place", "labels", "token_scores")
        else pytest.param(name, marks=pytest.mark.full)
        for name in CALLS
    ],
)
def test_every_way_to_a_hessian(name):
    x, *rest = (tensor.detach() for tensor in arguments(name, rows=2))

    def loss(x):
        return sum(result.sin().sum() for result in as_list(CALLS[name][0](x, *rest)))

    expected = functional.hessian(loss, x)
    orders = [(jacrev, jacrev), (jacfwd, jacrev), (jacrev, jacfwd), (jacfwd, jacfwd)]
    # In the last, PyTorch cannot write to these tensors, with its own activations either.
    for outer, inner in orders[:-1] if "in place" in name else orders:
        assert_close(outer(inner(loss))(x), expected)
    assert_close(functional.hessian(loss, x, vectorize=True), expected)
    assert_close(vmap(hessian(loss))(torch.stack([x.flip(0), x]))[1], expected)
    assert_close(functional.hvp(loss, x, x)[1], torch.tensordot(expected, x, x.dim()))


# Each activation's kinks, zeros of its slope, and the points where its rule changes branch.
POINTS = double(0, 0.25, 0.5, 1, 1.5, 2, 3, 6, 12, 22)
POINTS = torch.cat([POINTS, -POINTS])
ACTIVATIONS = [name for name in _activations.__all__ if name not in ("prelu", "threshold")]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_at_special_points(name):
    ours, theirs, points = getattr(ot, name), getattr(F, name), POINTS
    if name == "hardsigmoid":  # PyTorch's has no second derivative
        theirs = lambda x: F.relu6(x + 3) / 6  # noqa: E731
    if name == "hardswish":  # PyTorch's releases disagree on the slopes at the two kinks
        theirs = lambda x: x * F.relu6(x + 3) / 6  # noqa: E731
    if name == "logsigmoid":  # PyTorch's takes a slope of |x| at 0, which spoils its third order
        theirs = lambda x: x.sigmoid().log()  # noqa: E731
    assert_same_derivatives(ours, theirs, points, order=2 if name == "softsign" else 3)
    if "inplace" in inspect.signature(ours).parameters:
        assert_same_derivatives(lambda x: ours(x * 1, inplace=True), theirs, points, order=2)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_activations_are_straight_far_from_zero(name, dtype):
    x = torch.tensor([1e4, 1e19, 1e30, INF], dtype=dtype)
    _, second, third = derivatives(getattr(ot, name), torch.cat([x, -x]), 3)
    assert_close([second, third], [torch.zeros_like(second)] * 2, rtol=0, atol=1e-11)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_in_float32(name):
    x = torch.linspace(-9, 9, 500)
    got, exact = (derivatives(getattr(ot, name), t, 2)[1] for t in (x, x.double()))
    assert_close(got.double(), exact, rtol=1e-5, atol=1e-6)


def test_nan_reaches_the_derivatives_of_its_own_element_only():
    x = double(1, torch.nan)
    assert derivatives(ot.gelu, x, 2)[1].isnan().tolist() == [False, True]
    tangents = jvp(
        partial(ot.mse_loss, target=double(0, 0), reduction="none"), (x,), (x.new_ones(2),)
    )
    assert tangents[1].isnan().tolist() == [False, True]


def log_loss_of_logits(x, y):
    return -y * x.sigmoid().log() - (1 - y) * (-x).sigmoid().log()


def focal(x, y, gamma):
    miss = y * (-x).sigmoid() + (1 - y) * x.sigmoid()
    return (0.25 * y + 0.75 * (1 - y)) * miss**gamma * log_loss_of_logits(x, y)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (ot.binary_cross_entropy_with_logits, log_loss_of_logits),
        (ot.soft_margin_loss, lambda x, y: (-x * y).exp().log1p()),
        (ot.sigmoid_focal_loss, partial(focal, gamma=2)),
        (partial(ot.sigmoid_focal_loss, gamma=1.5), partial(focal, gamma=1.5)),
        (ot.mse_loss, lambda x, y: (x - y).square()),
        (ot.poisson_nll_loss, lambda x, y: x.exp() - y * x),
    ],
    ids=["bce with logits", "soft margin", "focal", "focal 1.5", "mse", "poisson"],
)
def test_smooth_losses_at_zero(ours, theirs):
    pairs = torch.cartesian_prod(double(0, 1, -2), double(0, 0.5, 1)).T
    assert_same_derivatives(lambda p: ours(*p, reduction="none"), lambda p: theirs(*p), pairs)


def curvatures(loss, x, *others):
    """Of an elementwise loss, whose Hessian is diagonal."""
    return functional.vhp(lambda x: loss(x, *others, reduction="sum"), x, torch.ones_like(x))[1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_binary_cross_entropy_near_saturation(dtype):
    small = torch.tensor([0, 1e-30, 1e-13, 1e-7, 1e-4, 0.3], dtype=dtype)
    for x, right in ((small, 0.0), (1 - small, 1.0)):
        miss = (x - right).abs().double()
        got = curvatures(ot.binary_cross_entropy, x, torch.full_like(x, right))
        assert_close(got, (1 - miss).pow(-2).to(dtype))
        # For a wrong prediction, the gradient's floor of 1e-12 keeps this finite too.
        got = curvatures(ot.binary_cross_entropy, x, torch.full_like(x, 1 - right))
        assert_close(got, miss.clamp(min=1e-12).pow(-2).to(dtype))


@pytest.mark.parametrize(
    "name", ["binary_cross_entropy_with_logits", "soft_margin_loss", "sigmoid_focal_loss"]
)
@pytest.mark.parametrize("target", [0, 1])
def test_losses_of_saturated_logits_keep_their_digits(name, target):
    x = torch.tensor([-25.0, -16, -9, 9, 16, 25])
    y = torch.full_like(x, 2 * target - 1 if name == "soft_margin_loss" else target)
    exact = curvatures(getattr(ot, name), x.double(), y.double())
    assert_close(curvatures(getattr(ot, name), x, y).double(), exact, rtol=1e-4, atol=0)


def test_a_variance_below_its_floor():
    x, y = randn(3), randn(3)
    ours, theirs = (partial(module.gaussian_nll_loss, x, y, eps=0.1) for module in (ot, F))
    assert_same_derivatives(ours, theirs, double(0.01, 0.1, 1))


ROW_FUNCTIONS = {
    "softmax": lambda m, x: m.softmax(x, 1)[:, :3],
    "log_softmax": lambda m, x: m.log_softmax(x, 1)[:, :3],
    "logsumexp": lambda m, x: (ot if m is ot else torch).logsumexp(x, 1),
    "cross_entropy": lambda m, x: m.cross_entropy(x, torch.tensor([0, 1, -100, 2])),
}
# Ties for the largest logit, a confident row, and an ordinary one.
ROWS = double([0, 0, 0], [1, 30, -2], [2, 2, 1], [0.5, -1, 1])


@pytest.mark.parametrize("name", ROW_FUNCTIONS)
def test_masked_classes_are_as_if_absent(name):
    function = ROW_FUNCTIONS[name]
    assert_same_derivatives(
        lambda x: function(ot, F.pad(x, (0, 2), value=-INF)), partial(function, F), ROWS
    )
    masked = F.pad(ROWS, (0, 2), value=-INF)
    assert not torch.stack(derivatives(partial(function, ot), masked, 3))[..., 3:].any()


@pytest.mark.parametrize("filling", [torch.nan, INF, -INF])
@pytest.mark.parametrize("options", [{}, {"softcap": 3.0, "z_loss": 0.1, "label_smoothing": 0.1}])
def test_an_ignored_row_may_hold_anything(filling, options):
    labels, weight = torch.tensor([0, 1, -100, 2]), randn(5, 3)
    junk = torch.zeros_like(ROWS).index_fill(0, torch.tensor(2), filling)
    for loss in (
        lambda x: ot.cross_entropy(x, labels, **options),
        lambda x: ot.linear_cross_entropy(x, weight, labels, **options),
    ):
        assert_same_derivatives(lambda x, loss=loss: loss(x + junk), loss, ROWS, order=2)


def test_the_heads_with_masked_classes():
    hidden, labels, bias = randn(4, 3), torch.tensor([0, 1, -100, 2]), double(0, 0, 0, 0, -INF)

    def ours(weight):
        logprob, entropy, _ = ot.token_scores(hidden, weight, labels, linear_bias=bias)
        return logprob + entropy + ot.linear_cross_entropy(hidden, weight, labels, linear_bias=bias)

    def theirs(weight):
        log_p = F.linear(hidden, weight[:4]).log_softmax(1)
        entropy = -(log_p.exp() * log_p).sum(1) * (labels >= 0)
        return entropy - F.nll_loss(log_p, labels, reduction="none") + F.nll_loss(log_p, labels)

    assert_same_derivatives(ours, theirs, randn(5, 3))


@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_a_student_that_equals_its_teacher(beta):
    """The Hessian there is the Fisher matrix, which natural-gradient methods use."""
    hidden, weight, bias = randn(4, 3), randn(5, 3), double(0, 0, 0, 0, -INF)
    teacher = {"teacher_input": hidden, "teacher_weight": weight, "teacher_bias": bias}

    def theirs(student):
        p, q = (F.linear(hidden, w[:4]).softmax(1) for w in (student, weight))
        m = beta * q + (1 - beta) * p
        terms = {0: q * (q / p).log(), 1: p * (p / q).log()}
        return terms.get(beta, beta * q * (q / m).log() + (1 - beta) * p * (p / m).log()).sum() / 4

    def ours(student):
        return ot.linear_kl_div(hidden, student, linear_bias=bias, **teacher, beta=beta)

    assert_same_derivatives(ours, theirs, weight)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_triplets_that_share_coordinates(p):
    triplets = double([[0, 1, 2]], [[0, 1, -1]], [[0, 0.5, 2]])
    ours, theirs = (partial(module.triplet_margin_loss, p=p, eps=0) for module in (ot, F))

    def by_powers(x):
        near, far = (
            (x[0] - other).abs() ** p if p != 2 else (x[0] - other) ** 2 for other in x[1:]
        )
        return near.sum() ** (1 / p) - far.sum() ** (1 / p) + 1

    assert_close(by_powers(triplets), theirs(*triplets))
    assert_same_derivatives(lambda x: ours(*x), by_powers, triplets, order=2)


def test_top_k():
    assert_same_derivatives(
        lambda x: ot.top_k(x, 2).values.sin(), lambda x: x.topk(2).values.sin(), randn(3, 5)
    )


def test_sample_takes_a_dual_tensor():
    x = randn(3, 5)
    with forward_ad.dual_level():
        assert_close(ot.sample(forward_ad.make_dual(x, x), seed=1), ot.sample(x, seed=1))


def test_a_tangent_of_a_weight():
    x, y, weight = randn(2, 3), randn(2, 3), randn(2, 3).abs()
    for name in ("mse_loss", "multilabel_soft_margin_loss"):
        ours, theirs = (partial(getattr(module, name), x, y) for module in (ot, F))
        assert_same_derivatives(
            lambda w, f=ours: f(weight=w), lambda w, f=theirs: f(weight=w), weight
        )
    with pytest.raises(ValueError, match=r"^cross_entropy: weight: .* got a dual tensor"):
        jvp(partial(ot.cross_entropy, x, torch.arange(2)), (weight[0],), (weight[1],))


def test_a_sampled_gradient_has_no_derivative():
    loss = partial(ot.linear_cross_entropy, torch.randn(4, 3), target=torch.arange(4))
    with pytest.raises(NotImplementedError, match=r"^linear_cross_entropy: gradient_sampling: "):
        derivatives(partial(loss, gradient_sampling=0.01), torch.randn(5, 3), 2)


def test_first_derivatives_keep_the_kernels_and_no_float64_is_made():
    seen = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            results = function(*args, **(kwargs or {}))
            seen.append((function.name(), as_list(results)[0].dtype))
            return results

    x = torch.randn(3, 4, requires_grad=True)
    with Recorder():
        (first,) = torch.autograd.grad(ot.logsumexp(x, 1)[0], x, create_graph=True)
        assert "aten::exp" not in dict(seen)
        assert "oarlock::logsumexp_grad" in dict(seen)
        first.square().sum().backward()
    assert "aten::exp" in dict(seen)
    assert {dtype for _, dtype in seen} == {torch.float32, torch.bool}


def penalty_gradient(module, x, weight, labels, wrap=lambda function, x: function(x)):
    def loss(x):
        hidden = module.gelu(F.linear(x, weight))
        return module.cross_entropy(F.linear(hidden, weight), labels)

    (first,) = torch.autograd.grad(wrap(loss, x), x, create_graph=True)
    return torch.autograd.grad(first.square().sum(), weight)[0]


def penalty_inputs():
    x, weight = torch.randn(16, 8, requires_grad=True), torch.randn(8, 8).div(3).requires_grad_()
    return x, weight, torch.randint(8, (16,))


def test_checkpointing():
    inputs = penalty_inputs()
    got = penalty_gradient(ot, *inputs, partial(checkpoint, use_reentrant=False))
    assert_close(got, penalty_gradient(F, *inputs))


def test_autocast():
    inputs = penalty_inputs()
    exact = penalty_gradient(F, *inputs)
    with torch.autocast("cpu", torch.bfloat16):
        ours, theirs = (penalty_gradient(module, *inputs) for module in (ot, F))
    assert (ours - exact).norm() < 1.5 * (theirs - exact).norm()


def test_autocast_does_not_narrow_the_products_of_a_second_derivative():
    x, weight, labels = penalty_inputs()
    (first,) = torch.autograd.grad(ot.linear_cross_entropy(x, weight, labels), x, create_graph=True)
    expected = torch.autograd.grad(first, weight, x, retain_graph=True)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(torch.autograd.grad(first, weight, x), expected, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_empty_inputs(shape):
    labels = torch.full(shape[:1], -100)
    for function in (ot.mish, partial(ot.softmax, dim=1), partial(ot.cross_entropy, target=labels)):
        assert derivatives(function, torch.ones(shape), 2)[1].shape == shape
