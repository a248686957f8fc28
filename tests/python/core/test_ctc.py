"""The CTC ops, against a sum over every path and against exact arithmetic."""

import itertools
import math
from decimal import Decimal, localcontext
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import oarlock
from oarlock import _core

HOSTS = ["cpu", "reference"]
DEVICES = [d.name for d in _core.devices() if not d.unavailable and d.dtypes(_core.ops["ctc_loss"])]
each_device = pytest.mark.parametrize("device", DEVICES)
each_host = pytest.mark.parametrize("device", HOSTS)
OPS = ["ctc_loss", "ctc_loss_with_logits"]
each_op = pytest.mark.parametrize("op", OPS)
each_kernel = pytest.mark.parametrize("device", [d for d in DEVICES if d != "reference"])
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def call(name, device, *arrays, **options):
    function = getattr(oarlock, name)
    if device in HOSTS:
        return function(*map(np.asarray, arrays), device=device, **options)
    result = function(*[oarlock.to_device(np.asarray(a), device) for a in arrays], **options)
    return np.from_dlpack(oarlock.to_device(result, "cpu"))


def solve(op, device, x, labels, upstream=1.0, **options):
    """Return the loss and the gradient of one sequence, whose scores are [frames, classes]."""
    inputs = (x[:, None], np.array([labels], np.int64), [len(x)], [len(labels)])
    options["reduction"] = "sum"
    gradient = call(f"{op}_grad", device, x.dtype.type(upstream), *inputs, **options)
    return call(op, device, *inputs, **options).item(), gradient[:, 0]


def by_every_path(op, x, labels, blank=0):
    """The definition, with 100 digits."""
    with localcontext() as context:
        context.prec = 100
        weights = [[Decimal(float(score)).exp() for score in row] for row in x]
        if op == "ctc_loss_with_logits":
            weights = [[weight / sum(row) for weight in row] for row in weights]
        through = np.full(x.shape, Decimal(0))
        for path in itertools.product(range(x.shape[1]), repeat=len(x)):
            if [k for k, _ in itertools.groupby(path) if k != blank] == labels:
                through[range(len(x)), path] += math.prod(map(list.__getitem__, weights, path))
        total = through[0].sum()
        softmax = np.array(weights) if op == "ctc_loss_with_logits" else 0
        return float(-total.ln()), (softmax - through / total).astype(float)


