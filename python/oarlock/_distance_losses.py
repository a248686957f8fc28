"""Losses of the difference between x and a target of its shape. Weights broadcast to it."""

from oarlock._call import ArrayLike, Options, Reduction, Result, call


def mse_loss(
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    reduction: Reduction = "mean",
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return weight * (x - target)**2. With a weight, the mean divides by its sum."""
    options: Options = {"reduction": reduction}
    return call("mse_loss", (x, target, weight), options, out, device, provider)


def mse_loss_grad(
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
    """Return the gradient of `mse_loss` for x.

    With `return_target_grad`, the result is a pair, whose second is the gradient for the target.
    """
    options: Options = {"reduction": reduction}
    inputs = (upstream, x, target, weight)
    return call("mse_loss_grad", inputs, options, out, device, provider, (return_target_grad,))


def l1_loss(
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    reduction: Reduction = "mean",
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return weight * abs(x - target). With a weight, the mean divides by its sum."""
    options: Options = {"reduction": reduction}
    return call("l1_loss", (x, target, weight), options, out, device, provider)


def l1_loss_grad(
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
    """Return the gradient of `l1_loss` for x. It is 0 where x equals the target.

    With `return_target_grad`, the result is a pair, whose second is the gradient for the target.
    """
    options: Options = {"reduction": reduction}
    inputs = (upstream, x, target, weight)
    return call("l1_loss_grad", inputs, options, out, device, provider, (return_target_grad,))


def smooth_l1_loss(
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "mean",
    beta: float = 1.0,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return d**2 / (2 * beta) for d = abs(x - target) below `beta`, and else d - beta / 2."""
    options: Options = {"reduction": reduction, "beta": beta}
    return call("smooth_l1_loss", (x, target), options, out, device, provider)


def smooth_l1_loss_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "mean",
    beta: float = 1.0,
    return_target_grad: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `smooth_l1_loss` for x.

    With `return_target_grad`, the result is a pair, whose second is the gradient for the target.
    """
    options: Options = {"reduction": reduction, "beta": beta}
    inputs = (upstream, x, target)
    return call(
        "smooth_l1_loss_grad", inputs, options, out, device, provider, (return_target_grad,)
    )


def huber_loss(
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    reduction: Reduction = "mean",
    delta: float = 1.0,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return `delta` times `smooth_l1_loss` with that beta, times the weight."""
    options: Options = {"reduction": reduction, "delta": delta}
    return call("huber_loss", (x, target, weight), options, out, device, provider)


def huber_loss_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    reduction: Reduction = "mean",
    delta: float = 1.0,
    return_target_grad: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `huber_loss` for x.

    With `return_target_grad`, the result is a pair, whose second is the gradient for the target.
    """
    options: Options = {"reduction": reduction, "delta": delta}
    inputs = (upstream, x, target, weight)
    return call("huber_loss_grad", inputs, options, out, device, provider, (return_target_grad,))
