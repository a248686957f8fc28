"""The elementwise losses that broadcast and promote their arguments as PyTorch's operators do."""

import torch
from torch import Tensor

from oarlock._errors import ArgumentError, RangeError
from oarlock.torch._conventions import legacy_reduction
from oarlock.torch._direct import Options
from oarlock.torch._early import EarlyOperator
from oarlock.torch._fx import Proxy, recorded
from oarlock.torch._layout import Steps, laid_out
from oarlock.torch._losses import run_loss
from oarlock.torch._operands import (
    aligned,
    has_summed_gradient,
    needs_gradient,
    promoted,
    reduced,
    rounded,
    warn,
    widened,
)
from oarlock.torch._operator import are_alike

__all__ = [
    "gaussian_nll_loss",
    "hinge_embedding_loss",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "log_loss",
    "margin_ranking_loss",
    "mse_loss",
    "poisson_nll_loss",
    "sigmoid_focal_loss",
    "smooth_l1_loss",
    "soft_margin_loss",
]

_OPERATORS = {
    name: EarlyOperator(name)
    for name in [
        *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"),
        *("soft_margin_loss", "hinge_embedding_loss", "margin_ranking_loss"),
        *("kl_div", "poisson_nll_loss", "gaussian_nll_loss", "sigmoid_focal_loss", "log_loss"),
    ]
}


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Return the squared error. With a weight, the mean divides by its sum."""
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(mse_loss, locals())
    options = {"reduction": legacy_reduction(size_average, reduce, reduction)}
    return _distance("mse_loss", input, target, weight, options)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Return the absolute error. With a weight, the mean divides by its sum."""
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(l1_loss, locals())
    options = {"reduction": legacy_reduction(size_average, reduce, reduction)}
    return _distance("l1_loss", input, target, weight, options)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """Return d**2 / (2 * beta) for an absolute error d below `beta`, and else d - beta / 2."""
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(smooth_l1_loss, locals())
    options = {"reduction": legacy_reduction(size_average, reduce, reduction), "beta": beta}
    return _distance("smooth_l1_loss", input, target, None, options)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Return `delta` times `smooth_l1_loss` with that beta."""
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(huber_loss, locals())
    return _distance("huber_loss", input, target, weight, {"reduction": reduction, "delta": delta})


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return log(1 + exp(-target * input)), for a target of 1 or -1 that broadcasts to input."""
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(soft_margin_loss, locals())
    options = {"reduction": legacy_reduction(size_average, reduce, reduction)}
    inputs = aligned("soft_margin_loss", input=input, target=target)
    if inputs[0].shape != input.shape:
        raise ArgumentError(
            f"soft_margin_loss: target: expected a shape that broadcasts to {list(input.shape)}, "
            f"got {list(target.shape)}"
        )
    return _finished(_run("soft_margin_loss", inputs, options), (input, target), (0,))


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the input where the target is 1, and max(0, margin - input) where it is -1."""
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(hinge_embedding_loss, locals())
    options = {"reduction": legacy_reduction(size_average, reduce, reduction), "margin": margin}
    _OPERATORS["hinge_embedding_loss"].check_types((input, target))
    # The target is only compared, so it has neither a gradient nor a say in the type.
    target = target.detach()
    if target.is_floating_point() and input.is_floating_point():
        target = target.to(input.dtype)
    inputs = aligned("hinge_embedding_loss", input=input, target=target)
    return _finished(_run("hinge_embedding_loss", inputs, options), (input, target), ((1,), (0,)))


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return max(0, margin - target * (input1 - input2)), for a target of 1 or -1."""
    if isinstance(input1, Proxy) or isinstance(input2, Proxy) or isinstance(target, Proxy):
        return recorded(margin_ranking_loss, locals())
    options = {"reduction": legacy_reduction(size_average, reduce, reduction), "margin": margin}
    inputs = aligned("margin_ranking_loss", input1=input1, input2=input2, target=target)
    if not input1.dim() == input2.dim() == target.dim():
        raise ArgumentError(
            "margin_ranking_loss: input1, input2, target: expected equal numbers of dimensions, "
            f"got {input1.dim()}, {input2.dim()} and {target.dim()}"
        )
    loss = _run("margin_ranking_loss", inputs, options)
    return _finished(loss, (input1, input2, target), ((2,), (0, 1)))


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """Return target * (log(target) - input), for an input of log-probabilities."""
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(kl_div, locals())
    if reduction == "mean" and size_average is None and reduce is None:
        warn("kl_div: reduction 'mean' divides by every size; the KL divergence is 'batchmean'")
    reduction = legacy_reduction(size_average, reduce, reduction)
    options = {"reduction": reduction, "log_target": bool(log_target)}
    inputs = aligned("kl_div", input=input, target=target)
    if reduction == "batchmean" and inputs[0].shape != input.shape:
        total = _OPERATORS["kl_div"].loss(tuple(inputs), {**options, "reduction": "sum"}, True)
        return rounded(total / input.shape[0] if input.dim() > 0 else total, (input, target))
    return _finished(_run("kl_div", inputs, options), (input, target), ((1,), (1, 0)))


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the negative log-likelihood of counts, for the log of a rate or for a rate."""
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(poisson_nll_loss, locals())
    reduction = legacy_reduction(size_average, reduce, reduction)
    options = {"reduction": reduction, "log_input": bool(log_input), "full": bool(full), "eps": eps}
    inputs = aligned("poisson_nll_loss", input=input, target=target)
    steps: Steps = ((0,), (1, 0)) if log_input else (0, (1, (0,)))
    return _finished(_run("poisson_nll_loss", inputs, options), (input, target), steps)


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Return the negative log-likelihood of the target, for a mean `input` and a variance.

    `var` is a number, or has the input's shape, but may lack the last size or have one size of 1.
    """
    if isinstance(input, Proxy) or isinstance(target, Proxy):
        return recorded(gaussian_nll_loss, locals())
    name = "gaussian_nll_loss"
    if isinstance(var, (int, float)):
        if var < 0:
            raise RangeError(f"{name}: var: expected values of 0 or more, got {var}")
        input, target = promoted(name, input=input, target=target)
        var = input.new_full((), var)
        steps: Steps = ((0,), (0, 1))
    else:
        input, target, var = promoted(name, input=input, target=target, var=var)
        var = _lined_up(var, input)
        steps = ((2,), ((0, 1), (2,)))
    inputs = aligned(name, input=input, target=target)
    inputs.append(widened(var) if has_summed_gradient(var, inputs[0].shape) else var)
    loss = _run(name, inputs, {"reduction": reduction, "full": bool(full), "eps": eps})
    return _finished(loss, (input, target, var), steps)


