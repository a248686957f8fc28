"""The memory order that PyTorch gives a result, which decides how the caller can `view` it.

A kernel's result follows its first input. PyTorch's follows the operands of each pointwise step,
the left one first, except for a few ops whose result is always contiguous.
"""

from collections.abc import Sequence
from typing import TypeAlias

from torch import Tensor

from oarlock import _core

# The pointwise steps of a function. A step is a tuple of its operands, and an input is its place
# among the arguments: exp(a) - b * a is ((0,), (1, 0)).
Steps: TypeAlias = tuple["int | Steps", ...]

CONTIGUOUS_OPS = {
    _core.ops[name] for name in ("softmax", "softmin", "log_softmax", "cross_entropy")
}


def laid_out(result: Tensor, inputs: Sequence[Tensor], steps: Steps) -> Tensor:
    """Return the result in these steps' order, which takes a copy only if inputs disagree."""
    if result.dim() < 2:
        return result
    for tensor in inputs:  # `all` would show in a small call
        if not (tensor.is_contiguous() or is_row_major(tensor)):
            break
    else:
        return result
    order = memory_order(inputs, steps, result.shape)
    permuted = result.permute(order)
    return result if permuted.is_contiguous() else unpermuted(permuted.contiguous(), order)


def is_row_major(tensor: Tensor) -> bool:
    """Tell whether the dimensions lie in their own order, though perhaps sliced or broadcast."""
    strides, outer = tensor.stride(), 0
    for d, size in enumerate(tensor.shape):
        if size != 1 and strides[d] != 0:
            if outer != 0 and strides[d] >= outer:
                return False
            outer = strides[d]
    return True


def unpermuted(tensor: Tensor, order: list[int]) -> Tensor:
    return tensor.permute([order.index(d) for d in range(len(order))])


def memory_order(inputs: Sequence[Tensor], steps: Steps, shape: Sequence[int]) -> list[int]:
    """Return the dimensions of the last step's result, from the largest stride to the smallest."""
    return _order([_strides(inputs, operand, shape) for operand in steps], shape)


def _strides(inputs: Sequence[Tensor], operand: "int | Steps", shape: Sequence[int]) -> list[int]:
    """Return numbers that compare as the strides do, with -1 where the operand has no dimension."""
    if isinstance(operand, int):
        tensor = inputs[operand]
        own = [-1 if size == 1 else tensor.stride(d) for d, size in enumerate(tensor.shape)]
        return [-1] * (len(shape) - len(own)) + own
    parts = [_strides(inputs, part, shape) for part in operand]
    order = _order(parts, shape)
    present = [any(part[d] >= 0 for part in parts) for d in range(len(shape))]
    return [len(shape) - order.index(d) if present[d] else -1 for d in range(len(shape))]


def _order(operands: list[list[int]], shape: Sequence[int]) -> list[int]:
    """An insertion sort, as in PyTorch: a pair that no operand can order is passed over."""
    order = [d for d in range(len(shape)) if shape[d] != 1]
    for start in range(len(order) - 2, -1, -1):
        moving = start
        for place in range(start + 1, len(order)):
            verdict = _compare(operands, shape, order[moving], order[place])
            if verdict > 0:
                break
            if verdict < 0:
                order[moving], order[place] = order[place], order[moving]
                moving = place
    return [d for d in range(len(shape)) if shape[d] == 1] + order


def _compare(operands: list[list[int]], shape: Sequence[int], outer: int, inner: int) -> int:
    """Return 1 if the two dimensions are in order, -1 if not, and 0 if no operand tells."""
    for strides in operands:
        if strides[outer] > 0 and strides[inner] > 0:
            if strides[outer] != strides[inner]:
                return 1 if strides[outer] > strides[inner] else -1
            if shape[outer] < shape[inner]:
                return -1
    return 0
