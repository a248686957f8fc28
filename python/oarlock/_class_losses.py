"""Losses of rows along a class axis, other than cross-entropy."""

from oarlock._call import ArrayLike, Options, Reduction, Result, call, split_divisor


def nll_loss(
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: int = -1,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    divisor: ArrayLike | float | None = None,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return -weight[label] * x[label], for log-probabilities x and a target of class labels.

    `ignore_index`, the mean and `divisor` are those of `cross_entropy`.
    """
    divisor_array, divisor_number = split_divisor(divisor)
    options: Options = {
        "axis": axis,
        "ignore_index": ignore_index,
        "reduction": reduction,
        "divisor": divisor_number,
    }
    return call("nll_loss", (x, target, weight, divisor_array), options, out, device, provider)


def nll_loss_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: int = -1,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    divisor: ArrayLike | float | None = None,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `nll_loss` for x."""
    divisor_array, divisor_number = split_divisor(divisor)
    options: Options = {
        "axis": axis,
        "ignore_index": ignore_index,
        "reduction": reduction,
        "divisor": divisor_number,
    }
    inputs = (upstream, x, target, weight, divisor_array)
    return call("nll_loss_grad", inputs, options, out, device, provider)


def multi_margin_loss(
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: int = -1,
    reduction: Reduction = "mean",
    p: int = 1,
    margin: float = 1.0,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return weight[label] / C times the other classes' sum of max(0, margin - x[label] + x)**p."""
    options: Options = {"axis": axis, "reduction": reduction, "p": p, "margin": margin}
    return call("multi_margin_loss", (x, target, weight), options, out, device, provider)


def multi_margin_loss_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: int = -1,
    reduction: Reduction = "mean",
    p: int = 1,
    margin: float = 1.0,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `multi_margin_loss` for x. A term on the margin adds 0."""
    options: Options = {"axis": axis, "reduction": reduction, "p": p, "margin": margin}
    inputs = (upstream, x, target, weight)
    return call("multi_margin_loss_grad", inputs, options, out, device, provider)


def multilabel_soft_margin_loss(
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: int = -1,
    reduction: Reduction = "mean",
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return each row's mean of `binary_cross_entropy_with_logits`."""
    options: Options = {"axis": axis, "reduction": reduction}
    return call("multilabel_soft_margin_loss", (x, target, weight), options, out, device, provider)


def multilabel_soft_margin_loss_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: int = -1,
    reduction: Reduction = "mean",
    return_target_grad: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `multilabel_soft_margin_loss` for x.

    With `return_target_grad`, the result is a pair, whose second is the gradient for the target.
    """
    options: Options = {"axis": axis, "reduction": reduction}
    inputs = (upstream, x, target, weight)
    return call(
        "multilabel_soft_margin_loss_grad",
        inputs,
        options,
        out,
        device,
        provider,
        (return_target_grad,),
    )
