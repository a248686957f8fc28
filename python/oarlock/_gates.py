"""Gated activations.

In `swiglu` and `geglu`, `up` has the dtype of `gate` and broadcasts to it. Both of their gradients
have the shape of `gate`: sum that of `up` over the broadcast axes.
"""

from oarlock._activations import GeluForm
from oarlock._call import ArrayLike, Name, Options, Out, Result, call


def glu(
    x: ArrayLike, axis: int = -1, out: Out = None, *, device: Name = None, provider: Name = None
) -> Result:
    """Return the first half of x along an axis, times the sigmoid of the second half."""
    return call("glu", (x,), {"axis": axis}, out, device, provider)


def glu_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    axis: int = -1,
    out: Out = None,
    *,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `glu`, from its input x."""
    return call("glu_grad", (upstream, x), {"axis": axis}, out, device, provider)


def swiglu(
    gate: ArrayLike, up: ArrayLike, out: Out = None, *, device: Name = None, provider: Name = None
) -> Result:
    """Return silu(gate) * up."""
    return call("swiglu", (gate, up), {}, out, device, provider)


def swiglu_grad(
    upstream: ArrayLike,
    gate: ArrayLike,
    up: ArrayLike,
    out: Out = None,
    *,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradients of `swiglu` for gate and for up, as a pair."""
    return call("swiglu_grad", (upstream, gate, up), {}, out, device, provider, (True,))


def geglu(
    gate: ArrayLike,
    up: ArrayLike,
    out: Out = None,
    *,
    approximate: GeluForm = "none",
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return gelu(gate) * up."""
    return call("geglu", (gate, up), {"approximate": approximate}, out, device, provider)


def geglu_grad(
    upstream: ArrayLike,
    gate: ArrayLike,
    up: ArrayLike,
    out: Out = None,
    *,
    approximate: GeluForm = "none",
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradients of `geglu` for gate and for up, as a pair."""
    options: Options = {"approximate": approximate}
    return call("geglu_grad", (upstream, gate, up), options, out, device, provider, (True,))
