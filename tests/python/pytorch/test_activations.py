"""The activations of `oarlock.torch` against PyTorch, and what only `oarlock` offers."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from calls import results_and_gradients
from torch.testing import assert_close

import oarlock
import oarlock.torch as ot

THEIRS = SimpleNamespace(
    **vars(F),
    swiglu=lambda gate, up: F.silu(gate) * up,
    geglu=lambda gate, up, approximate="none": F.gelu(gate, approximate=approximate) * up,
)

UNARY = [
    ("relu6",),
    ("leaky_relu",),
    ("leaky_relu", -2.0),
    ("elu",),
    ("elu", -0.5),
    ("celu", 0.375),  # PyTorch rounds it to float32 in the backward pass
    ("celu", -3),
    ("selu",),
    ("softplus",),
    ("softplus", 2, 6),
    ("softplus", -0.7, math.inf),
    ("softsign",),
    ("mish",),
    ("logsigmoid",),
    ("hardtanh",),
    ("hardtanh", -math.inf, 0.5),
    ("hardtanh", 3, 3),
    ("hardsigmoid",),
    ("hardswish",),
    ("hardshrink",),
    ("hardshrink", -1.0),
    ("softshrink",),
    ("softshrink", 0),
    ("tanhshrink",),
    ("threshold", 0.5, -7),
    ("threshold", 1, -math.inf),
]
IN_PLACE = {"relu6", "leaky_relu", "elu", "celu", "selu", "mish", "threshold"}
IN_PLACE |= {"hardtanh", "hardsigmoid", "hardswish"}
each_unary = pytest.mark.parametrize("call", UNARY, ids=str)


def corners_and_beside(dtype=torch.float64):
    corners = torch.tensor([0, 0.5, 1, 3, 6, 20], dtype=dtype)
    x = torch.cat([corners, corners.nextafter(corners + 1), corners.nextafter(corners - 1)])
    x[x.abs() < 1e-30] = 0  # PyTorch flushes some subnormals
    return torch.cat([x, -x, 3 * torch.randn(50, dtype=dtype)]).requires_grad_()


def compare(call, inputs, tolerance=1e-12):
    ours, theirs = (
        results_and_gradients(lambda *tensors, m=m: call(m, *tensors), inputs) for m in (ot, THEIRS)
    )
    assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


def leaf(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


@pytest.mark.kernels
@each_unary
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_values_and_gradients_at_the_corners(call, dtype):
    name, *options = call
    # PyTorch's slope for hardsigmoid is a float32 in every type.
    loose = dtype == torch.float32 or name == "hardsigmoid"
    x = corners_and_beside(dtype)
    compare(lambda m, x: getattr(m, name)(x, *options), [x], 2e-6 if loose else 1e-12)


@pytest.mark.parametrize("call", [call for call in UNARY if call[0] in IN_PLACE], ids=str)
@pytest.mark.parametrize("part", [slice(None), slice(1, None, 2)], ids=["whole", "view"])
def test_in_place(call, part):
    name, *options = call

    def overwrite(x):
        base = 2 * x
        given = base if part == slice(None) else base[part]
        assert getattr(ot, name)(given, *options, inplace=True) is given
        return base

    def assign(x):
        base = 2 * x
        base[part] = getattr(ot, name)(2 * x[part], *options)
        return base

    x = leaf(9, 4)
    assert_close(*(results_and_gradients(f, [x]) for f in (overwrite, assign)), rtol=0, atol=0)
    with torch.no_grad():
        assert_close(overwrite(x), assign(x), rtol=0, atol=0)


def test_in_place_refuses_a_leaf_and_leaves_it_whole():
    x = leaf(5)
    before = x.detach().clone()
    with pytest.raises(RuntimeError, match="leaf"):
        ot.hardswish(x, inplace=True)
    assert torch.equal(x, before)


@each_unary
def test_the_result_may_be_overwritten(call):
    name, *options = call
    compare(lambda m, x: getattr(m, name)(x, *options).mul_(2), [leaf(7)], 1e-7)


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("shape", "weight"),
    [
        ((), ()),
        ((), (1,)),
        ((5,), (1,)),
        ((4, 3), (3,)),
        ((4, 3, 50, 70), (3,)),
        ((4, 3, 50, 70), ()),
        ((4, 3, 5), (1,)),
        ((0, 3, 2), (3,)),
        ((2, 0, 2), (0,)),
    ],
)
def test_prelu(shape, weight):
    compare(lambda m, x, w: m.prelu(x, w), [leaf(*shape), leaf(*weight)], 1e-11)


@pytest.mark.kernels
def test_prelu_sums_channels_last_the_same_on_any_number_of_threads():
    x, upstream = np.random.default_rng(0).standard_normal((2, 3000, 7, 24))
    weight = np.linspace(-1, 1, 24)
    before = oarlock.get_num_threads()
    try:
        sums = []
        for threads in (1, 3):
            oarlock.set_num_threads(threads)
            sums.append(oarlock.prelu_grad(upstream, x, weight, return_weight_grad=True)[1])
    finally:
        oarlock.set_num_threads(before)
    np.testing.assert_array_equal(*sums)
    np.testing.assert_allclose(sums[0], (upstream * np.minimum(x, 0)).sum((0, 1)), atol=1e-10)


def test_prelu_sums_16_bit_terms_in_a_wider_type():
    x = -torch.ones(4096, 2, dtype=torch.bfloat16)
    weight = torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    ot.prelu(x, weight).backward(torch.ones_like(x))
    assert weight.grad.tolist() == [-4096, -4096]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
def test_prelu_under_autocast(dtype):
    weight_type = torch.promote_types(dtype, torch.float32)
    with torch.autocast("cpu"):
        compare(
            lambda m, x, w: m.prelu(x, w),
            [leaf(2, 3, dtype=dtype), leaf(3, dtype=weight_type)],
            0.02,
        )


@pytest.mark.kernels
@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("name", ["glu", "softmin"])
def test_along_a_dimension(name, dim):
    compare(lambda m, x: getattr(m, name)(x, dim), [leaf(2, 6, 1030)])
    compare(lambda m, x: getattr(m, name)(x.transpose(0, 2)[2:], dim), [leaf(2, 6, 10)])


def test_softmin_masks_with_positive_infinity():
    assert ot.softmin(torch.tensor([math.inf, 1, 1]), 0).tolist() == [0, 0.5, 0.5]
    assert (
        ot.softmin(torch.ones(2, dtype=torch.float16), 0, dtype=torch.float32).dtype.itemsize == 4
    )


@pytest.mark.kernels
@pytest.mark.parametrize("call", [("swiglu",), ("geglu",), ("geglu", "tanh")], ids=str)
@pytest.mark.parametrize(
    "shapes",
    [[(3, 70)] * 2, [(3, 4), (4,)], [(4,), (3, 4)], [(3, 1), (1, 4)], [(), (0, 2)]],
    ids=str,
)
def test_gates_broadcast(call, shapes):
    name, *options = call
    gate, up = (leaf(*shape) for shape in shapes)
    for inputs in ([gate, up], [gate.detach(), up], [gate, up.detach()]):
        compare(lambda m, gate, up: getattr(m, name)(gate, up, *options), inputs)


@pytest.mark.parametrize(
    ("gate", "up"),
    [
        (torch.ones(2, dtype=torch.bfloat16), torch.ones(2)),
        (torch.ones(2, dtype=torch.bfloat16), torch.ones(2, dtype=torch.float16)),
        (torch.ones(2, dtype=torch.float16), torch.ones(())),
        (torch.ones((), dtype=torch.float64), torch.ones(2)),
        (torch.ones(2), torch.tensor([0, 3])),
    ],
)
def test_gates_promote_as_a_product_does(gate, up):
    assert_close(ot.swiglu(gate, up), THEIRS.swiglu(gate, up), rtol=0.01, atol=0)


def test_gates_take_the_halves_of_one_tensor():
    compare(lambda m, x: m.swiglu(*x.chunk(2, -1)), [leaf(5, 38)])


@pytest.mark.kernels
@pytest.mark.parametrize("offset", [0, 1])
def test_an_output_larger_than_the_caches(offset):
    """It is written past them, if it is aligned."""
    x = torch.randn(999).repeat(9000)
    out = torch.full((len(x) + 1,), math.nan)[offset:][: len(x)]
    assert torch.equal(oarlock.hardtanh(x, out), x.clamp(-1, 1))


ONES = torch.ones(2, 3)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("hardtanh", (ONES, 2, 1), "min_val: expected at most max_val, 1, got 2"),
        ("celu", (ONES, 0), "alpha: expected a number that is not 0"),
        ("softshrink", (ONES, -1), "lambd: expected a number of 0 or more"),
        ("prelu", (ONES, torch.ones(2)), r"weight: expected shape \[\], \[1\] or \[3\]"),
        ("prelu", (ONES, torch.ones(1, 3)), "weight: expected shape"),
        ("prelu", (ONES, torch.ones(3).double()), "weight: expected torch.float32"),
        ("prelu", (ONES, 0.25), "weight: expected a Tensor"),
        ("glu", (ONES, 1), r"input: expected an even size along dim 1, got shape \[2, 3\]"),
        ("glu", (torch.ones(()),), "input: expected an even size"),
        ("glu", (ONES, 2), "dim: expected -2 to 1"),
        ("softmin", (ONES, 2), "dim: expected -2 to 1"),
        ("swiglu", (ONES, torch.ones(2)), r"up: expected a shape that broadcasts with \[2, 3\]"),
        ("mish", (ONES.long(),), "input: expected float64"),
        ("elu", (ONES, "1"), "alpha: expected a number"),
    ],
)
def test_errors_have_pytorchs_type(name, arguments, message):
    with pytest.raises((RuntimeError, ValueError, TypeError, IndexError)) as theirs:
        getattr(THEIRS, name)(*arguments)
    with pytest.raises(theirs.type, match=f"{name}: {message}"):
        getattr(ot, name)(*arguments)


def test_a_threshold_beyond_float16_is_refused():
    """With the type that PyTorch raises, in the releases that check it."""
    with pytest.raises(RuntimeError, match="softshrink: lambd: expected a number in float16's"):
        ot.softshrink(ONES.half(), 1e5)


@pytest.mark.parametrize(
    ("name", "options", "expected", "slopes"),
    [
        ("selu", {"alpha": 2, "gamma": 3}, [6 * math.expm1(-2), 0, 6], [6 * math.exp(-2), 6, 3]),
        ("hardsigmoid", {"alpha": 0.2, "beta": 0.7}, [0.3, 0.7, 1], [0.2, 0.2, 0]),
        ("hardsigmoid", {"alpha": -0.5, "beta": 0.5}, [1, 0.5, 0], [0, -0.5, 0]),
        ("hardsigmoid", {"alpha": 0, "beta": 0.25}, [0.25, 0.25, 0.25], [0, 0, 0]),
        ("softshrink", {"lambd": 1.5, "bias": 0.25}, [-1.75, 0, 1.75], [1, 0, 1]),
        ("threshold", {"value": math.nan}, [math.nan, math.nan, 2], [0, 0, 1]),
    ],
)
def test_options_beyond_pytorchs(name, options, expected, slopes):
    x = np.array([-2.0, 0.0, 2.0])
    np.testing.assert_allclose(getattr(oarlock, name)(x, **options), expected)
    gradient = getattr(oarlock, f"{name}_grad")(np.ones(3), x, **options)
    np.testing.assert_allclose(gradient, slopes)


def test_prelu_takes_any_broadcast_weight():
    x, weight = leaf(2, 3, 4, 5), leaf(2, 1, 4, 1)
    y = torch.where(x > 0, x, weight * x)
    upstream = torch.randn_like(y)
    x_, weight_ = x.detach(), weight.detach()
    assert_close(oarlock.prelu(x_, weight_), y)
    ours = oarlock.prelu_grad(upstream, x_, weight_, return_weight_grad=True)
    assert_close(ours, torch.autograd.grad(y, (x, weight), upstream))
    five = np.ones((2,) * 5)
    with pytest.raises(ValueError, match="weight: expected at most 3 changes"):
        oarlock.prelu_grad(five, five, np.ones((2, 1, 2, 1, 2)))


@pytest.mark.kernels
def test_gelu_where_its_roundings_add_up():
    x = np.linspace(-1.34, -1.30, 2**19, dtype=np.float32)  # every float32 there
    exact = F.gelu(torch.from_numpy(x).double()).numpy()
    assert np.all(np.abs(oarlock.gelu(x) - exact) <= 4 * np.spacing(np.float32(-exact)))
    known = 0.0019526304775499355  # from mpmath
    assert abs(oarlock.gelu(np.array([-3.237386146484583])) + known) <= 4 * np.spacing(known)
