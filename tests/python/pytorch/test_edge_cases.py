"""Inputs that other libraries have got wrong, through `oarlock.torch`."""

import math
import mmap

import pytest
import torch
from torch import inf, nan, tensor

import oarlock.torch as ot

pytestmark = pytest.mark.kernels

ROW = [0.0, 1.0, 2.0]
ROW_SOFTMAX = [0.09003057, 0.24472847, 0.66524096]


def check(got, expected, atol=0.0):
    wanted = tensor(expected, dtype=torch.float64)
    torch.testing.assert_close(got.detach().double(), wanted, rtol=1e-5, atol=atol, equal_nan=True)


def loss_and_gradient(logits, target, **options):
    x = tensor(logits, requires_grad=True)
    loss = ot.cross_entropy(x, tensor(target), **options)
    loss.backward()
    return loss, x.grad


def test_zero_times_minus_infinity():
    loss, gradient = loss_and_gradient([[1.0, -inf, 0.0]], [[1.0, 0.0, 0.0]])
    check(loss, 0.313262)
    check(gradient, [[-0.268941, 0, 0.268941]])


@pytest.mark.parametrize("ignored_row", [ROW, [nan, inf, -inf]])
@pytest.mark.parametrize("ignore_index", [1, -100])
def test_ignored_rows(ignored_row, ignore_index):
    loss, gradient = loss_and_gradient(
        [ignored_row, ROW], [ignore_index, 2], ignore_index=ignore_index
    )
    check(loss, 0.407606)
    check(gradient, [[0, 0, 0], [*ROW_SOFTMAX[:2], ROW_SOFTMAX[2] - 1]])


def test_mean_of_no_rows():
    loss, gradient = loss_and_gradient([ROW], [-100])
    check(loss, nan)
    check(gradient, [[0, 0, 0]])


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.uint8], ids=str)
def test_void_label_with_weights(dtype):
    labels, weight = tensor([0, 2, 255], dtype=dtype), tensor([1.0, 1.0, 3.0])
    check(ot.cross_entropy(tensor([ROW] * 3), labels, weight, ignore_index=255), 0.907606)


@pytest.mark.parametrize("label", [-4, 3, 2**32 + 1])
def test_bad_label(label):
    with pytest.raises(IndexError, match=rf"\[0, 3\).* got {label} at position \[1\]"):
        ot.cross_entropy(tensor([ROW, ROW]), tensor([0, label]))


def test_targets_that_do_not_sum_to_one():
    loss, gradient = loss_and_gradient([[0.0, 0.0]], [[1.0, 1.0]])
    check(loss, 1.386294)
    check(gradient, [[0, 0]], atol=1e-7)


def test_row_stride_beyond_32_bits():
    stride = 2**31 + 8
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)
    sparse = mmap.mmap(-1, 4 * (stride + 3), mmap.MAP_PRIVATE | no_reserve)
    x = torch.frombuffer(sparse, dtype=torch.float32).as_strided((2, 3), (stride, 1))
    x[0], x[1] = tensor(ROW), tensor(ROW[::-1])
    check(ot.softmax(x, 1), [ROW_SOFTMAX, ROW_SOFTMAX[::-1]])
    check(ot.cross_entropy(x, tensor([2, 0])), 0.407606)


def test_half_precision_sum_does_not_overflow():
    x = torch.zeros(2, 4, 256, 256, dtype=torch.float16)
    loss = ot.cross_entropy(x, torch.zeros(2, 256, 256, dtype=torch.int64))
    assert loss == tensor(math.log(4), dtype=torch.float16)


def test_confident_prediction():
    loss, gradient = loss_and_gradient([[20.0, 0.0]], [0])
    check(loss, 2.061154e-9)
    check(gradient, [[-2.061154e-9, 2.061154e-9]])


def test_large_common_offset():
    loss, gradient = loss_and_gradient([[3e7] * 3], [0])
    check(loss, math.log(3))
    check(gradient, [[-2 / 3, 1 / 3, 1 / 3]])


def test_very_wrong_prediction():
    loss, gradient = loss_and_gradient([[0.0, -200.0]], [1])
    check(loss, 200)
    check(gradient, [[1, -1]])


