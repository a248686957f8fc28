"""`scale_gradient` in place. Lowered whole, it would copy the gradient of the head's weight twice.

It goes a block at a time, since a framework's own product in place may first round the factor to a
16-bit gradient's type.
"""

import math
from typing import Any

from oarlock._adapter import Tensor
from oarlock._core import Op
from oarlock._foreign.library import Library
from oarlock._lowered import evaluate, lower

_BLOCK_ELEMENTS = 2**22


def run(library: Library, op: Op, inputs: tuple[Any, ...], out: Tensor | None) -> Tensor:
    """Return the result, which may already be in `out`. That may be the memory of x."""
    x, upstream, mask = inputs
    whole = lower(op, library.types_of(inputs), {}, (True,))
    shape = library.type_of(x)[1]
    if math.prod(shape) <= _BLOCK_ELEMENTS:
        return evaluate(whole, library.primitives, inputs)[0]
    if out is None:
        out = library.primitives["copy"](whole.steps[0], x)
    length = max(shape)
    axis, size = shape.index(length), max(length * _BLOCK_ELEMENTS // math.prod(shape), 1)
    if mask is not None:
        mask = mask.reshape([1] * (len(shape) - mask.ndim) + list(mask.shape))
    for first in range(0, length, size):
        block = (*[slice(None)] * axis, slice(first, first + size))
        parts = (x[block], upstream, mask if mask is None or mask.shape[axis] == 1 else mask[block])
        program = lower(op, library.types_of(parts), {}, (True,))
        out[block] = evaluate(program, library.primitives, parts)[0]
    return out