def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor:
    """Return the focal loss of logits, as torchvision's does. A negative alpha weighs nothing."""
    if isinstance(inputs, Proxy) or isinstance(targets, Proxy):
        return recorded(sigmoid_focal_loss, locals())
    tensors = [*promoted("sigmoid_focal_loss", input=inputs, target=targets), None]
    options = {"reduction": reduction, "alpha": alpha, "gamma": gamma}
    return laid_out(_run("sigmoid_focal_loss", tensors, options), (inputs, targets), (1,))


def log_loss(input: Tensor, label: Tensor, epsilon: float = 1e-4) -> Tensor:
    """Return -label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon), unreduced."""
    if isinstance(input, Proxy) or isinstance(label, Proxy):
        return recorded(log_loss, locals())
    inputs = promoted("log_loss", input=input, target=label)
    return _run("log_loss", inputs, {"reduction": "none", "epsilon": epsilon})


def _run(name: str, inputs: list[Tensor] | list[Tensor | None], options: Options) -> Tensor:
    return run_loss(_OPERATORS[name], tuple(inputs), options)


def _finished(loss: Tensor, arguments: tuple[Tensor, ...], steps: Steps) -> Tensor:
    """Return the loss in its arguments' type, and in the layout of PyTorch's `steps` for it."""
    return laid_out(rounded(loss, arguments), arguments, steps)


def _distance(
    name: str, input: Tensor, target: Tensor, weight: Tensor | None, options: Options
) -> Tensor:
    if weight is None and are_alike(input, target):
        inputs = (input, target) if name == "smooth_l1_loss" else (input, target, None)
        return run_loss(_OPERATORS[name], inputs, options)
    if weight is not None:
        input, target, weight = promoted(name, input=input, target=target, weight=weight)
        if weight.shape != input.shape:
            raise ArgumentError(
                f"{name}: weight: expected the input's shape {list(input.shape)}, "
                f"got {list(weight.shape)}"
            )
    pair = aligned(name, input=input, target=target)
    if target.shape != input.shape:
        warn(
            f"{name}: a target of shape {list(target.shape)} is broadcast against an input of "
            f"shape {list(input.shape)}, which is likely a mistake",
            stacklevel=4,
        )
    steps: Steps = (0,) if name == "huber_loss" else (0, 1)
    if weight is None:
        loss = _run(name, pair if name == "smooth_l1_loss" else [*pair, None], options)
        return _finished(loss, (input, target), steps)
    if needs_gradient(weight) or pair[0].shape != weight.shape:
        loss = _weighted_outside(name, pair, widened(weight), options)
    else:
        loss = _run(name, [*pair, weight], options)
    return _finished(loss, (input, target, weight), (steps, 2))


def _weighted_outside(name: str, pair: list[Tensor], weight: Tensor, options: Options) -> Tensor:
    """A kernel has no gradient for the weight, and would count a broadcast one more than once."""
    losses = _OPERATORS[name].loss((*pair, None), {**options, "reduction": "none"}, True) * weight
    divisor = None if name == "huber_loss" else torch.sum(weight, dtype=losses.dtype)
    return reduced(name, losses, options["reduction"], divisor)


def _lined_up(var: Tensor, input: Tensor) -> Tensor:
    if var.shape == input.shape:
        return var
    if var.shape == input.shape[:-1]:
        return var.unsqueeze(-1)
    if var.dim() == input.dim():
        differing = [own for own, size in zip(var.shape, input.shape, strict=True) if own != size]
        if differing == [1]:
            return var
    raise ArgumentError(
        f"gaussian_nll_loss: var: expected the input's shape {list(input.shape)}, or that without "
        f"its last size or with one size of 1, got {list(var.shape)}"
    )
