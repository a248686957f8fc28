"""Paddle, for the code that it shares with PyTorch."""

from typing import Any

import paddle
from paddle import Tensor, _C_ops

from oarlock import _core
from oarlock._adapter import Adapter, Options, Tensors, Wanted
from oarlock.paddle import _foreign
from oarlock.paddle._conventions import cast, needs_gradient, size_of, without_amp


def relabelled(op: _core.Op, **labels: str) -> _core.Op:
    """Return a copy whose errors have Paddle's usual names for the arguments, or else these."""
    usual = {"target": "label", "logits": "input", "keepdims": "keepdim"}
    if "reduction" in op.defaults:
        usual["x"] = "input"
    # `function` puts its own name in front of a forward op's errors.
    return op.relabelled("" if op.gradient else op.name, usual | labels)


# The code that PyTorch shares hands over the core's own declarations.
_RELABELLED = {op: relabelled(op) for op in _core.ops.values()}


def run(
    op: _core.Op,
    inputs: Tensors,
    options: Options,
    wanted: Wanted,
    wide: bool = False,
    out: Tensor | None = None,
) -> tuple[Any, ...]:
    op = _RELABELLED.get(op, op)
    if _foreign.lacks_kernels(inputs[op.primary]):
        return _foreign.run(op, inputs, options, wanted, wide, out)
    return op.run(inputs, options, wanted, wide, out, None, None, True, True)


def _scale(tensor: Tensor, factor: Tensor, in_place: bool) -> Tensor:
    return (_C_ops.scale_ if in_place else _C_ops.scale)(tensor, factor.item(), 0.0, True)


def _multiply(left: Tensor, right: Tensor, result: Tensor) -> None:
    if not left.dtype == right.dtype == result.dtype:  # Paddle's product has one dtype
        compute = ADAPTER.compute_type(result)
        left, right = cast(left, compute), cast(right, compute)
    cast(_C_ops.matmul(left, right, False, False), result.dtype)._share_underline_tensor_to(result)


def _take_rows(matrix: Tensor, indices: Tensor) -> Tensor:
    if matrix.is_contiguous():
        return _C_ops.index_select(matrix, indices, 0)
    # Paddle would first copy the whole of a transposed matrix.
    return _C_ops.index_select(matrix.T, indices, 1).T


ADAPTER = Adapter(
    bfloat16=paddle.bfloat16,
    float16=paddle.float16,
    float32=paddle.float32,
    float64=paddle.float64,
    int64=paddle.int64,
    run=run,
    needs_gradient=needs_gradient,
    is_on_host=lambda tensor: tensor.place.is_cpu_place(),
    lacks_kernels=_foreign.lacks_kernels,
    nbytes=lambda tensor: size_of(tensor) * tensor.element_size(),
    strides=lambda tensor: tensor.strides,
    empty=lambda like, shape, dtype: _core.avoid_fresh_pages(
        _C_ops.empty(shape, dtype, like.place)
    ),
    cast=cast,
    concatenate=lambda tensors: _C_ops.concat(tensors, 0),
    gather=lambda matrix, indices: _C_ops.take_along_axis(matrix, indices, 1),
    scatter_add=lambda matrix, indices, values: _C_ops.put_along_axis(
        matrix, indices, values, 1, "add", True
    ),
    take_rows=_take_rows,
    add_rows=lambda matrix, indices, rows: _C_ops.index_add_(matrix, indices, rows, 0),
    scale=_scale,
    multiply=_multiply,
    without_autocast=without_amp,
)
