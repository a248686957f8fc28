"""The softmax family. For a 16-bit x, `out` may be float32."""

from typing import Literal

from oarlock._call import ArrayLike, Name, Options, Out, Result, call


def softmax(
    x: ArrayLike,
    axis: int = -1,
    out: ArrayLike | None = None,
    *,
    scale: float = 1.0,
    mask: ArrayLike | None = None,
    masked_rows: Literal["nan", "zero"] = "nan",
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return softmax(scale * x + mask) along an axis.

    `mask` broadcasts to x. A boolean one keeps where it is True, and a float one is added.
    `masked_rows` is the result for a row of only -inf.
    """
    options: Options = {"axis": axis, "scale": scale, "masked_rows": masked_rows}
    return call("softmax", (x, mask), options, out, device, provider)


def softmax_grad(
    upstream: ArrayLike,
    y: ArrayLike,
    axis: int = -1,
    out: ArrayLike | None = None,
    *,
    scale: float = 1.0,
    mask: ArrayLike | None = None,
    masked_rows: Literal["nan", "zero"] = "nan",
    return_mask_grad: bool = False,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `softmax`, from its result y.

    `mask` is not read, since y already reflects it. With `return_mask_grad`, the result is a pair,
    whose second is an additive mask's gradient in the shape of y: sum it over the broadcast axes.
    """
    options: Options = {"axis": axis, "scale": scale, "masked_rows": masked_rows}
    return call("softmax_grad", (upstream, y), options, out, device, provider, (return_mask_grad,))


def softmin(
    x: ArrayLike, axis: int = -1, out: Out = None, *, device: Name = None, provider: Name = None
) -> Result:
    """Return softmax(-x) along an axis."""
    return call("softmin", (x,), {"axis": axis}, out, device, provider)


def softmin_grad(
    upstream: ArrayLike,
    y: ArrayLike,
    axis: int = -1,
    out: Out = None,
    *,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `softmin`, from its result y."""
    return call("softmin_grad", (upstream, y), {"axis": axis}, out, device, provider)


def log_softmax(
    x: ArrayLike,
    axis: int = -1,
    out: ArrayLike | None = None,
    *,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return x - logsumexp(x) along an axis."""
    return call("log_softmax", (x,), {"axis": axis}, out, device, provider)


def log_softmax_grad(
    upstream: ArrayLike,
    y: ArrayLike,
    axis: int = -1,
    out: ArrayLike | None = None,
    *,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `log_softmax`, from its result y."""
    return call("log_softmax_grad", (upstream, y), {"axis": axis}, out, device, provider)


def logsumexp(
    x: ArrayLike,
    axis: int = -1,
    out: ArrayLike | None = None,
    *,
    keepdims: bool = False,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return log(sum(exp(x))) along an axis, without overflow."""
    options: Options = {"axis": axis, "keepdims": keepdims}
    return call("logsumexp", (x,), options, out, device, provider)


def logsumexp_grad(
    upstream: ArrayLike | float,
    x: ArrayLike,
    axis: int = -1,
    out: ArrayLike | None = None,
    *,
    keepdims: bool = False,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `logsumexp`, from its input x."""
    options: Options = {"axis": axis, "keepdims": keepdims}
    return call("logsumexp_grad", (upstream, x), options, out, device, provider)
