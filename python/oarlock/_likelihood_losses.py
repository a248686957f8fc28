"""KL divergence and negative log-likelihoods. `target` has exactly the shape of x."""

from typing import Literal

from oarlock._call import ArrayLike, Options, Reduction, Result, call


def kl_div(
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return target * (log(target) - x), for log-probabilities x, and 0 where the target is 0.

    With `log_target`, the target holds logs too. "batchmean" divides the sum by len(x).
    """
    options: Options = {"reduction": reduction, "log_target": log_target}
    return call("kl_div", (x, target), options, out, device, provider)


def kl_div_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction | Literal["batchmean"] = "mean",
    log_target: bool = False,
    return_target_grad: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `kl_div` for x.

    With `return_target_grad`, the result is a pair, whose second is the gradient for the target.
    """
    options: Options = {"reduction": reduction, "log_target": log_target}
    inputs = (upstream, x, target)
    return call("kl_div_grad", inputs, options, out, device, provider, (return_target_grad,))


def poisson_nll_loss(
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "mean",
    log_input: bool = True,
    full: bool = False,
    eps: float = 1e-8,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return exp(x) - target * x, or without `log_input`, x - target * log(x + eps).

    `full` adds Stirling's approximation of log(target!) where the target is above 1.
    """
    options: Options = {"reduction": reduction, "log_input": log_input, "full": full, "eps": eps}
    return call("poisson_nll_loss", (x, target), options, out, device, provider)


def poisson_nll_loss_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    *,
    reduction: Reduction = "mean",
    log_input: bool = True,
    full: bool = False,
    eps: float = 1e-8,
    return_target_grad: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `poisson_nll_loss` for x.

    With `return_target_grad`, the result is a pair, whose second is the gradient for the target.
    """
    options: Options = {"reduction": reduction, "log_input": log_input, "full": full, "eps": eps}
    inputs = (upstream, x, target)
    return call(
        "poisson_nll_loss_grad", inputs, options, out, device, provider, (return_target_grad,)
    )


def gaussian_nll_loss(
    x: ArrayLike,
    target: ArrayLike,
    var: ArrayLike,
    *,
    reduction: Reduction = "mean",
    full: bool = False,
    eps: float = 1e-6,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return (log(v) + (x - target)**2 / v) / 2 for v = max(var, eps); `full` adds log(2 pi) / 2.

    `var` broadcasts to x. A negative one is an error.
    """
    options: Options = {"reduction": reduction, "full": full, "eps": eps}
    return call("gaussian_nll_loss", (x, target, var), options, out, device, provider)


def gaussian_nll_loss_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    target: ArrayLike,
    var: ArrayLike,
    *,
    reduction: Reduction = "mean",
    full: bool = False,
    eps: float = 1e-6,
    return_var_grad: bool = False,
    return_target_grad: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `gaussian_nll_loss` for x.

    With `return_` flags, the result is a tuple that has those gradients next, in the same order.
    That for `var` has the shape of x too.
    """
    options: Options = {"reduction": reduction, "full": full, "eps": eps}
    inputs = (upstream, x, target, var)
    return call(
        "gaussian_nll_loss_grad",
        inputs,
        options,
        out,
        device,
        provider,
        (return_var_grad, return_target_grad),
    )
