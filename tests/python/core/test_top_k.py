"""`top_k` against a stable sort, on rows that take each of its paths."""

import numpy as np
import pytest
import torch
from decoding_devices import each_device, each_host, run
from numpy.testing import assert_array_equal

import oarlock

pytestmark = pytest.mark.kernels
INF, NAN = np.inf, np.nan


@each_device
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2"])
def test_ties_take_the_lowest_index_and_nan_is_largest(device, dtype):
    x = np.array([1, -0.0, -NAN, 3, -INF, 0, INF, 3, NAN, -0.0, -INF], dtype)
    order = [2, 8, 6, 3, 7, 0, 1, 5, 9, 4, 10]
    for k in range(len(x) + 1):
        values, indices = run(oarlock.top_k, device, x, k)
        assert (indices.tolist(), indices.dtype) == (order[:k], np.int64)
        assert_array_equal(values, x[order[:k]], strict=True)
        assert_array_equal(np.signbit(values[2:]), np.signbit(x[order[2:k]]))


def hard_rows(length):
    rng = np.random.default_rng(length)
    normal, steps = rng.standard_normal(length), np.arange(length)
    return [
        normal,
        steps / 8,
        -steps / 8,
        np.zeros(length),
        np.round(normal),
        np.maximum(normal, 0),
        np.where(rng.random(length) < 0.01, normal, -INF),
        normal + 100 * (steps % 16 == 3),  # the largest all fall in one lane
        normal * 1e-40,
    ]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("length", [1, 2, 7, 16, 33, 100, 257, 2048, 2049, 9001])
def test_every_k_of_hard_rows(length, dtype):
    x = torch.from_numpy(np.array(hard_rows(length))).to(dtype).repeat(4, 1)
    expected = x.sort(descending=True, stable=True)
    for k in {1, 2, 3, 9, 50, 200, 512, 513, 1024, 1025, length // 2, length - 1, length}:
        if k <= length:
            values, indices = oarlock.top_k(x, k)
            assert torch.equal(indices, expected.indices[:, :k]), k
            assert torch.equal(values, expected.values[:, :k]), k


@pytest.mark.parametrize("length", [3, 16, 17, 300, 2048, 2049])
def test_many_rows_along_either_axis(length):
    x = torch.randn(100_000 // length, length).mul(4).round().bfloat16()
    expected = x.sort(descending=True, stable=True).indices[:, :3]
    assert torch.equal(oarlock.top_k(x, 3).indices, expected)
    assert torch.equal(oarlock.top_k(x.T.contiguous(), 3, axis=0).indices, expected.T)


@each_host
def test_shapes(device):
    x = np.random.default_rng(0).standard_normal((3, 4, 5))
    for axis in (0, 1, -1):
        result = oarlock.top_k(x, 2, axis=axis, device=device)
        assert_array_equal(result.indices, np.argsort(-x, axis).take([0, 1], axis))
        assert_array_equal(result.values, np.take_along_axis(x, result.indices, axis))
    assert oarlock.top_k(np.float32(2), 1, device=device) == (2, 0)
    for shape, k in [((2**40, 0), 0), ((0, 2**40), 2**39), ((3, 4), 0)]:
        assert oarlock.top_k(np.empty(shape, "f4"), k, device=device)[1].shape == (shape[0], k)


@pytest.mark.parametrize(
    ("shape", "k", "error", "message"),
    [
        ((2, 3), 4, ValueError, r"k: expected 0 to 3 for x of shape \[2, 3\], got 4"),
        ((2, 3), -1, ValueError, "k: expected 0 or more, got -1"),
        ((), 0, ValueError, r"k: expected 1 for x of shape \[\], got 0"),
        ((2, 3), 1.0, TypeError, "k: expected an integer, got float"),
        ((2, 3), None, TypeError, "k: expected an integer, got NoneType"),
    ],
)
def test_a_bad_k(shape, k, error, message):
    with pytest.raises(error, match=f"^top_k: {message}$"):
        oarlock.top_k(np.zeros(shape), k)
