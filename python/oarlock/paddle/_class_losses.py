"""Losses over classes, with Paddle's label shapes, class weights and means."""

from typing import Any

import paddle
from paddle import Tensor

from oarlock._early import EarlyLoss
from oarlock._options import refuse_true
from oarlock.paddle._conventions import (
    FLOAT_TYPES,
    as_loss,
    cast,
    check_reduction,
    is_amp,
    needs_gradient,
    reduced,
    size_of,
    widened,
)
from oarlock.paddle._function import function, require
from oarlock.paddle._labels import NLL_LOSS, Labels
from oarlock.paddle._operator import Operator

__all__ = ["cross_entropy", "multi_margin_loss", "nll_loss", "softmax_with_cross_entropy"]

_cross_entropy = Operator("cross_entropy", EarlyLoss)
_with_softmax = Operator("cross_entropy", EarlyLoss, logits="logits")
_multi_margin_loss = Operator("multi_margin_loss")


@function({"target": "label"})
def cross_entropy(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
    *,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    divisor: Tensor | float | None = None,
) -> Tensor:
    """Return the cross-entropy of logits, or of probabilities if not `use_softmax`.

    As in Paddle, a mean without `weight` counts the ignored rows too if `ignore_index` is negative,
    and a soft or smoothed label weighs its whole row by the sum of label * weight.

    Beyond Paddle's arguments:
        logit_scale: multiplies the logits.
        softcap: then replaces each logit z with softcap * tanh(z / softcap).
        z_loss: adds z_loss * logsumexp(z)**2 for each kept row. With class weights its mean is
            over the kept rows, and without them over the rows that Paddle's mean counts.
        divisor: what the mean divides by instead, as a number or a one-element tensor.
    """
    check_reduction(reduction)
    ignores = ignore_index > 0
    require(not (soft_label and ignores), "ignore_index", "none for soft labels", ignore_index)
    require(divisor is None or reduction == "mean", "divisor", "None but for a mean", divisor)
    require(0 <= label_smoothing <= 1, "label_smoothing", "0 to 1", label_smoothing)
    if label_smoothing is True or divisor is True:  # these two do not always reach a kernel
        given = {"label_smoothing": label_smoothing, "divisor": divisor}
        refuse_true("", given, given)
    smoothed = label_smoothing > 0
    keeps_axis = label.ndim == input.ndim or smoothed
    is_soft = label.ndim == input.ndim and label.dtype in FLOAT_TYPES if smoothed else soft_label
    labels = Labels(input, label, axis, is_soft, ignore_index, label_smoothing)
    options = labels.options() | {"logit_scale": logit_scale, "softcap": softcap, "z_loss": z_loss}

    # The kernel's class weights are Paddle's for plain labels only, and have no gradient.
    weighs_rows = weight is not None and (is_soft or smoothed or needs_gradient(weight))
    # Widened once, so that its gradients from the rows and from the divisor add up in float32.
    wide_weight = None if weight is None else widened(weight)
    kernel_weight = weight
    if reduction == "mean" and divisor is None and 0 not in input.shape:
        divisor = labels.mean_divisor(wide_weight, counts_ignored=ignore_index < 0)
        if wide_weight is not None and not weighs_rows and _is_nonzero(z_loss):
            # A divisor would divide the z-loss too, so Paddle's goes into the weights instead.
            total, divisor = divisor, labels.mean_divisor(None, counts_ignored=False)
            kernel_weight = wide_weight * (paddle.cast(divisor, wide_weight.dtype) / total)
    if use_softmax and not weighs_rows:
        count = divisor.detach() if isinstance(divisor, Tensor) else None
        options |= {"reduction": reduction, "divisor": divisor if count is None else None}
        loss = _cross_entropy((input, labels.values, kernel_weight, count), options, is_amp())
        if kernel_weight is not weight:
            loss = as_loss(loss, input, weight)
    else:
        require(z_loss == 0, "z_loss", "0 for probabilities, or where rows are weighed", z_loss)
        if use_softmax:
            loss = _cross_entropy((input, labels.values), options | {"reduction": "none"}, True)
        else:
            require(logit_scale == 1, "logit_scale", "1 for probabilities", logit_scale)
            require(softcap is None, "softcap", "None for probabilities", softcap)
            loss = labels.loss_of_probabilities(widened(input))
        if wide_weight is not None:
            loss = loss * cast(labels.row_weights(wide_weight), loss.dtype)
        loss = reduced(loss, reduction) if divisor is None else _divided(loss.sum(), divisor)
        loss = as_loss(loss, input, weight, labels.values)
    return loss.unsqueeze(labels.axis) if keeps_axis and reduction == "none" else loss


@function()
def softmax_with_cross_entropy(
    logits: Tensor,
    label: Tensor,
    soft_label: bool = False,
    ignore_index: int = -100,
    numeric_stable_mode: bool = True,
    return_softmax: bool = False,
    axis: int = -1,
) -> Any:
    """Return each row's loss, with an axis of size 1 for the classes, and perhaps the softmax.

    Both are differentiable. The arithmetic is stable whatever `numeric_stable_mode` says.
    """
    labels = Labels(logits, label, axis, soft_label, ignore_index, input_name="logits")
    options = labels.options() | {"reduction": "none"}
    wanted = (True, bool(return_softmax))
    loss, softmax, *_ = _with_softmax.run((logits, labels.values), options, wanted, is_amp())
    loss = loss.unsqueeze(labels.axis)
    return (loss, softmax) if return_softmax else loss


@function()
def nll_loss(
    input: Tensor,
    label: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return minus the labelled log-probability. The classes are on axis 1."""
    require(input.ndim >= 2, "input", "at least two dimensions", list(input.shape))
    labels = Labels(input, label, 1, False, ignore_index)
    weight = None if weight is None else weight.detach()
    divisor = labels.mean_divisor(weight, counts_ignored=False) if reduction == "mean" else None
    options = {"axis": 1, "ignore_index": ignore_index, "reduction": reduction}
    return NLL_LOSS((input, labels.values, weight, divisor), options, is_amp())


@function()
def multi_margin_loss(
    input: Tensor,
    label: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Tensor:
    """Return the sum of max(0, margin - input[label] + input)**p over the other classes, over C."""
    require(input.ndim == 2, "input", "shape [rows, classes]", list(input.shape))
    labels = Labels(input, label, 1, False, ignore_index=-100)
    if weight is not None and weight.ndim == 2 and weight.shape[1] == 1:
        weight = weight.squeeze(1)
    options = {"p": p, "margin": margin, "reduction": reduction}
    if weight is None or not needs_gradient(weight):
        return _multi_margin_loss((input, labels.values, weight), options, is_amp())
    loss = _multi_margin_loss((input, labels.values), options | {"reduction": "none"}, True)
    loss = reduced(loss * cast(labels.row_weights(weight), loss.dtype), reduction)
    return as_loss(loss, input, weight)


def _divided(total: Tensor, divisor: Tensor | float) -> Tensor:
    if isinstance(divisor, Tensor):
        require(size_of(divisor) == 1, "divisor", "one element", list(divisor.shape))
        return total / cast(divisor, total.dtype).reshape([])
    require(divisor > 0, "divisor", "a positive number", divisor)
    return total / divisor


def _is_nonzero(option: object) -> bool:
    """A tensor is no option, and is left for the op to refuse."""
    return not isinstance(option, Tensor) and option != 0
