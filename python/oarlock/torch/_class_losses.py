"""Losses of rows along a class dimension, other than cross-entropy."""

from torch import Tensor

from oarlock._errors import ArgumentError
from oarlock.torch._conventions import as_float, legacy_reduction
from oarlock.torch._early import EarlyOperator
from oarlock.torch._fx import Proxy, recorded
from oarlock.torch._losses import BINARY_CROSS_ENTROPY_WITH_LOGITS, run_loss
from oarlock.torch._operands import aligned, needs_gradient, reduced, rounded

__all__ = ["multi_margin_loss", "multilabel_soft_margin_loss", "nll_loss"]

_nll_loss = EarlyOperator("nll_loss")
_multi_margin_loss = EarlyOperator("multi_margin_loss")
_multilabel_soft_margin_loss = EarlyOperator("multilabel_soft_margin_loss")


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    *,
    divisor: Tensor | float | None = None,
) -> Tensor:
    """Return minus the log-probability of each label, with classes on dim 1.

    `divisor` is what the mean divides by instead, as a number or a one-element tensor.
    """
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(nll_loss, locals())
    divisor_tensor = divisor if divisor is not None and isinstance(divisor, Tensor) else None
    inputs = (input, target, weight, divisor_tensor)
    batched = isinstance(input, Tensor) and input.dim() >= 2
    if not batched:
        _nll_loss.check_types(inputs)
        if input.dim() == 0:
            raise ArgumentError("nll_loss: input: expected at least one dimension, got shape []")
        # PyTorch takes the one label as [1] too.
        inputs = (input, target.squeeze(0), weight, divisor_tensor)
    options = {
        "axis": 1 if batched else 0,
        "ignore_index": ignore_index,
        "reduction": legacy_reduction(size_average, reduce, reduction),
        "divisor": divisor if divisor_tensor is None else None,
    }
    return run_loss(_nll_loss, inputs, options)


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the other classes' sum of max(0, margin - input[label] + input)**p, over C."""
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(multi_margin_loss, locals())
    name = "multi_margin_loss"
    reduction = legacy_reduction(size_average, reduce, reduction)
    _multi_margin_loss.check_types((input, target, weight))
    if p not in (1, 2):
        raise ArgumentError(f"{name}: p: expected 1 or 2, got {p}")
    if weight is not None and weight.dim() != 1:
        raise ArgumentError(f"{name}: weight: expected one dimension, got {list(weight.shape)}")
    if input.dim() > 2 or (input.dim() > 0 and input.shape[-1] == 0):
        raise ArgumentError(
            f"{name}: input: expected at most two dimensions and one class or more, "
            f"got shape {list(input.shape)}"
        )
    # One row may come with a label of shape [] or [1], which its loss then has too.
    if input.dim() < 2 and target.dim() == 1:
        input = input.reshape(1, -1)
    elif input.dim() == 2 and target.dim() == 0:
        input = input.squeeze(0)
    options = {"axis": -1, "reduction": reduction, "p": int(p), "margin": margin}
    return run_loss(_multi_margin_loss, (input, target, weight), options)


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the mean of `binary_cross_entropy_with_logits` over the last dimension."""
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(multilabel_soft_margin_loss, locals())
    name = "multilabel_soft_margin_loss"
    reduction = legacy_reduction(size_average, reduce, reduction)
    given = [input, target] if weight is None else [input, target, weight]
    if weight is None:
        input, target = aligned(name, input=input, target=target)
    else:
        input, target, weight = aligned(name, input=input, target=target, weight=weight)
    if weight is None or not needs_gradient(weight):
        options = {"axis": -1, "reduction": reduction}
        loss = run_loss(_multilabel_soft_margin_loss, (input, target, weight), options)
        return rounded(loss, given)
    inputs = (input, as_float(target, input), None, None)
    losses = BINARY_CROSS_ENTROPY_WITH_LOGITS.loss(inputs, {"reduction": "none"}, True)
    return rounded(reduced(name, (losses * weight).mean(-1), reduction), given)
