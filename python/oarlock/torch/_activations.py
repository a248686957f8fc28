"""Pointwise activations."""

from torch import Tensor

from oarlock.torch._conventions import as_float
from oarlock.torch._operator import Operator

_relu = Operator("relu")
_tanh = Operator("tanh")
_sigmoid = Operator("sigmoid")
_silu = Operator("silu")
_gelu = Operator("gelu")


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return max(input, 0). NaN stays NaN."""
    return _relu.activate(input, {}, inplace)


def tanh(input: Tensor) -> Tensor:
    """Return the hyperbolic tangent."""
    return _tanh.activate(as_float(input), {})


def sigmoid(input: Tensor) -> Tensor:
    """Return 1 / (1 + exp(-input))."""
    return _sigmoid.activate(as_float(input), {})


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return input * sigmoid(input)."""
    return _silu.activate(input, {}, inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Return input times its normal distribution function; "tanh" takes the approximation."""
    return _gelu.activate(input, {"approximate": approximate})
