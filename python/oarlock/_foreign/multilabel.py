"""`multilabel_margin_loss`, a chunk of rows at a time. Its lowering pairs up a row's classes."""

import math
from typing import Any

from oarlock._adapter import Options, Tensors, Wanted
from oarlock._core import Extent, Op
from oarlock._foreign import chunks
from oarlock._foreign.library import Library
from oarlock._lowered import evaluate, lower


def run(
    library: Library, op: Op, inputs: Tensors, options: Options, wanted: Wanted, wide: bool
) -> tuple[Any, ...]:
    whole = lower(op, library.types_of(inputs), options, wanted, wide)
    dtype, shape = library.type_of(inputs[op.primary])
    if len(shape) < 2:
        return evaluate(whole, library.primitives, inputs)
    axis = (op.defaults | options)["axis"] % len(shape)
    pairs_bytes = chunks.peak_bytes(whole, (*shape[: axis + 1], *shape[axis:]), dtype)
    if pairs_bytes <= chunks.SCRATCH_BYTES:
        return evaluate(whole, library.primitives, inputs)
    size = max(math.prod(shape) // shape[axis] * chunks.SCRATCH_BYTES // pairs_bytes, 1)

    # The chunks need the classes along the last axis.
    order = [*range(axis), *range(axis + 1, len(shape)), axis]
    back = [order.index(i) for i in range(len(shape))]
    inputs = tuple(
        library.permute(tensor, order) if operand.extent is Extent.FULL else tensor
        for operand, tensor in zip(op.inputs, inputs, strict=True)
    )
    options = options | {"axis": -1}
    whole = lower(op, library.types_of(inputs), options, wanted, wide)
    results = chunks.Chunks(library, op, inputs, options).run(whole, wanted, size)
    return tuple(
        library.permute(tensor, back) if tensor is not None and operand.gradient_of >= 0 else tensor
        for operand, tensor in zip(op.outputs, results, strict=True)
    )
