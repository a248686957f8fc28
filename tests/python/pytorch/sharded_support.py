"""Data for the checks of sharded ops, and their comparison with one process on the whole."""

import torch
import torch.distributed as dist
from torch.testing import assert_close

import oarlock.torch as ot

CLASSES, WIDTH = 23, 5
# Uneven, and with an empty shard first, last and in the middle.
SPLITS = {2: [(16, 7), (0, 23)], 3: [(3, 11, 9), (22, 0, 1), (9, 14, 0)]}
OPTIONS = [
    {},
    {"reduction": "sum", "label_smoothing": 0.2, "z_loss": 0.01},
    {"reduction": "none", "logit_scale": 0.7, "softcap": 2.0, "weight": True},
    {"weight": True, "label_smoothing": 0.1},
    {"weight": True, "z_loss": 0.1},
    {"divisor": 3.5},
    {"divisor": torch.tensor(4)},
]
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def rank():
    return dist.get_rank()


def splits():
    return SPLITS[dist.get_world_size()]


def own(tensor, split, dim=0):
    return tensor.split(split, dim)[rank()]


def random(*shape, dtype=torch.float64):
    return (2 * torch.randn(shape)).to(dtype)


def labels_for(*shape):
    labels = torch.randint(CLASSES, shape)
    return labels.masked_fill(torch.rand(shape) < 0.25, -100)


def resolved(options, dtype=torch.float64):
    return options | ({"weight": torch.rand(CLASSES).to(dtype)} if "weight" in options else {})


def assert_same_bits(tensor):
    bits = tensor.detach().reshape(-1).contiguous().view(torch.uint8)
    others = [torch.empty_like(bits) for _ in range(dist.get_world_size())]
    dist.all_gather(others, bits)
    assert all(torch.equal(bits, other) for other in others)


def compare(function, tensors, dims, split, result_dims=(), **tolerance):
    """`dims` has the dimension on which each tensor is split, or None, and so has `result_dims`."""

    def part(tensor, dim):
        return tensor if dim is None else own(tensor, split, dim)

    def leaf(tensor):
        return tensor.detach().requires_grad_(tensor.is_floating_point())

    def listed(results):
        return list(results) if isinstance(results, tuple) else [results]

    whole = [leaf(tensor) for tensor in tensors]
    parts = [leaf(part(tensor, dim)) for tensor, dim in zip(tensors, dims, strict=True)]
    expected, got = listed(function(*whole)), listed(function(*parts, group=dist.group.WORLD))
    result_dims = result_dims or [None] * len(got)
    upstreams = [random(*result.shape, dtype=result.dtype) for result in expected]
    live = [i for i, result in enumerate(expected) if result.requires_grad]
    torch.autograd.backward([expected[i] for i in live], [upstreams[i] for i in live])
    torch.autograd.backward(
        [got[i] for i in live], [part(upstreams[i], result_dims[i]) for i in live]
    )
    pairs = list(zip(got, expected, result_dims, strict=True))
    pairs += [
        (a.grad, b.grad, d) for a, b, d in zip(parts, whole, dims, strict=True) if b.requires_grad
    ]
    for mine, _, dim in pairs:
        if dim is None:
            assert_same_bits(mine)
    if expected[0].dtype == torch.float64:
        tolerance = {"rtol": 1e-11, "atol": 1e-13} | tolerance
    for mine, theirs, dim in pairs:
        assert_close(mine, part(theirs, dim), equal_nan=True, **tolerance)


def loss_with(**options):
    return lambda *tensors, **group: ot.cross_entropy(*tensors, **options, **group)


def head_with(function=ot.linear_cross_entropy, **options):
    return lambda h, w, b, y, **group: function(h, w, y, linear_bias=b, **options, **group)


def head_tensors(*tokens, dtype=torch.float64):
    floats = [
        random(*shape, dtype=dtype) for shape in ((*tokens, WIDTH), (CLASSES, WIDTH), (CLASSES,))
    ]
    return [*floats, labels_for(*tokens)]


HEAD_DIMS = (None, 0, 0, None)
