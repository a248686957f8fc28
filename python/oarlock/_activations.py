"""Pointwise activations. `out` may be one of the inputs."""

from typing import Literal

from oarlock._call import ArrayLike, Result, call


def relu(
    x: ArrayLike,
    out: ArrayLike | None = None,
    *,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return max(x, 0). NaN stays NaN."""
    return call("relu", (x,), {}, out, device, provider)


def relu_grad(
    upstream: ArrayLike,
    y: ArrayLike,
    out: ArrayLike | None = None,
    *,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `relu`, from its result y."""
    return call("relu_grad", (upstream, y), {}, out, device, provider)


def tanh(
    x: ArrayLike,
    out: ArrayLike | None = None,
    *,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the hyperbolic tangent of x."""
    return call("tanh", (x,), {}, out, device, provider)


def tanh_grad(
    upstream: ArrayLike,
    y: ArrayLike,
    out: ArrayLike | None = None,
    *,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `tanh`, from its result y."""
    return call("tanh_grad", (upstream, y), {}, out, device, provider)


def sigmoid(
    x: ArrayLike,
    out: ArrayLike | None = None,
    *,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return 1 / (1 + exp(-x))."""
    return call("sigmoid", (x,), {}, out, device, provider)


def sigmoid_grad(
    upstream: ArrayLike,
    y: ArrayLike,
    out: ArrayLike | None = None,
    *,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `sigmoid`, from its result y."""
    return call("sigmoid_grad", (upstream, y), {}, out, device, provider)


def silu(
    x: ArrayLike,
    out: ArrayLike | None = None,
    *,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return x * sigmoid(x)."""
    return call("silu", (x,), {}, out, device, provider)


def silu_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: ArrayLike | None = None,
    *,
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `silu`, from its input x."""
    return call("silu_grad", (upstream, x), {}, out, device, provider)


def gelu(
    x: ArrayLike,
    out: ArrayLike | None = None,
    *,
    approximate: Literal["none", "tanh"] = "none",
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return x times the normal distribution function of x, or its tanh approximation."""
    return call("gelu", (x,), {"approximate": approximate}, out, device, provider)


def gelu_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: ArrayLike | None = None,
    *,
    approximate: Literal["none", "tanh"] = "none",
    device: str | None = None,
    provider: str | None = None,
) -> Result:
    """Return the gradient of `gelu`, from its input x."""
    return call("gelu_grad", (upstream, x), {"approximate": approximate}, out, device, provider)
