"""A `logit_scale` that is a tensor, such as a learned temperature.

It goes into the hidden states and the bias, since s (W h + b) = W (s h) + s b. Autograd then gives
its gradient, nothing reads it on the host, and the ops need know nothing of it.
"""

from typing import Any

import torch
from torch import Tensor

from oarlock._errors import ArgumentError, ArgumentTypeError
from oarlock.torch._conventions import check_tensor


def check_scale(name: str, argument: str, scale: Tensor, input: Any) -> None:
    check_tensor(name, argument, scale)
    if scale.numel() != 1:
        raise ArgumentError(
            f"{name}: {argument}: expected one element, got shape {list(scale.shape)}"
        )
    if scale.is_complex():
        raise ArgumentTypeError(f"{name}: {argument}: expected a real number, got {scale.dtype}")
    if isinstance(input, Tensor) and not scale.is_cpu and scale.device != input.device:
        raise ArgumentError(
            f"{name}: {argument}: expected a tensor on {input.device}, got one on {scale.device}"
        )


def scaled(tensor: Any, scale: Tensor, input: Any) -> Any:
    """Return `tensor` times `scale`, in float32, or in float64 if `input` is that.

    What is not finite stays as it is, and out of the scale's gradient: a masked class's bias, or
    the hidden state of an ignored token. What is no float tensor is left for the op to refuse.
    """
    if not (isinstance(tensor, Tensor) and isinstance(input, Tensor)):
        return tensor
    if not tensor.is_floating_point() or tensor.layout != torch.strided or tensor.is_nested:
        return tensor
    wide = tensor.to(torch.float64 if input.dtype == torch.float64 else torch.float32)
    finite = wide.isfinite()
    product = torch.where(finite, wide, 0) * scale.reshape(()).to(wide.dtype)
    return torch.where(finite, product, wide)


def with_scale(
    name: str, argument: str, scale: Tensor | float, input: Any, bias: Any
) -> tuple[Any, Any, float]:
    """Return the hidden states, the bias and the number that the op is to take."""
    if not isinstance(scale, Tensor):
        return input, bias, scale
    check_scale(name, argument, scale, input)
    return scaled(input, scale, input), scaled(bias, scale, input), 1.0
