"""Paddle's rules for dtypes, axes and reductions."""

import math
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import paddle
from paddle import Tensor, _C_ops, is_grad_enabled
from paddle.base import core

from oarlock._errors import ArgumentTypeError, RangeError
from oarlock.paddle._function import require

# Sets, because comparing two unequal dtypes takes nearly a microsecond.
HALF_TYPES = frozenset([paddle.float16, paddle.bfloat16])
FLOAT_TYPES = HALF_TYPES | {paddle.float32, paddle.float64}
_INTEGER_TYPES = frozenset([paddle.int64, paddle.int32, paddle.int16, paddle.int8, paddle.uint8])
_NO_AMP = int(core.AmpLevel.O0)


def needs_gradient(tensor: Tensor | None) -> bool:
    return (
        tensor is not None
        and not tensor.stop_gradient
        and tensor.dtype in FLOAT_TYPES
        and is_grad_enabled()
    )


def is_half(tensor: Tensor) -> bool:
    """The size comes first, as even a dtype's hash would show in a small call."""
    return tensor.element_size() == 2 and tensor.dtype in HALF_TYPES


def size_of(tensor: Tensor) -> int:
    """`Tensor.size` goes through NumPy, which would show in a small call."""
    return int(math.prod(tensor.shape))


def cast(tensor: Tensor, dtype: Any) -> Tensor:
    own = tensor.dtype
    return tensor if own is dtype or own == dtype else _C_ops.cast(tensor, dtype)


def widened(tensor: Tensor) -> Tensor:
    """For arithmetic of Paddle's own, which has little for 16 bits on the CPU."""
    return cast(tensor, paddle.float32) if is_half(tensor) else tensor


def integers_as_float(x: Tensor) -> Tensor:
    return cast(x, paddle.float32) if x.dtype in _INTEGER_TYPES else x


def is_amp() -> bool:
    return int(core._get_amp_attrs()._amp_level) != _NO_AMP


@contextmanager
def without_amp() -> Iterator[None]:
    amp = core._get_amp_attrs()
    level, amp._amp_level = amp._amp_level, core.AmpLevel.O0
    try:
        yield
    finally:
        amp._amp_level = level


def amp_widens_loss(input: Tensor | None) -> bool:
    """Tell whether AMP makes the loss of this input float32."""
    return input is not None and is_half(input) and is_amp()


def amp_widens(x: Tensor, paddle_op: str) -> bool:
    """Tell whether AMP would give this op of Paddle's a float32 copy of x."""
    return is_half(x) and is_amp() and paddle_op in core._get_amp_op_list()[1]


def as_loss(loss: Tensor, input: Tensor, *others: Tensor | None) -> Tensor:
    """Round a loss that was finished in Paddle to the dtype that a kernel would have given it."""
    if not is_half(input) or loss.dtype == paddle.float64 or is_amp():
        return loss
    floats = [t.dtype for t in others if t is not None and t.dtype in FLOAT_TYPES]
    return loss if any(dtype != input.dtype for dtype in floats) else cast(loss, input.dtype)


def check_reduction(reduction: str) -> None:
    require(reduction in ("none", "sum", "mean"), "reduction", "none, sum or mean", reduction)


def reduced(losses: Tensor, reduction: str) -> Tensor:
    check_reduction(reduction)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()


def resolve_axis(axis: int, x: Tensor, name: str = "x") -> int:
    if not isinstance(axis, int) and not isinstance(axis, np.integer):
        raise ArgumentTypeError(f"axis: expected an integer, got {type(axis).__name__}")
    rank = max(x.ndim, 1)
    if not -rank <= axis < rank:
        raise RangeError(
            f"axis: expected {-rank} to {rank - 1} for {name} of shape {list(x.shape)}, got {axis}"
        )
    return int(axis) % rank


def broadcast(**operands: Tensor) -> tuple[Tensor, ...]:
    """Return the operands in their common shape, and the first in float64 if any is.

    One may be `widened_if_summed`, so a loss of them must go through `as_loss`.
    """
    first, *others = tensors = list(operands.values())
    dtype, shape = first.dtype, first.shape
    if all(other.dtype is dtype and other.shape == shape for other in others):
        return tuple(tensors)
    if dtype in FLOAT_TYPES and any(other.dtype == paddle.float64 for other in others):
        tensors[0] = cast(first, paddle.float64)
    shape = tuple(shape)
    for name, tensor in operands.items():
        pairs = zip(reversed(shape), reversed(tensor.shape), strict=False)
        fits = all(a == b or 1 in (a, b) for a, b in pairs)
        require(fits, name, f"a shape that broadcasts with {list(shape)}", list(tensor.shape))
        shape = np.broadcast_shapes(shape, tuple(tensor.shape))
    return tuple(
        t if tuple(t.shape) == shape else widened_if_summed(t, shape).expand(list(shape))
        for t in tensors
    )


def widened_if_summed(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    """The gradient of a tensor that is broadcast to `shape` is a sum, which needs float32 terms.

    In 16 bits each could overflow or be flushed to 0, and its rounding error could be larger than a
    sum that cancels.
    """
    is_summed = needs_gradient(tensor) and size_of(tensor) < math.prod(shape)
    return widened(tensor) if is_summed else tensor


def deliver(result: Tensor, out: Tensor | None) -> Tensor:
    """Paddle's `out` takes on the result's shape and history."""
    if out is None:
        return result
    if result.stop_gradient or (out.is_leaf and not out.stop_gradient):  # which Paddle refuses
        _C_ops.assign_out_(result, out)
        return out
    # A recorded assignment has no second derivative, so `out` becomes the result in its own memory.
    with paddle.no_grad():
        _C_ops.assign_out_(result, out)
    out._share_underline_tensor_to(result)
    out.reconstruct_from_(result, True)
    return out


def keep_retained_gradient(x: Tensor) -> None:
    """Make an earlier `x.retain_grads()` outlast the new history that `deliver` gives x.

    Paddle will put that gradient on the tensor that x is now, and does not tell whether it was
    asked to. So that tensor lives as long as x, and a hook passes on any gradient that it gets.
    """
    former = Tensor()
    former.reconstruct_from_(x, True)
    x.__dict__.setdefault("_oarlock_former_selves", []).append(former)
    # The graph owns the hook, and Python's collector cannot see a cycle that goes through it.
    references = weakref.ref(former), weakref.ref(x)

    def pass_on(_: Tensor) -> None:
        source, target = references[0](), references[1]()
        if source is not None and target is not None:
            gradient = source._grad_ivar()
            if gradient is not None:
                target._copy_gradient_from(gradient)

    former._register_grad_hook(pass_on)
