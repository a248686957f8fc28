"""Activations. Those whose name ends in an underscore overwrite x, and return it."""

from typing import Literal

import numpy as np
import paddle
from paddle import Tensor

from oarlock.paddle._conventions import (
    amp_widens,
    deliver,
    integers_as_float,
    resolve_axis,
    widened,
)
from oarlock.paddle._function import function, require
from oarlock.paddle._operator import Operator, Options

__all__ = [
    "celu",
    "elu",
    "elu_",
    "geglu",
    "gelu",
    "glu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "leaky_relu",
    "leaky_relu_",
    "log_sigmoid",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "selu",
    "sigmoid",
    "silu",
    "softplus",
    "softshrink",
    "softsign",
    "swiglu",
    "swish",
    "tanh",
    "tanh_",
    "tanhshrink",
    "thresholded_relu",
    "thresholded_relu_",
]

Approximate = Literal["tanh", "none"] | bool

_INPUT = {"input": "x"}
_LAMBD = {"input": "x", "lambd": "threshold"}
_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


class _Activation(Operator):
    def __init__(self, name: str, in_amp_lists: str | None = None, **labels: str) -> None:
        super().__init__(name, **labels)
        self._in_amp_lists = in_amp_lists or name

    def of(self, x: Tensor, **options: object) -> Tensor:
        return self((widened(x) if amp_widens(x, self._in_amp_lists) else x,), options)


_celu = _Activation("celu")
_elu = _Activation("elu")
_gelu = _Activation("gelu")
_glu = _Activation("glu")
_hardshrink = _Activation("hardshrink", "hard_shrink", lambd="threshold")
_hardsigmoid = _Activation("hardsigmoid", "hard_sigmoid", alpha="slope", beta="offset")
_hardswish = _Activation("hardswish", "hard_swish")
_hardtanh = _Activation("hardtanh", "brelu", min_val="min", max_val="max")
_leaky_relu = _Activation("leaky_relu")
_logsigmoid = _Activation("logsigmoid")
_mish = _Activation("mish")
_relu = _Activation("relu")
_relu6 = _Activation("relu6")
_selu = _Activation("selu", gamma="scale")
_sigmoid = _Activation("sigmoid")
_silu = _Activation("silu")
_softplus = _Activation("softplus")
_softshrink = _Activation("softshrink", lambd="threshold")
_softsign = _Activation("softsign")
_tanh = _Activation("tanh")
_tanhshrink = _Activation("tanhshrink", "tanh_shrink")
_threshold = _Activation("threshold", "thresholded_relu")
_geglu = Operator("geglu", gate="x", up="y")
_prelu = Operator("prelu")
_swiglu = Operator("swiglu", gate="x", up="y")


@function()
def relu(x: Tensor, name: str | None = None) -> Tensor:
    """Return max(x, 0). NaN stays NaN."""
    return _relu.of(x)


@function()
def relu_(x: Tensor, name: str | None = None) -> Tensor:
    """`relu` in place."""
    return _relu.overwrite(x, {})


@function()
def relu6(x: Tensor, name: str | None = None) -> Tensor:
    """Return x, clipped to [0, 6]."""
    return _relu6.of(x)


@function()
def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """Return x where it is positive, else negative_slope * x."""
    return _leaky_relu.of(x, negative_slope=negative_slope)


