"""The activations that have corners. `out` may be one of the inputs."""

from oarlock._call import ArrayLike, Name, Options, Out, Result, call


def relu(x: ArrayLike, out: Out = None, *, device: Name = None, provider: Name = None) -> Result:
    """Return max(x, 0). NaN stays NaN."""
    return call("relu", (x,), {}, out, device, provider)


def relu_grad(
    upstream: ArrayLike,
    y: ArrayLike,
    out: Out = None,
    *,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `relu`, from its result y."""
    return call("relu_grad", (upstream, y), {}, out, device, provider)


def relu6(x: ArrayLike, out: Out = None, *, device: Name = None, provider: Name = None) -> Result:
    """Return min(max(x, 0), 6)."""
    return call("relu6", (x,), {}, out, device, provider)


def relu6_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `relu6`, from its input x."""
    return call("relu6_grad", (upstream, x), {}, out, device, provider)


def leaky_relu(
    x: ArrayLike,
    out: Out = None,
    *,
    negative_slope: float = 0.01,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return x where x > 0, else negative_slope * x."""
    return call("leaky_relu", (x,), {"negative_slope": negative_slope}, out, device, provider)


def leaky_relu_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    negative_slope: float = 0.01,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `leaky_relu`, from its input x."""
    options: Options = {"negative_slope": negative_slope}
    return call("leaky_relu_grad", (upstream, x), options, out, device, provider)


def hardtanh(
    x: ArrayLike,
    out: Out = None,
    *,
    min_val: float = -1.0,
    max_val: float = 1.0,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return x, clamped to [min_val, max_val]. Either may be infinite."""
    return call("hardtanh", (x,), {"min_val": min_val, "max_val": max_val}, out, device, provider)


def hardtanh_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    min_val: float = -1.0,
    max_val: float = 1.0,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `hardtanh`, from its input x."""
    options: Options = {"min_val": min_val, "max_val": max_val}
    return call("hardtanh_grad", (upstream, x), options, out, device, provider)


def hardsigmoid(
    x: ArrayLike,
    out: Out = None,
    *,
    alpha: float = 1 / 6,
    beta: float = 0.5,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return alpha * x + beta, clamped to [0, 1]."""
    return call("hardsigmoid", (x,), {"alpha": alpha, "beta": beta}, out, device, provider)


def hardsigmoid_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    alpha: float = 1 / 6,
    beta: float = 0.5,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `hardsigmoid`, from its input x."""
    options: Options = {"alpha": alpha, "beta": beta}
    return call("hardsigmoid_grad", (upstream, x), options, out, device, provider)


def hardswish(
    x: ArrayLike, out: Out = None, *, device: Name = None, provider: Name = None
) -> Result:
    """Return x * hardsigmoid(x)."""
    return call("hardswish", (x,), {}, out, device, provider)


def hardswish_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `hardswish`, from its input x."""
    return call("hardswish_grad", (upstream, x), {}, out, device, provider)


def hardshrink(
    x: ArrayLike, out: Out = None, *, lambd: float = 0.5, device: Name = None, provider: Name = None
) -> Result:
    """Return 0 where |x| <= lambd, else x."""
    return call("hardshrink", (x,), {"lambd": lambd}, out, device, provider)


def hardshrink_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    lambd: float = 0.5,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `hardshrink`, from its input x."""
    return call("hardshrink_grad", (upstream, x), {"lambd": lambd}, out, device, provider)


def softshrink(
    x: ArrayLike,
    out: Out = None,
    *,
    lambd: float = 0.5,
    bias: float | None = None,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return 0 where |x| <= lambd, else x moved toward 0 by bias, which defaults to lambd."""
    return call("softshrink", (x,), {"lambd": lambd, "bias": bias}, out, device, provider)


def softshrink_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    lambd: float = 0.5,
    bias: float | None = None,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `softshrink`, from its input x."""
    options: Options = {"lambd": lambd, "bias": bias}
    return call("softshrink_grad", (upstream, x), options, out, device, provider)


def threshold(
    x: ArrayLike,
    out: Out = None,
    *,
    threshold: float = 1.0,
    value: float = 0.0,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return `value` where x <= threshold, else x."""
    return call("threshold", (x,), {"threshold": threshold, "value": value}, out, device, provider)


def threshold_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    threshold: float = 1.0,
    value: float = 0.0,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `threshold`, from its input x."""
    options: Options = {"threshold": threshold, "value": value}
    return call("threshold_grad", (upstream, x), options, out, device, provider)


def prelu(
    x: ArrayLike, weight: ArrayLike, out: Out = None, *, device: Name = None, provider: Name = None
) -> Result:
    """Return x where x > 0, else weight * x. `weight` broadcasts to x, by NumPy's rule."""
    return call("prelu", (x, weight), {}, out, device, provider)


def prelu_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    weight: ArrayLike,
    out: Out = None,
    *,
    return_weight_grad: bool = False,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `prelu`, from its inputs.

    With `return_weight_grad`, the result is a pair, whose second has the shape of `weight`.
    """
    inputs = (upstream, x, weight)
    return call("prelu_grad", inputs, {}, out, device, provider, (return_weight_grad,))
