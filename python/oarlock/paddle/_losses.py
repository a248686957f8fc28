"""Elementwise losses. A label has a gradient where it has one in Paddle."""

import paddle
from paddle import Tensor

from oarlock._early import EarlyLoss
from oarlock.paddle._adapter import ADAPTER
from oarlock.paddle._conventions import (
    amp_widens_loss,
    as_loss,
    broadcast,
    cast,
    check_reduction,
    needs_gradient,
    reduced,
    size_of,
    widened,
    widened_if_summed,
)
from oarlock.paddle._function import function, require
from oarlock.paddle._operator import Operator, Options

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "gaussian_nll_loss",
    "hinge_embedding_loss",
    "hinge_loss",
    "kl_div",
    "l1_loss",
    "log_loss",
    "margin_ranking_loss",
    "mse_loss",
    "multi_label_soft_margin_loss",
    "poisson_nll_loss",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
    "square_error_cost",
]

_IGNORED_LABEL = -100.0  # of binary_cross_entropy_with_logits


class _Loss(Operator):
    def __init__(self, name: str, **labels: str) -> None:
        super().__init__(name, EarlyLoss, **labels)

    def of(self, *inputs: Tensor | None, **options: object) -> Tensor:
        return self(inputs, options, amp_widens_loss(inputs[0]))

    def of_broadcast(self, options: Options, **operands: Tensor) -> Tensor:
        inputs = broadcast(**operands)
        return as_loss(self(inputs, options, amp_widens_loss(inputs[0])), *operands.values())

    def weighed_in_paddle(
        self, inputs: tuple[Tensor | None, ...], options: Options, weight: Tensor
    ) -> Tensor:
        """Return unreduced losses, for a weight that the kernel cannot take."""
        losses = self(inputs, options | {"reduction": "none"}, True)
        losses, weight = broadcast(x=losses, weight=cast(weight, losses.dtype))
        return losses * weight


_binary_cross_entropy = _Loss("binary_cross_entropy")
_with_logits = _Loss("binary_cross_entropy_with_logits", x="logit")
_multi_label_terms = _Loss("binary_cross_entropy_with_logits")
_gaussian_nll_loss = _Loss("gaussian_nll_loss", eps="epsilon", var="variance")
_hinge_embedding_loss = _Loss("hinge_embedding_loss")
_hinge_loss = _Loss("hinge_loss")
_huber_loss = _Loss("huber_loss")
_kl_div = _Loss("kl_div")
_l1_loss = _Loss("l1_loss")
_log_loss = _Loss("log_loss")
_margin_ranking_loss = _Loss("margin_ranking_loss")
_mse_loss = _Loss("mse_loss")
_multilabel_soft_margin_loss = _Loss("multilabel_soft_margin_loss")
_poisson_nll_loss = _Loss("poisson_nll_loss", eps="epsilon")
_sigmoid_focal_loss = _Loss("sigmoid_focal_loss", x="logit")
_smooth_l1_loss = _Loss("smooth_l1_loss", beta="delta")
_soft_margin_loss = _Loss("soft_margin_loss")


@function()
def binary_cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return the binary cross-entropy of probabilities against a label of the same shape."""
    inputs = (input, label.detach())
    if weight is None or _suits_the_kernel(weight, input):
        return _binary_cross_entropy.of(*inputs, weight, reduction=reduction)
    losses = _binary_cross_entropy.weighed_in_paddle(inputs, {}, weight)
    return as_loss(reduced(losses, reduction), input, label, weight)


@function()
def binary_cross_entropy_with_logits(
    logit: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    name: str | None = None,
) -> Tensor:
    """Return the binary cross-entropy of sigmoid(logit) against a label of the same shape.

    As in Paddle, an element labelled -100 has no loss, but counts in the mean.
    """
    check_reduction(reduction)
    label, pos_weight = label.detach(), None if pos_weight is None else pos_weight.detach()
    options: Options = {"ignore_value": _IGNORED_LABEL}
    if weight is not None and not _suits_the_kernel(weight, logit):
        losses = _with_logits.weighed_in_paddle((logit, label, None, pos_weight), options, weight)
        return as_loss(reduced(losses, reduction), logit, label, weight, pos_weight)
    if reduction != "mean" or 0 in logit.shape:
        return _with_logits.of(logit, label, weight, pos_weight, reduction=reduction, **options)
    # The core's mean would leave the ignored elements out. A sum weighted by 1 / n does not.
    real = paddle.float64 if logit.dtype == paddle.float64 else paddle.float32
    reciprocal = 1 / size_of(logit)
    factors = paddle._C_ops.full([], reciprocal, real, logit.place)
    factors = factors if weight is None else cast(weight, real) * factors
    loss = _with_logits.of(logit, label, factors, pos_weight, reduction="sum", **options)
    return as_loss(loss, logit, label, weight, pos_weight)


@function()
def multi_label_soft_margin_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return the mean over the last axis of `binary_cross_entropy_with_logits`, for each row."""
    if weight is None or _suits_the_kernel(weight, input):
        return _multilabel_soft_margin_loss.of(input, label, weight, axis=-1, reduction=reduction)
    losses = _multi_label_terms.weighed_in_paddle((input, label), {}, weight)
    return as_loss(reduced(losses.mean(-1), reduction), input, label, weight)