@function()
def leaky_relu_(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """`leaky_relu` in place."""
    return _leaky_relu.overwrite(x, {"negative_slope": negative_slope})


@function()
def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """Return `leaky_relu` with one learned slope, or one for each channel."""
    require(weight.ndim <= 1, "weight", "at most one dimension", list(weight.shape))
    if list(weight.shape) in ([], [1]):
        return _prelu((x, weight.reshape([])), {})
    formats = ("NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC")
    require(data_format in formats, "data_format", f"one of {', '.join(formats)}", data_format)
    axis = 1 if data_format[1] == "C" else x.ndim - 1
    fits = x.ndim > 1 and weight.shape[0] == x.shape[axis]
    require(fits, "weight", f"a slope for each channel of {list(x.shape)}", list(weight.shape))
    return _prelu((x, weight.reshape([weight.shape[0]] + [1] * (x.ndim - 1 - axis))), {})


@function()
def thresholded_relu(
    x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None
) -> Tensor:
    """Return x where it is above the threshold, else `value`."""
    return _threshold.of(x, threshold=threshold, value=value)


@function()
def thresholded_relu_(
    x: Tensor, threshold: float = 1.0, value: float = 0.0, name: str | None = None
) -> Tensor:
    """`thresholded_relu` in place."""
    return _threshold.overwrite(x, {"threshold": threshold, "value": value})


@function()
def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """Return x where it is positive, else alpha * (exp(x) - 1)."""
    return _elu.of(x, alpha=alpha)


@function()
def elu_(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`elu` in place."""
    return _elu.overwrite(x, {"alpha": alpha})


@function()
def celu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """Return x where it is positive, else alpha * (exp(x / alpha) - 1)."""
    return _celu.of(x, alpha=alpha)


@function()
def selu(
    x: Tensor, scale: float = _SELU_SCALE, alpha: float = _SELU_ALPHA, name: str | None = None
) -> Tensor:
    """Return scale * elu(x, alpha)."""
    require(scale > 1, "scale", "more than 1", scale)
    require(alpha >= 0, "alpha", "at least 0", alpha)
    return _selu.of(x, alpha=alpha, gamma=scale)


@function(_INPUT)
def gelu(x: Tensor, approximate: Approximate = False, name: str | None = None) -> Tensor:
    """Return x times its normal distribution function, or the tanh approximation of that."""
    return _gelu.of(x, **_gelu_options(approximate))


@function(_INPUT)
def silu(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """Return x * sigmoid(x)."""
    return _silu.overwrite(x, {}) if inplace else _silu.of(x)


@function()
def swish(x: Tensor, name: str | None = None) -> Tensor:
    """Return x * sigmoid(x)."""
    return _silu.of(x)


@function()
def mish(x: Tensor, name: str | None = None) -> Tensor:
    """Return x * tanh(softplus(x))."""
    return _mish.of(x)


@function(_INPUT)
def sigmoid(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """Return 1 / (1 + exp(-x))."""
    return deliver(_sigmoid.of(integers_as_float(x)), out)


@function(_INPUT)
def log_sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """Return log(sigmoid(x))."""
    return _logsigmoid.of(x)


logsigmoid = log_sigmoid


@function(_INPUT)
def tanh(x: Tensor, name: str | None = None, *, out: Tensor | None = None) -> Tensor:
    """Return the hyperbolic tangent."""
    return deliver(_tanh.of(integers_as_float(x)), out)


@function()
def tanh_(x: Tensor, name: str | None = None) -> Tensor:
    """`tanh` in place."""
    return _tanh.overwrite(x, {})


@function(_INPUT)
def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """Return log(1 + exp(beta * x)) / beta, or x where beta * x is above the threshold."""
    return _softplus.of(x, beta=beta, threshold=threshold)


@function()
def softsign(x: Tensor, name: str | None = None) -> Tensor:
    """Return x / (1 + abs(x))."""
    return _softsign.of(x)


@function()
def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """Return x, clipped to [min, max]."""
    return _hardtanh.of(x, min_val=min, max_val=max)


@function()
def hardtanh_(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """`hardtanh` in place."""
    return _hardtanh.overwrite(x, {"min_val": min, "max_val": max})


@function()
def hardsigmoid(
    x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Tensor:
    """Return slope * x + offset, clipped to [0, 1]."""
    return _hardsigmoid.of(x, alpha=slope, beta=offset)


@function()
def hardswish(x: Tensor, name: str | None = None) -> Tensor:
    """Return x * relu6(x + 3) / 6."""
    return _hardswish.of(x)


@function(_LAMBD)
def hardshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """Return x where abs(x) is at least the threshold, else 0."""
    if isinstance(threshold, int | float | np.floating):
        # The core keeps what is above its threshold, so it gets the number just before.
        real = np.float64 if x.dtype == paddle.float64 else np.float32
        threshold = -1.0 if threshold <= 0 else float(np.nextafter(real(threshold), real(0)))
    return _hardshrink.of(x, lambd=threshold)


@function(_LAMBD)
def softshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """Return x, moved towards 0 by the threshold, or 0 if it is closer than that."""
    return _softshrink.of(x, lambd=threshold)


@function()
def tanhshrink(x: Tensor, name: str | None = None) -> Tensor:
    """Return x - tanh(x)."""
    return _tanhshrink.of(x)


@function({"input": "x", "dim": "axis"})
def glu(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """Return a * sigmoid(b), where a and b are the halves of x along an axis."""
    return _glu.of(x, axis=resolve_axis(axis, x))


@function()
def swiglu(x: Tensor, y: Tensor | None = None, name: str | None = None) -> Tensor:
    """Return silu(x) * y. Without y, they are the halves of x along its last axis."""
    return _swiglu(_gate_and_up(x, y), {})


@function()
def geglu(
    x: Tensor, y: Tensor | None = None, approximate: Approximate = False, name: str | None = None
) -> Tensor:
    """Return gelu(x) * y. Without y, they are the halves of x along its last axis."""
    return _geglu(_gate_and_up(x, y), _gelu_options(approximate))


def _gelu_options(approximate: Approximate) -> Options:
    if isinstance(approximate, bool):
        approximate = "tanh" if approximate else "none"
    return {"approximate": approximate}


def _gate_and_up(x: Tensor, y: Tensor | None) -> tuple[Tensor, ...]:
    shape = list(x.shape)
    if y is not None:
        require(list(y.shape) == shape, "y", f"the shape of x, {shape}", list(y.shape))
        return x, y
    require(bool(shape) and shape[-1] % 2 == 0, "x", "a last axis of even size", shape)
    half = shape[-1] // 2
    if 0 in shape:  # to `reshape`, a size of 0 means "as before"
        return x[..., :half], x[..., half:]
    return tuple(x.reshape([*shape[:-1], 2, half]).unbind(-2))