def noise(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def tolerance(dtype):
    return 1e-6 if dtype == np.float32 else 1e-12


@each_device
@each_op
@each_dtype
@pytest.mark.parametrize(
    ("labels", "blank"), [([], 0), ([1], 0), ([1, 1], 0), ([1, 2, 1], 0), ([0, 0, 2], 1)]
)
def test_the_definition(device, op, dtype, labels, blank):
    x = 3 * noise(5, 3, dtype=dtype) + 1  # not normalised
    x[1, 2] = -np.inf
    loss, gradient = solve(op, device, x, labels, blank=blank)
    expected, slopes = by_every_path(op, x, labels, blank)
    assert loss == pytest.approx(expected, rel=tolerance(dtype))
    assert_allclose(gradient, slopes, rtol=tolerance(dtype), atol=tolerance(dtype) / 10)


@each_device
@each_dtype
@pytest.mark.parametrize("lead", [5, 14, 30, 70])
@pytest.mark.parametrize("hesitates", [False, True])
def test_a_confident_prediction_keeps_its_digits(device, dtype, lead, hesitates):
    x = noise(5, 4, dtype=dtype)
    x[range(5), [1, 1, 0, 1, 2]] += lead
    if hesitates:  # between two classes that are both right
        x[1, 0] += lead
    loss, gradient = solve("ctc_loss_with_logits", device, x, [1, 1, 2])
    expected, slopes = by_every_path("ctc_loss_with_logits", x, [1, 1, 2])
    assert loss == pytest.approx(expected, rel=5 * tolerance(dtype), abs=0)
    assert_allclose(gradient[3], slopes[3], rtol=5 * tolerance(dtype))


@each_device
@each_op
@each_dtype
def test_the_least_likely_state_may_carry_every_path(device, op, dtype):
    """The first frames all but rule out the labels, and the last one rules out the blank."""
    x = noise(4, 3, dtype=dtype)
    x[:3, 1:] -= 5000
    x[3, :2] = -np.inf
    loss, gradient = solve(op, device, x, [1, 1, 2])
    expected, slopes = by_every_path(op, x, [1, 1, 2])
    assert loss == pytest.approx(expected, rel=tolerance(dtype))
    assert_allclose(gradient, slopes, atol=tolerance(dtype))


@each_device
@each_op
def test_a_huge_constant_in_a_frame_costs_no_digits(device, op):
    x = noise(6, 4)
    x[2] = 0
    _, expected = solve(op, device, x, [1, 2])
    for constant in (1e30, np.finfo(np.float32).min):
        x[2] = constant
        assert_allclose(solve(op, device, x, [1, 2])[1], expected, rtol=1e-6)


@each_kernel
@pytest.mark.parametrize("spread", [1, 100])
def test_thousands_of_frames(device, spread):
    frames, count = (3000, 300) if device == "cpu" else (1200, 20)
    x = spread * noise(frames, 8)
    labels = np.random.default_rng(0).integers(1, 8, count).tolist()
    wide = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    inputs = (wide.log_softmax(1), torch.tensor(labels), [frames], [count])
    (expected := torch.nn.functional.ctc_loss(*inputs, reduction="sum")).backward()
    loss, gradient = solve("ctc_loss_with_logits", device, x, labels)
    assert loss == pytest.approx(expected.item(), rel=1e-7)
    assert_allclose(gradient, wide.grad, rtol=0, atol=2e-7)


@pytest.mark.full
@each_kernel
@pytest.mark.parametrize("lead", [0, 40])
def test_more_labels_than_a_gpu_block_has_threads(device, lead):
    labels = (1 + np.arange(520) % 3).tolist()
    x = noise(530, 5)
    x[range(530), labels + [0] * 10] += lead
    loss, gradient = solve("ctc_loss_with_logits", device, x, labels)
    expected, slopes = solve("ctc_loss_with_logits", "reference", x, labels)
    assert loss == pytest.approx(expected, rel=2e-6, abs=0)
    assert_allclose(gradient, slopes, rtol=0, atol=2e-6 * abs(slopes).max())


@each_device
@each_op
def test_impossible_labels(device, op):
    masked = noise(4, 3)
    masked[:, 2] = -np.inf
    for x, labels in [(noise(2, 3), [1, 1]), (noise(2, 3), [1, 2, 1]), (masked, [1, 2])]:
        loss, gradient = solve(op, device, x, labels)
        assert loss == np.inf and np.isnan(gradient).all()
        assert not solve(op, device, x, labels, upstream=0)[1].any()
        loss, gradient = solve(op, device, x, labels, zero_infinity=True)
        assert loss == 0 and not gradient.any()


@each_device
@each_op
def test_zero_infinity_covers_an_overflow_but_not_nan(device, op):
    x = noise(2, 3)
    x[:, 1:] = np.finfo(np.float32).min
    assert solve(op, device, x, [1, 2])[0] == np.inf
    loss, gradient = solve(op, device, x, [1, 2], zero_infinity=True)
    assert loss == 0 and not gradient.any()
    x[0, 0] = np.nan
    loss, gradient = solve(op, device, x, [1, 2], zero_infinity=True)
    assert np.isnan(loss) and np.isnan(gradient).all()


@each_device
@each_op
def test_no_frames_and_no_sequences(device, op):
    run = partial(call, op, device)
    losses = run(noise(0, 2, 3), [[1], [1]], [0, 0], [0, 1], reduction="none")
    assert losses.tolist() == [0, np.inf]
    none = np.empty(0, np.int64)
    assert run(np.empty((2**40, 0, 3), "f4"), none, none, none, reduction="sum") == 0
    assert np.isnan(run(noise(4, 0, 3), none, none, none))


@each_kernel
@each_op
@pytest.mark.parametrize("classes", [7, 600])
def test_bits_depend_on_no_other_sequence_and_no_padding(device, op, classes):
    x = 4 * noise(30, 4, classes)
    frames, counts = [30, 11, 0, 23], [9, 4, 0, 1]
    labels = np.random.default_rng(0).integers(1, 7, (4, 12))
    for n in range(4):
        x[frames[n] :, n], labels[n, counts[n] :] = np.nan, -100
    joined, ones = labels[labels > 0], np.ones(4, "f4")
    batch_first = np.ascontiguousarray(x.swapaxes(0, 1)).swapaxes(0, 1)
    for scores, targets in [(x, labels), (batch_first if device == "cpu" else x, joined)]:
        inputs = (scores, targets, frames, counts)
        losses = call(op, device, *inputs, reduction="none")
        gradient = call(f"{op}_grad", device, ones, *inputs, reduction="none")
        for n in range(4):
            alone = solve(op, device, x[: frames[n], n].copy(), labels[n, : counts[n]])
            assert losses[n] == alone[0]
            assert_array_equal(gradient[: frames[n], n], alone[1])
            assert not gradient[frames[n] :, n].any()


GOOD = {"targets": [[1, 2], [2, 1]], "input_lengths": [4, 4], "target_lengths": [2, 2]}


@each_device
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_lengths": [4, 5]}, "input_lengths: expected 0 to 4 frames, got 5"),
        ({"input_lengths": [4, -1]}, "input_lengths: expected 0 to 4 frames, got -1"),
        ({"target_lengths": [2, 3]}, "target_lengths: expected 0 to 2 labels, .*, got 3"),
        ({"targets": [1, 2], "target_lengths": [2, -1]}, "target_lengths: expected 0 .*, got -1"),
        ({"targets": [[1, 2], [2, 3]]}, r"targets: expected a class in \[0, 3\), got 3"),
        ({"targets": [1, 2, 0, 1]}, "targets: expected a class other than the blank, got 0"),
    ],
)
def test_a_bad_value_names_its_sequence(device, change, message):
    with pytest.raises(IndexError, match=f"ctc_loss.*: {message} for sequence 1"):
        call("ctc_loss", device, noise(4, 2, 3), *(GOOD | change).values())


