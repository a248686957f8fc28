"""Elementwise losses that ask for a margin. All arrays have the shape of x."""

from oarlock._call import ArrayLike, Options, Reduction, Result, call


def soft_margin_loss(
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "mean",
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return log(1 + exp(-target * x)), for a target of 1 or -1."""
    options: Options = {"reduction": reduction}
    return call("soft_margin_loss", (x, target), options, out, device, provider)


def soft_margin_loss_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "mean",
    return_target_grad: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `soft_margin_loss` for x.

    With `return_target_grad`, the result is a pair, whose second is the gradient for the target.
    """
    options: Options = {"reduction": reduction}
    inputs = (upstream, x, target)
    return call(
        "soft_margin_loss_grad", inputs, options, out, device, provider, (return_target_grad,)
    )


def hinge_embedding_loss(
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "mean",
    margin: float = 1.0,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return x where the target is 1, and max(0, margin - x) where it is -1."""
    options: Options = {"reduction": reduction, "margin": margin}
    return call("hinge_embedding_loss", (x, target), options, out, device, provider)


def hinge_embedding_loss_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "mean",
    margin: float = 1.0,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `hinge_embedding_loss` for x. It is 0 on the margin."""
    options: Options = {"reduction": reduction, "margin": margin}
    return call("hinge_embedding_loss_grad", (upstream, x, target), options, out, device, provider)


def margin_ranking_loss(
    x: ArrayLike,
    other: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "mean",
    margin: float = 0.0,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return max(0, margin - target * (x - other)), for a target of 1 or -1."""
    options: Options = {"reduction": reduction, "margin": margin}
    return call("margin_ranking_loss", (x, other, target), options, out, device, provider)


def margin_ranking_loss_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    other: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "mean",
    margin: float = 0.0,
    return_other_grad: bool = False,
    return_target_grad: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `margin_ranking_loss` for x. It is 0 on the margin.

    With `return_` flags, the result is a tuple that has those gradients next, in the same order.
    """
    options: Options = {"reduction": reduction, "margin": margin}
    inputs = (upstream, x, other, target)
    return call(
        "margin_ranking_loss_grad",
        inputs,
        options,
        out,
        device,
        provider,
        (return_other_grad, return_target_grad),
    )