def test_every_width():
    for width in range(1, 1101):
        x = torch.randn(2, width)
        assert torch.allclose(ot.softmax(x, 1).double(), x.double().softmax(1), 1e-5, 0), width


def test_strided_row():
    check(ot.cross_entropy(tensor([0.0, 9, 1, 9, 2, 9])[::2], tensor(2)), 0.407606)


def test_empty_and_zero_dimensional():
    for shape in [(3, 0), (0, 3)]:
        x = torch.empty(shape, requires_grad=True)
        y = ot.log_softmax(x, 1)
        y.sum().backward()
        assert y.shape == x.grad.shape == shape
    check(ot.softmax(tensor(5.0), 0), 1)


def test_binary_cross_entropy_at_the_ends():
    p, y = tensor([0.0, 1, 0, 1]), tensor([0.0, 1, 1, 0])
    check(ot.binary_cross_entropy(p, y, reduction="none"), [0, 0, 100, 100])
    check(ot.binary_cross_entropy(tensor([nan]), tensor([1.0])), nan)


@pytest.mark.parametrize("pos_weight", [3.0, 3])
def test_pos_weight(pos_weight):
    loss = ot.binary_cross_entropy_with_logits(
        tensor([-2.0]), tensor([0.5]), pos_weight=tensor([pos_weight])
    )
    check(loss, 3.253856)


def test_hinge_gradient_on_the_margin():
    x = tensor([1.0, -1.0, 0.5], requires_grad=True)
    ot.hinge_loss(x, tensor([1, 0, 1]), "sum").backward()
    check(x.grad, [0, 0, -1])


def test_activation_tails():
    check(ot.sigmoid(tensor(-18.0)), 1.522998e-8)
    check(ot.gelu(tensor(-6.0)), -5.919526e-9)
    assert 0.9999995 < ot.tanh(tensor(7.9)) < 1


def test_nan_through_relu():
    check(ot.relu(tensor([nan, -1, 2] * 7)[:19]), ([nan, 0, 2] * 7)[:19])


@pytest.mark.parametrize("function", [ot.gelu, ot.silu, lambda x: ot.gelu(x, approximate="tanh")])
def test_limits(function):
    x = tensor([inf, -inf], requires_grad=True)
    y = function(x)
    y.backward(torch.ones(2))
    check(y, [inf, 0])
    check(x.grad, [1, 0])


def test_inner_axis():
    check(ot.softmax(tensor([[0.0, -200], [1, -199]]), 0), [[0.268941] * 2, [0.731059] * 2])


def test_masked_rows():
    x, keep = torch.zeros(2, 2, requires_grad=True), tensor([[True], [False]])
    check(ot.softmax(x, 1, mask=keep), [[0.5, 0.5], [nan, nan]])
    y = ot.softmax(x, 1, mask=keep, masked_rows="zero")
    y[:, 0].sum().backward()
    check(y, [[0.5, 0.5], [0, 0]])
    check(x.grad, [[0.25, -0.25], [0, 0]])


def test_infinite_logits():
    check(ot.softmax(tensor([0.0, inf]), 0), [nan, nan])
    check(ot.logsumexp(tensor([-inf, -inf]), 0), -inf)
    masked = tensor([[0.0, -inf]])
    check(ot.cross_entropy(masked, tensor([0]), softcap=5.0, logit_scale=2.0), 0)
    check(ot.cross_entropy(masked, tensor([0]), label_smoothing=0.1), inf)


def test_backward_twice_leaves_the_logits_intact():
    z = tensor([ROW], requires_grad=True)
    total = ot.cross_entropy(z, tensor([2])) + (z**2).sum()
    for _ in range(2):
        (gradient,) = torch.autograd.grad(total, z, retain_graph=True)
        check(gradient, [[ROW_SOFTMAX[0], ROW_SOFTMAX[1] + 2, ROW_SOFTMAX[2] + 3]])
        assert z.tolist() == [ROW]


@pytest.mark.parametrize("divisor", [4, 4.0, tensor(4), tensor([4.0])])
def test_gradient_accumulation(divisor):
    def micro_batch(losses):
        logits = tensor([[0.0, math.log(math.expm1(loss))] for loss in losses])
        return ot.cross_entropy(logits, tensor([0] * len(losses)), divisor=divisor)

    check(micro_batch([2]) + micro_batch([1, 1, 1]), 1.25)
