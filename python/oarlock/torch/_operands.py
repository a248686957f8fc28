"""PyTorch's broadcasting and type promotion for the arguments of a loss."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from oarlock._errors import ArgumentError, ArgumentTypeError
from oarlock.torch._conventions import as_float, is_autocast, on_one_device

_UNREAD_TYPES = (torch.int8, torch.int16)


def promoted(name: str, **tensors: Tensor) -> list[Tensor]:
    """Make the first, which sets a kernel's arithmetic, as wide as PyTorch's result.

    Kernels read the others as they are. A "target" may stay an integer.
    """
    for argument, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise ArgumentTypeError(
                f"{name}: {argument}: expected a Tensor, got {type(tensor).__name__}"
            )
    first, *others = tensors.values()
    if first.is_floating_point() and all(other.dtype == first.dtype for other in others):
        return [first, *others]
    first = as_float(first, next((t for t in others if t.is_floating_point()), None))
    if any(t.dtype == torch.float64 and (t.dim() > 0 or first.dim() == 0) for t in others):
        first = first.double() if first.is_floating_point() else first
    return [first] + [
        t if argument == "target" and t.dtype not in _UNREAD_TYPES else as_float(t, first)
        for argument, t in list(tensors.items())[1:]
    ]


def aligned(name: str, **tensors: Tensor) -> list[Tensor]:
    """Return the `promoted` tensors as views of one shape."""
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
    return list(torch.broadcast_tensors(*on_one_device(result)))  # type: ignore[no-untyped-call]


def warn(message: str, stacklevel: int = 3) -> None:
    """A warning would break torch.compile's graph."""
    if not is_compiling():
        warnings.warn(message, stacklevel=stacklevel)


def needs_gradient(weight: Tensor | None) -> bool:
    return isinstance(weight, Tensor) and weight.requires_grad and torch.is_grad_enabled()


def reduced(
    name: str, losses: Tensor, reduction: str, inputs: list[Tensor], divisor: Any = None
) -> Tensor:
    """Finish a loss that was weighted outside its kernel, in the type that the kernel gives."""
    if reduction == "mean":
        losses = losses.mean() if divisor is None else losses.sum() / divisor
    elif reduction == "sum":
        losses = losses.sum()
    elif reduction != "none":
        raise ArgumentError(
            f"{name}: reduction: expected 'none', 'sum' or 'mean', got {reduction!r}"
        )
    dtype = inputs[0].dtype
    mixed = any(tensor.is_floating_point() and tensor.dtype != dtype for tensor in inputs)
    if mixed or is_autocast(inputs[0]):
        dtype = torch.promote_types(dtype, torch.float32)
    return losses.to(dtype)
