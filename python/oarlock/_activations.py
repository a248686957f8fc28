"""The smooth pointwise activations. `out` may be one of the inputs."""

from typing import Literal, TypeAlias

from oarlock._call import ArrayLike, Name, Options, Out, Result, call

GeluForm: TypeAlias = Literal["none", "tanh"]

SELU_ALPHA = 1.6732632423543772
SELU_GAMMA = 1.0507009873554805


def tanh(x: ArrayLike, out: Out = None, *, device: Name = None, provider: Name = None) -> Result:
    """Return the hyperbolic tangent of x."""
    return call("tanh", (x,), {}, out, device, provider)


def tanh_grad(
    upstream: ArrayLike,
    y: ArrayLike,
    out: Out = None,
    *,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `tanh`, from its result y."""
    return call("tanh_grad", (upstream, y), {}, out, device, provider)


def sigmoid(x: ArrayLike, out: Out = None, *, device: Name = None, provider: Name = None) -> Result:
    """Return 1 / (1 + exp(-x))."""
    return call("sigmoid", (x,), {}, out, device, provider)


def sigmoid_grad(
    upstream: ArrayLike,
    y: ArrayLike,
    out: Out = None,
    *,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `sigmoid`, from its result y."""
    return call("sigmoid_grad", (upstream, y), {}, out, device, provider)


def silu(x: ArrayLike, out: Out = None, *, device: Name = None, provider: Name = None) -> Result:
    """Return x * sigmoid(x)."""
    return call("silu", (x,), {}, out, device, provider)


def silu_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `silu`, from its input x."""
    return call("silu_grad", (upstream, x), {}, out, device, provider)


def gelu(
    x: ArrayLike,
    out: Out = None,
    *,
    approximate: GeluForm = "none",
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return x times the normal distribution function of x, or its tanh approximation."""
    return call("gelu", (x,), {"approximate": approximate}, out, device, provider)


def gelu_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    approximate: GeluForm = "none",
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `gelu`, from its input x."""
    return call("gelu_grad", (upstream, x), {"approximate": approximate}, out, device, provider)


def elu(
    x: ArrayLike, out: Out = None, *, alpha: float = 1.0, device: Name = None, provider: Name = None
) -> Result:
    """Return x where x > 0, else alpha * (exp(x) - 1)."""
    return call("elu", (x,), {"alpha": alpha}, out, device, provider)


def elu_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    alpha: float = 1.0,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `elu`, from its input x."""
    return call("elu_grad", (upstream, x), {"alpha": alpha}, out, device, provider)


def celu(
    x: ArrayLike, out: Out = None, *, alpha: float = 1.0, device: Name = None, provider: Name = None
) -> Result:
    """Return x where x > 0, else alpha * (exp(x / alpha) - 1)."""
    return call("celu", (x,), {"alpha": alpha}, out, device, provider)


def celu_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    alpha: float = 1.0,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `celu`, from its input x."""
    return call("celu_grad", (upstream, x), {"alpha": alpha}, out, device, provider)


def selu(
    x: ArrayLike,
    out: Out = None,
    *,
    alpha: float = SELU_ALPHA,
    gamma: float = SELU_GAMMA,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return gamma * elu(x)."""
    return call("selu", (x,), {"alpha": alpha, "gamma": gamma}, out, device, provider)


def selu_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    alpha: float = SELU_ALPHA,
    gamma: float = SELU_GAMMA,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `selu`, from its input x."""
    return call("selu_grad", (upstream, x), {"alpha": alpha, "gamma": gamma}, out, device, provider)


def softplus(
    x: ArrayLike,
    out: Out = None,
    *,
    beta: float = 1.0,
    threshold: float = 20.0,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return log(1 + exp(beta * x)) / beta, or x itself where beta * x > threshold."""
    return call("softplus", (x,), {"beta": beta, "threshold": threshold}, out, device, provider)


def softplus_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    beta: float = 1.0,
    threshold: float = 20.0,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `softplus`, from its input x."""
    options: Options = {"beta": beta, "threshold": threshold}
    return call("softplus_grad", (upstream, x), options, out, device, provider)


def softsign(
    x: ArrayLike, out: Out = None, *, device: Name = None, provider: Name = None
) -> Result:
    """Return x / (1 + |x|)."""
    return call("softsign", (x,), {}, out, device, provider)


def softsign_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `softsign`, from its input x."""
    return call("softsign_grad", (upstream, x), {}, out, device, provider)


def mish(x: ArrayLike, out: Out = None, *, device: Name = None, provider: Name = None) -> Result:
    """Return x * tanh(log(1 + exp(x)))."""
    return call("mish", (x,), {}, out, device, provider)


def mish_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `mish`, from its input x."""
    return call("mish_grad", (upstream, x), {}, out, device, provider)


def logsigmoid(
    x: ArrayLike, out: Out = None, *, device: Name = None, provider: Name = None
) -> Result:
    """Return log(sigmoid(x))."""
    return call("logsigmoid", (x,), {}, out, device, provider)


def logsigmoid_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `logsigmoid`, from its input x."""
    return call("logsigmoid_grad", (upstream, x), {}, out, device, provider)


def tanhshrink(
    x: ArrayLike, out: Out = None, *, device: Name = None, provider: Name = None
) -> Result:
    """Return x - tanh(x)."""
    return call("tanhshrink", (x,), {}, out, device, provider)


def tanhshrink_grad(
    upstream: ArrayLike,
    x: ArrayLike,
    out: Out = None,
    *,
    device: Name = None,
    provider: Name = None,
) -> Result:
    """Return the gradient of `tanhshrink`, from its input x."""
    return call("tanhshrink_grad", (upstream, x), {}, out, device, provider)