@each_device
@pytest.mark.parametrize("lengths", [[3, 2], [3, 4], [7, 1], [2**62, 2**62]])
def test_lengths_that_do_not_add_up_to_the_concatenated_labels(device, lengths):
    total = min(sum(lengths), 2**63 - 1)
    message = f"target_lengths: expected a sum of 6, .* labels, got a sum of {total}"
    with pytest.raises(IndexError, match=message):
        call("ctc_loss", device, noise(4, 2, 3), [1] * 6, [4, 4], lengths)


@each_host
def test_bad_shapes_and_options(device):
    def refused(message, x, change=None, **options):
        with pytest.raises(ValueError, match=f"^ctc_loss: {message}"):
            call("ctc_loss", device, x, *(GOOD | (change or {})).values(), **options)

    x = noise(4, 2, 3)
    refused(r"log_probs: expected 3 dimensions, \[frames, batch, classes\], got 2", x[0])
    refused(r"targets: expected shape \[2, any\]", x, {"targets": [[1, 2]]})
    refused(r"input_lengths: expected shape \[2\]", x, {"input_lengths": [4]})
    refused(r"blank: expected a class in \[0, 3\)", x, blank=3)
    refused("log_probs: expected sizes of at most", np.broadcast_to(x[:1], (2**40, 2, 3)))
