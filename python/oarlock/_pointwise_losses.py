"""Elementwise losses. `target` has exactly the shape of x, and weights broadcast to it."""

from oarlock._call import ArrayLike, Options, Reduction, Result, call


def binary_cross_entropy(
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    reduction: Reduction = "mean",
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return -weight * (target * log(x) + (1 - target) * log(1 - x)), for probabilities x.

    Each log is floored at -100. An x or a target outside [0, 1] is an error.
    """
    inputs = (x, target, weight)
    return call("binary_cross_entropy", inputs, {"reduction": reduction}, out, device, provider)


def binary_cross_entropy_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    reduction: Reduction = "mean",
    return_target_grad: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `binary_cross_entropy` for x.

    With `return_target_grad`, the result is a pair, whose second is the gradient for the target.
    """
    return call(
        "binary_cross_entropy_grad",
        (upstream, x, target, weight),
        {"reduction": reduction},
        out,
        device,
        provider,
        (return_target_grad,),
    )


def binary_cross_entropy_with_logits(
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    pos_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    ignore_value: float | None = None,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the binary cross-entropy of sigmoid(x), without forming the sigmoid.

    `pos_weight` multiplies the positive term. An element whose target equals `ignore_value` has no
    loss and is left out of the mean.
    """
    inputs = (x, target, weight, pos_weight)
    options: Options = {"reduction": reduction, "ignore_value": ignore_value}
    return call("binary_cross_entropy_with_logits", inputs, options, out, device, provider)


def binary_cross_entropy_with_logits_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    pos_weight: ArrayLike | None = None,
    reduction: Reduction = "mean",
    ignore_value: float | None = None,
    return_target_grad: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `binary_cross_entropy_with_logits` for x.

    With `return_target_grad`, the result is a pair, whose second is the gradient for the target.
    """
    return call(
        "binary_cross_entropy_with_logits_grad",
        (upstream, x, target, weight, pos_weight),
        {"reduction": reduction, "ignore_value": ignore_value},
        out,
        device,
        provider,
        (return_target_grad,),
    )


def hinge_loss(
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "mean",
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return max(0, 1 - (2 * target - 1) * x), for a target of 0 or 1 in any dtype."""
    return call("hinge_loss", (x, target), {"reduction": reduction}, out, device, provider)


def hinge_loss_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "mean",
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `hinge_loss` for x. It is 0 on the margin."""
    inputs = (upstream, x, target)
    return call("hinge_loss_grad", inputs, {"reduction": reduction}, out, device, provider)


def sigmoid_focal_loss(
    x: ArrayLike,
    target: ArrayLike,
    normalizer: ArrayLike | None = None,
    *,
    reduction: Reduction = "none",
    alpha: float = 0.25,
    gamma: float = 2.0,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the binary cross-entropy of logits x, times (1 - p_t)**gamma and a class's weight.

    `alpha` weighs the positive class and 1 - alpha the other, unless it is negative. The loss is
    divided by `normalizer`, an array of one element.
    """
    options: Options = {"reduction": reduction, "alpha": alpha, "gamma": gamma}
    return call("sigmoid_focal_loss", (x, target, normalizer), options, out, device, provider)


def sigmoid_focal_loss_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    normalizer: ArrayLike | None = None,
    *,
    reduction: Reduction = "none",
    alpha: float = 0.25,
    gamma: float = 2.0,
    return_target_grad: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `sigmoid_focal_loss` for x.

    With `return_target_grad`, the result is a pair, whose second is the gradient for the target.
    """
    options: Options = {"reduction": reduction, "alpha": alpha, "gamma": gamma}
    inputs = (upstream, x, target, normalizer)
    return call(
        "sigmoid_focal_loss_grad", inputs, options, out, device, provider, (return_target_grad,)
    )


def log_loss(
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "none",
    epsilon: float = 1e-4,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return -target * log(x + epsilon) - (1 - target) * log(1 - x + epsilon)."""
    options: Options = {"reduction": reduction, "epsilon": epsilon}
    return call("log_loss", (x, target), options, out, device, provider)


def log_loss_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "none",
    epsilon: float = 1e-4,
    return_target_grad: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `log_loss` for x.

    With `return_target_grad`, the result is a pair, whose second is the gradient for the target.
    """
    options: Options = {"reduction": reduction, "epsilon": epsilon}
    inputs = (upstream, x, target)
    return call("log_loss_grad", inputs, options, out, device, provider, (return_target_grad,))
