"""An op's outputs for tensors that have no data, and whose sizes may be symbols.

These are the rules of `Arguments::expected_shape` and `expected_dtype`, which take only numbers.
The real call checks the arguments.
"""

import torch
from torch import Tensor

from oarlock._core import Extent, Op, Operand, TypeRule
from oarlock._errors import RangeError
from oarlock.torch._direct import Options, Tensors, Wanted
from oarlock.torch._layout import CONTIGUOUS_OPS


def new_outputs(op: Op, inputs: Tensors, options: Options, wanted: Wanted, wide: bool) -> Tensors:
    given = {o.name: t for o, t in zip(op.inputs, inputs, strict=True) if t is not None}
    primary = given[op.inputs[op.primary].name]

    def new(output: Operand, is_first: bool) -> Tensor:
        if output.type is TypeRule.OF_INPUT:
            source = given[output.name.removeprefix("grad_")]
            model = primary if output.extent is Extent.FULL else source
            return torch.empty_like(model, dtype=source.dtype)
        dtype = _dtype(op, output, given, primary)
        if wide and is_first:
            dtype = torch.promote_types(dtype, torch.float32)
        shape = _shape(op, output.extent, primary, options)
        if shape is not None:
            return primary.new_empty(shape, dtype=dtype)
        if op in CONTIGUOUS_OPS and not output.name.startswith("grad_"):
            return primary.new_empty(primary.shape, dtype=dtype)
        return torch.empty_like(primary, dtype=dtype)

    return tuple(new(o, i == 0) if wanted[i] else None for i, o in enumerate(op.outputs))


def resolve_dim(name: str, dim: int, input: Tensor) -> int:
    rank = max(input.dim(), 1)
    if not -rank <= dim < rank:
        raise RangeError(
            f"{name}: dim: expected {-rank} to {rank - 1} for input of shape {list(input.shape)}, "
            f"got {dim}"
        )
    return dim % rank


def _shape(op: Op, extent: Extent, primary: Tensor, options: Options) -> list[int] | None:
    """Return None for the primary's shape."""
    axis = resolve_dim(op.name, options["axis"], primary) if "axis" in options else None
    if op.projection >= 0:
        axis = primary.dim() - 1
    if extent is Extent.LOSS:
        if options["reduction"] != "none":
            return []
        extent = Extent.FULL if axis is None else Extent.PER_ROW
    if extent is Extent.FULL:
        return None
    if extent is Extent.HALVED:
        return [size // 2 if d == axis else size for d, size in enumerate(primary.shape)]
    rows = [
        1 if d == axis else size
        for d, size in enumerate(primary.shape)
        if d != axis or options.get("keepdims")
    ]
    return {Extent.PER_ROW: rows, Extent.ROW_STATS: [2, *rows]}[extent]


def _dtype(op: Op, output: Operand, given: dict[str, Tensor], primary: Tensor) -> torch.dtype:
    if output.type is TypeRule.OF_TARGET:
        return given["target"].dtype
    if output.type is TypeRule.INT64:
        return torch.int64
    arrays = [given[o.name] for o in op.inputs if o.name in given and o.extent is not Extent.SCALAR]
    mixed = any(array.is_floating_point() and array.dtype != primary.dtype for array in arrays)
    is_wide_loss = output.type is TypeRule.LOSS and (mixed or output.extent is Extent.PER_ROW)
    if output.type is TypeRule.COMPUTE or is_wide_loss:
        return torch.promote_types(primary.dtype, torch.float32)
    return primary.dtype