@function()
def sigmoid_focal_loss(
    logit: Tensor,
    label: Tensor,
    normalizer: Tensor | None = None,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "sum",
    name: str | None = None,
) -> Tensor:
    """Return the focal loss of sigmoid(logit), divided by a `normalizer` of one element."""
    require(0 <= alpha <= 1, "alpha", "0 to 1", alpha)
    options = {"alpha": alpha, "gamma": gamma, "reduction": reduction}
    if normalizer is None or not needs_gradient(normalizer):
        return _sigmoid_focal_loss.of(logit, label, normalizer, **options)
    require(size_of(normalizer) == 1, "normalizer", "one element", list(normalizer.shape))
    loss = _sigmoid_focal_loss((logit, label), options, True)
    return as_loss(loss / cast(normalizer, loss.dtype).reshape([]), logit, label)


@function()
def log_loss(
    input: Tensor, label: Tensor, epsilon: float = 0.0001, name: str | None = None
) -> Tensor:
    """Return -label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon), unreduced."""
    return _log_loss.of(input, label.detach(), epsilon=epsilon, reduction="none")


@function()
def kl_div(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    log_target: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return label * (log(label) - input). "batchmean" divides the sum by the first size."""
    if input.dtype == paddle.float32 and label.dtype == paddle.float64:
        input = cast(input, paddle.float64)
    return _kl_div.of(input, label.detach(), reduction=reduction, log_target=log_target)


@function()
def mse_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Return (input - label)**2. The two broadcast."""
    return _mse_loss.of_broadcast({"reduction": reduction}, input=input, label=label)


@function()
def square_error_cost(input: Tensor, label: Tensor) -> Tensor:
    """Return (input - label)**2, unreduced. The two broadcast."""
    return _mse_loss.of_broadcast({"reduction": "none"}, input=input, label=label)


@function()
def l1_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Return abs(input - label). The two broadcast."""
    return _l1_loss.of_broadcast({"reduction": reduction}, input=input, label=label)


@function()
def smooth_l1_loss(
    input: Tensor,
    label: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    is_huber: bool = True,
    name: str | None = None,
) -> Tensor:
    """Return the Huber loss, which is divided by `delta` unless `is_huber`."""
    if is_huber:
        return _huber_loss.of(input, label, reduction=reduction, delta=delta)
    return _smooth_l1_loss.of(input, label, reduction=reduction, beta=delta)


@function()
def hinge_loss(input: Tensor, label: Tensor, name: str | None = None) -> Tensor:
    """Return max(0, 1 - (2 * label - 1) * input), unreduced, for a label of 0 or 1."""
    return _hinge_loss.of(input, label.detach(), reduction="none")


@function()
def hinge_embedding_loss(
    input: Tensor,
    label: Tensor,
    margin: float = 1.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return input for a label of 1, max(0, margin - input) for -1, and 0 for any other."""
    x, label = broadcast(input=input, label=label.detach())
    counts = widened(label).abs() == 1
    if ADAPTER.is_on_host(counts) and counts.all():  # which would wait for any other device
        loss = _hinge_embedding_loss.of(x, label, margin=margin, reduction=reduction)
        return as_loss(loss, input, label)
    losses = _hinge_embedding_loss((x, label), {"margin": margin, "reduction": "none"}, True)
    losses = paddle.where(counts, losses, paddle.zeros_like(losses))
    return as_loss(reduced(losses, reduction), input, label)


@function()
def margin_ranking_loss(
    input: Tensor,
    other: Tensor,
    label: Tensor,
    margin: float = 0.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return max(0, margin - label * (input - other)). The three broadcast."""
    options = {"margin": margin, "reduction": reduction}
    return _margin_ranking_loss.of_broadcast(options, input=input, other=other, label=label)


@function()
def soft_margin_loss(
    input: Tensor, label: Tensor, reduction: str = "mean", name: str | None = None
) -> Tensor:
    """Return log(1 + exp(-label * input))."""
    return _soft_margin_loss.of(input, label, reduction=reduction)


@function()
def poisson_nll_loss(
    input: Tensor,
    label: Tensor,
    log_input: bool = True,
    full: bool = False,
    epsilon: float = 1e-08,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return the Poisson loss of a rate, or of its log. `full` adds Stirling's term."""
    require(epsilon > 0, "epsilon", "a positive number", epsilon)
    options = {"log_input": log_input, "full": full, "eps": epsilon, "reduction": reduction}
    return _poisson_nll_loss.of(input, label, **options)


@function()
def gaussian_nll_loss(
    input: Tensor,
    label: Tensor,
    variance: Tensor,
    full: bool = False,
    epsilon: float = 1e-06,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return (log(variance) + (input - label)**2 / variance) / 2, with variance >= epsilon.

    `variance` has the input's shape, or one value for each row along the last axis.
    """
    shape, given = list(input.shape), list(variance.shape)
    fits = given in (shape, shape[:-1], [*shape[:-1], 1])
    require(fits, "variance", f"shape {shape}, or that with a last size of 1 or none", given)
    variance = variance.unsqueeze(-1) if len(given) < len(shape) else variance
    x, target = broadcast(input=input, label=label)
    inputs = (x, target, widened_if_summed(variance, x.shape))
    loss = _gaussian_nll_loss.of(*inputs, full=full, eps=epsilon, reduction=reduction)
    return as_loss(loss, input, label, variance)


def _suits_the_kernel(weight: Tensor, input: Tensor) -> bool:
    """The kernel's weight has no gradient, and cannot make the result larger than the input."""
    sizes = zip(reversed(weight.shape), reversed(input.shape), strict=False)
    fits = weight.ndim <= input.ndim and all(size in (1, full) for size, full in sizes)
    return fits and not needs_gradient(weight)
