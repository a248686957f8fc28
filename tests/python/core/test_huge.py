"""More than 2^31 elements.

Inputs are zeros whose pages were never touched, but for a few marks, so they take no memory. One
float16 output at a time is real, and takes 4 GiB.
"""

import math
import mmap
import re
from pathlib import Path

import numpy as np
import pytest

import oarlock

WIDTH = 1024
ROWS = 2**21 + 3
SIZE = ROWS * WIDTH
MARKS = [5, 2**30 + 1, 2**31 - 1, 2**31, SIZE - 1]  # each in a row of its own
LAST = MARKS[-1]


def available_gibibytes():
    return int(re.search(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())[1]) >> 20


pytestmark = [
    pytest.mark.full,
    pytest.mark.skipif(available_gibibytes() < 6, reason="needs 6 GiB of free memory"),
]


def marked(value=0, dtype=np.float16, marks=MARKS):
    memory = mmap.mmap(-1, SIZE * np.dtype(dtype).itemsize, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)  # reading then takes few faults
    array = np.frombuffer(memory, dtype)
    array[marks] = value
    return array


@pytest.fixture(scope="module")
def _output():
    return marked()


@pytest.fixture
def out(_output):
    _output.view(np.uint16).fill(0x7FFF)  # NaN
    return _output


def check(result, at_marks, elsewhere, marks=MARKS):
    """Looks at every element, as bits, which NumPy compares far faster than float16."""
    np.testing.assert_allclose(result[marks], at_marks, rtol=2e-3)
    np.testing.assert_allclose(result[7], elsewhere, rtol=2e-3)
    result[marks] = result[7]
    bits = result.view(np.uint16)
    assert bits.min() == bits.max()


def close(result, expected):
    np.testing.assert_allclose(result, expected, rtol=1e-6)


def scalar():
    return np.empty((), np.float32)


def test_pointwise(out):
    check(oarlock.sigmoid(marked(2), out=out), 1 / (1 + math.exp(-2)), 0.5)


def test_pointwise_backwards_through_memory(out):
    oarlock.hardsigmoid(marked(3)[::-1], out=out)
    check(out, 1, 0.5, [SIZE - 1 - mark for mark in MARKS])


def test_a_gradient_with_a_sum(out):
    ones = np.broadcast_to(np.float16(1), SIZE)
    weight = np.float32([0.25])
    _, grad_weight = oarlock.prelu_grad(ones, marked(-2), weight, out=out, return_weight_grad=True)
    check(out, 0.25, 0.25)
    assert grad_weight == [-2 * len(MARKS)]


def test_many_rows(out):
    x = marked(4).reshape(ROWS, WIDTH)
    y = oarlock.log_softmax(x, out=out.reshape(ROWS, WIDTH))
    rows = [mark // WIDTH for mark in MARKS]
    expected = x[rows].astype(np.float64) - math.log(WIDTH - 1 + math.exp(4))
    np.testing.assert_allclose(y[rows], expected, rtol=1e-3)
    y[rows] = y[1]
    check(out, -math.log(WIDTH), -math.log(WIDTH))


def test_many_columns():
    y = oarlock.logsumexp(marked(4).reshape(WIDTH, ROWS), axis=0)
    expected = np.full(ROWS, math.log(WIDTH))
    expected[[mark % ROWS for mark in MARKS]] = math.log(WIDTH - 1 + math.exp(4))
    np.testing.assert_allclose(y, expected, rtol=1e-3)


LOG_SUM = math.log(SIZE - len(MARKS) + len(MARKS) * math.exp(20))  # the zeros give half of it


def test_one_row(out):
    check(oarlock.log_softmax(marked(20), out=out), 20 - LOG_SUM, -LOG_SUM)


def test_one_row_with_a_label_past_32_bits(out):
    x, label = marked(20).reshape(1, SIZE), np.array([LAST])
    close(oarlock.cross_entropy(x, label, out=scalar()), LOG_SUM - 20)
    close(oarlock.nll_loss(x, label, out=scalar()), -20)
    oarlock.cross_entropy_grad(1024, x, label, out=out.reshape(1, SIZE))
    p = math.exp(20 - LOG_SUM)
    expected = 1024 * np.array([p, p, p, p, p - 1])
    check(out, expected, np.float16(1024 * math.exp(-LOG_SUM)))


def test_one_strided_axis():
    y = oarlock.logsumexp(marked(20)[::-1])
    np.testing.assert_allclose(y, LOG_SUM, rtol=1e-3)


def test_more_rows_than_32_bits_count():
    x = np.broadcast_to(np.float32([0, -(2**31)]), (SIZE, 2))
    labels = marked(1, np.uint8)
    close(oarlock.nll_loss(x, labels), 2**31 * len(MARKS) / SIZE)
    close(oarlock.cross_entropy(x, labels), 2**31 * len(MARKS) / SIZE)
    labels[LAST] = 2
    with pytest.raises(IndexError, match=rf"got 2 at position \[{LAST}\]"):
        oarlock.cross_entropy(x, labels)


def test_a_reduced_loss():
    ones = np.broadcast_to(np.float16(1), SIZE)
    loss = oarlock.mse_loss(marked(2**14), ones, out=scalar())
    close(loss, (SIZE - len(MARKS) + len(MARKS) * (2**14 - 1) ** 2) / SIZE)


def test_the_heads_weight():
    weight = marked(8, marks=[LAST]).reshape(ROWS, WIDTH)
    hidden, label = np.ones((1, WIDTH), np.float32), np.array([ROWS - 1])
    scores = oarlock.token_scores(hidden, weight, label)
    close(scores.logprob, 8 - math.log(ROWS - 1 + math.exp(8)))
    assert scores.argmax == label
