"""Pointwise activations."""

import math

import torch
from torch import Tensor

from oarlock._errors import ArgumentError, ArgumentTypeError
from oarlock.torch._conventions import as_float, check_tensor, has_autocast, is_device_autocast
from oarlock.torch._fx import Proxy, recorded
from oarlock.torch._operator import Operator

__all__ = [
    "celu",
    "elu",
    "gelu",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "rrelu",
    "selu",
    "sigmoid",
    "silu",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
]

_relu = Operator("relu")
_tanh = Operator("tanh")
_sigmoid = Operator("sigmoid")
_silu = Operator("silu")
_gelu = Operator("gelu")
_relu6 = Operator("relu6")
_leaky_relu = Operator("leaky_relu")
_elu = Operator("elu")
_celu = Operator("celu")
_selu = Operator("selu")
_softplus = Operator("softplus")
_softsign = Operator("softsign")
_mish = Operator("mish")
_logsigmoid = Operator("logsigmoid")
_hardtanh = Operator("hardtanh")
_hardsigmoid = Operator("hardsigmoid")
_hardswish = Operator("hardswish")
_hardshrink = Operator("hardshrink")
_softshrink = Operator("softshrink")
_tanhshrink = Operator("tanhshrink")
_threshold = Operator("threshold")
_prelu = Operator("prelu")


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return max(input, 0). NaN stays NaN."""
    if isinstance(input, Proxy):
        return recorded(relu, locals())
    return _relu.activate(input, {}, inplace)


def tanh(input: Tensor) -> Tensor:
    """Return the hyperbolic tangent."""
    if isinstance(input, Proxy):
        return recorded(tanh, locals())
    return _tanh.activate(as_float(input), {})


def sigmoid(input: Tensor) -> Tensor:
    """Return 1 / (1 + exp(-input))."""
    if isinstance(input, Proxy):
        return recorded(sigmoid, locals())
    return _sigmoid.activate(as_float(input), {})


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return input * sigmoid(input)."""
    if isinstance(input, Proxy):
        return recorded(silu, locals())
    return _silu.activate(input, {}, inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Return input times its normal distribution function; "tanh" takes the approximation."""
    if isinstance(input, Proxy):
        return recorded(gelu, locals())
    return _gelu.activate(input, {"approximate": approximate})


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Return min(max(input, 0), 6)."""
    if isinstance(input, Proxy):
        return recorded(relu6, locals())
    return _relu6.activate(input, {}, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Return input where it is positive, else negative_slope * input."""
    if isinstance(input, Proxy):
        return recorded(leaky_relu, locals())
    return _leaky_relu.activate(input, {"negative_slope": negative_slope}, inplace)


def rrelu(
    input: Tensor,
    lower: float = 1.0 / 8,
    upper: float = 1.0 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """Return `leaky_relu` with the slope (lower + upper) / 2, or in training with random slopes.

    Training runs PyTorch's op: its time goes to the draws, which a seeded program must keep.
    """
    if isinstance(input, Proxy):
        return recorded(rrelu, locals())
    check_tensor("rrelu", "input", input)
    if not -math.inf < lower <= upper < math.inf:
        raise ArgumentError(
            f"rrelu: lower, upper: expected finite numbers in that order, got {lower} and {upper}"
        )
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    if input.dtype == torch.float16 and input.is_cpu:  # for which PyTorch has no kernel
        result = torch.rrelu(input.float(), lower, upper, True)
        return input.copy_(result) if inplace else result.half()
    return torch.nn.functional.rrelu(input, lower, upper, True, inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return input where it is positive, else alpha * (exp(input) - 1)."""
    if isinstance(input, Proxy):
        return recorded(elu, locals())
    return _elu.activate(input, {"alpha": alpha}, inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return input where it is positive, else alpha * (exp(input / alpha) - 1)."""
    if isinstance(input, Proxy):
        return recorded(celu, locals())
    return _celu.activate(input, {"alpha": alpha}, inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return 1.0507 * elu(input, 1.6733), which keeps a mean of 0 and a variance of 1."""
    if isinstance(input, Proxy):
        return recorded(selu, locals())
    return _selu.activate(input, {}, inplace)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Return log(1 + exp(beta * input)) / beta, or input itself where beta * input > threshold."""
    if isinstance(input, Proxy):
        return recorded(softplus, locals())
    if is_device_autocast(input):
        input = input.float()
    return _softplus.activate(input, {"beta": beta, "threshold": threshold})


def softsign(input: Tensor) -> Tensor:
    """Return input / (1 + |input|)."""
    if isinstance(input, Proxy):
        return recorded(softsign, locals())
    return _softsign.activate(as_float(input), {})


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return input * tanh(softplus(input))."""
    if isinstance(input, Proxy):
        return recorded(mish, locals())
    return _mish.activate(input, {}, inplace)


def logsigmoid(input: Tensor) -> Tensor:
    """Return log(sigmoid(input))."""
    if isinstance(input, Proxy):
        return recorded(logsigmoid, locals())
    result = _logsigmoid.activate(input, {})
    # As PyTorch's is. The copy is faster than a kernel that reads one order and writes another.
    return result.contiguous() if result.is_cpu else result


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Return input, clamped to [min_val, max_val]."""
    if isinstance(input, Proxy):
        return recorded(hardtanh, locals())
    return _hardtanh.activate(input, {"min_val": min_val, "max_val": max_val}, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Return input / 6 + 1 / 2, clamped to [0, 1]."""
    if isinstance(input, Proxy):
        return recorded(hardsigmoid, locals())
    return _hardsigmoid.activate(input, {}, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return input * hardsigmoid(input)."""
    if isinstance(input, Proxy):
        return recorded(hardswish, locals())
    return _hardswish.activate(input, {}, inplace)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Return 0 where |input| <= lambd, else input."""
    if isinstance(input, Proxy):
        return recorded(hardshrink, locals())
    return _hardshrink.activate(input, {"lambd": lambd})


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Return 0 where |input| <= lambd, else input moved toward 0 by lambd."""
    if isinstance(input, Proxy):
        return recorded(softshrink, locals())
    is_half = isinstance(input, Tensor) and input.dtype == torch.float16
    if is_half and isinstance(lambd, (int, float)) and lambd > torch.finfo(torch.float16).max:
        raise ArgumentError(f"softshrink: lambd: expected a number in float16's range, got {lambd}")
    return _softshrink.activate(input, {"lambd": lambd})


def tanhshrink(input: Tensor) -> Tensor:
    """Return input - tanh(input), which keeps its accuracy near 0."""
    if isinstance(input, Proxy):
        return recorded(tanhshrink, locals())
    return _tanhshrink.activate(as_float(input), {})


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Return `value` where input <= threshold, else input."""
    if isinstance(input, Proxy):
        return recorded(globals()["threshold"], locals())  # the argument hides the function
    return _threshold.activate(input, {"threshold": threshold, "value": value}, inplace)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Return input where it is positive, else weight * input.

    `weight` is one slope, or one for each channel, which is dimension 1 of the input.
    """
    if isinstance(input, Proxy) or isinstance(weight, Proxy):
        return recorded(prelu, locals())
    _prelu.check_types((input, weight))
    rank, slopes = input.dim(), weight.numel()
    channels = input.shape[1] if rank > 1 else 1
    if weight.dim() > 1 or (slopes != 1 and slopes != channels):
        raise ArgumentError(
            f"prelu: weight: expected shape [], [1] or [{channels}] for input of shape "
            f"{list(input.shape)}, got {list(weight.shape)}"
        )
    if has_autocast(input):
        # The kernel reads the weight in its own type.
        if input.is_floating_point() and input.dtype != torch.float64:
            input = input.to(torch.get_autocast_dtype(input.device.type))
    elif weight.dtype != input.dtype:
        raise ArgumentTypeError(
            f"prelu: weight: expected {input.dtype}, as input is, got {weight.dtype}"
        )
    if rank == 0:
        weight = weight.reshape(())
    elif rank > 2 and slopes != 1:
        weight = weight.reshape(channels, *[1] * (rank - 2))
    result: Tensor = _prelu.run((input, weight), {})[0]
    return result
