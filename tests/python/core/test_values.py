"""Values and gradients of `oarlock.*` on both devices, against PyTorch in float64.

This checks the reference and the wiring of every option. `oarlock check` holds the cpu device to
tighter bounds, in every dtype.
"""

import itertools

import oracle
import pytest
import torch

import oarlock

pytestmark = [
    pytest.mark.parametrize(
        "device", ["reference", pytest.param("cpu", marks=pytest.mark.kernels)]
    ),
    pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=["f64", "f32"]),
]

SHAPE = (3, 19, 5)
REDUCTIONS = ["none", "sum", "mean"]


def combinations(**choices):
    for values in itertools.product(*choices.values()):
        yield dict(zip(choices, values, strict=True))


def exact(value):
    """A float64 leaf with the same values; anything else stays as it is."""
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.detach().double()
    return value


def all_exact(options):
    return {name: exact(value) for name, value in options.items()}


def leaf(tensor):
    return exact(tensor).requires_grad_()


def check(got, expected, dtype, case=None):
    assert got.dtype == dtype, case
    tolerance = 1e-12 if dtype == torch.float64 else 1e-5
    torch.testing.assert_close(
        got.double(),
        expected,
        rtol=tolerance,
        atol=tolerance * 0.1 * float(expected.detach().abs().max()),
        msg=lambda message: f"{message}\n{case}",
    )


def upstream_for(result, dtype):
    return torch.randn(result.shape, dtype=dtype)


@pytest.mark.parametrize(
    ("name", "saved", "options"),
    [
        ("relu", "y", {}),
        ("tanh", "y", {}),
        ("sigmoid", "y", {}),
        ("silu", "x", {}),
        ("gelu", "x", {}),
        ("gelu", "x", {"approximate": "tanh"}),
        ("log_softmax", "y", {}),
        ("log_softmax", "y", {"axis": 1}),
        ("logsumexp", "x", {}),
        ("logsumexp", "x", {"axis": 0}),
        ("logsumexp", "x", {"axis": -2, "keepdims": True}),
    ],
)
def test_ops_of_one_input(device, dtype, name, saved, options):
    x = 2 * torch.randn(SHAPE, dtype=dtype)
    x64 = leaf(x)
    expected = getattr(oracle, name)(x64, **options)
    y = getattr(oarlock, name)(x, **options, device=device)
    check(y, expected, dtype)

    upstream = upstream_for(y, dtype)
    gradient = getattr(oarlock, f"{name}_grad")
    grad_x = gradient(upstream, {"x": x, "y": y}[saved], **options, device=device)
    check(grad_x, torch.autograd.grad(expected, x64, exact(upstream))[0], dtype)


def test_softmax(device, dtype):
    x = 2 * torch.randn(SHAPE, dtype=dtype)
    keep = torch.rand(SHAPE) < 0.7
    keep[0], keep[:, 0], keep[:, :, 0] = True, True, True
    masks = [None, keep, torch.randn(19, 1, dtype=dtype), torch.randn(SHAPE, dtype=dtype)]
    for options in combinations(axis=[-1, 0, 1], scale=[1.0, -0.37], mask=masks):
        x64, shift = leaf(x), leaf(torch.zeros(SHAPE))
        expected = oracle.softmax(x64 + shift / options["scale"], **all_exact(options))
        y = oarlock.softmax(x, **options, device=device)
        check(y, expected, dtype, options)

        upstream = upstream_for(y, dtype)
        got = oarlock.softmax_grad(upstream, y, **options, return_mask_grad=True, device=device)
        wanted = torch.autograd.grad(expected, (x64, shift), exact(upstream))
        for gradient, expected_gradient in zip(got, wanted, strict=True):
            check(gradient, expected_gradient, dtype, options)


def make_target(kind, axis, dtype):
    if kind == "soft":
        return torch.rand(SHAPE, dtype=dtype)
    rows = [size for d, size in enumerate(SHAPE) if d != axis % len(SHAPE)]
    labels = torch.randint(SHAPE[axis], rows)
    labels[0, :2] = 2
    return labels.to(kind)


