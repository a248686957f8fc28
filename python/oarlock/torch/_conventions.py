"""PyTorch's rules for dtypes and legacy arguments."""

import warnings
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled
from torch.compiler import is_dynamo_compiling

from oarlock._errors import ArgumentTypeError
from oarlock._frameworks import why_not_dense

HALF_TYPES = (torch.float16, torch.bfloat16)

_T = TypeVar("_T", Tensor, Tensor | None)


def check_tensor(name: str, argument: str, value: object) -> None:
    """Refuse what no kernel reads, before PyTorch fails on it in its own words."""
    if not isinstance(value, Tensor):
        raise ArgumentTypeError(
            f"{name}: {argument}: expected a Tensor, got {type(value).__name__}"
        )
    if complaint := why_not_dense(torch, value):
        raise ArgumentTypeError(f"{name}: {argument}: {complaint}")


def as_float(value: _T, like: Tensor | None = None) -> _T:
    """Promote integers and booleans to the dtype of `like`, or else to the default one."""
    if not isinstance(value, Tensor) or value.is_floating_point() or value.is_complex():
        return value
    if value.is_quantized:  # for the op to refuse
        return value
    return value.to(like.dtype if isinstance(like, Tensor) else torch.get_default_dtype())


def is_autocast(input: object) -> bool:
    """Tell whether autocast makes the loss of this input float32."""
    return isinstance(input, Tensor) and input.dtype in HALF_TYPES and has_autocast(input)


def has_autocast(input: Tensor) -> bool:
    """Tell whether autocast is on for this tensor's device."""
    # Looking up the device takes longer than a small kernel. The quick test leaves out mps.
    if not is_dynamo_compiling() and not _is_any_autocast_enabled() and not input.is_mps:
        return False
    device = input.device.type
    return not input.is_meta and torch.is_autocast_enabled(device)


def is_dtensor(value: object) -> bool:
    """By name, since importing the class takes a second."""
    return type(value).__name__ == "DTensor"


def is_device_autocast(input: Tensor) -> bool:
    """On every device but the CPU, PyTorch's autocast also makes the softmax family float32."""
    return isinstance(input, Tensor) and not input.is_cpu and is_autocast(input)


def as_factor(value: _T) -> _T:
    """Cast as CUDA's autocast does for `F.linear`: the tensor cores need two 16-bit factors."""
    if not isinstance(value, Tensor) or not value.is_cuda or not torch.is_autocast_enabled("cuda"):
        return value
    eligible = value.is_floating_point() and value.dtype is not torch.float64
    return value.to(torch.get_autocast_dtype("cuda")) if eligible else value


def is_bfloat16_autocast() -> bool:
    """Tell whether `F.linear` would round its factors to bfloat16 on the CPU."""
    return torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16


def allows_bfloat16(input: Tensor) -> bool:
    """Return the head's option. The cpu's kernels round as they read, so they need no cast."""
    return isinstance(input, Tensor) and input.is_cpu and is_bfloat16_autocast()


def on_one_device(values: Sequence[_T]) -> list[_T]:
    """Beside a device's tensor, a 0-d CPU tensor is a number. A fill, unlike a copy, does not wait.

    Some devices lack float64, so the number keeps that type only where it is known to exist.
    """
    result = list(values)
    models = [v for v in values if isinstance(v, Tensor) and not v.is_cpu and not v.is_meta]
    for i, value in enumerate(values if models else []):
        if isinstance(value, Tensor) and value.is_cpu and value.dim() == 0:
            has_float64 = models[0].is_cuda or torch.float64 in [model.dtype for model in models]
            number = value.float() if value.dtype == torch.float64 and not has_float64 else value
            result[i] = models[0].new_empty((), dtype=number.dtype).fill_(number)
    return result


def legacy_reduction(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    if size_average is not None or reduce is not None:
        reduced = "mean" if size_average is None or size_average else "sum"
        meant = reduced if reduce is None or reduce else "none"
    elif reduction == "elementwise_mean":
        meant = "mean"
    else:
        return reduction
    warnings.warn(
        f"size_average, reduce and 'elementwise_mean' are deprecated: use reduction='{meant}'",
        stacklevel=3,
    )
    return meant


def implicit_dim(name: str, input: Tensor, stacklevel: int) -> int:
    warnings.warn(f"{name} without dim is deprecated: pass dim", stacklevel=stacklevel)
    return 0 if isinstance(input, Tensor) and input.dim() in (0, 1, 3) else 1
