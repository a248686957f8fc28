"""PyTorch's broadcasting and type promotion, for a function of several tensors."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from oarlock._errors import ArgumentError
from oarlock.torch._conventions import (
    HALF_TYPES,
    as_float,
    check_tensor,
    is_autocast,
    on_one_device,
)

_UNREAD_TYPES = (torch.int8, torch.int16)


def promoted(name: str, **tensors: Tensor) -> list[Tensor]:
    """Make the first, which sets a kernel's arithmetic, as wide as PyTorch's result.

    Kernels read the others as they are. A "target" may stay an integer.
    """
    for argument, tensor in tensors.items():
        check_tensor(name, argument, tensor)
    first, *others = tensors.values()
    if first.is_floating_point() and all(other.dtype == first.dtype for other in others):
        return [first, *others]
    floats = [t for t in others if t.is_floating_point()]
    first = as_float(first, floats[0] if floats else None)
    if any(t.dtype == torch.float64 and (t.dim() > 0 or first.dim() == 0) for t in others):
        first = first.double() if first.is_floating_point() else first
    return [first] + [
        t if argument == "target" and t.dtype not in _UNREAD_TYPES else as_float(t, first)
        for argument, t in list(tensors.items())[1:]
    ]


def aligned(name: str, **tensors: Tensor) -> list[Tensor]:
    """Return the `promoted` tensors as views of one shape.

    One whose gradient is summed becomes float32, so the loss must then be `rounded`.
    """
    result = promoted(name, **tensors)
    if all(tensor.shape == result[0].shape for tensor in result[1:]):
        return result
    for d in range(1, 1 + max([tensor.dim() for tensor in result])):
        sizes = [t.shape[-d] for t in result if t.dim() >= d and t.shape[-d] != 1]
        if any(size != sizes[0] for size in sizes):
            shapes = " and ".join(str(list(tensor.shape)) for tensor in result)
            raise ArgumentError(
                f"{name}: {', '.join(tensors)}: expected shapes that broadcast, got {shapes}"
            )
    result = on_one_device(result)
    if any(tensor.dtype in HALF_TYPES for tensor in result):
        shape = torch.broadcast_shapes(*[t.shape for t in result])  # type: ignore[no-untyped-call]
        result = [widened(t) if has_summed_gradient(t, shape) else t for t in result]
    return list(torch.broadcast_tensors(*result))  # type: ignore[no-untyped-call]


def paired(first: Tensor, second: Tensor) -> list[tuple[int, int]]:
    """Return the sizes that meet in broadcasting. PyTorch 2.8 cannot compile an uneven `zip`."""
    return [
        (first.shape[-d], second.shape[-d]) for d in range(1, 1 + min(first.dim(), second.dim()))
    ]


def warn(message: str, stacklevel: int = 3) -> None:
    """A warning would break torch.compile's graph."""
    if not is_compiling():
        warnings.warn(message, stacklevel=stacklevel)


def needs_gradient(weight: Tensor | None) -> bool:
    """In forward mode any tensor may have a tangent, and nested transforms hide which do."""
    return isinstance(weight, Tensor) and (
        (weight.requires_grad and torch.is_grad_enabled()) or forward_ad._current_level >= 0
    )


def has_summed_gradient(tensor: Tensor, shape: Sequence[int]) -> bool:
    """Tell whether autograd will sum this tensor's gradient, once it is broadcast to `shape`.

    The kernel must then give the terms in float32. In 16 bits each could overflow or be flushed to
    0, and its rounding error could be larger than a sum that cancels.
    """
    return needs_gradient(tensor) and tensor.numel() < math.prod(shape)


def widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in HALF_TYPES else tensor


def reduced(name: str, losses: Tensor, reduction: str, divisor: Any = None) -> Tensor:
    """Reduce losses that were weighted outside their kernel, in float32 or float64."""
    if reduction == "mean":
        losses = losses.mean() if divisor is None else losses.sum() / divisor
    elif reduction == "sum":
        losses = losses.sum()
    elif reduction != "none":
        raise ArgumentError(
            f"{name}: reduction: expected 'none', 'sum' or 'mean', got {reduction!r}"
        )
    return losses


def rounded(loss: Tensor, arguments: Sequence[Tensor]) -> Tensor:
    """Give a loss that was finished in float32 the 16-bit type that all float arguments share."""
    if arguments[0].dtype is torch.float32 or loss.dtype is not torch.float32:
        return loss
    floats = [tensor for tensor in arguments if tensor.is_floating_point()]
    if not floats or is_autocast(floats[0]) or any(t.dtype != floats[0].dtype for t in floats):
        return loss
    return loss.to(floats[0].dtype)