@pytest.mark.parametrize(
    ("kind", "axis"), [("soft", -1), ("soft", 1), (torch.int64, -1), (torch.int32, 1)], ids=str
)
def test_cross_entropy(device, dtype, kind, axis):
    logits = 2 * torch.randn(SHAPE, dtype=dtype)
    target = make_target(kind, axis, dtype)
    soft = kind == "soft"
    every_option = combinations(
        axis=[axis],
        weight=[None, torch.rand(SHAPE[axis], dtype=dtype) + 0.5],
        ignore_index=[-100 if soft else 2],
        label_smoothing=[0.0, 0.2],
        logit_scale=[1.0, 0.6],
        softcap=[None, 3.0],
        z_loss=[0.0, 0.1],
    )
    reductions = [{"reduction": reduction} for reduction in REDUCTIONS]
    reductions += [{"divisor": 7}, {"divisor": torch.tensor(7)}]
    for common, reduction in itertools.product(every_option, reductions):
        check_cross_entropy(logits, target, common | reduction, device)


def check_cross_entropy(logits, target, options, device):
    dtype, soft = logits.dtype, target.is_floating_point()
    leaves = (leaf(logits), leaf(target)) if soft else (leaf(logits),)
    expected = oracle.cross_entropy(leaves[0], leaves[1] if soft else target, **all_exact(options))
    options = options | {"device": device}
    loss, softmax, stats = oarlock.cross_entropy(
        logits, target, **options, return_softmax=True, return_stats=True
    )
    check(loss, expected[0], dtype, options)
    check(softmax, expected[1], dtype, options)
    check(oarlock.cross_entropy(logits, target, **options), expected[0], dtype, options)

    upstream, softmax_upstream = upstream_for(loss, dtype), upstream_for(softmax, dtype)
    wanted = torch.autograd.grad(expected[0], leaves, exact(upstream), retain_graph=True)
    got = oarlock.cross_entropy_grad(upstream, logits, target, **options, return_target_grad=soft)
    for gradient, expected_gradient in zip(got if soft else [got], wanted, strict=True):
        check(gradient, expected_gradient, dtype, options)

    (both,) = torch.autograd.grad(expected, leaves[0], (exact(upstream), exact(softmax_upstream)))
    options |= {"stats": stats, "softmax_upstream": softmax_upstream}
    check(oarlock.cross_entropy_grad(upstream, logits, target, **options), both, dtype, options)
    if options["softcap"] is None:
        got = oarlock.cross_entropy_grad_from_softmax(upstream, softmax, target, **options)
        check(got, both, dtype, options)


def check_loss(name, x, target, options, device):
    dtype, has_target_grad = x.dtype, name != "hinge_loss"
    leaves = (leaf(x), leaf(target)) if has_target_grad else (leaf(x),)
    target64 = leaves[1] if has_target_grad else target
    expected = getattr(oracle, name)(leaves[0], target64, **all_exact(options))
    loss = getattr(oarlock, name)(x, target, **options, device=device)
    check(loss, expected, dtype, options)

    upstream = upstream_for(loss, dtype)
    wanted = torch.autograd.grad(expected, leaves, exact(upstream))
    gradient = getattr(oarlock, f"{name}_grad")
    check(gradient(upstream, x, target, **options, device=device), wanted[0], dtype, options)
    if has_target_grad:
        got = gradient(upstream, x, target, **options, return_target_grad=True, device=device)
        check(got[1], wanted[1], dtype, options)


def test_binary_cross_entropy(device, dtype):
    x, target = torch.rand(2, *SHAPE, dtype=dtype)
    weights = [None, torch.rand(5, dtype=dtype), torch.rand(SHAPE, dtype=dtype)]
    for options in combinations(weight=weights, reduction=REDUCTIONS):
        check_loss("binary_cross_entropy", x, target, options, device)


def test_binary_cross_entropy_with_logits(device, dtype):
    x, target = 3 * torch.randn(SHAPE, dtype=dtype), torch.rand(SHAPE, dtype=dtype)
    target[1, ::2] = 0.25
    for options in combinations(
        weight=[None, torch.rand(19, 1, dtype=dtype)],
        pos_weight=[None, 3 * torch.rand(5, dtype=dtype)],
        reduction=REDUCTIONS,
        ignore_value=[None, 0.25],
    ):
        check_loss("binary_cross_entropy_with_logits", x, target, options, device)


@pytest.mark.parametrize("label_dtype", [torch.float32, torch.int64, torch.bool], ids=str)
def test_hinge_loss(device, dtype, label_dtype):
    x, target = torch.randn(SHAPE, dtype=dtype), torch.randint(2, SHAPE).to(label_dtype)
    for reduction in REDUCTIONS:
        check_loss("hinge_loss", x, target, {"reduction": reduction}, device)
