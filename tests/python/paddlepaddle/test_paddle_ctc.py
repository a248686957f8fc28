"""`oarlock.paddle`'s CTC against Paddle's, which takes logits."""

import differences
import numpy as np
import paddle
import paddle.nn.functional as F
import pytest
from numpy.testing import assert_allclose

import oarlock.paddle as op

LOGITS = 3 * np.random.default_rng(0).standard_normal((7, 2, 4))


def run(function, frames=(7, 5), counts=(3, 1), dtype="float64", **options):
    x = paddle.to_tensor(LOGITS, dtype, stop_gradient=False)
    labels = paddle.to_tensor([[0, 0, 1], [3, 2, 2]], "int32")
    lengths = [paddle.to_tensor(list(values), "int64") for values in (frames, counts)]
    loss = function(x, labels, *lengths, blank=2, **options)
    (loss * paddle.to_tensor([0.5, 3.0], dtype)).sum().backward()
    return loss.numpy(), x.grad.numpy()


@pytest.mark.parametrize("ours", [op.ctc_loss, op.ctc_loss_with_logits])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
@pytest.mark.parametrize("norm_by_times", [False, True])
def test_values_and_gradients(ours, reduction, norm_by_times):
    options = {"reduction": reduction, "norm_by_times": norm_by_times}
    for result, expected in zip(run(ours, **options), run(F.ctc_loss, **options), strict=True):
        assert_allclose(result, expected, rtol=1e-10, atol=1e-12, strict=True)


@pytest.mark.parametrize("norm_by_times", [False, True])
def test_lengths_may_be_a_column(norm_by_times):
    """Paddle's own backward pass fails on these, so it gets flat ones."""
    options = {"reduction": "none", "norm_by_times": norm_by_times}
    results = run(op.ctc_loss, ([7], [5]), ([3], [1]), **options), run(F.ctc_loss, **options)
    for result, expected in zip(*results, strict=True):
        assert_allclose(result, expected, rtol=1e-10, atol=1e-12, strict=True)


def test_too_few_frames():
    differences.listed("`ctc_loss` of a sequence with too few frames", "Paddle")
    expected = run(F.ctc_loss, frames=(3, 5), reduction="none")
    assert expected[0][0] == 0
    assert run(op.ctc_loss, frames=(3, 5), reduction="none")[0][0] == np.inf
    results = run(op.ctc_loss, frames=(3, 5), reduction="none", zero_infinity=True)
    for result, theirs in zip(results, expected, strict=True):
        assert_allclose(result, theirs, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("norm_by_times", [False, True])
def test_the_mean_with_an_empty_target(norm_by_times):
    differences.listed("Mean of `ctc_loss` with an empty target", "Paddle")
    losses, _ = run(F.ctc_loss, counts=(3, 0), reduction="none")
    mean, _ = run(op.ctc_loss, counts=(3, 0), norm_by_times=norm_by_times)
    assert mean == pytest.approx((losses[0] / 3 + losses[1]) / 2)


def test_errors_use_paddles_names():
    with pytest.raises(IndexError, match=r"^ctc_loss: label_lengths: .*, got 4 for sequence 1$"):
        run(op.ctc_loss, counts=(3, 4))
    with pytest.raises(IndexError, match=r"^ctc_loss: labels: .* blank, got 2 for sequence 1$"):
        run(op.ctc_loss, counts=(3, 2))
