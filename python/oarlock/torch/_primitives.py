"""The primitives of a lowered op as PyTorch's own ops.

They take sizes from the tensors and never read a value, so they can be traced and run on any
device. They are not for autograd to differentiate: see oarlock/_derivatives.py.
"""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oarlock._adapter import Options, Tensors, Wanted
from oarlock._core import Op
from oarlock._lowered import Primitives, Program, Step, Type, evaluate, lower
from oarlock.torch._labels import RELABELLED


class Described(NamedTuple):
    """Stands for a tensor that need not be kept."""

    dtype: torch.dtype
    shape: torch.Size
    device: torch.device

    def zeros(self) -> Tensor:
        return torch.zeros(self.shape, dtype=self.dtype, device=self.device)


def type_of(tensor: Tensor | Described) -> Type:
    """A symbolic size is fixed at its present value."""
    return str(tensor.dtype).removeprefix("torch."), tuple(map(int, tensor.shape))


def types_of(tensors: Iterable[Tensor | Described | None]) -> tuple[Type | None, ...]:
    return tuple(None if tensor is None else type_of(tensor) for tensor in tensors)


def run_lowered(
    op: Op, inputs: Tensors, options: Options, wanted: Wanted, wide: bool
) -> tuple[Any, ...]:
    """As `run_directly`, but with PyTorch's ops in place of a kernel."""
    return run_program(lower(RELABELLED[op], types_of(inputs), options, wanted, wide), inputs)


def run_program(program: Program, arguments: Tensors) -> tuple[Any, ...]:
    """A program sets its own dtypes, so autocast is turned off."""
    device = next(tensor for tensor in arguments if tensor is not None).device.type
    has_autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    with torch.autocast(device, enabled=False) if has_autocast else nullcontext():
        return evaluate(program, PRIMITIVES, arguments)


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda _, *inputs: function(*inputs)


def _constant(step: Step, like: Tensor) -> Tensor:
    return torch.full(step.shape, step.value, dtype=getattr(torch, step.dtype), device=like.device)


def _times(_: Step, a: Tensor, b: Tensor) -> Tensor:
    return torch.where(torch.logical_and(a, b), a * b, 0)


def _sum(step: Step, x: Tensor) -> Tensor:
    return x.sum(step.integers, keepdim=len(step.shape) == x.dim())


def _is_empty(x: Tensor, axis: int) -> bool:
    """PyTorch refuses to search or index an empty axis. A size that is traced is left unread."""
    size = x.shape[axis]
    return isinstance(size, int) and size == 0


def _max(step: Step, x: Tensor) -> Tensor:
    (axis,) = step.integers
    if _is_empty(x, axis):
        return x.sum(axis, keepdim=True) - torch.inf
    return x.amax(axis, keepdim=True)


def _unsqueeze(step: Step, x: Tensor) -> Tensor:
    for axis in step.integers:
        x = x.unsqueeze(axis)
    return x


def _broadcast(_: Step, x: Tensor, like: Tensor) -> Any:
    return torch.broadcast_tensors(x, like)[0]  # type: ignore[no-untyped-call]


def _gather(step: Step, x: Tensor, positions: Tensor) -> Tensor:
    (axis,) = step.integers
    if _is_empty(x, axis):
        return torch.zeros_like(positions, dtype=x.dtype)
    return x[positions] if x.dim() == 1 else x.gather(axis, positions)


def _scatter(step: Step, x: Tensor, positions: Tensor, terms: Tensor) -> Tensor:
    (axis,) = step.integers
    return x.clone() if _is_empty(x, axis) else x.scatter_add(axis, positions, terms)


def _half(step: Step, x: Tensor) -> Tensor:
    axis, which = step.integers
    size = x.shape[axis] // 2
    return x.narrow(axis, which * size, size)


PRIMITIVES: Primitives = {
    "constant": _constant,
    "cast": lambda step, x: x.to(getattr(torch, step.dtype)),
    "add": _plain(torch.add),
    "subtract": _plain(torch.sub),
    "multiply": _plain(torch.mul),
    "times": _times,
    "divide": _plain(torch.div),
    "exp": _plain(torch.exp),
    "log": _plain(torch.log),
    "tanh": _plain(torch.tanh),
    "erf": _plain(torch.erf),
    "less": _plain(torch.lt),
    "equal": _plain(torch.eq),
    "select": _plain(torch.where),
    "sum": _sum,
    "max": _max,
    "matmul": _plain(torch.matmul),
    "transpose": lambda _, x: x.transpose(0, 1),
    "reshape": lambda step, x: x.reshape(step.integers),
    "unsqueeze": _unsqueeze,
    "broadcast": _broadcast,
    "expand": lambda step, x: x.expand(step.shape),
    "indices": lambda step, x: torch.arange(x.shape[step.integers[0]], device=x.device),
    "gather": _gather,
    "scatter": _scatter,
    "half": _half,
    "concat": lambda step, a, b: torch.cat([a, b], step.integers[0]),
    "copy": lambda _, x: x.clone(memory_format=torch.contiguous_format),
}
