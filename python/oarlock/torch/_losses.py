"""Losses. Under autocast they are float32, and 16-bit inputs are read without a copy."""

from typing import TYPE_CHECKING, Any, Literal, overload

from torch import Tensor

from oarlock.torch._conventions import as_float, is_autocast, is_dtensor, legacy_reduction
from oarlock.torch._early import EarlyOperator
from oarlock.torch._fx import Proxy, recorded
from oarlock.torch._layout import laid_out
from oarlock.torch._shardable import CROSS_ENTROPY

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "hinge_loss",
]

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


BINARY_CROSS_ENTROPY_WITH_LOGITS = EarlyOperator("binary_cross_entropy_with_logits")
_binary_cross_entropy = EarlyOperator("binary_cross_entropy")
_hinge_loss = EarlyOperator("hinge_loss")


@overload
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = ...,
    size_average: bool | None = ...,
    ignore_index: int = ...,
    reduce: bool | None = ...,
    reduction: str = ...,
    label_smoothing: float = ...,
    *,
    logit_scale: float = ...,
    softcap: float | None = ...,
    z_loss: float = ...,
    divisor: Tensor | float | None = ...,
    return_softmax: Literal[False] = ...,
    group: "ProcessGroup | None" = ...,
) -> Tensor: ...


@overload
def cross_entropy(
    *arguments: Any, return_softmax: Literal[True], **options: Any
) -> tuple[Tensor, Tensor]: ...


def cross_entropy(  # type: ignore[misc]
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    divisor: Tensor | float | None = None,
    return_softmax: bool = False,
    group: "ProcessGroup | None" = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """Return the cross-entropy of logits against labels or probabilities, with classes on dim 1.

    Beyond PyTorch's arguments:
        logit_scale: multiplies the logits.
        softcap: then replaces each logit z with softcap * tanh(z / softcap).
        z_loss: adds z_loss * logsumexp(z)**2 for each kept row. Its mean is over the kept rows,
            whatever the class weights.
        divisor: what the mean divides by instead, as a number or a one-element tensor. It divides
            the z-loss too, so with class weights, first scale those so that they average 1 over the
            whole batch's kept labels.
        return_softmax: return the loss and the probabilities, both differentiable.
        group: `input` holds this rank's classes, in rank order. A DTensor that is sharded on the
            classes needs no `group`. See docs/sharding.md.
    """
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(cross_entropy, locals())
    unbatched = isinstance(input, Tensor) and input.dim() < 2
    if unbatched and isinstance(target, Tensor) and not target.is_floating_point():
        target = target.squeeze(0)  # PyTorch takes the one label as [1] too
    divisor_tensor = divisor if divisor is not None and isinstance(divisor, Tensor) else None
    options = {
        "axis": 0 if unbatched else 1,
        "ignore_index": ignore_index,
        "reduction": legacy_reduction(size_average, reduce, reduction),
        "label_smoothing": label_smoothing,
        "logit_scale": logit_scale,
        "softcap": softcap,
        "z_loss": z_loss,
        "divisor": divisor if divisor_tensor is None else None,
    }
    inputs = (input, target, weight, divisor_tensor)
    loss: Tensor
    if group is not None or is_dtensor(input):
        from oarlock.torch import _sharded

        loss, softmax = _sharded.cross_entropy(inputs, options, bool(return_softmax), group)
    else:
        wanted = (True, bool(return_softmax), False, False)
        loss, softmax, _, _ = CROSS_ENTROPY.run(inputs, options, wanted, is_autocast(input))
    return (loss, softmax) if return_softmax else loss


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the binary cross-entropy of probabilities against a target of the same shape."""
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(binary_cross_entropy, locals())
    options = {"reduction": legacy_reduction(size_average, reduce, reduction)}
    return run_loss(_binary_cross_entropy, (input, target, as_float(weight, input)), options)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    *,
    ignore_value: float | None = None,
) -> Tensor:
    """Return the binary cross-entropy of sigmoid(input) against a target of the same shape.

    An element whose target equals `ignore_value` has no loss and is left out of the mean.
    """
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(binary_cross_entropy_with_logits, locals())
    inputs = (input, target, as_float(weight, input), as_float(pos_weight, input))
    reduction = legacy_reduction(size_average, reduce, reduction)
    options = {"reduction": reduction, "ignore_value": ignore_value}
    loss = run_loss(BINARY_CROSS_ENTROPY_WITH_LOGITS, inputs, options)
    return laid_out(loss, (input, target), (1,))


def hinge_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """Return max(0, 1 - (2 * target - 1) * input), for a target of 0 or 1 in any dtype."""
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(hinge_loss, locals())
    return run_loss(_hinge_loss, (input, target), {"reduction": reduction})


def run_loss(operator: EarlyOperator, inputs: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
    return operator.loss(inputs, options, is_autocast(inputs[0]))
