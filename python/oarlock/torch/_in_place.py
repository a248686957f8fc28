"""The second spelling that `torch.nn.functional` has for some activations with `inplace=True`."""

from torch import Tensor

from oarlock.torch import _activations
from oarlock.torch._fx import Proxy, recorded

__all__ = ["celu_", "elu_", "hardtanh_", "leaky_relu_", "relu_", "rrelu_", "selu_", "threshold_"]


def relu_(input: Tensor) -> Tensor:
    """Overwrite the input with its `relu`, and return it."""
    if isinstance(input, Proxy):
        return recorded(relu_, locals())
    return _activations.relu(input, True)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """Overwrite the input with its `leaky_relu`, and return it."""
    if isinstance(input, Proxy):
        return recorded(leaky_relu_, locals())
    return _activations.leaky_relu(input, negative_slope, True)


def rrelu_(
    input: Tensor, lower: float = 1.0 / 8, upper: float = 1.0 / 3, training: bool = False
) -> Tensor:
    """Overwrite the input with its `rrelu`, and return it."""
    if isinstance(input, Proxy):
        return recorded(rrelu_, locals())
    return _activations.rrelu(input, lower, upper, training, True)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """Overwrite the input with its `elu`, and return it."""
    if isinstance(input, Proxy):
        return recorded(elu_, locals())
    return _activations.elu(input, alpha, True)


def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """Overwrite the input with its `celu`, and return it."""
    if isinstance(input, Proxy):
        return recorded(celu_, locals())
    return _activations.celu(input, alpha, True)


def selu_(input: Tensor) -> Tensor:
    """Overwrite the input with its `selu`, and return it."""
    if isinstance(input, Proxy):
        return recorded(selu_, locals())
    return _activations.selu(input, True)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """Overwrite the input with its `hardtanh`, and return it."""
    if isinstance(input, Proxy):
        return recorded(hardtanh_, locals())
    return _activations.hardtanh(input, min_val, max_val, True)


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    """Overwrite the input with its `threshold`, and return it."""
    if isinstance(input, Proxy):
        return recorded(threshold_, locals())
    return _activations.threshold(input, threshold, value, True)
