"""Softmax cross-entropy."""

from oarlock._call import ArrayLike, Options, Reduction, Result, call, split_divisor


def cross_entropy(
    logits: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: int = -1,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    divisor: ArrayLike | float | None = None,
    return_softmax: bool = False,
    return_stats: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the cross-entropy of softmax(logits) against a target.

    Args:
        logits: scores, with the classes along `axis`.
        target: integer class labels, shaped as `logits` without the class axis, or float
            probabilities, shaped as `logits`.
        weight: one weight for each class.
        ignore_index: rows with this label have loss and gradient 0.
        reduction: "mean" divides by the weights of the kept rows' labels, or for probabilities by
            the number of rows.
        label_smoothing: the share of the target that is spread evenly over the classes.
        logit_scale: multiplies the logits.
        softcap: then replaces each logit z with softcap * tanh(z / softcap).
        z_loss: adds z_loss * logsumexp(z)**2 for each kept row.
        divisor: what the mean divides by instead, as a number or a one-element array.
        return_softmax: also return the probabilities.
        return_stats: also return the row statistics that speed up `cross_entropy_grad`.

    Returns:
        The loss, or a tuple of the loss, the softmax and the stats, as far as they were asked for.
    """
    options, divisor = loss_options(
        ignore_index, reduction, label_smoothing, logit_scale, softcap, z_loss, divisor
    )
    options["axis"] = axis
    inputs = (logits, target, weight, divisor)
    also = (return_softmax, return_stats)
    return call("cross_entropy", inputs, options, out, device, provider, also)


def cross_entropy_grad(
    upstream: ArrayLike | float,
    logits: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: int = -1,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    divisor: ArrayLike | float | None = None,
    stats: ArrayLike | None = None,
    softmax_upstream: ArrayLike | None = None,
    return_target_grad: bool = False,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `cross_entropy` for the logits.

    Args:
        upstream: the gradient of the loss; a number will do for a reduced one.
        stats: the forward call's, which save two passes over the logits.
        softmax_upstream: the gradient of the forward call's softmax.
        return_target_grad: return a pair, whose second is the gradient for a target of
            probabilities.
        out: may be `logits`.
    """
    options, divisor = loss_options(
        ignore_index, reduction, label_smoothing, logit_scale, softcap, z_loss, divisor
    )
    options["axis"] = axis
    inputs = (upstream, logits, target, weight, divisor, stats, softmax_upstream)
    return call("cross_entropy_grad", inputs, options, out, device, provider, (return_target_grad,))


def cross_entropy_grad_from_softmax(
    upstream: ArrayLike | float,
    softmax: ArrayLike,
    target: ArrayLike,
    weight: ArrayLike | None = None,
    *,
    axis: int = -1,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: float = 0.0,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    divisor: ArrayLike | float | None = None,
    stats: ArrayLike | None = None,
    softmax_upstream: ArrayLike | None = None,
    out: ArrayLike | None = None,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `cross_entropy` for the logits, from the softmax that it returned.

    It is as accurate as the rounded softmax allows. `z_loss` needs `stats`, and `softcap` is
    refused, since its slope needs the logits. `out` may be `softmax`.
    """
    options, divisor = loss_options(
        ignore_index, reduction, label_smoothing, logit_scale, softcap, z_loss, divisor
    )
    options["axis"] = axis
    inputs = (upstream, softmax, target, weight, divisor, stats, softmax_upstream)
    return call("cross_entropy_grad_from_softmax", inputs, options, out, device, provider)


def loss_options(
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
    logit_scale: float,
    softcap: float | None,
    z_loss: float,
    divisor: ArrayLike | float | None,
) -> tuple[Options, ArrayLike | float | None]:
    """Return the options and the `divisor` input: a number is an option, and an array an input."""
    divisor_array, divisor_number = split_divisor(divisor)
    options = {
        "ignore_index": ignore_index,
        "reduction": reduction,
        "label_smoothing": label_smoothing,
        "logit_scale": logit_scale,
        "softcap": softcap,
        "z_loss": z_loss,
        "divisor": divisor_number,
    }
    return options, divisor_array
